#include "model/weight_layout.h"

#include "base/memory.h"
#include "query/layers.h"

/* Replaces `*places`, where NULL stands for 0, 1, 2 and so on. On failure it frees them. */
static tn_status transpose(uint32_t **places, const tn_shape *shape, const int *order) {
    size_t count = tn_shape_count(shape);
    uint32_t *old = *places, *moved = mem_alloc_aligned(count, sizeof *moved);
    int64_t strides[TN_MAX_RANK], at[TN_MAX_RANK] = {0}, source = 0;
    shape_strides(shape, strides);
    for (size_t i = 0; moved && i < count; i++) {
        moved[i] = old ? old[source] : (uint32_t)source;
        for (int k = shape->rank - 1; k >= 0; k--) {
            int axis = order[k];
            source += strides[axis];
            if (++at[axis] < shape->dims[axis])
                break;
            source -= at[axis] * strides[axis];
            at[axis] = 0;
        }
    }
    mem_free(old);
    *places = moved;
    return moved ? TN_OK : TN_ERROR_MEMORY;
}

/* Appends some axes to `order`, and gives the product of their sizes. */
static size_t take_axes(int **order, const tn_shape *shape, unsigned axes) {
    size_t size = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        if (axes >> axis & 1) {
            *(*order)++ = axis;
            size *= (size_t)shape->dims[axis];
        }
    return size;
}

/* Applies the Transposes between an edge and its parameter. */
/* NOLINTNEXTLINE(misc-no-recursion): MOST_REARRANGEMENTS bounds it. */
static tn_status follow(uint32_t **places, const edge *e) {
    const node *n = e->producer;
    if (edge_is_initializer(e))
        return TN_OK;
    TRY(follow(places, n->inputs[0]));
    if (node_has_flag(n, OPERATOR_KEEPS_ORDER))
        return TN_OK;
    tn_shape from = view_of(n->inputs[0]).shape;
    int order[TN_MAX_RANK] = {0};
    for (int axis = 0; axis < from.rank; axis++)
        order[axis] = transposed_from(n, from.rank, axis);
    return transpose(places, &from, order);
}

tn_status weight_layout_along(weight_layout *out, const edge *e, unsigned output_axes,
                              unsigned input_axes) {
    *out = (weight_layout){operand_parameter(e)};
    if (!out->parameter)
        return FAIL(TN_ERROR_UNSUPPORTED, "cannot tell how the weights in \"%s\" lie", e->name);
    TRY(follow(&out->places, e));
    tn_shape shape = view_of(e).shape;
    int order[TN_MAX_RANK] = {0}, *next = order;
    out->outputs = take_axes(&next, &shape, output_axes & ~input_axes);
    out->taps = take_axes(&next, &shape, ~(output_axes | input_axes));
    out->inputs = take_axes(&next, &shape, input_axes);
    return transpose(&out->places, &shape, order);
}

/* What is no layer's weight is a table, whose rows count as outputs. */
static tn_status lay_out(weight_layout *out, const node *n, int input) {
    weight_layer l;
    if (layer_with_weight(&l, n, input))
        return weight_layout_along(out, l.weight, l.output_axes, l.input_axes);
    int rank = view_of(n->inputs[input]).shape.rank;
    unsigned last = rank > 0 ? 1u << (rank - 1) : 0;
    return weight_layout_along(out, n->inputs[input], last >> 1, last);
}

tn_status selection_lay_out(selection *chosen, const tn_model *model) {
    edge_usage *usage = graph_usage(model->graph);
    chosen->layouts = mem_alloc(chosen->count, sizeof *chosen->layouts);
    tn_status status = usage && chosen->layouts ? TN_OK : TN_ERROR_MEMORY;
    for (size_t i = 0; status == TN_OK && i < chosen->count; i++) {
        const char *name = chosen->items[i]->info.name;
        const edge_usage *use = &usage[graph_find_edge(model->graph, name)->index];
        status = lay_out(&chosen->layouts[i], use->consumer, use->input);
        if (status == TN_ERROR_UNSUPPORTED)
            error_prefix("%s: exclude \"%s\" from this pattern", model->label, name);
    }
    mem_free(usage);
    return status;
}
