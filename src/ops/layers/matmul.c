/* Gemm and MatMul. */
#include "ops/layers/matmul.h"

#include "ops/elementwise.h"
#include "ops/layers/conv.h"
#include "ops/movement.h"
#include "ops/rebatch.h"

static int64_t rows_of(const tn_shape *shape, bool transposed) {
    return shape->dims[shape->rank - (transposed ? 1 : 2)];
}

static int64_t columns_of(const tn_shape *shape, bool transposed) {
    return rows_of(shape, !transposed);
}

static void infer_matmul(builder *b, instruction *self) {
    const matmul_params *p = self->params;
    tn_shape shape = self->inputs[0]->shape;
    shape.dims[shape.rank - 2] = rows_of(&self->inputs[0]->shape, p->transpose_left);
    shape.dims[shape.rank - 1] = columns_of(&self->inputs[1]->shape, p->transpose_right);
    build_output(b, self, TN_FLOAT32, &shape);
}

static tn_status matmul_reference(const kernel_call *call) {
    const matmul_params *p = call->params;
    const tn_shape *shape = &call->out[0].shape;
    const float *left = call->in[0].data, *right = call->in[1].data;
    float *out = call->out[0].data;
    int64_t rows = rows_of(shape, false), columns = columns_of(shape, false);
    int64_t depth = columns_of(&call->in[0].shape, p->transpose_left);
    for (int64_t stack = shape_product(shape, 0, shape->rank - 2); stack > 0; stack--) {
        for (int64_t i = 0; i < rows; i++)
            for (int64_t j = 0; j < columns; j++) {
                double sum = 0;
                for (int64_t k = 0; k < depth; k++)
                    sum += (double)left[p->transpose_left ? k * rows + i : i * depth + k] *
                           right[p->transpose_right ? j * depth + k : k * columns + j];
                *out++ = (float)sum;
            }
        left += rows * depth;
        right += depth * columns;
    }
    return TN_OK;
}

static uint64_t matmul_multiply_adds(const instruction *self) {
    return value_count(self->inputs[0]) * (uint64_t)shape_last(&self->outputs[0]->shape);
}

static value *product(builder *b, value *left, bool transpose_left, value *right,
                      bool transpose_right) {
    matmul_params p = {transpose_left, transpose_right};
    return EMIT(b, &prim_matmul, &p, left, right);
}

static void matmul_gradient(builder *b, const gradient_call *call) {
    const matmul_params *p = call->forward->params;
    value *left = call->forward->inputs[0], *right = call->forward->inputs[1], *dy = call->dy[0];
    if (call->wanted[0])
        call->dx[0] = p->transpose_left ? product(b, right, p->transpose_right, dy, true)
                                        : product(b, dy, false, right, !p->transpose_right);
    if (call->wanted[1])
        call->dx[1] = p->transpose_right ? product(b, dy, true, left, p->transpose_left)
                                         : product(b, left, !p->transpose_left, dy, false);
}

const primitive prim_matmul = {
    .name = "matmul",
    .params_size = sizeof(matmul_params),
    .infer = infer_matmul,
    .reference = matmul_reference,
    .multiply_adds = matmul_multiply_adds,
    .gradient = matmul_gradient,
};

static void require_product(builder *b, bool fits, const value *left, const value *right) {
    REQUIRE(b, fits, "cannot multiply %s by %s", shape_text(&left->shape).text,
            shape_text(&right->shape).text);
}

value *build_dense(builder *b, value *x, value *w, bool transposed, value *bias) {
    conv_params p = {.window = window_of_rows(shape_product(&x->shape, 0, x->shape.rank - 1)),
                     .in_channels = rows_of(&w->shape, transposed),
                     .out_channels = columns_of(&w->shape, transposed),
                     .groups = 1,
                     .clamp = NO_CLAMP};
    require_product(b, shape_last(&x->shape) == p.in_channels, x, w);
    SUPPORT(b, value_count(w), "has an empty matrix");
    w = conv_weights_in_place(w, !transposed, &p);
    return EMIT(b, &prim_conv, &p, x, w, bias);
}

static value *flipped(builder *b, value *x, bool flips) {
    return flips ? build_move_axis(b, x, x->shape.rank - 1, x->shape.rank - 2) : x;
}

/* W x = (x' W')', which makes it a dense layer like any other. */
static value *weight_times(builder *b, value *w, bool w_transposed, value *x, bool x_transposed) {
    require_product(b, columns_of(&w->shape, w_transposed) == rows_of(&x->shape, x_transposed), w,
                    x);
    return flipped(b, build_dense(b, flipped(b, x, !x_transposed), w, !w_transposed, NULL), true);
}

static bool has_weight_first(const lowering *op) {
    return product_weight_input(op->node) == 0 && op->in[0]->shape.rank == 2 &&
           value_count(op->in[0]);
}

static value *scaled(builder *b, value *x, float factor) {
    return factor == 1 ? x : build_with_number(b, BINARY_MUL, x, factor);
}

static void lower_gemm(builder *b, lowering *op) {
    value *left = op->in[0], *right = op->in[1], *addend = op->in[2];
    for (int i = 0; i < op->input_count; i++)
        lower_require_float(b, op->in[i]);
    require_product(b, left->shape.rank == 2 && right->shape.rank == 2, left, right);
    bool flips_left = node_int(op->node, "transA", 0);
    bool flips_right = node_int(op->node, "transB", 0);
    value *y = has_weight_first(op)
                   ? weight_times(b, left, flips_left, right, flips_right)
                   : build_dense(b, flipped(b, left, flips_left), right, flips_right, NULL);
    y = scaled(b, y, node_float(op->node, "alpha", 1));
    if (addend) { /* The planner fuses it if it is a bias. */
        tn_shape both;
        REQUIRE(b,
                shape_broadcast(&y->shape, &addend->shape, &both) && shape_equal(&both, &y->shape),
                "gives a product of shape %s but has a bias of shape %s",
                shape_text(&y->shape).text, shape_text(&addend->shape).text);
        y = build_binary(b, BINARY_ADD, y, scaled(b, addend, node_float(op->node, "beta", 1)));
    }
    op->out[0] = y;
}

static tn_shape stack_of(const value *matrices) {
    tn_shape stack = matrices->shape;
    stack.rank -= 2;
    return stack;
}

static value *repeated_over(builder *b, value *matrices, tn_shape stack) {
    stack.dims[stack.rank++] = rows_of(&matrices->shape, false);
    stack.dims[stack.rank++] = columns_of(&matrices->shape, false);
    return build_expand(b, matrices, &stack);
}

value *build_matmul(builder *b, value *left, value *right) {
    if (right->shape.rank == 2 && value_count(right))
        return build_dense(b, left, right, false, NULL);
    tn_shape left_stack = stack_of(left), right_stack = stack_of(right), stack = {0};
    require_product(b,
                    shape_broadcast(&left_stack, &right_stack, &stack) &&
                        columns_of(&left->shape, false) == rows_of(&right->shape, false),
                    left, right);
    left = repeated_over(b, left, stack);
    return product(b, left, false, repeated_over(b, right, stack), false);
}

/* A vector counts as a row on the left and a column on the right, and that axis goes again. */
static void lower_mat_mul(builder *b, lowering *op) {
    value *left = op->in[0], *right = op->in[1];
    lower_require_float(b, left);
    lower_require_float(b, right);
    require_product(b, left->shape.rank >= 1 && right->shape.rank >= 1, left, right);
    bool is_row = left->shape.rank == 1, is_column = right->shape.rank == 1;
    if (is_row)
        left = build_reshape(b, left, &SHAPE(1, left->shape.dims[0]));
    if (is_column)
        right = build_reshape(b, right, &SHAPE(right->shape.dims[0], 1));
    value *y = has_weight_first(op) ? weight_times(b, left, false, right, false)
                                    : build_matmul(b, left, right);
    tn_shape shape = stack_of(y);
    if (!is_row)
        shape.dims[shape.rank++] = rows_of(&y->shape, false);
    if (!is_column)
        shape.dims[shape.rank++] = columns_of(&y->shape, false);
    op->out[0] = build_reshape(b, y, &shape);
}

static const char *gemm_equation(const node *n, const int ranks[2]) {
    static const char *const equations[2][2] = {{"mk,kn->mn", "mk,nk->mn"},
                                                {"km,kn->mn", "km,nk->mn"}};
    (void)ranks;
    return equations[node_int(n, "transA", 0) != 0][node_int(n, "transB", 0) != 0];
}

static const char *mat_mul_equation(const node *n, const int ranks[2]) {
    static const char *const equations[2][2] = {{"...mk,...kn->...mn", "...mk,k->...m"},
                                                {"k,...kn->...n", "k,k->"}};
    (void)n;
    return equations[ranks[0] == 1][ranks[1] == 1];
}

const op_def op_gemm = {
    .name = "Gemm",
    .fewest_inputs = 2,
    .most_inputs = 3,
    .lower = lower_gemm,
    .roles = {ROLE_WEIGHT, ROLE_WEIGHT, ROLE_BIAS},
    .flags = OPERATOR_INTEGER_KERNEL,
    .product = &(const product_def){PRODUCT_DENSE, gemm_equation},
    .limits = "float32",
};

const op_def op_mat_mul = {
    .name = "MatMul",
    .fewest_inputs = 2,
    .most_inputs = 2,
    .lower = lower_mat_mul,
    .rebatch = rebatch_mat_mul,
    .roles = {ROLE_WEIGHT, ROLE_WEIGHT},
    .flags = OPERATOR_INTEGER_KERNEL,
    .product = &(const product_def){PRODUCT_DENSE, mat_mul_equation},
    .limits = "float32",
};
