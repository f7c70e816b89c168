/* Conv and ConvTranspose. */
#include <inttypes.h>
#include <string.h>

#include "ops/elementwise.h"
#include "ops/layers/conv.h"

static conv_params read_convolution(builder *b, const lowering *op) {
    const value *x = op->in[0], *w = op->in[1];
    for (int i = 0; i < op->input_count; i++)
        lower_require_float(b, op->in[i]);
    REQUIRE(b, w->shape.rank == x->shape.rank && value_count(w),
            "has weights of shape %s for an input of shape %s", shape_text(&w->shape).text,
            shape_text(&x->shape).text);
    conv_params p = {.window = window_from_attributes(b, op->node, &x->shape, w->shape.dims + 2),
                     .groups = node_int(op->node, "group", 1),
                     .out_channels = w->shape.dims[0],
                     .clamp = NO_CLAMP};
    REQUIRE(b, p.groups >= 1 && p.out_channels % p.groups == 0,
            "has %" PRId64 " groups, which do not divide its %" PRId64 " filters", p.groups,
            p.out_channels);
    p.in_channels = w->shape.dims[1] * p.groups;
    return p;
}

static void check_channels(builder *b, const lowering *op, int64_t in, int64_t out) {
    const value *x = op->in[0], *bias = op->in[2];
    REQUIRE(b, x->shape.dims[1] == in, "takes %" PRId64 " channels but its input has the shape %s",
            in, shape_text(&x->shape).text);
    REQUIRE(b, !bias || shape_equal(&bias->shape, &SHAPE(out)),
            "has %" PRId64
            " output channels but a bias of %zu values.\n  PyTorch's dynamo exporter "
            "can cause this when it folds batch norm; export with optimize=False.",
            out, value_count(bias));
}

static void lower_conv(builder *b, lowering *op) {
    conv_params p = read_convolution(b, op);
    check_channels(b, op, p.in_channels, p.out_channels);
    window_fit_output(b, op->node, &p.window);
    value *w = conv_weights_in_place(op->in[1], false, &p);
    value *x = build_channels_last(b, op->in[0]);
    op->out[0] = build_channels_first(b, EMIT(b, &prim_conv, &p, x, w, op->in[2]));
}

/* Makes `w` the window of the convolution whose input gradient this node computes: that one's
 * output is this one's input. */
static void fit_transposed_window(builder *b, const node *n, window *w) {
    int64_t extra[WINDOW_AXES] = {0}, wanted[WINDOW_AXES] = {1, 1, 1};
    window_attribute(b, n, "output_padding", w->rank, 0, 1, &extra);
    bool shape_given = window_attribute(b, n, "output_shape", w->rank, 1, 1, &wanted);
    auto_pad mode = window_auto_pad(b, n);
    memcpy(w->out, w->in, sizeof w->out);
    for (int axis = 0; axis < WINDOW_AXES; axis++) {
        int64_t full = (w->out[axis] - 1) * w->stride[axis] + window_span(w, axis) + extra[axis];
        if (shape_given || mode == AUTO_PAD_SAME_UPPER || mode == AUTO_PAD_SAME_LOWER) {
            w->in[axis] = shape_given ? wanted[axis] : w->out[axis] * w->stride[axis];
            window_split_padding(w, axis, full - w->in[axis], mode);
        } else {
            w->in[axis] = full - w->pad_begin[axis] - w->pad_end[axis];
        }
        REQUIRE(b, w->out[axis] > 0 && w->in[axis] > 0, "pads away all of its output");
        w->pad_end[axis] = MAX(w->pad_end[axis] - extra[axis], 0);
    }
}

static void lower_conv_transpose(builder *b, lowering *op) {
    conv_params p = read_convolution(b, op);
    check_channels(b, op, p.out_channels, p.in_channels);
    fit_transposed_window(b, op->node, &p.window);
    value *w = conv_weights_in_place(op->in[1], false, &p);
    value *x = build_channels_last(b, op->in[0]);
    value *y = EMIT(b, &prim_conv_grad_input, &p, x, w);
    op->out[0] = build_channels_first(b, op->in[2] ? build_binary(b, BINARY_ADD, y, op->in[2]) : y);
}

static const char *conv_equation(const node *n, const int ranks[2]) {
    (void)n;
    (void)ranks;
    return "bi...,oi...->bo...";
}

static const char *conv_transpose_equation(const node *n, const int ranks[2]) {
    (void)n;
    (void)ranks;
    return "bi...,io...->bo...";
}

const op_def op_conv = {
    .name = "Conv",
    .fewest_inputs = 2,
    .most_inputs = 3,
    .lower = lower_conv,
    .roles = {ROLE_DATA, ROLE_WEIGHT, ROLE_BIAS},
    .flags = OPERATOR_INTEGER_KERNEL,
    .product = &(const product_def){PRODUCT_CONVOLUTION, conv_equation},
    .limits = "float32; up to three spatial axes",
};

const op_def op_conv_transpose = {
    .name = "ConvTranspose",
    .fewest_inputs = 2,
    .most_inputs = 3,
    .lower = lower_conv_transpose,
    .roles = {ROLE_DATA, ROLE_WEIGHT, ROLE_BIAS},
    .product = &(const product_def){PRODUCT_TRANSPOSED_CONVOLUTION, conv_transpose_equation},
    .limits = "float32; up to three spatial axes",
};
