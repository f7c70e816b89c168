#include "model/weight_layout.h"

#include "base/memory.h"
#include "base/plain_text.h"
#include "graph/dtype.h"
#include "query/usage.h"

enum {
    MOST_REARRANGEMENTS = 32
};

/* The nodes from an edge back to its parameter. */
typedef struct route {
    parameter *parameter;
    int length;
    const node *nodes[MOST_REARRANGEMENTS];
} route;

static bool read_list(const edge *e, tn_shape *list) {
    tn_tensor contents;
    if (!edge_constant(e, &contents) || tn_shape_count(&contents.shape) > TN_MAX_RANK)
        return false;
    list->rank = (int)tn_shape_count(&contents.shape);
    for (int i = 0; i < list->rank; i++)
        list->dims[i] = element_get_integer(contents.dtype, contents.data, (size_t)i);
    return true;
}

static bool has_axis(const tn_shape *list, int axis, int rank) {
    for (int i = 0; i < list->rank; i++)
        if (list->dims[i] == axis || list->dims[i] == axis - rank)
            return true;
    return false;
}

static bool read_order(const node *n, int rank, int order[TN_MAX_RANK]) {
    const attribute *given = node_attribute(n, "perm", ATTRIBUTE_INTS);
    unsigned seen = 0;
    if (given && given->count != (size_t)rank)
        return false;
    for (int i = 0; i < rank; i++) {
        int64_t axis = given ? given->ints[i] : rank - 1 - i;
        if (axis < 0 || axis >= rank)
            return false;
        order[i] = (int)axis;
        seen |= 1u << axis;
    }
    return seen == (1u << rank) - 1;
}

static tn_shape permuted(const tn_shape *shape, const int *order) {
    tn_shape result = {.rank = shape->rank};
    for (int i = 0; i < shape->rank; i++)
        result.dims[i] = shape->dims[order[i]];
    return result;
}

/* `to` starts as the target. */
static bool resolve_target(tn_shape *to, const tn_shape *from) {
    int open = -1;
    for (int axis = 0; axis < to->rank; axis++) {
        if (to->dims[axis] == 0 && axis < from->rank)
            to->dims[axis] = from->dims[axis];
        if (to->dims[axis] == -1)
            to->dims[open = axis] = 1;
    }
    if (!shape_is_valid(to) || !tn_shape_count(to))
        return false;
    if (open >= 0)
        to->dims[open] = (int64_t)(tn_shape_count(from) / tn_shape_count(to));
    return true;
}

static bool insert_axes(tn_shape *to, const tn_shape *from, const tn_shape *axes) {
    to->rank = from->rank + axes->rank;
    for (int axis = 0, next = 0; to->rank <= TN_MAX_RANK && axis < to->rank; axis++)
        to->dims[axis] =
            has_axis(axes, axis, to->rank) || next == from->rank ? 1 : from->dims[next++];
    return to->rank <= TN_MAX_RANK;
}

static bool shape_after(tn_shape *to, const tn_shape *from, const node *n) {
    tn_shape list = {0};
    int order[TN_MAX_RANK];
    *to = *from;
    if (node_is(n, "Transpose")) {
        if (!read_order(n, from->rank, order))
            return false;
        *to = permuted(from, order);
    } else if (node_is(n, "Reshape")) {
        return read_list(node_input(n, 1), to) && resolve_target(to, from);
    } else if (node_is(n, "Unsqueeze")) {
        return read_list(node_input(n, 1), &list) && insert_axes(to, from, &list);
    } else if (node_is(n, "Squeeze")) {
        if (node_input(n, 1) && !read_list(n->inputs[1], &list))
            return false;
        to->rank = 0;
        for (int axis = 0; axis < from->rank; axis++)
            if (list.rank ? !has_axis(&list, axis, from->rank) : from->dims[axis] != 1)
                to->dims[to->rank++] = from->dims[axis];
    } else if (node_is(n, "Flatten")) {
        int64_t axis = node_int(n, "axis", 1);
        int cut = (int)MAX(MIN(axis < 0 ? axis + from->rank : axis, from->rank), 0);
        *to = SHAPE(shape_product(from, 0, cut), shape_product(from, cut, from->rank));
    }
    return true;
}

static bool find_route(route *way, tn_shape *shape, const edge *e) {
    way->length = 0;
    for (; e && !e->parameter; e = node_input(e->producer, 0)) {
        if (way->length == MOST_REARRANGEMENTS ||
            !node_is_any(e->producer,
                         "Transpose Reshape Flatten Squeeze Unsqueeze Identity Cast CastLike"))
            return false;
        way->nodes[way->length++] = e->producer;
    }
    if (!e)
        return false;
    way->parameter = e->parameter;
    *shape = e->parameter->info.shape;
    for (int i = way->length - 1; i >= 0; i--) {
        tn_shape from = *shape;
        if (!shape_after(shape, &from, way->nodes[i]) ||
            tn_shape_count(shape) != way->parameter->info.count)
            return false;
    }
    return true;
}

parameter *operand_parameter(const edge *e) {
    route way;
    tn_shape shape;
    return find_route(&way, &shape, e) ? way.parameter : NULL;
}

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

tn_status weight_layout_along(weight_layout *out, const edge *e, unsigned output_axes,
                              unsigned input_axes) {
    route way;
    tn_shape shape;
    *out = (weight_layout){0};
    if (!find_route(&way, &shape, e))
        return FAIL(TN_ERROR_UNSUPPORTED, "cannot tell how the weights in \"%s\" lie", e->name);
    out->parameter = way.parameter;
    shape = way.parameter->info.shape;
    int order[TN_MAX_RANK] = {0}, *next = order;
    for (int i = way.length - 1; i >= 0; i--) {
        tn_shape from = shape;
        if (node_is(way.nodes[i], "Transpose") && read_order(way.nodes[i], from.rank, order))
            TRY(transpose(&out->places, &from, order));
        shape_after(&shape, &from, way.nodes[i]);
    }
    out->outputs = take_axes(&next, &shape, output_axes & ~input_axes);
    out->taps = take_axes(&next, &shape, ~(output_axes | input_axes));
    out->inputs = take_axes(&next, &shape, input_axes);
    return transpose(&out->places, &shape, order);
}

/* The axes of an operand that are summed over. Without "->", those are the ones named twice. */
static unsigned contracted_axes(const char *equation, int input, int rank) {
    const char *term = equation, *result = strstr(equation, "->");
    for (int i = 0; i < input && strchr(term, ','); i++)
        term = strchr(term, ',') + 1;
    size_t length = strcspn(term, ",-");
    int letters = 0, axis = 0;
    for (size_t i = 0; i < length; i++)
        letters += plain_isalpha(term[i]);
    unsigned axes = 0;
    for (size_t i = 0; i < length && letters <= rank; i++) {
        if (term[i] == '.' && (!i || term[i - 1] != '.'))
            axis += rank - letters;
        if (!plain_isalpha(term[i]) || axis >= rank)
            continue;
        bool summed = result ? !strchr(result, term[i])
                             : strchr(equation, term[i]) != strrchr(equation, term[i]);
        axes |= (unsigned)summed << axis++;
    }
    return axes;
}

static tn_status lay_out(weight_layout *out, const node *n, int input) {
    const edge *e = n->inputs[input];
    route way;
    tn_shape shape = {0};
    find_route(&way, &shape, e);
    unsigned last = shape.rank > 0 ? 1u << (shape.rank - 1) : 0, before_last = last >> 1;
    if (node_is(n, "Conv"))
        return weight_layout_along(out, e, 1, 2);
    if (node_is(n, "ConvTranspose"))
        return weight_layout_along(out, e, 2, 1);
    if (node_is(n, "Einsum"))
        return weight_layout_along(
            out, e, ~0u, contracted_axes(node_text(n, "equation", ""), input, shape.rank));
    bool transposed = node_int(n, input ? "transB" : "transA", 0) != 0;
    if (node_is_any(n, "MatMul Gemm") && before_last && (input == 1) != transposed)
        return weight_layout_along(out, e, last, before_last);
    return weight_layout_along(out, e, before_last, last);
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
