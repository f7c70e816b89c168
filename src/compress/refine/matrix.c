#include "compress/refine/matrix.h"

bool matrix_can_shift(const weight_layer *l) {
    return l->bias || (node_takes_bias(l->node) && !node_input(l->node, 2) &&
                       l->weight_input == 1 && l->alpha == 1 && l->beta == 1);
}

static node *node_of(const tn_model *model, const weight_layer *l) {
    return graph_find_edge(model->graph, l->product->name)->producer;
}

tn_status matrix_add_bias(tn_model *model, const weight_layer *l) {
    node *n = node_of(model, l);
    graph *g = model->graph;
    const char *name = region_format(&g->memory, "%s.bias", n->name);
    if (!name)
        return TN_ERROR_MEMORY;
    edge *bias;
    TRY(graph_add_initializer(&bias, g, name,
                              &(tn_tensor){.dtype = TN_FLOAT32, .shape = SHAPE(l->outputs)}));
    bias->stored_dtype = graph_find_edge(g, l->weights->info.name)->stored_dtype;
    return node_set_input(g, n, 2, bias);
}

parameter *matrix_bias(const tn_model *model, const weight_layer *l) {
    if (l->bias)
        return store_find(&model->store, l->bias->info.name);
    const edge *added = node_input(node_of(model, l), 2);
    return added ? added->parameter : NULL;
}

tn_status matrix_shift(tn_model *model, const weight_layer *l, const double *amounts) {
    if (!matrix_bias(model, l)) {
        TRY(matrix_add_bias(model, l));
        TRY(model_graph_changed(model));
    }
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
    channel_indexer map = quantizer_channels(q, &l->weights->info.shape);
    map.positions = l->weights->positions;
    return quantizer_encoding(q, channel_of(&map, survivor));
}
