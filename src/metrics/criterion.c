#include "metrics/criterion.h"

#include <math.h>

/* Gives log(sum(exp(scores))). */
static double softmax_and_normalizer(const float *scores, size_t count, float *probabilities) {
    float top = scores[0], sum = 0;
    for (size_t c = 1; c < count; c++)
        top = scores[c] > top ? scores[c] : top;
    for (size_t c = 0; c < count; c++)
        sum += probabilities[c] = expf(scores[c] - top);
    float share = 1 / sum;
    for (size_t c = 0; c < count; c++)
        probabilities[c] *= share;
    return (double)top + logf(sum);
}

static void softmax(const float *scores, size_t count, float *probabilities) {
    softmax_and_normalizer(scores, count, probabilities);
}

static double cross_entropy(const float *scores, const float *targets, const float *weights,
                            size_t count, float *gradient) {
    double normalizer = softmax_and_normalizer(scores, count, gradient), loss = 0;
    float mass = 0;
    for (size_t c = 0; c < count; c++) {
        float wanted = weights ? weights[c] * targets[c] : targets[c];
        mass += wanted;
        if (wanted != 0) /* A class may be masked with a score of minus infinity. */
            loss += wanted * (normalizer - scores[c]);
    }
    for (size_t c = 0; c < count; c++)
        gradient[c] = gradient[c] * mass - (weights ? weights[c] * targets[c] : targets[c]);
    return loss;
}

static void sigmoid(const float *scores, size_t count, float *probabilities) {
    for (size_t c = 0; c < count; c++)
        probabilities[c] = 1 / (1 + expf(-scores[c]));
}

static double binary_cross_entropy(const float *scores, const float *targets, const float *weights,
                                   size_t count, float *gradient) {
    double loss = 0;
    for (size_t c = 0; c < count; c++) {
        float z = scores[c], small = expf(-fabsf(z));
        float yes = weights ? weights[c] * targets[c] : targets[c], no = 1 - targets[c];
        loss += (yes + no) * log1pf(small) + (z > 0 ? no * z : -yes * z);
        gradient[c] = (z > 0 ? no - yes * small : no * small - yes) / (1 + small);
    }
    return loss;
}

static double squared_error(const float *scores, const float *targets, const float *weights,
                            size_t count, float *gradient) {
    double loss = 0;
    for (size_t c = 0; c < count; c++) {
        float error = scores[c] - targets[c], weighted = weights ? weights[c] * error : error;
        loss += (double)weighted * error;
        gradient[c] = 2 * weighted;
    }
    return loss;
}

const criterion *criterion_for(tn_loss_kind kind) {
    static const criterion all[] = {
        [TN_LOSS_CROSS_ENTROPY] = {"cross-entropy", cross_entropy, softmax, false},
        [TN_LOSS_BINARY_CROSS_ENTROPY] = {"binary cross-entropy", binary_cross_entropy, sigmoid,
                                          true},
        [TN_LOSS_MEAN_SQUARED_ERROR] = {"mean squared error", squared_error, NULL, true}};
    return &all[kind];
}
