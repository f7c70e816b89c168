#include "query/recurrent_layers.h"

bool is_recurrent_weight(const node *n, int input) {
    if (!node_is_recurrent(n) || (input != RECURRENT_W && input != RECURRENT_R))
        return false;
    const edge *weight = n->inputs[input];
    return edge_is_initializer(weight) && weight->shape.rank == RECURRENT_INPUT_AXIS + 1;
}

int recurrent_input_of(const edge_usage *use, const edge_usage *usage) {
    for (int steps = 0; steps < MOST_REARRANGEMENTS; steps++) {
        const node *n = use->consumer;
        if (!node_is_any(n, "Concat Expand Slice Split Tile") || !node_first_output(n))
            break;
        use = &usage[n->outputs[0]->index];
    }
    return node_is_recurrent(use->consumer) ? use->input : -1;
}

bool recurrent_layer_of(weight_layer *out, const node *n, int input, const edge_usage *usage) {
    if (!is_recurrent_weight(n, input) || !node_first_output(n))
        return false;
    edge *weight = n->inputs[input], *y = n->outputs[0];
    if (!weight->parameter || usage[weight->index].readers != 1)
        return false;
    const int64_t *dims = weight->shape.dims, columns = dims[RECURRENT_INPUT_AXIS];
    const int64_t rows = dims[RECURRENT_DIRECTION_AXIS] * dims[RECURRENT_OUTPUT_AXIS];
    const int64_t groups = input == RECURRENT_R ? dims[RECURRENT_DIRECTION_AXIS] : 1;
    *out = (weight_layer){.node = y->producer,
                          .kind = PRODUCT_DENSE,
                          .weight_input = input,
                          .input = input == RECURRENT_R ? y : n->inputs[RECURRENT_X],
                          .weight = weight,
                          .product = y,
                          .result = y,
                          .alpha = 1,
                          .beta = 1,
                          .view = {weight, SHAPE(rows, columns), {columns, 1}, true},
                          .output_axes = 1 << 0,
                          .input_axes = 1 << 1,
                          .input_axis = 1,
                          .is_matrix = true,
                          .inputs = groups * columns,
                          .outputs = rows,
                          .taps = 1,
                          .columns = columns,
                          .groups = groups,
                          .weights = weight->parameter};
    return true;
}

/* Y is [steps, directions, samples, units], or with the samples first. */
void recurrent_copy_states(const weight_layer *l, const tn_tensor *y, int64_t row, float *to) {
    const int64_t run = node_int(l->node, "layout", 0) ? 1 : y->shape.dims[2], units = l->columns;
    const float *first = (const float *)y->data + (row / run * l->groups * run + row % run) * units;
    for (int64_t direction = 0; direction < l->groups; direction++)
        memcpy(to + direction * units, first + direction * run * units, (size_t)units * sizeof *to);
}
