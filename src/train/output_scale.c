#include "train/output_scale.h"

#include <math.h>
#include <thinnet/quantizer.h>

#include "base/group.h"
#include "base/memory.h"
#include "train/last_layer.h"
#include "train/rate.h"

/* The error must be above what standardized targets give, and three in four targets FAR times their
 * outputs. */
static const double LEAST_ERROR = 2, FAR = 4;
/* Outputs that deviate less than this say little of how large the weights must become. */
static const double LEAST_DEVIATION = 0.05;
/* Shares: of a target's variance that is left as error, and of its square that is only rounding. */
static const double UNLEARNT = 0.7, CONSTANT = 1e-20;

enum {
    LEAST_TARGETS = 4,
    LEAST_ROWS = 8 /* For each column's own deviation. */
};

/* Scores and their targets, in columns that each have one element of the bias. */
typedef struct comparison {
    const float *scores;
    const tn_tensor *targets;
    size_t count, columns, run; /* So many neighbours share a column. */
} comparison;

static size_t column_at(const comparison *c, size_t i) {
    return i / c->run % c->columns;
}

static bool is_far(const comparison *c) {
    size_t far = 0;
    double squares = 0;
    for (size_t i = 0; i < c->count; i++) {
        far += fabs(tensor_element(c->targets, i)) > FAR * fabsf(c->scores[i]);
        squares += pow(tensor_element(c->targets, i) - c->scores[i], 2) / (double)c->count;
    }
    return c->count >= LEAST_TARGETS && 4 * far >= 3 * c->count && sqrt(squares) > LEAST_ERROR;
}

typedef struct column {
    double score, target;                          /* Their means. */
    double score_variance, target_variance, error; /* The last is a mean square too. */
} column;

static void measure(const comparison *c, column *all) {
    double share = (double)c->columns / (double)c->count;
    for (size_t i = 0; i < c->count; i++) {
        all[column_at(c, i)].score += share * c->scores[i];
        all[column_at(c, i)].target += share * tensor_element(c->targets, i);
    }
    for (size_t i = 0; i < c->count; i++) {
        column *own = &all[column_at(c, i)];
        own->score_variance += share * pow(c->scores[i] - own->score, 2);
        own->target_variance += share * pow(tensor_element(c->targets, i) - own->target, 2);
        own->error += share * pow(tensor_element(c->targets, i) - c->scores[i], 2);
    }
}

static bool varies(const column *own) {
    return own->target_variance > CONSTANT * own->target * own->target;
}

/* Whether a few targets differ in size, and the model has learnt none of them. */
static bool are_unlike_and_unlearnt(const comparison *c, const column *all) {
    double least = INFINITY, most = 0;
    for (const column *own = all; own < all + c->columns; own++) {
        if (!varies(own))
            continue;
        if (own->error < UNLEARNT * own->target_variance)
            return false;
        least = fmin(least, own->target_variance);
        most = fmax(most, own->target_variance);
    }
    return c->columns <= MOST_TARGETS && c->count >= LEAST_ROWS * c->columns &&
           most > UNLIKE_TARGETS * UNLIKE_TARGETS * least;
}

typedef struct change {
    float gain;  /* On the weights, as a root mean square. 0: nothing is to change. */
    float reach; /* The gain with which the outputs would deviate as much as the targets. */
    struct {
        float gain, bias; /* The bias meets the column's mean. */
    } columns[];
} change;

/* With `apart`, each column gets a gain of its own, which may also be below 1. */
static void solve(const comparison *c, const column *all, bool apart, const float *old_biases,
                  change *out) {
    column pooled = {0};
    double n = (double)c->columns, gains = 0, reaches = 0;
    for (size_t j = 0; j < c->columns; j++) {
        pooled.score_variance += all[j].score_variance / n;
        pooled.target_variance += all[j].target_variance / n;
    }
    for (size_t j = 0; j < c->columns; j++) {
        const column *own = apart ? &all[j] : &pooled;
        double wanted = sqrt(own->target_variance), found = sqrt(own->score_variance);
        double least = apart && varies(own) ? 0 : 1, gain = fmax(wanted / fmax(found, 1), least);
        out->columns[j].gain = (float)gain;
        out->columns[j].bias = (float)(gain * (old_biases[j] - all[j].score) + all[j].target);
        gains += gain * gain / n;
        reaches += pow(fmax(wanted / fmax(found, LEAST_DEVIATION), least), 2) / n;
    }
    out->gain = (float)sqrt(gains);
    out->reach = (float)sqrt(reaches);
}

static tn_status propose(const tn_trainer *trainer, const last_layer *layer, const tn_batch *batch,
                         change *out) {
    const tn_tensor *scores = plan_tap(trainer->forwarded, 0);
    comparison c = {scores->data, term_targets(trainer->goal.terms, batch),
                    tn_shape_count(&scores->shape), layer->columns, 1};
    size_t rows = batch_samples(trainer->state.model, batch) * c.columns;
    if (!c.targets || !targets_cover(&scores->shape, c.targets) || c.count % rows)
        return TN_OK;
    if (layer->is_convolution)
        c.run = c.count / rows;
    column *all = mem_alloc(c.columns, sizeof *all);
    if (!all)
        return TN_ERROR_MEMORY;
    measure(&c, all);
    bool apart = are_unlike_and_unlearnt(&c, all);
    if (apart || is_far(&c))
        solve(&c, all, apart, layer->bias->values, out);
    mem_free(all);
    return TN_OK;
}

static void apply(tn_trainer *trainer, const last_layer *layer, const change *by) {
    parameter *weight = layer->weight, *bias = layer->bias;
    /* The rates go by the targets' deviation, and not by their mean, which may be far larger. */
    rate_survey_ahead(&trainer->variables);
    variable *v = variables_find(&trainer->variables, weight);
    v->scale *= by->reach;
    v->fresh = true;
    v = variables_find(&trainer->variables, bias);
    v->scale *= by->gain;
    v->fresh = true; /* One batch's mean is only near the targets'. */
    float *weights = parameter_edit(weight), *shifts = parameter_edit(bias);
    for (size_t i = 0; i < weight->info.survivors; i++)
        weights[i] *= by->columns[channel_of(&layer->map, i)].gain;
    for (size_t j = 0; j < layer->columns; j++)
        shifts[j] = by->columns[j].bias;
}

tn_status output_scale_to_targets(tn_trainer *trainer, const tn_batch *batch) {
    const tn_model *model = trainer->state.model;
    last_layer layer;
    if (trainer->state.step || trainer->gradients_wait ||
        trainer->optimizer.options.learning_rate != 0 ||
        trainer->goal.terms->options.kind != TN_LOSS_MEAN_SQUARED_ERROR ||
        tn_model_quantizer_count(model) || !last_layer_find(&layer, trainer->goal.terms->scores))
        return TN_OK;

    /* Where there are several ranks, the first one's part of the batch decides for all. */
    size_t bytes = sizeof(change) + layer.columns * sizeof((change *)NULL)->columns[0];
    change *by = mem_alloc(1, bytes);
    tn_status status = by ? propose(trainer, &layer, batch, by) : TN_ERROR_MEMORY;
    status = group_agree(model->context, TOPIC_MODEL, status);
    if (status == TN_OK)
        status = group_broadcast(model->context, by, bytes);
    if (status == TN_OK && by && by->gain != 0) {
        apply(trainer, &layer, by);
        context_log(
            model->context, TN_LOG_NOTE,
            "the targets are far larger or smaller than the outputs, so \"%s\" starts at their "
            "mean and deviation",
            layer.weight->info.layer);
        status = tn_trainer_forward(trainer, batch, NULL);
    }
    mem_free(by);
    return status;
}
