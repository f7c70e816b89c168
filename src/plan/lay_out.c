/* Layout propagation. Lowering wraps every convolution and pool in transposes to channels-last and
 * back, and Keras's exports add their own. Here a transpose costs nothing: it only changes a note
 * of how a value lies in memory. Elements move when an instruction insists on another order than
 * they have. */
#include <string.h>

#include "ops/movement.h"
#include "plan/compilation.h"

typedef struct axis_order {
    int axes[TN_MAX_RANK];
} axis_order;

static const axis_order PLAIN = {{0, 1, 2, 3, 4, 5, 6, 7}};

/* Axis i of `stored` is axis order.axes[i] of the value that it stands for. */
typedef struct placement {
    value *stored;
    axis_order order;
} placement;

/* A transposed copy of a stored value, kept for the next instruction that wants it. */
typedef struct copy {
    struct copy *next;
    axis_order transposition;
    value *result;
} copy;

typedef struct layout {
    builder *b;
    size_t size;           /* Values that existed before the pass. */
    placement *placements; /* By their ids; zeroed for a value that lies as it is. */
    copy **copies;
} layout;

static placement placement_of(const layout *l, value *v) {
    return l->placements[v->id].stored ? l->placements[v->id] : (placement){v, PLAIN};
}

static bool same_order(const axis_order *a, const axis_order *b) {
    return memcmp(a, b, sizeof *a) == 0;
}

static axis_order inverse(const axis_order *order) {
    axis_order result = PLAIN;
    for (int i = 0; i < TN_MAX_RANK; i++)
        result.axes[order->axes[i]] = i;
    return result;
}

/* Position i holds outer[inner[i]]. */
static axis_order compose(const axis_order *outer, const axis_order *inner) {
    axis_order result = PLAIN;
    for (int i = 0; i < TN_MAX_RANK; i++)
        result.axes[i] = outer->axes[inner->axes[i]];
    return result;
}

static tn_shape permuted(const tn_shape *shape, const axis_order *order) {
    tn_shape result = *shape;
    permute_sizes(result.dims, order->axes, result.rank);
    return result;
}

static bool moves_elements(const tn_shape *shape, const axis_order *transposition) {
    for (int i = 0, previous = -1; i < shape->rank; i++) {
        int axis = transposition->axes[i];
        if (shape->dims[axis] == 1)
            continue;
        if (axis < previous)
            return true;
        previous = axis;
    }
    return false;
}

static value *transposed(layout *l, value *stored, const axis_order *transposition) {
    if (!moves_elements(&stored->shape, transposition)) {
        tn_shape shape = permuted(&stored->shape, transposition);
        return build_reshape(l->b, stored, &shape);
    }
    if (stored->id >= l->size)
        return build_transpose(l->b, stored, transposition->axes);
    for (const copy *known = l->copies[stored->id]; known; known = known->next)
        if (same_order(&known->transposition, transposition))
            return known->result;
    copy *fresh = build_alloc(l->b, 1, sizeof *fresh);
    *fresh = (copy){l->copies[stored->id], *transposition,
                    build_transpose(l->b, stored, transposition->axes)};
    l->copies[stored->id] = fresh;
    return fresh->result;
}

static value *stored_as(layout *l, value *v, const axis_order *order) {
    placement now = placement_of(l, v);
    axis_order position = inverse(&now.order), transposition = compose(&position, order);
    return transposed(l, now.stored, &transposition);
}

static void absorb_transpose(layout *l, instruction *self) {
    axis_order transposition = PLAIN;
    memcpy(transposition.axes, ((const transpose_params *)self->params)->order,
           (size_t)self->outputs[0]->shape.rank * sizeof(int));
    placement input = placement_of(l, self->inputs[0]);
    axis_order renamed = inverse(&transposition);
    l->placements[self->outputs[0]->id] =
        (placement){input.stored, compose(&renamed, &input.order)};
    program_remove(l->b->program, self);
}

/* A reshape that only adds or drops axes of size 1, as around Keras's Conv1D, keeps the order of
 * the others, so nothing has to move for it. */
static bool absorb_squeeze(layout *l, instruction *self) {
    placement input = placement_of(l, self->inputs[0]);
    axis_order position = inverse(&input.order), order = PLAIN;
    if (!moves_elements(&input.stored->shape, &position))
        return false;
    tn_shape from = permuted(&input.stored->shape, &position);
    const tn_shape *to = &self->outputs[0]->shape;
    int becomes[TN_MAX_RANK] = {0}, count = 0, source = 0;
    for (int axis = 0; axis < to->rank; axis++) {
        if (to->dims[axis] == 1) {
            order.axes[count++] = axis;
            continue;
        }
        while (source < from.rank && from.dims[source] == 1)
            source++;
        if (source == from.rank || from.dims[source] != to->dims[axis])
            return false;
        becomes[source++] = axis;
    }
    if (!value_count(input.stored))
        return false;
    for (int i = 0; i < from.rank; i++)
        if (input.stored->shape.dims[i] != 1)
            order.axes[count++] = becomes[input.order.axes[i]];
    tn_shape shape = permuted(to, &order);
    l->placements[self->outputs[0]->id] =
        (placement){build_reshape(l->b, input.stored, &shape), order};
    program_remove(l->b->program, self);
    return true;
}

/* That of the largest input, so that the least moves. A tie goes to one that was transposed: it
 * comes from a layer, and the result probably goes to another. */
static axis_order cheapest_order(const layout *l, const instruction *self) {
    axis_order best = PLAIN;
    size_t largest = 0;
    for (int i = 0; i < self->input_count; i++) {
        if (!self->inputs[i])
            continue;
        placement input = placement_of(l, self->inputs[i]);
        if (input.stored->shape.rank != self->outputs[0]->shape.rank)
            return PLAIN;
        size_t count = input.stored->data ? 0 : value_count(input.stored);
        if (count > largest || (count == largest && same_order(&best, &PLAIN))) {
            best = input.order;
            largest = count;
        }
    }
    return best;
}

static void place(layout *l, instruction *self) {
    const primitive *what = self->primitive;
    if (what == &prim_transpose) {
        absorb_transpose(l, self);
        return;
    }
    if (what == &prim_reshape && absorb_squeeze(l, self))
        return;
    bool any_order = what->permute || (what->flags & PRIMITIVE_ELEMENTWISE);
    axis_order order = any_order ? cheapest_order(l, self) : PLAIN;
    for (int i = 0; i < self->input_count; i++)
        if (self->inputs[i])
            self->inputs[i] = stored_as(l, self->inputs[i], &order);
    if (same_order(&order, &PLAIN))
        return;
    if (what->permute)
        what->permute(self->params, order.axes, self->outputs[0]->shape.rank);
    for (int i = 0; i < self->output_count; i++) {
        value *output = self->outputs[i];
        output->shape = permuted(&output->shape, &order);
        l->placements[output->id] = (placement){output, order};
    }
}

void pass_lay_out(builder *b, compilation *c) {
    layout l = {.b = b, .size = b->program->value_count};
    l.placements = build_alloc(b, l.size, sizeof *l.placements);
    l.copies = build_alloc(b, l.size, sizeof *l.copies);
    FOR_EACH_INSTRUCTION (i, b->program) {
        if (i->stage == STAGE_STATISTICS)
            break;
        builder_insert_before(b, i);
        place(&l, i);
    }
    builder_insert_in_stage(b, STAGE_FORWARD);
    for (size_t i = 0; i < c->spec->tap_count; i++)
        c->taps[i].value = c->spec->taps[i].any_order ? placement_of(&l, c->taps[i].value).stored
                                                      : stored_as(&l, c->taps[i].value, &PLAIN);
}
