#include "plan/batch_trace.h"

#include <string.h>

#include "ops/layers/conv.h"
#include "ops/layers/matmul.h"
#include "ops/layers/norm.h"
#include "ops/layers/pool.h"
#include "ops/layers/round_blocks.h"
#include "ops/movement.h"
#include "ops/rebatch.h"
#include "ops/recurrent/recurrence.h"
#include "ops/reduce.h"
#include "ops/tensor/gather.h"

static const batch_layout MIXED = {BATCH_MIXED};

batch_layout batch_layout_of(const batch_trace *trace, const value *v) {
    return v && v->id < trace->capacity ? trace->layouts[v->id] : (batch_layout){BATCH_ABSENT};
}

void batch_layout_set(builder *b, batch_trace *trace, const value *v, batch_layout layout) {
    if (v->id >= trace->capacity) {
        size_t capacity = 2 * b->program->value_count;
        batch_layout *larger = build_alloc(b, capacity, sizeof *larger);
        if (trace->capacity)
            memcpy(larger, trace->layouts, trace->capacity * sizeof *larger);
        trace->layouts = larger;
        trace->capacity = capacity;
    }
    trace->layouts[v->id] = layout;
}

static int64_t elements_after(const tn_shape *shape, int axis) {
    return shape_product(shape, axis + 1, shape->rank);
}

tn_shape batch_turns(const batch_trace *trace, const value *v) {
    batch_layout at = batch_layout_of(trace, v);
    int64_t turns = shape_product(&v->shape, 0, at.axis + 1) / MAX(trace->parts * at.length, 1);
    return SHAPE(turns, trace->parts, at.length * elements_after(&v->shape, at.axis));
}

/* The elements keep their order, so the parts need an axis that spans a whole round of turns. */
static batch_layout through_reshape(const batch_trace *trace, const instruction *self) {
    const tn_shape *to = &self->outputs[0]->shape;
    int64_t turn = batch_turns(trace, self->inputs[0]).dims[2];
    for (int axis = 0; turn > 0 && trace->parts > 0 && axis < to->rank; axis++) {
        int64_t after = elements_after(to, axis);
        if (after > 0 && turn % after == 0 && to->dims[axis] % (turn / after * trace->parts) == 0)
            return (batch_layout){BATCH_APART, axis, turn / after};
    }
    return MIXED;
}

static batch_layout through_transpose(const instruction *self, batch_layout at) {
    const int *order = ((const transpose_params *)self->params)->order;
    int axis = 0;
    while (order[axis] != at.axis)
        axis++;
    return (batch_layout){BATCH_APART, axis, at.length};
}

static batch_layout through_gather(const instruction *self, batch_layout table,
                                   batch_layout indices) {
    int picked = ((const gather_params *)self->params)->axis;
    if (indices.state == BATCH_APART)
        return table.state ? MIXED
                           : (batch_layout){BATCH_APART, picked + indices.axis, indices.length};
    int shift = table.axis > picked ? self->inputs[1]->shape.rank - 1 : 0;
    return table.axis == picked ? MIXED
                                : (batch_layout){BATCH_APART, table.axis + shift, table.length};
}

/* Whether those of the first `count` operands that lack the batch give each part the same. */
static bool first_agree(const batch_trace *trace, const instruction *self, int count,
                        batch_layout at) {
    for (int i = 0; i < count; i++) {
        const value *v = self->inputs[i];
        batch_layout own = batch_layout_of(trace, v);
        if (own.state ? own.axis != at.axis || own.length != at.length
                      : v && v->shape.dims[at.axis] != 1 && !repeats_along(v, at.axis))
            return false;
    }
    return true;
}

static bool operands_agree(const batch_trace *trace, const instruction *self, batch_layout at) {
    return first_agree(trace, self, self->input_count, at);
}

static bool lack_batch_from(const batch_trace *trace, const instruction *self, int first) {
    for (int i = first; i < self->input_count; i++)
        if (batch_layout_of(trace, self->inputs[i]).state)
            return false;
    return true;
}

/* For a primitive whose first output has the axes of its first input. */
static bool runs_alongside(const builder *b, const batch_trace *trace, const instruction *self,
                           batch_layout at) {
    const primitive *what = self->primitive;
    const tn_shape *shape = &self->inputs[0]->shape;
    int axis = at.axis, last = shape->rank - 1;
    if (what->flags & PRIMITIVE_ELEMENTWISE)
        return operands_agree(trace, self, at);
    if (what->permute == permute_leading_axis)
        return *(const int *)self->params != axis && operands_agree(trace, self, at);
    if (what == &prim_matmul)
        return axis < last - 1 ? operands_agree(trace, self, at)
                               : axis < last && lack_batch_from(trace, self, 1);
    if (what == &prim_recurrence)
        return axis == 1 && first_agree(trace, self, RECURRENCE_R, at) &&
               lack_batch_from(trace, self, RECURRENCE_R);
    if (!lack_batch_from(trace, self, 1))
        return false;
    if (what == &prim_reduce)
        return !(((const reduce_params *)self->params)->axes >> axis & 1);
    if (what == &prim_expand)
        return true;
    if (what == &prim_slice || what == &prim_unslice)
        return self->outputs[0]->shape.dims[axis] == shape->dims[axis] &&
               ((const slice_params *)self->params)->step[axis] == 1;
    if (what == &prim_conv || what == &prim_conv_grad_input)
        return axis < last && (axis == 0 || !((const conv_params *)self->params)->window.rank);
    if (what == &prim_max_pool || what == &prim_average_pool)
        return axis == 0;
    /* In training, batch norm is meant to measure the whole batch. */
    return axis < last &&
           (what == &prim_softmax || what == &prim_layer_norm || what == &prim_affine ||
            what == &prim_round_blocks || (what == &prim_batch_norm && b->training));
}

static batch_layout follow(const builder *b, const batch_trace *trace, const instruction *self) {
    batch_layout at = {BATCH_ABSENT};
    for (int i = 0; i < self->input_count; i++) {
        batch_layout own = batch_layout_of(trace, self->inputs[i]);
        if (own.state > at.state)
            at = (batch_layout){own.state, own.axis, own.length};
    }
    if (at.state != BATCH_APART)
        return at;
    if (self->primitive == &prim_reshape)
        return through_reshape(trace, self);
    if (self->primitive == &prim_transpose)
        return through_transpose(self, at);
    if (self->primitive == &prim_gather)
        return through_gather(self, batch_layout_of(trace, self->inputs[0]),
                              batch_layout_of(trace, self->inputs[1]));
    return runs_alongside(b, trace, self, at) ? at : MIXED;
}

void batch_trace_since(builder *b, batch_trace *trace, const instruction *last) {
    for (const instruction *self = last ? last->next : b->program->first; self; self = self->next) {
        batch_layout first = follow(b, trace, self);
        bool are_alike = self->primitive == &prim_recurrence;
        for (int i = 0; first.state && i < self->output_count; i++)
            batch_layout_set(b, trace, self->outputs[i], i == 0 || are_alike ? first : MIXED);
    }
}
