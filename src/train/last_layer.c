#include "train/last_layer.h"

#include <math.h>

#include "query/facts.h"

static const double ODDS_AGAINST_CHANCE = 1e8;

static parameter *free_parameter(const node *n, int input) {
    const edge *e = n && input < n->input_count ? n->inputs[input] : NULL;
    parameter *p = e ? e->parameter : NULL;
    return p && parameter_trains(p) && !p->info.clusters ? p : NULL;
}

bool last_layer_find(last_layer *found, const edge *scores) {
    const node *n = scores->producer;
    while (n && node_is_any(n, "Identity Reshape Squeeze Flatten"))
        n = n->inputs[0]->producer;
    *found = (last_layer){.is_convolution = node_is(n, "Conv")};
    if (!n)
        return false;
    if (found->is_convolution || (node_is(n, "Gemm") && node_float(n, "beta", 1) == 1)) {
        found->weight = free_parameter(n, 1);
        found->bias = free_parameter(n, 2);
        found->product = found->result = n->outputs[0];
    }
    for (int side = 0; side < 2 && node_is(n, "Add"); side++) {
        if (node_is(n->inputs[side]->producer, "MatMul")) {
            found->weight = free_parameter(n->inputs[side]->producer, 1);
            found->bias = free_parameter(n, 1 - side);
            found->product = n->inputs[side];
            found->result = n->outputs[0];
        }
    }
    if (!found->weight || !found->bias || found->bias->positions)
        return false;
    const tn_shape *shape = &found->weight->info.shape;
    int axis = found->is_convolution || node_int(n, "transB", 0) ? 0 : shape->rank - 1;
    found->columns = found->bias->info.count;
    found->map = map_channels(shape, axis, found->columns);
    found->map.positions = found->weight->positions;
    return found->columns == 1 || (axis >= 0 && (size_t)shape->dims[axis] == found->columns);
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
