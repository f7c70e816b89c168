#include "compress/quantize/rescale.h"

#include "constrain/quantizer.h"

static const weight_layer *layer_at(const graph_map *map, const node *n) {
    for (const weight_layer *l = map->layers; l < map->layers + map->layer_count; l++)
        if (l->node == n)
            return l;
    return NULL;
}

static bool add_vector(channel_makers *m, const graph_map *map, const edge *e, int64_t channels) {
    if (!e || !parameter_may_change(e->parameter) || e->parameter->positions || e->quantizer ||
        map->usage[e->index].readers != 1 || shape_last(&e->shape) != channels ||
        e->parameter->info.count != (size_t)channels || m->vector_count == MOST_SCALED_VECTORS)
        return false;
    m->vectors[m->vector_count++] = e->parameter;
    return true;
}

static bool add_layer(channel_makers *m, const graph_map *map, const weight_layer *l) {
    m->layer = l;
    const edge *bias = node_input(l->node, 2);
    return parameter_may_change(l->weights) && (!bias || add_vector(m, map, bias, l->outputs));
}

static bool trace(channel_makers *m, const graph_map *map, const node *n, int64_t channels);

/* NOLINTNEXTLINE(misc-no-recursion): each call goes one node up. */
static bool trace_input(channel_makers *m, const graph_map *map, const node *n, int input,
                        int64_t channels) {
    const edge *e = n->inputs[input];
    channel_makers further = *m;
    if (!map_is_float(map, e) || e->quantizer || map_sole_reader(map, e) != n ||
        shape_last(map_shape(map, e)) != channels || !trace(&further, map, e->producer, channels))
        return false;
    *m = further;
    return true;
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static bool trace(channel_makers *m, const graph_map *map, const node *n, int64_t channels) {
    if (!n)
        return false;
    if (node_is_any(n, "LayerNormalization RMSNormalization"))
        return add_vector(m, map, n->inputs[1], channels) &&
               (!node_input(n, 2) || add_vector(m, map, n->inputs[2], channels));
    if (node_is(n, "Mul"))
        return add_vector(m, map, n->inputs[0], channels) ||
               add_vector(m, map, n->inputs[1], channels) || trace_input(m, map, n, 0, channels) ||
               trace_input(m, map, n, 1, channels);
    if (node_is(n, "Add")) {
        int data = !map_from_data(map, n->inputs[0]);
        return add_vector(m, map, n->inputs[1 - data], channels) &&
               trace_input(m, map, n, data, channels);
    }
    if (node_is_any(n, "Relu LeakyRelu") || map_is_copy(map, n))
        return trace_input(m, map, n, 0, channels);
    const weight_layer *l = node_is_kind(n, PRODUCT_DENSE) ? layer_at(map, n) : NULL;
    return l && !l->product_trailing && l->outputs == channels && add_layer(m, map, l);
}

bool find_channel_makers(channel_makers *out, const graph_map *map, const edge *e) {
    *out = (channel_makers){0};
    return trace(out, map, e->producer, shape_last(map_shape(map, e)));
}

bool find_convolution_maker(channel_makers *out, const graph_map *map, const edge *e) {
    *out = (channel_makers){0};
    const node *n = e->producer;
    for (; node_is_any(n, "Relu LeakyRelu MaxPool AveragePool"); n = n->inputs[0]->producer)
        if (map_sole_reader(map, n->inputs[0]) != n)
            return false;
    const weight_layer *l = node_is_kind(n, PRODUCT_CONVOLUTION) ? layer_at(map, n) : NULL;
    return l && layer_has_matrix(l) && l->view.stored->quantizer &&
           l->view.stored->quantizer->settings.channels == (size_t)l->outputs &&
           add_layer(out, map, l);
}

static void scale_along(const weight_layer *l, int axis, const float *factors, bool divides) {
    parameter *p = l->weights;
    channel_indexer channels = {(size_t)l->view.shape.dims[axis], (size_t)l->view.strides[axis],
                                p->positions};
    channel_walk walk = {0, channels.run};
    float *values = parameter_edit(p);
    for (size_t i = 0; i < p->info.survivors; i++) {
        float factor = factors[channel_walk_next(&walk, &channels, i)];
        values[i] = divides ? values[i] / factor : values[i] * factor;
    }
}

void divide_channels(const channel_makers *makers, const float *factors) {
    for (size_t k = 0; k < makers->vector_count; k++) {
        float *values = parameter_edit(makers->vectors[k]);
        for (size_t c = 0; c < makers->vectors[k]->info.count; c++)
            values[c] /= factors[c];
    }
    if (makers->layer)
        scale_along(makers->layer, makers->layer->output_axis, factors, true);
}

void scale_layer_inputs(const weight_layer *l, const float *factors) {
    if (l->groups == 1) {
        scale_along(l, l->input_axis, factors, false);
        return;
    }
    float *values = parameter_edit(l->weights);
    for (size_t i = 0; i < l->weights->info.survivors; i++)
        values[i] *= factors[layer_place(l, i).input];
}
