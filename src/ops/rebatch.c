#include "ops/rebatch.h"

#include <string.h>

#include "ops/movement.h"

enum {
    NO_AXIS = -1
};

/* The first axis of input `i` whose size follows the batch. */
static int batch_axis(const lowering *op, const lowering *declared, int i) {
    const value *now = op->in[i], *then = declared->in[i];
    for (int axis = 0; now && then->shape.rank == now->shape.rank && axis < now->shape.rank; axis++)
        if (now->shape.dims[axis] != then->shape.dims[axis])
            return axis;
    return NO_AXIS;
}

/* Whether input `i` is a constant that took no notice of the new batch size. */
static bool is_baked(const lowering *op, const lowering *declared, int i) {
    const value *now = op->in[i], *then = declared->in[i];
    return now && now->data && then->data && shape_equal(&now->shape, &then->shape) &&
           memcmp(now->data, then->data, value_bytes(now)) == 0;
}

bool repeats_along(const value *v, int axis) {
    const instruction *expansion = produced_by(v, &prim_expand);
    if (!v->data)
        return expansion && expansion->inputs[0]->shape.dims[axis] == 1;
    size_t slice =
        (size_t)shape_product(&v->shape, axis + 1, v->shape.rank) * tn_dtype_size(v->dtype);
    size_t block = slice * (size_t)v->shape.dims[axis];
    for (size_t at = 0; at < value_bytes(v); at += block)
        if (memcmp((const char *)v->data + at, (const char *)v->data + at + slice, block - slice) !=
            0)
            return false;
    return true;
}

void rebatch_broadcast(builder *b, lowering *op, const lowering *declared) {
    int leader = 0;
    while (leader < op->input_count && batch_axis(op, declared, leader) == NO_AXIS)
        leader++;
    if (leader == op->input_count)
        return;
    const tn_shape *then = &declared->in[leader]->shape;
    int leading_axis = batch_axis(op, declared, leader);
    for (int i = 0; i < op->input_count; i++) {
        value *v = op->in[i];
        int axis = v ? leading_axis + v->shape.rank - then->rank : NO_AXIS;
        if (axis >= 0 && v->shape.rank > 1 && batch_axis(op, declared, i) == NO_AXIS &&
            v->shape.dims[axis] == then->dims[leading_axis] && v->shape.dims[axis] > 1 &&
            repeats_along(v, axis))
            op->in[i] = build_narrow(b, v, axis, 0, 1);
    }
}

/* A transformer's class token is expanded to the baked batch size before it is joined on. */
void rebatch_concat(builder *b, lowering *op, const lowering *declared) {
    int joined = lower_axis(b, node_int(op->node, "axis", 0), op->in[0]->shape.rank);
    int axis = NO_AXIS, leader = 0;
    while (leader < op->input_count && (axis = batch_axis(op, declared, leader)) == NO_AXIS)
        leader++;
    if (axis == NO_AXIS || axis == joined)
        return;
    rebatch_broadcast(b, op, declared);
    for (int i = 0; i < op->input_count; i++) {
        tn_shape shape = op->in[i]->shape;
        if (axis < shape.rank && shape.dims[axis] == 1) {
            shape.dims[axis] = op->in[leader]->shape.dims[axis];
            op->in[i] = build_expand(b, op->in[i], &shape);
        }
    }
}

static value *shape_constant(builder *b, const tn_shape *shape) {
    return build_constant(b, TN_INT64, &SHAPE(shape->rank), shape->dims);
}

void rebatch_sizes(builder *b, lowering *op, const lowering *declared) {
    int axis = batch_axis(op, declared, 0), sizes = operator_find(op->node)->most_inputs - 1;
    tn_shape shape = declared->out[0]->shape;
    if (axis == NO_AXIS || !is_baked(op, declared, sizes) ||
        value_count(op->in[sizes]) != (size_t)shape.rank)
        return;
    shape.dims[axis + shape.rank - op->in[0]->shape.rank] = op->in[0]->shape.dims[axis];
    op->in[sizes] = shape_constant(b, &shape);
}

/* Which axis of `to` holds the batch, given that axis `axis` of `from` does. The batch is a factor
 * of that axis, so the number of elements before it is known to within a range, and an axis of `to`
 * must span part of the same range. With a batch of 1, two neighbours often do. The one to take is
 * then the batch alone; else the one that starts where the old one did, as [S, B, H * D] ->
 * [S, B * H, D] does, unless that is the features; else the first. */
static int reshaped_batch_axis(const tn_shape *from, int axis, const tn_shape *to, int64_t batch) {
    int64_t low = shape_product(from, 0, axis), high = low * from->dims[axis] / batch;
    int best = NO_AXIS, best_merit = 0;
    for (int i = 0; i < to->rank; i++) {
        int64_t before = shape_product(to, 0, i);
        if (to->dims[i] % batch || before > high || before * to->dims[i] / batch < low)
            continue;
        int merit = to->dims[i] == batch ? 3 : before == low && i < to->rank - 1 ? 2 : 1;
        if (merit > best_merit) {
            best = i;
            best_merit = merit;
        }
    }
    return best;
}

/* Whether the list of sizes leaves one to be inferred or copied, and names none like the batch. */
static bool leaves_batch_open(const int64_t *sizes, size_t count, int axis, int64_t batch) {
    bool open = false, named = false;
    for (size_t i = 0; i < count; i++) {
        if (sizes[i] == 0 && i == (size_t)axis)
            return true;
        named |= sizes[i] == batch && !open;
        open |= sizes[i] == -1;
    }
    return open && !named && sizes[count - 1] != -1;
}

void rebatch_reshape(builder *b, lowering *op, const lowering *declared) {
    int axis = batch_axis(op, declared, 0);
    if (axis == NO_AXIS || !is_baked(op, declared, 1) || !value_count(declared->in[0]))
        return;
    int64_t sizes[TN_MAX_RANK];
    size_t count = lower_integers(b, op->in[1], "shape", sizes, TN_MAX_RANK);
    if (leaves_batch_open(sizes, count, axis, declared->batch))
        return;
    tn_shape shape = declared->out[0]->shape;
    int moved = reshaped_batch_axis(&declared->in[0]->shape, axis, &shape, declared->batch);
    SUPPORT(b, moved != NO_AXIS, "leaves no axis for the batch");
    shape.dims[moved] = shape.dims[moved] / declared->batch * op->batch;
    op->in[1] = shape_constant(b, &shape);
}

/* A vector for each run becomes a row of one matrix. */
void rebatch_mat_mul(builder *b, lowering *op, const lowering *declared) {
    const tn_shape *vector = &declared->in[0]->shape;
    if (vector->rank != 1)
        rebatch_broadcast(b, op, declared);
    else if (declared->batch == 1 && declared->in[1]->shape.rank == 2 &&
             batch_axis(op, declared, 0) == 0)
        op->in[0] = build_reshape(b, op->in[0], &SHAPE(op->batch, vector->dims[0]));
}
