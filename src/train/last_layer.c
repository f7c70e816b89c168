#include "train/last_layer.h"

#include <math.h>

#include "query/layers.h"

static const double ODDS_AGAINST_CHANCE = 1e8;

static parameter *free_parameter(const edge *e) {
    parameter *p = e ? e->parameter : NULL;
    return p && parameter_trains(p) && !p->info.clusters ? p : NULL;
}

bool last_layer_find(last_layer *found, const edge *scores) {
    while (node_has_flag(scores->producer, OPERATOR_RESHAPES))
        scores = scores->producer->inputs[0];
    weight_layer l;
    if (!layer_with_result(&l, scores, NULL) || l.beta != 1 || layer_channel_axis(&l) < 0)
        return false;
    *found = (last_layer){free_parameter(l.weight), free_parameter(l.addend), l.product, l.result,
                          layer_is_convolution(&l)};
    bool lies_as_usual = l.result_trailing == (found->is_convolution ? l.product_trailing : 0);
    if (!lies_as_usual || !found->weight || !found->bias || found->bias->positions)
        return false;
    found->columns = found->bias->info.count;
    found->map = map_channels(&l.view.shape, l.output_axis, found->columns);
    found->map.positions = found->weight->positions;
    return found->columns == 1 || (size_t)l.outputs == found->columns;
}

bool last_layer_unlike_sizes(const last_layer *layer, double sizes[MOST_TARGETS]) {
    if (layer->columns < 2 || layer->columns > MOST_TARGETS)
        return false;
    const parameter *w = layer->weight;
    double squares[MOST_TARGETS] = {0}, counts[MOST_TARGETS] = {0}, mean_square = 0;
    for (size_t i = 0; i < w->info.survivors; i++) {
        size_t column = channel_of(&layer->map, i);
        double square = (double)w->values[i] * w->values[i];
        squares[column] += square;
        counts[column]++;
        mean_square += square / (double)w->info.survivors;
    }
    double least = 1, most = 1;
    for (size_t c = 0; c < layer->columns; c++) {
        sizes[c] = squares[c] > 0 ? sqrt(squares[c] / counts[c] / mean_square) : 1;
        least = fmin(least, sizes[c]);
        most = fmax(most, sizes[c]);
    }
    /* A column of n weights is t times smaller than another by chance about once in t^n. */
    double each = (double)w->info.survivors / (double)layer->columns;
    return most > fmax(UNLIKE_TARGETS, pow(ODDS_AGAINST_CHANCE, 1 / each)) * least;
}
