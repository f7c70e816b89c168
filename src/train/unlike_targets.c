#include "train/unlike_targets.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "train/last_layer.h"

static bool find_unlike(const tn_trainer *trainer, last_layer *layer, double sizes[MOST_TARGETS]) {
    const term *main_term = trainer->goal.terms;
    tn_loss_kind kind = main_term->options.kind;
    return trainer->optimizer.options.learning_rate == 0 &&
           (kind == TN_LOSS_MEAN_SQUARED_ERROR || kind == TN_LOSS_CUSTOM) &&
           last_layer_find(layer, main_term->scores) && last_layer_unlike_sizes(layer, sizes);
}

void unlike_targets_even_gradient(const tn_trainer *trainer, const plan *p) {
    last_layer layer;
    double sizes[MOST_TARGETS], pushes[MOST_TARGETS] = {0}, hardest = 0;
    if (trainer->goal.terms->options.class_count || !find_unlike(trainer, &layer, sizes))
        return;
    const tn_shape *shape = &plan_tap(p, 0)->shape;
    size_t count = tn_shape_count(shape);
    channel_indexer map =
        map_channels(shape, layer.is_convolution ? 1 : shape->rank, layer.columns);
    float *gradient = plan_tap_gradient(p, 0);
    for (size_t i = 0; gradient && i < count; i++) {
        size_t column = channel_of(&map, i);
        pushes[column] += pow(gradient[i] * sizes[column], 2);
        hardest = fmax(hardest, pushes[column]);
    }
    for (size_t i = 0; gradient && i < count; i++)
        if (gradient[i] != 0)
            gradient[i] = (float)(gradient[i] * sqrt(hardest / pushes[channel_of(&map, i)]));
}

static void scale_moves(parameter *p, const channel_indexer *map, const float *old,
                        const double *sizes) {
    float *values = parameter_edit(p);
    for (size_t i = 0; i < p->info.survivors; i++)
        values[i] = (float)(old[i] + sizes[channel_of(map, i)] * (values[i] - old[i]));
}

static tn_status update(tn_trainer *trainer, double rate_factor) {
    return optimizer_apply(&trainer->optimizer, &trainer->variables, rate_factor,
                           trainer->state.gradient_norm, &trainer->state.learning_rate);
}

tn_status unlike_targets_update(tn_trainer *trainer, double rate_factor) {
    last_layer layer;
    double sizes[MOST_TARGETS];
    if (!find_unlike(trainer, &layer, sizes))
        return update(trainer, rate_factor);
    size_t count = layer.weight->info.survivors;
    float *weights = mem_alloc(count, sizeof *weights), biases[MOST_TARGETS];
    if (!weights)
        return TN_ERROR_MEMORY;
    memcpy(weights, layer.weight->values, count * sizeof *weights);
    memcpy(biases, layer.bias->values, layer.columns * sizeof *biases);
    tn_status status = update(trainer, rate_factor);
    scale_moves(layer.weight, &layer.map, weights, sizes);
    scale_moves(layer.bias, &(channel_indexer){layer.columns, 1}, biases, sizes);
    mem_free(weights);
    return status;
}
