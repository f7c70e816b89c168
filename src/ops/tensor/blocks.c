/* DepthToSpace and SpaceToDepth: channels traded for square blocks of pixels. */
#include <inttypes.h>

#include "ops/movement.h"
#include "ops/tensor/operands.h"

enum {
    LARGEST_BLOCK = 1 << 10 /* So that no size overflows. */
};

static int64_t block_size(builder *b, const lowering *op) {
    int rank = op->in[0]->shape.rank;
    REQUIRE(b, rank == 4, "has an input with %d axes, not 4", rank);
    int64_t block = node_int(op->node, "blocksize", 0);
    REQUIRE(b, block >= 1 && block <= LARGEST_BLOCK,
            "has the block size %" PRId64 ", which is not from 1 to %d", block, LARGEST_BLOCK);
    return block;
}

static bool has_channels_outermost(builder *b, const node *n) {
    static const char *const modes[] = {"DCR", "CRD", NULL};
    return lower_choice(b, n, "mode", modes);
}

static value *shuffle(builder *b, value *x, tn_shape split, const int *order, tn_shape joined) {
    return build_reshape(b, build_transpose(b, build_reshape(b, x, &split), order), &joined);
}

static void lower_depth_to_space(builder *b, lowering *op) {
    int64_t k = block_size(b, op);
    const int64_t *dims = op->in[0]->shape.dims;
    REQUIRE(b, dims[1] % (k * k) == 0,
            "cannot make blocks of size %" PRId64 " from %" PRId64 " channels", k, dims[1]);
    int64_t n = dims[0], c = dims[1] / (k * k), h = dims[2], w = dims[3];
    tn_shape joined = SHAPE(n, c, h * k, w * k);
    op->out[0] =
        !has_channels_outermost(b, op->node)
            ? shuffle(b, op->in[0], SHAPE(n, k, k, c, h, w), (int[]){0, 3, 4, 1, 5, 2}, joined)
            : shuffle(b, op->in[0], SHAPE(n, c, k, k, h, w), (int[]){0, 1, 4, 2, 5, 3}, joined);
}

static void lower_space_to_depth(builder *b, lowering *op) {
    int64_t k = block_size(b, op);
    const int64_t *dims = op->in[0]->shape.dims;
    REQUIRE(b, dims[2] % k == 0 && dims[3] % k == 0,
            "cannot cut images of shape %s into blocks of size %" PRId64,
            shape_text(&op->in[0]->shape).text, k);
    int64_t n = dims[0], c = dims[1], h = dims[2] / k, w = dims[3] / k;
    op->out[0] = shuffle(b, op->in[0], SHAPE(n, c, h, k, w, k),
                         has_channels_outermost(b, op->node) ? (int[]){0, 1, 3, 5, 2, 4}
                                                             : (int[]){0, 3, 5, 1, 2, 4},
                         SHAPE(n, c * k * k, h, w));
}

const op_def op_depth_to_space = {
    .name = "DepthToSpace",
    .fewest_inputs = 1,
    .most_inputs = 1,
    .lower = lower_depth_to_space,
    .flags = OPERATOR_REARRANGES | OPERATOR_KEEPS_GRID,
};
const op_def op_space_to_depth = {
    .name = "SpaceToDepth",
    .fewest_inputs = 1,
    .most_inputs = 1,
    .lower = lower_space_to_depth,
    .flags = OPERATOR_REARRANGES | OPERATOR_KEEPS_GRID,
};
