/* How channels pass through group normalization. Its groups must stay alike in size, so each loses
 * the same places. */
#include "channels/tracer.h"
#include "query/views.h"

static const char NORMALIZES[] = "normalizes across them";

static void tie_groups(tracer *t, const edge *x, const edge *y, int64_t groups) {
    axis_of channels = AXIS(x, 1);
    tie_repeats(t, channels, channels, length_of(t, channels) / groups);
    tie(t, channels, AXIS(y, 1));
    pin_all_but(t, channels, NORMALIZES);
    pin_all_but(t, AXIS(y, 1), NORMALIZES);
}

/* The parameter that the operand has for each of the channels, if nothing else reads it. */
static parameter *own_parameter(const tracer *t, const edge *operand, axis_of channels) {
    parameter *p = operand ? operand_parameter(operand) : NULL;
    return p && (int64_t)p->info.count == length_of(t, channels) &&
                   t->usage[operand->index].uses == 1 &&
                   t->usage[view_of(operand).stored->index].uses == 1
               ? p
               : NULL;
}

/* For the current node, which normalizes. */
static void note_norm(tracer *t, const edge *x, int64_t groups, const edge *scale,
                      const edge *shift) {
    group_norm norm = {.groups = (size_t)groups,
                       .epsilon = node_float(t->node, "epsilon", 1e-5f),
                       .scale = own_parameter(t, scale, AXIS(x, 1)),
                       .shift = own_parameter(t, shift, AXIS(x, 1))};
    if (norm.scale && norm.shift)
        add_note(t, &t->norms, AXIS(x, 1))->norm = norm;
}

void trace_group_normalization(tracer *t) {
    const edge *x = t->node->inputs[0], *scale = t->node->inputs[1];
    if (!t->follows_shuffles) {
        pin_operands(t, NORMALIZES);
        return;
    }
    int64_t groups = node_int(t->node, "num_groups", 1);
    tie_groups(t, x, t->node->outputs[0], groups);
    note_norm(t, x, groups, scale, t->node->inputs[2]);
    tie(t, AXIS(x, 1), AXIS(scale, 0));
    tie(t, AXIS(x, 1), AXIS(t->node->inputs[2], 0));
    note_factor(t, scale, USE_MULTIPLIES);
}

/* The Reshape that gives back the shape of `x` after the current one and its normalization. */
static node *find_restoring(const tracer *t, const edge *x, const edge *grouped) {
    const node *norm = sole_reader(t->usage, grouped);
    if (!node_is(norm, "InstanceNormalization") || norm->inputs[0] != grouped)
        return NULL;
    node *restoring = sole_reader(t->usage, norm->outputs[0]);
    bool is_private =
        t->usage[grouped->index].uses == 1 && t->usage[norm->outputs[0]->index].uses == 1;
    return is_private && node_is(restoring, "Reshape") &&
                   shape_equal(shape_of(t, restoring->outputs[0]), shape_of(t, x))
               ? restoring
               : NULL;
}

/* If a node of that type alone reads `*e`, and has a number for each channel as its other operand:
 * gives that, and moves on to its result. */
static const edge *next_operand(const tracer *t, const edge **e, const char *op_type) {
    const node *n = sole_reader(t->usage, *e);
    if (!node_is(n, op_type))
        return NULL;
    const edge *other = n->inputs[n->inputs[0] == *e];
    int axis = 1 - (rank_of(t, *e) - rank_of(t, other));
    if (!other || axis < 0 || axis > 1 ||
        length_of(t, AXIS(other, axis)) != length_of(t, AXIS(*e, 1)))
        return NULL;
    *e = n->outputs[0];
    return other;
}

bool trace_spelled_group_norm(tracer *t) {
    node *grouping = t->node;
    const edge *x = grouping->inputs[0], *grouped = grouping->outputs[0];
    if (!t->follows_shuffles || !is_data(t, x) || !node_is(grouping, "Reshape") ||
        rank_of(t, x) < 2 || rank_of(t, grouped) != 3)
        return false;
    int64_t channels = length_of(t, AXIS(x, 1)), groups = length_of(t, AXIS(grouped, 1));
    node *restoring = find_restoring(t, x, grouped);
    if (!restoring || groups == channels || channels % groups ||
        length_of(t, AXIS(grouped, 0)) != length_of(t, AXIS(x, 0)))
        return false;
    if (known_integer(t, grouping->inputs[1], 2, 0) != -1)
        note_proportion(t, AXIS(x, 1), 1, 2);
    t->node = restoring->inputs[0]->producer;
    pin_operands(t, NORMALIZES);
    skip_node(t, t->node);
    tie_groups(t, x, restoring->outputs[0], groups);
    const edge *result = restoring->outputs[0];
    const edge *scale = next_operand(t, &result, "Mul");
    note_norm(t, x, groups, scale, next_operand(t, &result, "Add"));
    t->node = restoring;
    note_reshape_sizes(t);
    skip_node(t, restoring);
    t->node = grouping;
    return true;
}
