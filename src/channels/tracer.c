#include "channels/tracer.h"

#include "graph/dtype.h"
#include "query/views.h"

slot *slot_root(slot *s) {
    for (; s->parent; s = s->parent)
        if (s->parent->parent)
            s->parent = s->parent->parent;
    return s;
}

slot *slot_at(tracer *t, axis_of a, int64_t index) {
    traced_axis *axis = traced(t, a);
    if (!axis->slots)
        axis->slots = build_alloc(t->b, (size_t)length_of(t, a), sizeof *axis->slots);
    return &axis->slots[index];
}

void tie_index(tracer *t, axis_of a, int64_t in_a, axis_of b, int64_t in_b) {
    slot *root = slot_root(slot_at(t, a, in_a)), *other = slot_root(slot_at(t, b, in_b));
    if (root == other)
        return;
    other->parent = root;
    root->written |= other->written;
    root->stacked |= other->stacked;
    root->is_head |= other->is_head;
    root->pin = root->pin ? root->pin : other->pin;
}

/* Heights, widths and times are pinned before they are tied, and so never take memory. */
static bool passes_pin(const traced_axis *from, traced_axis *to) {
    if (from->slots || !from->pin.why)
        return false;
    if (!to->pin.why)
        to->pin = from->pin;
    return true;
}

void tie(tracer *t, axis_of a, axis_of b) {
    traced_axis *first = traced(t, a), *second = traced(t, b);
    if (passes_pin(first, second) || passes_pin(second, first))
        return;
    if (!second->slots)
        second->slots = slot_at(t, a, 0);
    else if (!first->slots)
        first->slots = second->slots;
    else
        tie_part(t, a, b, 0);
}

void tie_part(tracer *t, axis_of part, axis_of whole, int64_t start) {
    for (int64_t i = 0, length = length_of(t, part); i < length; i++)
        tie_index(t, part, i, whole, start + i);
}

void tie_repeats(tracer *t, axis_of whole, axis_of part, int64_t period) {
    for (int64_t i = 0; period > 0 && i < length_of(t, whole); i++)
        tie_index(t, part, i % period, whole, i);
}

void pin_axis(tracer *t, axis_of a, const char *why) {
    if (!traced(t, a)->pin.why)
        traced(t, a)->pin = (pin){t->node, why};
}

void pin_from(tracer *t, const edge *e, int first, const char *why) {
    for (int axis = first; e && axis < rank_of(t, e); axis++)
        pin_axis(t, AXIS(e, axis), why);
}

void pin_all_but(tracer *t, axis_of a, const char *why) {
    for (int axis = 0; axis < rank_of(t, a.edge); axis++)
        if (axis != a.axis)
            pin_axis(t, AXIS(a.edge, axis), why);
}

void pin_operands(tracer *t, const char *why) {
    for (int i = 0; i < t->node->input_count; i++)
        pin_from(t, t->node->inputs[i], 0, why);
    for (int i = 0; i < t->node->output_count; i++)
        pin_from(t, t->node->outputs[i], 0, why);
}

void spread_pins(tracer *t) {
    FOR_EACH_TIED_AXIS (a, t)
        for (int64_t i = 0; traced(t, a)->pin.why && i < length_of(t, a); i++) {
            slot *root = slot_root(slot_at(t, a, i));
            if (!root->pin || (root->pin->node && !traced(t, a)->pin.node))
                root->pin = &traced(t, a)->pin;
        }
}

bool has_channels(const tracer *t, axis_of a) {
    slot *slots = traced(t, a)->slots;
    for (int64_t i = 0; slots && i < length_of(t, a); i++)
        if (slot_root(&slots[i])->written)
            return true;
    return false;
}

note *add_note(tracer *t, notes *list, axis_of subject) {
    note *added = build_alloc(t->b, 1, sizeof *added);
    added->subject = subject;
    *(list->last ? &list->last->next : &list->first) = added;
    return list->last = added;
}

void note_use(tracer *t, axis_of weights, channel_use use) {
    add_note(t, &t->uses, weights)->use = use;
}

void note_factor(tracer *t, const edge *operand, use_kind kind) {
    parameter *p = operand_parameter(operand);
    for (int axis = 0; p && axis < rank_of(t, operand); axis++)
        note_use(t, AXIS(operand, axis), (channel_use){.kind = kind, .parameter = p});
}

static bool is_open(const tracer *t, axis_of a) {
    return t->resized && t->resized[a.edge->index].shape.dims[a.axis] != length_of(t, a);
}

void note_range(tracer *t, axis_of counted, int input, int position, int64_t from, int64_t to) {
    const edge *operand = input < 0 ? NULL : node_input(t->node, input);
    bool open = is_open(t, counted);
    if (open && !node_is_any(t->node, "Reshape Expand ConstantOfShape")) {
        pin_axis(t, counted, "counts them together with a size that is open");
        return;
    }
    add_note(t, &t->settings, counted)->setting =
        (size_setting){.node = t->node,
                       .input = input,
                       .position = (size_t)position,
                       .length = operand ? count_of(t, operand) : (size_t)t->node->output_count,
                       .dtype = operand ? t->tensors[operand->index].dtype : TN_INT64,
                       .whole = node_is(t->node, "Split"),
                       .scales = open,
                       .from = (size_t)from,
                       .to = (size_t)to};
}

void note_proportion(tracer *t, axis_of counted, int input, int position) {
    note_length(t, counted, input, position);
    t->settings.last->setting.scales = true;
}

size_t count_of(const tracer *t, const edge *e) {
    return rank_of(t, e) < 0 ? 0 : tn_shape_count(shape_of(t, e));
}

int64_t known_integer(const tracer *t, const edge *e, size_t index, int64_t fallback) {
    const tn_tensor *known = index < count_of(t, e) ? &t->tensors[e->index] : NULL;
    return known && known->data ? element_get_integer(known->dtype, known->data, index) : fallback;
}

slice_range slice_along(const tracer *t, const node *n, int axis) {
    int64_t length = length_of(t, AXIS(n->inputs[0], axis));
    for (size_t i = 0; i < count_of(t, n->inputs[1]); i++) {
        int64_t named = known_integer(t, node_input(n, 3), i, (int64_t)i);
        if (named != axis && named != axis - rank_of(t, n->inputs[0]))
            continue;
        int64_t start = known_integer(t, n->inputs[1], i, 0);
        start = start < 0 ? MAX(start, -length) + length : MIN(start, length);
        return (slice_range){start, known_integer(t, node_input(n, 4), i, 1), (int)i};
    }
    return (slice_range){0, 1, -1};
}
