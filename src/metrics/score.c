#include "metrics/score.h"

#include <math.h>

#include "metrics/criterion.h"
#include "metrics/sample.h"

const tn_loss_options LOSS_DEFAULTS = {.size = sizeof LOSS_DEFAULTS,
                                       .weight = 1,
                                       .ignored_label = IGNORED_LABEL,
                                       .teacher_share = 0.5,
                                       .temperature = 2};

void tally_add(tally *total, const tally *part) {
    total->samples += part->samples;
    total->loss += part->loss;
    total->judged += part->judged;
    total->correct += part->correct;
    total->regression |= part->regression;
    total->elements += part->elements;
    total->absolute_error += part->absolute_error;
    total->squared_error += part->squared_error;
}

static double mean(double sum, uint64_t count) {
    return count ? sum / (double)count : NAN;
}

tn_metrics tally_metrics(const tally *total) {
    uint64_t elements = total->regression ? total->elements : 0;
    return (tn_metrics){.samples = total->samples,
                        .loss = mean(total->loss, total->samples),
                        .accuracy =
                            mean((double)total->correct, total->regression ? 0 : total->judged),
                        .mean_absolute_error = mean(total->absolute_error, elements),
                        .root_mean_squared_error = sqrt(mean(total->squared_error, elements))};
}

/* One row, made contiguous. */
typedef struct row {
    size_t start, count, stride;
    float *scores, *wanted, *gradient, *spare;
} row;

static row row_at(const scoring *job, size_t index) {
    size_t count = job->targets.classes;
    return (row){.start = targets_row_start(&job->targets, index),
                 .count = count,
                 .stride = job->targets.stride,
                 .scores = job->scratch,
                 .wanted = job->scratch + count,
                 .gradient = job->scratch + 2 * count,
                 .spare = job->scratch + 3 * count};
}

static void gather(const row *r, const float *tensor, float scale, float *into) {
    for (size_t c = 0; c < r->count; c++)
        into[c] = scale * tensor[r->start + c * r->stride];
}

static void add_gradient(const row *r, float *tensor, float scale) {
    if (tensor)
        for (size_t c = 0; c < r->count; c++)
            tensor[r->start + c * r->stride] += scale * r->gradient[c];
}

static const float *class_weights(const scoring *job) {
    return job->options->class_count == job->targets.classes ? job->options->class_weights : NULL;
}

static void judge_classes(const row *r, tally *counts) {
    size_t wanted = best_of(r->wanted, r->count);
    if (r->wanted[wanted] == 0) /* Padding. */
        return;
    counts->judged++;
    counts->correct += best_of(r->scores, r->count) == wanted;
}

static void judge_elements(const row *r, const criterion *rule, tally *counts) {
    const float *predicted = r->scores;
    if (rule->activate) {
        rule->activate(r->scores, r->count, r->spare);
        predicted = r->spare;
    }
    for (size_t c = 0; c < r->count; c++) {
        double error = (double)predicted[c] - r->wanted[c];
        counts->absolute_error += fabs(error);
        counts->squared_error += error * error;
        counts->correct += (r->scores[c] > 0) == (r->wanted[c] == 1);
        counts->regression |= !rule->activate || (r->wanted[c] != 0 && r->wanted[c] != 1);
    }
    counts->judged += r->count;
    counts->elements += r->count;
}

static bool is_ignored(const scoring *job, size_t index) {
    return job->targets.labels &&
           targets_label(&job->targets, index) == job->options->ignored_label;
}

/* As in PyTorch, class weights enter the divisor only for cross-entropy with class indices. */
static double divisor(const scoring *job, const criterion *rule) {
    const targets *t = &job->targets;
    const float *weights = class_weights(job);
    bool weighted = weights && t->labels && !rule->mean_over_classes;
    double rows = 0;
    for (size_t i = 0; i < t->rows; i++)
        if (!is_ignored(job, i))
            rows += weighted ? weights[targets_label(t, i)] : 1;
    return rule->mean_over_classes ? rows * (double)t->classes : rows;
}

static void smooth(const row *r, const criterion *rule, float amount) {
    float even = amount / (rule->mean_over_classes ? 2 : (float)r->count);
    for (size_t c = 0; c < r->count; c++)
        r->wanted[c] = (1 - amount) * r->wanted[c] + even;
}

static double score_targets(const scoring *job, const criterion *rule, double weight,
                            tally *counts) {
    double terms = divisor(job, rule), scale = terms > 0 ? weight / terms : 0, loss = 0;
    for (size_t i = 0; i < job->targets.rows; i++) {
        if (is_ignored(job, i))
            continue;
        row r = row_at(job, i);
        gather(&r, job->scores, 1, r.scores);
        targets_read_row(&job->targets, i, r.wanted);
        if (job->targets.labels || !rule->mean_over_classes)
            judge_classes(&r, counts);
        else
            judge_elements(&r, rule, counts);
        if (job->options->label_smoothing > 0 && rule->activate)
            smooth(&r, rule, (float)job->options->label_smoothing);
        loss += rule->loss(r.scores, r.wanted, class_weights(job), r.count, r.gradient);
        add_gradient(&r, job->gradient, (float)scale);
    }
    return scale * loss;
}

static bool is_padding(const scoring *job, size_t index) {
    size_t each = job->mask ? job->targets.rows / tn_shape_count(&job->mask->shape) : 0;
    return each && tensor_element(job->mask, index / each) == job->pad;
}

/* What the teacher's loss is the mean of. */
static double taught_terms(const scoring *job, const criterion *rule) {
    size_t rows = 0;
    for (size_t i = 0; i < job->targets.rows; i++)
        rows += !is_padding(job, i);
    rows += !rows;
    return (double)(rule->mean_over_classes ? rows * job->targets.classes : rows);
}

/* Hinton's T^2 * KL(teacher, student) at temperature T: the student's loss on the teacher's
 * probabilities, less the teacher's own. */
static double score_teacher(const scoring *job, const criterion *rule, double weight) {
    const targets *t = &job->targets;
    double temperature = rule->activate ? job->options->temperature : 1;
    double scale = weight / taught_terms(job, rule), loss = 0;
    for (size_t i = 0; i < t->rows; i++) {
        if (is_padding(job, i))
            continue;
        row r = row_at(job, i);
        gather(&r, job->teacher, (float)(1 / temperature), rule->activate ? r.spare : r.wanted);
        if (rule->activate) {
            rule->activate(r.spare, r.count, r.wanted);
            loss -= rule->loss(r.spare, r.wanted, NULL, r.count, r.gradient);
        }
        gather(&r, job->scores, (float)(1 / temperature), r.scores);
        const float *weights = rule->activate ? NULL : class_weights(job);
        loss += rule->loss(r.scores, r.wanted, weights, r.count, r.gradient);
        add_gradient(&r, job->gradient, (float)(scale * temperature));
    }
    return scale * temperature * temperature * loss;
}

double score(const scoring *job, tally *counts) {
    const criterion *rule = criterion_for(job->options->kind);
    double weight = job->options->weight;
    if (!job->teacher)
        return score_targets(job, rule, weight, counts);
    if (!job->targets.tensor)
        return score_teacher(job, rule, weight);
    double share = job->options->teacher_share;
    double taught = score_teacher(job, rule, weight * share);
    return taught + score_targets(job, rule, weight * (1 - share), counts);
}
