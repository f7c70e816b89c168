/* Pins the channels whose number a graph computes with.
 *
 * Exporters compute the operands of Reshape and its like from the shapes of tensors. Where such a
 * number counts channels it is a setting, and will be overwritten. Any other use of a count of
 * channels would change with it, so this finds the elements whose values still matter. */
#include "channels/tracer.h"

/* A bit for each element of a short list. For any other tensor, only zero or not matters. */
typedef uint64_t elements;

enum {
    MOST_ELEMENTS_TOLD = 64
};
static const elements ALL = UINT64_MAX;

static bool is_short_list(const tracer *t, const edge *e) {
    return rank_of(t, e) <= 1 && count_of(t, e) <= MOST_ELEMENTS_TOLD;
}

static elements only(int64_t index) {
    return index >= 0 && index < MOST_ELEMENTS_TOLD ? (elements)1 << index : 0;
}

/* The element of an input that one of the output comes from; ALL if that is not known. */
static elements source_of(const tracer *t, const node *n, int input, int64_t index) {
    const edge *e = n->inputs[input];
    int64_t count = (int64_t)count_of(t, e);
    if (node_is(n, "Concat")) {
        for (int i = 0; i < input; i++)
            index -= (int64_t)count_of(t, n->inputs[i]);
        return index < count ? only(index) : 0;
    }
    if (node_is(n, "Gather") && input == 0) {
        int64_t picked = known_integer(t, n->inputs[1], (size_t)index, count);
        return picked == count ? ALL : only(picked < 0 ? picked + count : picked);
    }
    if (node_is(n, "Slice") && input == 0 && count && rank_of(t, e) == 1) {
        slice_range taken = slice_along(t, n, 0);
        return taken.step == 1 ? only(taken.start + index) : ALL;
    }
    bool in_place = node_is_any(n, "Add Sub Mul Div Equal Where") ||
                    (input == 0 && node_is_any(n, "Cast Identity Reshape Squeeze Unsqueeze"));
    return in_place && count > 1 ? only(index) : ALL;
}

static elements needed_of(const tracer *t, const node *n, int input, elements of_output) {
    const edge *result = node_first_output(n);
    if (!result || n->output_count > 1 || !is_short_list(t, result) ||
        !is_short_list(t, n->inputs[input]))
        return ALL;
    elements needed = 0;
    for (int64_t i = 0; i < (int64_t)count_of(t, result); i++)
        if (of_output & only(i))
            needed |= source_of(t, n, input, i);
    return needed;
}

static elements overwritten(const tracer *t, const note *first, const node *n, int input) {
    elements set = 0;
    for (const note *at = first; at && at->setting.node == n; at = at->next)
        if (at->setting.input == input && !at->setting.scales)
            set |= only((int64_t)at->setting.position);
    size_t count = count_of(t, n->inputs[input]);
    return set && count < MOST_ELEMENTS_TOLD ? set | ALL << count : set;
}

static void pin_measured(tracer *t, const node *n, elements needed) {
    int rank = rank_of(t, n->inputs[0]);
    int64_t start = node_int(n, "start", 0), count = (int64_t)count_of(t, n->outputs[0]);
    start = start < 0 ? MAX(start, -rank) + rank : MIN(start, rank);
    for (int axis = 0; axis < rank; axis++)
        if (node_is(n, "Size") || (axis - start < count && (needed & only(axis - start))))
            pin_axis(t, AXIS(n->inputs[0], axis), "gives their number to a computation");
}

/* By the index of their outputs: the Reshapes that a Gather will replace, sizes and all. */
static const bool *find_replaced(tracer *t) {
    bool *replaced = build_alloc(t->b, t->graph->edges.count, sizeof *replaced);
    for (const note *at = t->index_settings.first; at; at = at->next) {
        const node *last = at->picks.node;
        if (node_is(last, "Reshape"))
            replaced[last->outputs[0]->index] =
                replaced[last->inputs[0]->producer->inputs[0]->index] = true;
    }
    return replaced;
}

void pin_measured_axes(tracer *t) {
    const graph *g = t->graph;
    elements *needed = build_alloc(t->b, g->edges.count, sizeof *needed);
    const note **settings = build_alloc(t->b, g->edges.count, sizeof *settings);
    for (const note *at = t->settings.first; at; at = at->next)
        if (!settings[at->setting.node->outputs[0]->index])
            settings[at->setting.node->outputs[0]->index] = at;
    const bool *replaced = find_replaced(t);
    for (size_t i = 0; i < g->outputs.count; i++)
        needed[g->outputs.items[i]->index] = ALL;
    FOR_EACH_NODE_REVERSED (n, g) {
        elements wanted = 0;
        for (int i = 0; i < n->output_count; i++)
            if (n->outputs[i] && !replaced[n->outputs[i]->index])
                wanted |= is_data(t, n->outputs[i]) ? ALL : needed[n->outputs[i]->index];
        t->node = n;
        if (wanted && node_has_flag(n, OPERATOR_READS_SHAPE)) {
            pin_measured(t, n, wanted);
            continue;
        }
        const note *first = node_first_output(n) ? settings[n->outputs[0]->index] : NULL;
        for (int i = 0; wanted && i < n->input_count; i++)
            if (n->inputs[i] && !(i == 1 && node_is(n, "CastLike")))
                needed[n->inputs[i]->index] |=
                    needed_of(t, n, i, wanted) & ~overwritten(t, first, n, i);
    }
}
