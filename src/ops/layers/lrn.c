/* LRN: y = x / (bias + alpha * the mean of x^2 over neighbouring channels)^beta. */
#include <inttypes.h>

#include "ops/elementwise.h"
#include "ops/layers/pool.h"
#include "ops/movement.h"

enum {
    MOST_NEIGHBOURS = 1 << 16
};

/* The channels become the width of a one-channel image, which is then pooled. */
static value *mean_over_neighbours(builder *b, value *x, int64_t size) {
    int64_t channels = shape_last(&x->shape);
    pool_params p = {.window = window_of_rows(shape_product(&x->shape, 0, x->shape.rank - 1)),
                     .count_padding = true};
    p.window.rank = 1;
    p.window.in[WIDTH] = p.window.out[WIDTH] = channels;
    p.window.kernel[WIDTH] = size;
    window_split_padding(&p.window, WIDTH, size - 1, AUTO_PAD_SAME_UPPER);
    value *rows = build_reshape(b, x, &SHAPE(p.window.batch, channels, 1));
    return build_reshape(b, EMIT(b, &prim_average_pool, &p, rows), &x->shape);
}

static void lower_lrn(builder *b, lowering *op) {
    int64_t size = node_int(op->node, "size", 0);
    lower_require_float(b, op->in[0]);
    REQUIRE(b, size >= 1 && size <= MOST_NEIGHBOURS && op->in[0]->shape.rank >= 2,
            "cannot take %" PRId64 " neighbouring channels of %s", size,
            shape_text(&op->in[0]->shape).text);
    value *x = build_channels_last(b, op->in[0]);
    value *divisor = mean_over_neighbours(b, build_binary(b, BINARY_MUL, x, x), size);
    divisor = build_with_number(b, BINARY_MUL, divisor, node_float(op->node, "alpha", 1e-4f));
    divisor = build_with_number(b, BINARY_ADD, divisor, node_float(op->node, "bias", 1));
    divisor = build_with_number(b, BINARY_POW, divisor, node_float(op->node, "beta", 0.75f));
    op->out[0] = build_channels_first(b, build_binary(b, BINARY_DIV, x, divisor));
}

const op_def op_lrn = {
    .name = "LRN",
    .fewest_inputs = 1,
    .most_inputs = 1,
    .lower = lower_lrn,
    .limits = "float32",
};
