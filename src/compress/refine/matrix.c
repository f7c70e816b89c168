#include "compress/refine/matrix.h"

#include "query/facts.h"

matrix_place matrix_place_of(const weight_layer *l, size_t survivor) {
    const uint32_t *positions = l->weights->positions;
    weight_place at =
        conv_weight_place(l->conv, positions ? positions[survivor] : (int64_t)survivor);
    matrix_place place = {l->transposed ? at.in : at.out, l->transposed ? at.out : at.in};
    for (int axis = 0; axis < WINDOW_AXES; axis++)
        place.tap = place.tap * l->conv->window.kernel[axis] + at.tap[axis];
    int64_t group_inputs = l->inputs / l->groups;
    place.column = place.tap * group_inputs + place.input % group_inputs;
    return place;
}

int64_t matrix_source(const weight_layer *l, int64_t pixel, int64_t offset) {
    const window *w = &l->conv->window;
    if (!l->transposed)
        return window_source(w, pixel, offset);
    int64_t source = 0, step = 1;
    for (int axis = WIDTH; axis >= DEPTH; axis--) {
        int64_t at =
            pixel % w->in[axis] + w->pad_begin[axis] - offset % w->kernel[axis] * w->dilation[axis];
        if (at < 0 || at % w->stride[axis] || at / w->stride[axis] >= w->out[axis])
            return -1;
        source += at / w->stride[axis] * step;
        step *= w->out[axis];
        pixel /= w->in[axis];
        offset /= w->kernel[axis];
    }
    return source;
}

bool matrix_can_shift(const weight_layer *l) {
    return l->bias || (!l->foreign_bias && !node_is(l->node, "MatMul") &&
                       node_float(l->node, "alpha", 1) == 1 && node_float(l->node, "beta", 1) == 1);
}

static tn_status add_bias(tn_model *model, node *n, const weight_layer *l) {
    graph *g = model->graph;
    const char *name = region_format(&g->memory, "%s.bias", n->name);
    if (!name)
        return TN_ERROR_MEMORY;
    edge *bias;
    TRY(graph_add_initializer(&bias, g, name,
                              &(tn_tensor){.dtype = TN_FLOAT32, .shape = SHAPE(l->outputs)}));
    bias->stored_dtype = graph_find_edge(g, l->weights->info.name)->stored_dtype;
    TRY(node_set_input(g, n, 2, bias));
    return model_graph_changed(model);
}

static node *node_of(const tn_model *model, const weight_layer *l) {
    return graph_find_edge(model->graph, l->node->outputs[0]->name)->producer;
}

parameter *matrix_bias(const tn_model *model, const weight_layer *l) {
    if (l->bias)
        return store_find(&model->store, l->bias->info.name);
    const edge *added = node_input(node_of(model, l), 2);
    return added ? added->parameter : NULL;
}

tn_status matrix_shift(tn_model *model, const weight_layer *l, const double *amounts) {
    if (!matrix_bias(model, l))
        TRY(add_bias(model, node_of(model, l), l));
    float *bias = parameter_edit(matrix_bias(model, l));
    for (int64_t c = 0; c < l->outputs; c++)
        bias[c] = (float)(bias[c] + amounts[c]);
    return TN_OK;
}

const tn_quantizer *matrix_quantizer(const tn_model *model, const weight_layer *l) {
    const edge *e = graph_find_edge(model->graph, l->weights->info.name);
    return edge_is_quantized(e) ? quantizer_of(e) : NULL;
}

encoding matrix_encoding(const weight_layer *l, const tn_quantizer *q, size_t survivor) {
    channel_indexer map = map_channels(&l->weights->info.shape, q->axis, q->channels);
    map.positions = l->weights->positions;
    return quantizer_encoding(q, channel_of(&map, survivor));
}
