#include "solve/round_form.h"

#include "query/recurrent_layers.h"
#include "solve/round_scales.h"

enum {
    USUAL_BLOCK = 32,              /* ONNX Runtime has kernels for 16 to 256. */
    SHORTEST_ROW = 2 * USUAL_BLOCK /* With fewer elements, its scales would take too much room. */
};

bool map_has_token_layers(const graph_map *map) {
    for (const weight_layer *l = map->layers; l < map->layers + map->layer_count; l++)
        if (!layer_is_convolution(l) && !layer_is_recurrent(l) && l->rows > 1 &&
            !map_is_fixed_layer(map, l->node))
            return true;
    return false;
}

/* The rows may be fixed ones, as in a table of positions. */
bool node_reads_table(const node *n) {
    const parameter *table =
        node_input_role(n, 0) == ROLE_EMBEDDING ? n->inputs[0]->parameter : NULL;
    return table && table->info.kind == TN_PARAMETER_EMBEDDING;
}

static tn_quantizer whole_form(int bits) {
    return (tn_quantizer){.enabled = true, .bits = bits, .symmetry = TN_SYMMETRIC, .channels = 1};
}

tn_quantizer matrix_form(const edge *matrix, int input_axis, int bits, size_t block_size) {
    tn_quantizer q = whole_form(bits);
    const parameter *p = matrix->parameter;
    bool is_narrow_table = p && p->info.kind == TN_PARAMETER_EMBEDDING &&
                           matrix->shape.dims[input_axis] < SHORTEST_ROW;
    if (block_size) {
        tn_shape blocks = shape_of_blocks(&matrix->shape, input_axis, block_size);
        q.symmetry = TN_ASYMMETRIC;
        q.block_size = block_size;
        q.axis = input_axis;
        q.channels = tn_shape_count(&blocks);
    } else if (!is_narrow_table) {
        q.axis = 1 - input_axis;
        q.channels = (size_t)matrix->shape.dims[q.axis];
    }
    return q;
}

tn_quantizer recurrent_form(const edge *weight, int bits, size_t block_size) {
    if (block_size)
        return matrix_form(weight, RECURRENT_INPUT_AXIS, bits, block_size);
    tn_quantizer q = whole_form(bits);
    q.axis = RECURRENT_OUTPUT_AXIS;
    q.channels = (size_t)weight->shape.dims[q.axis];
    return q;
}

/* A pruned weight has too few survivors in a block to pay for its scale. */
size_t usual_block_size(const edge *matrix, int input_axis, int bits) {
    const parameter *p = matrix->parameter;
    bool is_sparse = p && 2 * p->info.survivors < p->info.count;
    return bits <= MOST_BITS_IN_BLOCKS && matrix->shape.dims[input_axis] >= SHORTEST_ROW &&
                   !is_sparse
               ? USUAL_BLOCK
               : 0;
}

int table_input_axis(const node *n) {
    return n->inputs[0]->shape.rank == 2 && node_int(n, "axis", 0) == 0 ? 1 : -1;
}

int stored_input_axis(const weight_layer *l) {
    const edge *stored = l->view.stored;
    if (layer_is_convolution(l) || !stored || stored->shape.rank != 2 || !l->view.has_strides ||
        l->view.shape.rank != 2 || l->input_axis < 0)
        return -1;
    int axis = l->view.strides[l->input_axis] == 1 && stored->shape.dims[1] == l->inputs;
    return stored->shape.dims[axis] == l->inputs ? axis : -1;
}

bool weight_form(tn_quantizer *out, const graph_map *map, const edge *weight, int bits,
                 bool in_blocks) {
    const edge_usage *use = &map->usage[weight->index];
    const node *n = use->consumer;
    weight_layer l;
    if (!n || !weight->parameter)
        return false;
    bool is_table = node_reads_table(n) && n->inputs[0] == weight;
    bool is_recurrent = is_recurrent_weight(n, use->input) && n->inputs[use->input] == weight;
    if (!is_table && !is_recurrent && !(map_layer(&l, map, n) && l.view.stored == weight))
        return false;
    *out = whole_form(bits);
    if (weight->parameter->info.clusters)
        return true;
    if (is_recurrent) {
        *out = recurrent_form(weight, bits,
                              in_blocks ? usual_block_size(weight, RECURRENT_INPUT_AXIS, bits) : 0);
        return true;
    }
    int axis = !is_table ? stored_input_axis(&l) : table_input_axis(n);
    if (axis >= 0) {
        *out =
            matrix_form(weight, axis, bits, in_blocks ? usual_block_size(weight, axis, bits) : 0);
    } else if (!is_table && l.weight == weight && layer_channel_axis(&l) >= 0) {
        bool has_blocks = in_blocks && l.kind == PRODUCT_CONVOLUTION;
        /* With no zero points, which a runtime would spread over the whole weight as it loads. */
        out->block_size = has_blocks ? usual_block_size(weight, l.input_axis, bits) : 0;
        out->axis = out->block_size ? l.input_axis : l.output_axis;
        tn_shape scales = out->block_size
                              ? shape_of_blocks(&weight->shape, out->axis, out->block_size)
                              : SHAPE(l.outputs);
        out->channels = tn_shape_count(&scales);
    }
    return true;
}

tn_status weight_form_hang(tn_model *model, const char *weight, const tn_quantizer *form) {
    return hang_with_searched_scales(model, graph_find_edge(model->graph, weight), form, true);
}
