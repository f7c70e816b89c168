#include "query/recurrent_layers.h"

#include "base/memory.h"
#include "graph/dtype.h"

/* What exporters cut and repeat a state or a weight with. */
#define CUTS_AND_REPEATS "Expand Slice Split Tile"

bool is_recurrent_weight(const node *n, int input) {
    if (!node_is_recurrent(n) || (input != RECURRENT_W && input != RECURRENT_R))
        return false;
    const edge *weight = n->inputs[input];
    return edge_is_initializer(weight) && weight->shape.rank == RECURRENT_INPUT_AXIS + 1;
}

int recurrent_input_of(const edge_usage *use, const edge_usage *usage) {
    for (int steps = 0; steps < MOST_REARRANGEMENTS; steps++) {
        const node *n = use->consumer;
        if (!node_is_any(n, "Concat " CUTS_AND_REPEATS) || !node_first_output(n))
            break;
        use = &usage[n->outputs[0]->index];
    }
    return node_is_recurrent(use->consumer) ? use->input : -1;
}

static bool holds_only_zeros(const tn_tensor *t) {
    for (size_t i = 0, count = tn_shape_count(&t->shape); i < count; i++)
        if (element_get_real(t->dtype, t->data, i) != 0)
            return false;
    return true;
}

bool recurrent_starts_from_zeros(const node *n, int input) {
    const edge *e =
        input == RECURRENT_HIDDEN || input == RECURRENT_CELL ? node_input(n, input) : NULL;
    for (int steps = 0; e && steps < MOST_REARRANGEMENTS; steps++) {
        const node *maker = e->producer;
        tn_tensor contents;
        if (edge_constant(e, &contents))
            return holds_only_zeros(&contents);
        if (node_is(maker, "ConstantOfShape")) {
            const attribute *fill = node_attribute(maker, "value", ATTRIBUTE_TENSOR);
            return !fill || holds_only_zeros(&fill->tensor);
        }
        bool passes =
            node_is_any(maker, CUTS_AND_REPEATS) || node_has_flag(maker, OPERATOR_REARRANGES);
        e = passes ? node_input(maker, 0) : NULL;
    }
    return false;
}

tn_status recurrent_drop_zero_states(graph *g, node *n) {
    size_t *uses = graph_count_uses(g);
    if (!uses)
        return TN_ERROR_MEMORY;
    for (int input = RECURRENT_HIDDEN; input <= RECURRENT_CELL; input++)
        if (recurrent_starts_from_zeros(n, input))
            n->inputs[input] = NULL;
    tn_status status = graph_sweep(g, uses, g->edges.count);
    mem_free(uses);
    return status;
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
