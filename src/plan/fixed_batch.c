#include "plan/fixed_batch.h"

#include <inttypes.h>

#include "ops/movement.h"
#include "ops/rebatch.h"

/* An instruction's own size, as elements. */
static const double WORK_OF_INSTRUCTION = 256;

/* The parts in one run. */
static int64_t declared_parts(const fixed_batch *batch) {
    return batch->by_runs ? 1 : batch->declared;
}

void fixed_batch_begin(builder *b, fixed_batch *batch, bool by_runs) {
    SUPPORT(b, !by_runs || (batch->given > 0 && MAX(batch->given, batch->declared) <= INT32_MAX),
            "a model that was exported for a batch of %" PRId64 " cannot run one of %" PRId64,
            batch->declared, batch->given);
    batch->by_runs = by_runs;
    batch->trace =
        (batch_trace){.parts = by_runs ? divide_up(batch->given, batch->declared) : batch->given};
}

/* Repeats the last sample, which has `rows` indices of the first axis. */
static value *fill_up(builder *b, value *x, int64_t rows, int64_t missing) {
    build_spend(b, (double)missing * WORK_OF_INSTRUCTION);
    value **pieces = build_alloc(b, (size_t)missing + 1, sizeof *pieces);
    pieces[0] = x;
    for (int64_t i = 1; i <= missing; i++)
        pieces[i] = i > 1 ? pieces[1] : build_narrow(b, x, 0, x->shape.dims[0] - rows, rows);
    return build_concat(b, 0, pieces, (int)missing + 1);
}

value *fixed_batch_input(builder *b, fixed_batch *batch, const edge *e, value *x,
                         const tn_shape *declared) {
    if (shape_equal(&x->shape, declared))
        return x;
    int64_t rows = declared->dims[0] / batch->declared;
    REQUIRE(b,
            rows * batch->declared == declared->dims[0] && x->shape.dims[0] % rows == 0 &&
                x->shape.dims[0] / rows == batch->given,
            "the input \"%s\" has the shape %s, which is not that of a batch of %" PRId64
            " as the others have",
            e->name, shape_text(&x->shape).text, batch->given);
    if (batch->by_runs)
        x = fill_up(b, x, rows, batch->trace.parts * batch->declared - batch->given);
    if (!shape_equal(&x->shape, declared))
        batch_layout_set(b, &batch->trace, x,
                         (batch_layout){BATCH_APART, 0, declared->dims[0] / declared_parts(batch)});
    return x;
}

/* The whole batch at once */

typedef struct attempt {
    const op_def *def;
    lowering *op;
    const lowering *declared;
} attempt;

static void lower_whole(builder *b, void *payload) {
    const attempt *a = payload;
    (a->def->rebatch ? a->def->rebatch : rebatch_broadcast)(b, a->op, a->declared);
    a->def->lower(b, a->op);
}

/* Whether `now` is `then` for all the parts. One part has none to be mixed with. */
static bool stands_for(const fixed_batch *batch, const value *now, const value *then) {
    batch_layout at = batch_layout_of(&batch->trace, now);
    int64_t parts = batch->trace.parts, each = declared_parts(batch);
    if (!at.state)
        return shape_equal(&now->shape, &then->shape);
    for (int axis = 0; axis < then->shape.rank; axis++) {
        tn_shape scaled = then->shape;
        scaled.dims[axis] = scaled.dims[axis] / each * parts;
        if (then->shape.dims[axis] % each == 0 && shape_equal(&now->shape, &scaled) &&
            (parts <= 1 || (at.state == BATCH_APART && at.axis == axis)))
            return true;
    }
    return false;
}

/* A rule may have given the parts a first axis of their own. */
static value *without_new_axis(builder *b, const fixed_batch *batch, value *v, const value *then) {
    tn_shape shape = then->shape;
    if (!batch->by_runs || shape.rank == 0 || v->shape.rank != shape.rank + 1 ||
        v->shape.dims[0] != batch->trace.parts || value_count(v) % (size_t)v->shape.dims[0] ||
        value_count(v) / (size_t)v->shape.dims[0] != value_count(then))
        return v;
    shape.dims[0] *= batch->trace.parts;
    return build_reshape(b, v, &shape);
}

static bool try_whole(builder *b, fixed_batch *batch, const op_def *def, const lowering *op,
                      const lowering *declared) {
    lowering whole = *op;
    whole.in = build_alloc(b, (size_t)MAX(op->input_count, PADDED_OPERANDS), sizeof *whole.in);
    for (int i = 0; i < op->input_count; i++) {
        whole.in[i] = op->in[i];
        if (op->in[i] && op->in[i]->shape.rank != declared->in[i]->shape.rank)
            return false; /* Single numbers were joined. */
    }
    const instruction *last = b->program->last;
    builder trial = *b;
    tn_status status = builder_run(&trial, lower_whole, &(attempt){def, &whole, declared});
    if (status == TN_ERROR_MEMORY)
        build_try(b, status);
    bool sound = status == TN_OK;
    for (int i = 0; sound && i < op->output_count; i++)
        if (op->needed[i] && def->rebatch)
            op->out[i] = without_new_axis(b, batch, op->out[i], declared->out[i]);
    if (sound)
        batch_trace_since(b, &batch->trace, last);
    for (int i = 0; sound && i < op->output_count; i++)
        sound = !op->needed[i] || stands_for(batch, op->out[i], declared->out[i]);
    while (!sound && b->program->last != last)
        program_remove(b->program, b->program->last);
    return sound;
}

/* Run by run */

static value *piece_of(builder *b, const fixed_batch *batch, value *v, const value *then,
                       int64_t run) {
    batch_layout at = batch_layout_of(&batch->trace, v);
    if (!at.state || at.pieces)
        return at.pieces ? at.pieces[run] : v;
    if (v->shape.dims[at.axis] == batch->trace.parts * at.length)
        return build_reshape(b, build_narrow(b, v, at.axis, run * at.length, at.length),
                             &then->shape);
    tn_shape turns = batch_turns(&batch->trace, v);
    return build_reshape(b, build_narrow(b, build_reshape(b, v, &turns), 1, run, 1), &then->shape);
}

/* Along the first axis, unless the batch came on another that is still free. */
static value *join(builder *b, fixed_batch *batch, value **pieces, int came_on) {
    const tn_shape *shape = &pieces[0]->shape;
    int runs = (int)batch->trace.parts;
    int axis =
        came_on < shape->rank && shape->dims[0] != 1 && shape->dims[came_on] == 1 ? came_on : 0;
    value **joinable = build_alloc(b, (size_t)runs, sizeof *joinable);
    for (int run = 0; run < runs; run++)
        joinable[run] = build_raise_rank(b, pieces[run], 1);
    value *joined = build_concat(b, axis, joinable, runs);
    batch_layout_set(b, &batch->trace, joined,
                     (batch_layout){BATCH_APART, axis, joinable[0]->shape.dims[axis], pieces});
    return joined;
}

static void lower_each_run(builder *b, fixed_batch *batch, const op_def *def, lowering *op,
                           const lowering *declared) {
    size_t runs = (size_t)batch->trace.parts, outputs = (size_t)op->output_count;
    build_spend(b, (double)runs * (op->input_count + op->output_count) * WORK_OF_INSTRUCTION);
    value **pieces = build_alloc(b, outputs * runs, sizeof *pieces);
    lowering one = *op;
    one.in = build_alloc(b, (size_t)MAX(op->input_count, PADDED_OPERANDS), sizeof *one.in);
    for (size_t run = 0; run < runs; run++) {
        for (int i = 0; i < op->input_count; i++)
            one.in[i] = piece_of(b, batch, op->in[i], declared->in[i], (int64_t)run);
        def->lower(b, &one);
        for (size_t i = 0; i < outputs; i++)
            pieces[i * runs + run] = op->out[i];
    }
    int came_on = batch_layout_of(&batch->trace, op->in[0]).axis;
    for (size_t i = 0; i < outputs; i++)
        op->out[i] = op->needed[i] ? join(b, batch, pieces + i * runs, came_on) : NULL;
}

/* Runs that lie one after the other stay so under any shape, such as a Squeeze gives them. */
static bool try_view(builder *b, fixed_batch *batch, lowering *op, const lowering *declared) {
    const instruction *view = produced_by(declared->out[0], &prim_reshape);
    if (op->output_count != 1 || !view || view->inputs[0] != declared->in[0] ||
        !batch_layout_of(&batch->trace, op->in[0]).state ||
        batch_turns(&batch->trace, op->in[0]).dims[0] != 1)
        return false;
    tn_shape shape = declared->out[0]->shape.rank ? declared->out[0]->shape : SHAPE(1);
    int64_t length = shape.dims[0];
    shape.dims[0] *= batch->trace.parts;
    op->out[0] = build_reshape(b, op->in[0], &shape);
    batch_layout_set(b, &batch->trace, op->out[0], (batch_layout){BATCH_APART, 0, length});
    return true;
}

void fixed_batch_lower(builder *b, fixed_batch *batch, const op_def *def, lowering *op,
                       lowering *declared) {
    bool has_batch = false;
    for (int i = 0; i < op->input_count; i++)
        has_batch |= batch_layout_of(&batch->trace, op->in[i]).state != BATCH_ABSENT;
    op->batch = batch->trace.parts;
    declared->batch = declared_parts(batch);
    if (!has_batch)
        def->lower(b, op);
    else if (def->flags & OPERATOR_READS_SHAPE) /* Each run sees its own. */
        op->out[0] = declared->out[0];
    else if (try_whole(b, batch, def, op, declared))
        return;
    else if (!batch->by_runs)
        build_fail(b, TN_END, "mixes the samples of a run");
    else if (!try_view(b, batch, op, declared))
        lower_each_run(b, batch, def, op, declared);
}

/* Results */

/* As [runs, the elements of one]. */
static value *run_after_run(builder *b, const fixed_batch *batch, value *v) {
    int64_t runs = batch->trace.parts, count = (int64_t)value_count(v);
    if (!batch_layout_of(&batch->trace, v).state)
        return build_expand(b, build_reshape(b, v, &SHAPE(1, count)), &SHAPE(runs, count));
    tn_shape turns = batch_turns(&batch->trace, v);
    return turns.dims[0] == 1 ? v : build_move_axis(b, build_reshape(b, v, &turns), 1, 0);
}

value *fixed_batch_stack(builder *b, const fixed_batch *batch, const edge *e, value *v,
                         const tn_shape *declared) {
    if (!batch->by_runs)
        return v;
    tn_shape shape = declared->rank ? *declared : SHAPE(1);
    if (batch->declared == 1 && shape.dims[0] != 1 && shape.rank < TN_MAX_RANK) {
        shape = (tn_shape){.rank = declared->rank + 1, .dims = {1}};
        for (int axis = 0; axis < declared->rank; axis++)
            shape.dims[axis + 1] = declared->dims[axis];
    }
    int64_t rows = shape.dims[0];
    shape.dims[0] *= batch->trace.parts;
    v = build_reshape(b, batch->trace.parts > 1 ? run_after_run(b, batch, v) : v, &shape);
    if (batch->given % batch->declared == 0)
        return v;
    SUPPORT(b, rows % batch->declared == 0,
            "\"%s\" has the shape %s for a batch of %" PRId64 ", with no row for each sample, so "
            "the model takes only multiples of that batch and not %" PRId64,
            e->name, shape_text(declared).text, batch->declared, batch->given);
    return build_narrow(b, v, 0, 0, rows / batch->declared * batch->given);
}
