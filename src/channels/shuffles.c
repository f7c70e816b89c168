/* How channels pass through pixel shuffle and channel shuffle.
 *
 * A pixel shuffle makes one channel of several, which then go together. A channel shuffle deals
 * its groups out like cards, and only equal groups can be dealt. Tying their places would chain all
 * of a ShuffleNet's blocks together, so each channel goes alone, and the shuffle becomes a Gather.
 */
#include "channels/tracer.h"
#include "constrain/quantizer.h"
#include "graph/dtype.h"
#include "query/views.h"

static const char HAS_PIXELS[] = "moves them like pixels";

void trace_pixel_blocks(tracer *t) {
    const edge *x = t->node->inputs[0], *y = t->node->outputs[0];
    if (!t->follows_shuffles) {
        pin_operands(t, HAS_PIXELS);
        return;
    }
    bool to_space = node_is(t->node, "DepthToSpace");
    axis_of deep = AXIS(to_space ? x : y, 1), shallow = AXIS(to_space ? y : x, 1);
    int64_t channels = length_of(t, shallow), side = node_int(t->node, "blocksize", 1);
    bool in_runs = strcmp(node_text(t->node, "mode", "DCR"), "CRD") == 0;
    for (int64_t i = 0; i < length_of(t, deep); i++)
        tie_index(t, deep, i, shallow, in_runs ? i / (side * side) : i % channels);
    tie(t, AXIS(x, 0), AXIS(y, 0));
    pin_from(t, x, 2, HAS_PIXELS);
    pin_from(t, y, 2, HAS_PIXELS);
}

/* Reshape, Transpose and Reshape, of which the first splits an axis. */
typedef struct shuffle {
    const node *transpose;
    node *join;
    const tn_shape *split, *moved, *joined; /* What the three give. */
    int first, end;                         /* The axes of `split` that the one became. */
} shuffle;

/* The last axis with so many elements before it, or the rank if it is all of them. Else -1. */
static int axis_after(const tn_shape *shape, int64_t elements) {
    int axis = shape->rank;
    while (axis >= 0 && shape_product(shape, 0, axis) != elements)
        axis--;
    return axis;
}

static bool find_shuffle(shuffle *s, const tracer *t, axis_of a) {
    const edge *split = t->node->outputs[0];
    s->transpose = sole_reader(t->usage, split);
    if (!t->follows_shuffles || !is_data(t, split) || !node_is(s->transpose, "Transpose"))
        return false;
    const edge *moved = s->transpose->outputs[0];
    s->join = sole_reader(t->usage, moved);
    if (!node_is(s->join, "Reshape") || rank_of(t, s->join->outputs[0]) != rank_of(t, a.edge))
        return false;
    s->split = shape_of(t, split);
    s->moved = shape_of(t, moved);
    s->joined = shape_of(t, s->join->outputs[0]);
    s->first = axis_after(s->split, shape_product(shape_of(t, a.edge), 0, a.axis));
    s->end = axis_after(s->split, shape_product(shape_of(t, a.edge), 0, a.axis + 1));
    return s->first >= 0 && s->end > s->first + 1 && has_channels(t, a);
}

static int source_axis(const shuffle *s, int moved_axis) {
    return transposed_from(s->transpose, s->split->rank, moved_axis);
}

static bool is_factor(const shuffle *s, int axis) {
    return axis >= s->first && axis < s->end;
}

int pixel_shuffle_axis(const tracer *t, axis_of a) {
    shuffle s;
    if (!find_shuffle(&s, t, a))
        return -1;
    int found = -1;
    for (int axis = 0; axis < s.moved->rank; axis++) {
        if (!is_factor(&s, source_axis(&s, axis)) || s.moved->dims[axis] == 1)
            continue;
        int64_t before = shape_product(s.moved, 0, axis);
        int begun = axis_after(s.joined, before);
        /* What joins the batch is no block of pixels, but the heads of attention. */
        if (begun < 0 && before > s.joined->dims[0])
            continue;
        if (found >= 0 || begun != a.axis || s.joined->dims[begun] != s.moved->dims[axis])
            return -1;
        found = source_axis(&s, axis);
    }
    return found;
}

/* Channel shuffle */

/* A learned range would lose its parameters while a trainer holds them. */
static bool can_vanish(const tracer *t, const edge *e) {
    return t->usage[e->index].uses == 1 && !(e->quantizer && e->quantizer->width);
}

static bool only_permutes(const tracer *t, const shuffle *s, axis_of a) {
    for (int axis = 0; axis < s->split->rank; axis++)
        if (!is_factor(s, axis) && source_axis(s, axis) != axis)
            return false;
    return shape_equal(s->joined, shape_of(t, a.edge)) && can_vanish(t, t->node->outputs[0]) &&
           can_vanish(t, s->transpose->outputs[0]);
}

static int64_t source_index(const shuffle *s, int64_t index) {
    int64_t source = 0;
    for (int axis = s->end - 1; axis >= s->first; axis--) {
        int64_t stride = shape_product(s->split, source_axis(s, axis) + 1, s->end);
        source += index % s->moved->dims[axis] * stride;
        index /= s->moved->dims[axis];
    }
    return source;
}

static void tie_picked(tracer *t, node *picker, axis_of from, int64_t *indices) {
    axis_of to = AXIS(picker->outputs[0], from.axis);
    for (int64_t i = 0; i < length_of(t, to); i++)
        tie_index(t, from, indices[i], to, i);
    add_note(t, &t->index_settings, from)->picks =
        (index_setting){.node = picker, .indices = indices, .count = (size_t)length_of(t, to)};
}

static void follow_shuffle(tracer *t, const shuffle *s, axis_of a) {
    int64_t *indices = build_alloc(t->b, (size_t)length_of(t, a), sizeof *indices);
    for (int64_t i = 0; i < length_of(t, a); i++)
        indices[i] = source_index(s, i);
    tie_picked(t, s->join, a, indices);
    pin_all_but(t, a, HAS_PIXELS);
    pin_all_but(t, AXIS(s->join->outputs[0], a.axis), HAS_PIXELS);
    skip_node(t, s->transpose);
    skip_node(t, s->join);
}

bool trace_channel_shuffle(tracer *t) {
    shuffle s;
    for (axis_of a = AXIS(t->node->inputs[0], 0); a.axis < rank_of(t, a.edge); a.axis++)
        if (find_shuffle(&s, t, a) && only_permutes(t, &s, a)) {
            follow_shuffle(t, &s, a);
            return true;
        }
    return false;
}

bool trace_picked_channels(tracer *t, axis_of a) {
    tn_tensor listed;
    if (!t->follows_shuffles || !is_data(t, a.edge) || !has_channels(t, a) ||
        !edge_constant(t->node->inputs[1], &listed) || listed.shape.rank != 1)
        return false;
    int64_t *indices = build_alloc(t->b, (size_t)listed.shape.dims[0], sizeof *indices);
    for (int64_t i = 0; i < listed.shape.dims[0]; i++) {
        indices[i] = element_get_integer(listed.dtype, listed.data, (size_t)i);
        indices[i] += indices[i] < 0 ? length_of(t, a) : 0;
        if (indices[i] < 0 || indices[i] >= length_of(t, a))
            return false;
    }
    tie_picked(t, t->node, a, indices);
    return true;
}
