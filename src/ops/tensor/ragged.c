/* Operators on a batch of sequences, each with its own length or offset. */
#include <inttypes.h>

#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/tensor/gather.h"
#include "ops/tensor/operands.h"

static value *per_sample(builder *b, value *v, const char *what, const tn_shape *x, int axis) {
    REQUIRE(b, value_count(v) == (size_t)x->dims[axis], "has %zu %s for a batch of %" PRId64,
            value_count(v), what, x->dims[axis]);
    tn_shape shape = shape_along(x->rank, axis, value_count(v));
    return build_reshape(b, build_cast(b, v, TN_INT64), &shape);
}

static void lower_reverse_sequence(builder *b, lowering *op) {
    value *x = op->in[0];
    int time = lower_axis(b, node_int(op->node, "time_axis", 0), x->shape.rank);
    int batch = lower_axis(b, node_int(op->node, "batch_axis", 1), x->shape.rank);
    REQUIRE(b, time + batch == 1, "has the time on axis %d and the batch on %d, not on 0 and 1",
            time, batch);
    value *lengths = per_sample(b, op->in[1], "lengths", &x->shape, batch);
    value *steps = build_positions(b, x->shape.dims[time], time, x->shape.rank);
    value *mirrored =
        build_binary(b, BINARY_SUB, build_with_number(b, BINARY_SUB, lengths, 1), steps);
    value *sources =
        build_where(b, build_compare(b, COMPARE_LESS, steps, lengths), mirrored, steps);
    located at = locate_elements(b, x, build_expand(b, sources, &x->shape), time);
    op->out[0] = build_gather(b, at.table, at.positions, 0);
}

static void lower_tensor_scatter(builder *b, lowering *op) {
    static const char *const modes[] = {"linear", "circular", NULL};
    value *cache = op->in[0], *update = op->in[1];
    int axis = lower_axis(b, node_int(op->node, "axis", -2), cache->shape.rank);
    tn_shape grown = update->shape;
    int64_t room = grown.dims[axis] = cache->shape.dims[axis];
    REQUIRE(b, axis > 0 && shape_equal(&grown, &cache->shape) && update->shape.dims[axis] <= room,
            "cannot write %s into %s along axis %d", shape_text(&update->shape).text,
            shape_text(&cache->shape).text, axis);
    value *slots = build_positions(b, update->shape.dims[axis], axis, grown.rank);
    if (op->in[2])
        slots = build_binary(b, BINARY_ADD, slots, per_sample(b, op->in[2], "offsets", &grown, 0));
    if (lower_choice(b, op->node, "mode", modes)) {
        value *laps = build_with_number(b, BINARY_DIV, slots, (double)room);
        slots = build_binary(b, BINARY_SUB, slots,
                             build_with_number(b, BINARY_MUL, laps, (double)room));
    }
    located at = locate_elements(b, cache, build_expand(b, slots, &update->shape), axis);
    op->out[0] = build_reshape(b, build_scatter(b, at, update), &grown);
}

const op_def op_reverse_sequence = {"ReverseSequence", 2, 2, lower_reverse_sequence};
const op_def op_tensor_scatter = {"TensorScatter", 2, 3, lower_tensor_scatter};
