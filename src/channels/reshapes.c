/* How channels pass through Reshape and its like, and which of their axes count attention heads.
 *
 * A Reshape falls into runs of neighbouring axes that have the same size on both sides. An index
 * into a run is a number in mixed radix, and channels survive only as one of its digits, while all
 * other digits stay as they are. Splitting [heads * size] does not show which digit that is; the
 * products of attention do, further on. */
#include "channels/tracer.h"

static const char MERGES[] = "merges the channels with another axis";
static const char SPREADS[] = "spreads the channels over several axes";

/* Neighbouring axes of a tensor, but for those of length 1. */
typedef struct run {
    const edge *edge;
    int count, axes[TN_MAX_RANK];
    int next; /* The first axis after them. */
    int64_t size;
} run;

static bool extend(const tracer *t, run *r) {
    while (r->next < rank_of(t, r->edge) && length_of(t, AXIS(r->edge, r->next)) == 1)
        r->next++;
    if (r->next >= rank_of(t, r->edge))
        return false;
    r->size *= length_of(t, AXIS(r->edge, r->next));
    r->axes[r->count++] = r->next++;
    return true;
}

/* The index along `factor` of an index into the whole run. */
static int64_t index_in(const tracer *t, const run *r, int factor, int64_t merged) {
    for (int i = r->count - 1; i > factor; i--)
        merged /= length_of(t, AXIS(r->edge, r->axes[i]));
    return merged % length_of(t, AXIS(r->edge, r->axes[factor]));
}

/* Whether the merged axis has one channel for each index of the factor, as after a Flatten. */
static bool repeats_along(tracer *t, const run *r, int factor, axis_of merged) {
    int64_t length = length_of(t, AXIS(r->edge, r->axes[factor]));
    const slot **seen = build_alloc(t->b, (size_t)length, sizeof *seen);
    for (int64_t i = 0; i < r->size; i++) {
        const slot *root = slot_root(slot_at(t, merged, i)),
                   **first = &seen[index_in(t, r, factor, i)];
        if (*first && *first != root && (root->written || (*first)->written))
            return false;
        *first = root;
    }
    return true;
}

/* Channels survive among the factors of a merged axis only if all the others stay as they are.
 * `chosen` is the axis that has them, or -1. */
static void tie_factor(tracer *t, const run *factors, int chosen, axis_of merged) {
    const char *why = merged.edge == t->node->outputs[0] ? MERGES : SPREADS;
    for (int k = 0; k < factors->count; k++) {
        axis_of factor = AXIS(factors->edge, factors->axes[k]);
        if (factor.axis != chosen)
            pin_axis(t, factor, why);
        for (int64_t i = 0; factor.axis == chosen && i < factors->size; i++)
            tie_index(t, factor, index_in(t, factors, k, i), merged, i);
    }
    if (chosen < 0)
        pin_axis(t, merged, why);
}

static void trace_merge(tracer *t, const run *factors, axis_of merged) {
    bool of_data = is_data(t, merged.edge), merges = merged.edge == t->node->outputs[0];
    bool may_merge = !of_data || (merges && factors->axes[0] > 0);
    bool shown = may_merge && !of_data && has_channels(t, merged);
    int chosen = -1;
    for (int i = 0; may_merge && chosen < 0 && i < factors->count; i++)
        if (shown ? repeats_along(t, factors, i, merged)
                  : has_channels(t, AXIS(factors->edge, factors->axes[i])))
            chosen = factors->axes[i];
    tie_factor(t, factors, chosen, merged);
}

/* Heads */

/* A run of a Reshape of data, which waits until it is known where the heads are. */
typedef struct regrouping {
    struct regrouping *previous, *next;
    node *node;
    run from, to;
    bool settled;
} regrouping;

static axis_of axis_in(const run *r, int factor) {
    return AXIS(r->edge, r->axes[factor]);
}

/* An axis stands for all its indices by its first. */
static slot *first_root(tracer *t, axis_of a) {
    return slot_root(slot_at(t, a, 0));
}

static bool is_pinned(tracer *t, axis_of a) {
    return traced(t, a)->pin.why || first_root(t, a)->pin;
}

/* The digit (index / step) % (end / step) of an index into a run. */
typedef struct digit {
    int64_t step, end;
} digit;

static digit digit_of(const tracer *t, const run *r, int factor) {
    int64_t step = 1;
    for (int i = factor + 1; i < r->count; i++)
        step *= length_of(t, axis_in(r, i));
    return (digit){step, step * length_of(t, axis_in(r, factor))};
}

static bool contains(digit outer, digit inner) {
    return inner.step % outer.step == 0 && outer.end % inner.end == 0;
}

/* False unless a whole digit is part of both. */
static bool find_common(digit *common, digit a, digit b) {
    *common = (digit){MAX(a.step, b.step), MIN(a.end, b.end)};
    return common->end > common->step && common->end % common->step == 0 && contains(a, *common) &&
           contains(b, *common);
}

static bool varies_along(tracer *t, axis_of a, digit of_a, digit common) {
    for (int64_t at = common.step; at < common.end; at += common.step)
        if (slot_root(slot_at(t, a, at / of_a.step)) != first_root(t, a))
            return true;
    return false;
}

/* Ties each index of `a` to the first of `b` that has the same value of the common digit. */
static void tie_by_digit(tracer *t, axis_of a, digit of_a, axis_of b, digit of_b, digit common) {
    for (int64_t i = 0; i < length_of(t, a); i++) {
        int64_t place = i * of_a.step % common.end / common.step;
        tie_index(t, a, i, b, place * (common.step / of_b.step));
        slot_root(slot_at(t, a, i))->is_head = true;
    }
}

/* Leaves out the factor `spared`, unless that is -1. */
static void pin_run(tracer *t, const regrouping *r, const run *side, int spared) {
    const char *why = r->to.count == 1     ? MERGES
                      : r->from.count == 1 ? SPREADS
                                           : "regroups the channels";
    for (int i = 0; i < side->count; i++)
        if (i != spared)
            pin_axis(t, axis_in(side, i), why);
}

typedef enum demand {
    FREE_STACK,
    FREE_AXIS,
    ANY_STACK /* Only so that the group is listed as heads, with the reason why they stay. */
} demand;

static bool meets(tracer *t, axis_of a, demand wanted) {
    const slot *root = first_root(t, a);
    if (wanted != ANY_STACK)
        return !is_pinned(t, a) && (root->stacked || wanted == FREE_AXIS);
    bool is_cached = root->pin && !root->pin->node;
    return root->stacked || is_cached;
}

/* Ties the channels of one factor to the outermost axis on the other side that tells them apart. */
static bool pass_heads(tracer *t, regrouping *r, const run *side, int factor, demand wanted) {
    const run *other = side == &r->from ? &r->to : &r->from;
    axis_of a = axis_in(side, factor);
    digit of_a = digit_of(t, side, factor), common;
    for (int i = 0; i < other->count; i++) {
        axis_of b = axis_in(other, i);
        digit of_b = digit_of(t, other, i);
        if (!find_common(&common, of_a, of_b) || !meets(t, b, wanted) ||
            !varies_along(t, a, of_a, common))
            continue;
        tie_by_digit(t, a, of_a, b, of_b, common);
        tie_by_digit(t, b, of_b, a, of_a, common);
        pin_run(t, r, side, factor);
        pin_run(t, r, other, i);
        return r->settled = true;
    }
    return false;
}

/* Channels become heads on their way to a stack. From there they lead both ways: on to the next
 * layer, and back to a mask or to the repeats of a cached key. */
static bool settle(tracer *t, regrouping *r, bool even_if_pinned) {
    t->node = r->node;
    const run *sides[] = {&r->from, &r->to};
    for (int k = 0; k < 2; k++)
        for (int i = 0; i < sides[k]->count; i++) {
            axis_of a = axis_in(sides[k], i);
            const slot *root = first_root(t, a);
            if (!root->written || (k && !root->is_head))
                continue;
            if (even_if_pinned && pass_heads(t, r, sides[k], i, ANY_STACK))
                return true;
            if (even_if_pinned || is_pinned(t, a))
                continue;
            bool has_heads = root->is_head || (root->stacked && r->to.count == 1);
            if (pass_heads(t, r, sides[k], i, FREE_STACK) ||
                (has_heads && pass_heads(t, r, sides[k], i, FREE_AXIS)))
                return true;
        }
    return false;
}

static void mark_sources(tracer *t, const regrouping *r) {
    digit common;
    for (int to = 0; to < r->to.count; to++)
        for (int from = 0; from < r->from.count; from++)
            if (first_root(t, axis_in(&r->to, to))->stacked &&
                find_common(&common, digit_of(t, &r->from, from), digit_of(t, &r->to, to)))
                first_root(t, axis_in(&r->from, from))->stacked = true;
}

void settle_heads(tracer *t) {
    if (!t->first_waiting)
        return;
    spread_pins(t);
    for (const regrouping *r = t->last_waiting; r; r = r->previous)
        mark_sources(t, r);
    for (bool moved = true; moved;) {
        moved = false;
        for (regrouping *r = t->first_waiting; r; r = r->next)
            moved |= !r->settled && settle(t, r, false);
    }
    for (regrouping *r = t->first_waiting; r; r = r->next)
        if (!r->settled && !settle(t, r, true)) {
            pin_run(t, r, &r->from, -1);
            pin_run(t, r, &r->to, -1);
        }
}

/* Not if all its axes are pinned, or if it only flattens a layer's channels. */
static bool may_have_heads(const tracer *t, const regrouping *r) {
    bool any_free = false, any_stacked = false, flattens = false;
    for (int i = 0; t->resized && t->usage[r->from.edge->index].from_data && i < r->from.count;
         i++) {
        const traced_axis *axis = traced(t, axis_in(&r->from, i));
        any_free |= !axis->pin.why;
        any_stacked |= axis->slots && slot_root(axis->slots)->stacked;
        flattens |= r->to.count == 1 && r->from.axes[0] && has_channels(t, axis_in(&r->from, i));
    }
    return any_free && (any_stacked || !flattens);
}

static void trace_run(tracer *t, const regrouping *r) {
    int shuffled = r->from.count == 1 ? pixel_shuffle_axis(t, axis_in(&r->from, 0)) : -1;
    if (r->from.count == 1 && r->to.count == 1) {
        tie(t, axis_in(&r->from, 0), axis_in(&r->to, 0));
    } else if (shuffled >= 0) {
        tie_factor(t, &r->to, shuffled, axis_in(&r->from, 0));
    } else if (may_have_heads(t, r)) {
        regrouping *waiting = build_alloc(t->b, 1, sizeof *waiting);
        *waiting = *r;
        waiting->previous = t->last_waiting;
        *(t->last_waiting ? &t->last_waiting->next : &t->first_waiting) = waiting;
        t->last_waiting = waiting;
    } else if (r->to.count == 1) {
        trace_merge(t, &r->from, axis_in(&r->to, 0));
    } else if (r->from.count == 1) {
        trace_merge(t, &r->to, axis_in(&r->from, 0));
    } else {
        pin_run(t, r, &r->from, -1);
        pin_run(t, r, &r->to, -1);
    }
}

void note_reshape_sizes(tracer *t) {
    const edge *y = t->node->outputs[0];
    for (int axis = 0; axis < rank_of(t, y); axis++)
        if (known_integer(t, t->node->inputs[1], (size_t)axis, 0) != -1)
            note_length(t, AXIS(y, axis), 1, axis);
}

void trace_reshape(tracer *t) {
    const edge *x = t->node->inputs[0], *y = t->node->outputs[0];
    if (!count_of(t, x)) {
        pin_operands(t, "is empty");
        return;
    }
    if (trace_spelled_group_norm(t) || trace_channel_shuffle(t))
        return;
    for (regrouping r = {.node = t->node, .from = {x}, .to = {y}};;) {
        r.from.count = r.to.count = 0;
        r.from.size = r.to.size = 1;
        if (!extend(t, &r.from))
            break;
        while (r.from.size != r.to.size)
            extend(t, r.from.size < r.to.size ? &r.from : &r.to);
        trace_run(t, &r);
    }
    if (node_is(t->node, "Reshape"))
        note_reshape_sizes(t);
}
