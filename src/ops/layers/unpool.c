/* MaxUnpool and Col2Im, which put what windows gathered back in an image. */
#include <inttypes.h>

#include "ops/elementwise.h"
#include "ops/layers/window.h"
#include "ops/movement.h"
#include "ops/tensor/gather.h"
#include "ops/tensor/operands.h"

static value *zeros_like(builder *b, const value *x, const tn_shape *shape) {
    return build_expand(b, build_scalar(b, x->dtype, 0), shape);
}

/* As PyTorch and ONNX Runtime have it, the indices count in the output, whatever its shape. */
static void lower_max_unpool(builder *b, lowering *op) {
    value *x = op->in[0];
    window w = window_from_attributes(b, op->node, &x->shape, NULL);
    tn_shape shape = op->in[2] ? lower_shape(b, op->in[2]) : x->shape;
    for (int i = 0, axis = WINDOW_AXES - w.rank; !op->in[2] && i < w.rank; i++, axis++)
        shape.dims[2 + i] = (w.in[axis] - 1) * w.stride[axis] + w.kernel[axis] - w.pad_begin[axis] -
                            w.pad_end[axis];
    value *zeros = build_flatten(b, zeros_like(b, x, &shape));
    located at = locate_elements(b, zeros, build_flatten(b, op->in[1]), 0);
    op->out[0] = build_reshape(b, build_scatter(b, at, build_flatten(b, x)), &shape);
}

/* For each tap and block, its pixel. All the padding is one more pixel after the last. */
static value *block_pixels(builder *b, const window *w) {
    int64_t taps = volume(w->kernel), blocks = volume(w->out);
    build_spend(b, (double)taps * (double)blocks);
    value *pixels = build_constant(b, TN_INT64, &SHAPE(taps * blocks), NULL);
    for (int64_t i = 0; i < taps * blocks; i++) {
        int64_t pixel = window_source(w, i % blocks, i / blocks);
        ((int64_t *)pixels->data)[i] = pixel < 0 ? volume(w->in) : pixel;
    }
    return pixels;
}

static void lower_col2im(builder *b, lowering *op) {
    value *x = op->in[0];
    tn_shape image = lower_shape(b, op->in[1]), block = lower_shape(b, op->in[2]);
    REQUIRE(b, image.rank == block.rank && shape_is_valid(&image),
            "has blocks of shape %s in images of shape %s", shape_text(&block).text,
            shape_text(&image).text);
    SUPPORT(b, image.rank <= WINDOW_AXES, "has %d spatial axes; the limit is %d", image.rank,
            WINDOW_AXES);
    tn_shape shape = SHAPE(1, 1);
    for (int i = 0; i < image.rank; i++)
        shape.dims[shape.rank++] = image.dims[i];
    window w = window_from_attributes(b, op->node, &shape, block.dims);
    window_fit_output(b, op->node, &w);
    const int64_t *dims = x->shape.dims;
    int64_t taps = volume(w.kernel), pixels = volume(w.in);
    REQUIRE(b,
            x->shape.rank == 3 && dims[1] >= taps && dims[1] % taps == 0 &&
                (double)dims[2] ==
                    (double)w.out[DEPTH] * (double)w.out[HEIGHT] * (double)w.out[WIDTH],
            "has an input of shape %s, which is not blocks of %s in images of %s",
            shape_text(&x->shape).text, shape_text(&block).text, shape_text(&image).text);
    shape.dims[0] = dims[0];
    shape.dims[1] = dims[1] / taps;
    int64_t planes = shape.dims[0] * shape.dims[1];
    value *rows = build_move_axis(b, build_reshape(b, x, &SHAPE(planes, taps * dims[2])), 1, 0);
    located at = {zeros_like(b, x, &SHAPE(pixels + 1, planes)), block_pixels(b, &w)};
    value *sums = build_narrow(b, build_scatter_add(b, at, rows), 0, 0, pixels);
    op->out[0] = build_reshape(b, build_move_axis(b, sums, 0, 1), &shape);
}

static const char limits[] = "up to three spatial axes";

const op_def op_max_unpool = {"MaxUnpool", 2, 3, lower_max_unpool, .limits = limits};
const op_def op_col2im = {"Col2Im", 3, 3, lower_col2im, .limits = limits};
