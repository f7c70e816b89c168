#include "metrics/signature.h"

#include <math.h>

static const double DECIDED = 0.2, LARGEST_LOGIT = 200;
/* Logits of different classes vary about alike; the variances of targets lie anywhere. */
static const double MOST_UNLIKE = 100;

/* A second logit is another tag only from this share of the first. */
static const double RIVAL = 0.25;

static void add_columns(signature *s, const float *row, const double *given) {
    for (size_t c = 0; c < s->width; c++) {
        double number = given ? given[c] : row[c];
        s->pivots[c] = s->rows > 0 ? s->pivots[c] : number;
        number -= s->pivots[c];
        s->sums[c] += number;
        s->squares[c] += number * number;
    }
}

static void add_row(signature *s, const float *row) {
    size_t best = best_of(row, s->width), positive = 0;
    double sum = 0, squares = 0, shares = 0;
    for (size_t c = 0; c < s->width; c++) {
        sum += row[c];
        squares += (double)row[c] * row[c];
        shares += expf(row[c] - row[best]);
        positive += row[c] > 0;
        s->decided += fminf(row[c], 1 - row[c]) < DECIDED;
        s->affirmed += row[c] > 0.5F;
        s->largest = fmax(s->largest, fabsf(row[c]));
    }
    double n = (double)s->width, deviation = sqrt(fmax(squares / n - sum * sum / n / n, 0));
    float second = s->width > 1 ? row[second_best_of(row, s->width, best)] : row[best];
    if (deviation > 0)
        s->leads += (row[best] - second) / deviation;
    s->rows++;
    s->wins[best]++;
    s->row_sums += sum;
    s->row_squares += sum * sum;
    s->confidence += 1 / shares;
    s->normalized += fabs(sum - 1) < 0.02;
    s->positive += (double)positive;
    s->several_positive += positive > 1 && second > RIVAL * row[best];
}

static tn_status add_sample(const sample *one, void *payload) {
    signature *s = payload;
    if (!s->sums) {
        s->width = one->width;
        s->sums = region_alloc(s->memory, 4 * s->width, sizeof *s->sums);
        if (!s->sums)
            return TN_ERROR_MEMORY;
        s->squares = s->sums + s->width;
        s->wins = s->squares + s->width;
        s->pivots = s->wins + s->width;
    }
    s->rows_of_sample = (double)one->rows;
    for (size_t at = 0; at < one->rows * one->width; at += one->width) {
        add_columns(s, one->original + at, one->targets ? one->targets + at : NULL);
        add_row(s, one->original + at);
    }
    return TN_OK;
}

tn_status signature_take(signature *s, const output *o, const answers *a, region *memory) {
    *s = (signature){.memory = memory};
    output as_numbers = *o;
    as_numbers.kind = OUTPUT_NUMBERS;
    return visit_samples(&as_numbers, a, add_sample, s);
}

double signature_variance(const signature *s, size_t column) {
    double mean = s->sums[column] / s->rows;
    return fmax(s->squares[column] / s->rows - mean * mean, 0);
}

/* Whether a row's best leads by 1.5 times what the best of as many normal numbers would. */
static bool has_winner(const signature *s) {
    return s->width >= 8 && s->leads / s->rows > 1.5 * 1.2 / sqrt(2 * log((double)s->width));
}

/* Training with a softmax leaves one of two marks. Each row has a winner, or the rows' sums hardly
 * vary, as their gradient is zero. */
bool signature_is_of_classes(const signature *s) {
    double n = (double)s->width, least = INFINITY, total = 0, most_wins = 0;
    for (size_t c = 0; c < s->width; c++) {
        least = fmin(least, signature_variance(s, c));
        total += signature_variance(s, c);
        most_wins = fmax(most_wins, s->wins[c]);
    }
    if (s->width < 2 || most_wins == s->rows || s->largest > LARGEST_LOGIT ||
        least * MOST_UNLIKE < total / n || s->confidence / s->rows < fmin(1 / n + 0.15, 20 / n))
        return false;
    double of_sums = s->row_squares / s->rows - pow(s->row_sums / s->rows, 2);
    return has_winner(s) || of_sums < 0.4 * total;
}

/* Most tags are absent, and a sample has several. */
bool signature_is_of_tags(const signature *s) {
    return s->width >= 8 && s->largest <= LARGEST_LOGIT && !has_winner(s) &&
           s->positive < 0.2 * s->rows * (double)s->width && s->several_positive > 0.3 * s->rows;
}

bool signature_is_decided(const signature *s) {
    double count = s->rows * (double)s->width;
    return s->affirmed > 0 && s->decided >= (s->rows_of_sample > 1 ? 0.9 : 0.6) * count;
}
