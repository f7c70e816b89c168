/* Split: consecutive parts of an axis. */
#include <inttypes.h>

#include "ops/movement.h"
#include "ops/tensor/operands.h"

static void lower_split(builder *b, lowering *op) {
    value *x = op->in[0];
    int axis = lower_axis(b, node_int(op->node, "axis", 0), x->shape.rank);
    int parts = op->output_count;
    REQUIRE(b, parts > 0 && node_int(op->node, "num_outputs", parts) == parts,
            "has %d outputs, which is not its \"num_outputs\"", parts);
    int64_t size = x->shape.dims[axis], start = 0;
    int64_t *sizes = build_alloc(b, (size_t)parts, sizeof *sizes);
    if (op->in[1])
        lower_exactly(b, op->in[1], "sizes", sizes, parts);
    for (int i = 0; i < parts; i++) {
        int64_t rest = size - start,
                count = op->in[1] ? sizes[i] : MIN(divide_up(size, parts), rest);
        REQUIRE(b, count >= 0 && (i + 1 < parts ? count <= rest : count == rest),
                "has sizes that do not add up to the %" PRId64 " of axis %d", size, axis);
        op->out[i] = build_narrow(b, x, axis, start, count);
        start += count;
    }
}

const op_def op_split = {
    .name = "Split",
    .fewest_inputs = 1,
    .most_inputs = 2,
    .lower = lower_split,
    .flags = OPERATOR_KEEPS_GRID | OPERATOR_SELECTS,
};
