#include "cpu/dnnl/problem.h"

#include "cpu/dense.h"
#include "ops/layers/matmul.h"

enum {
    /* Columns are cut between cache lines, so that no two threads write one. */
    COLUMN_UNIT = CACHE_LINE / sizeof(float)
};

static strided activations(const window *w, const int64_t sizes[WINDOW_AXES], int64_t channels) {
    strided array = {w->rank + 2, {w->batch, channels}, {volume(sizes) * channels, 1}};
    int64_t stride = channels;
    for (int i = w->rank - 1, axis = WIDTH; i >= 0; stride *= sizes[axis], i--, axis--) {
        array.dims[2 + i] = sizes[axis];
        array.strides[2 + i] = stride;
    }
    return array;
}

/* An axis of size 1 may have come with any stride, and oneDNN refuses some. */
static void append_axis(strided *array, const conv_params *p, int64_t size, int64_t stride) {
    array->dims[array->rank] = size;
    array->strides[array->rank++] = size > 1 ? stride : conv_weight_count(p);
}

static problem conv_problem(const conv_params *p, operation_kind kind) {
    const window *w = &p->window;
    problem conv = {.kind = kind,
                    .source = activations(w, w->in, p->in_channels),
                    .weights = {.any_order = true},
                    .result = activations(w, w->out, p->out_channels)};
    int64_t group_out = p->out_channels / p->groups;
    if (p->groups > 1)
        append_axis(&conv.weights, p, p->groups, group_out * p->strides.out);
    append_axis(&conv.weights, p, group_out, p->strides.out);
    append_axis(&conv.weights, p, p->in_channels / p->groups, p->strides.in);
    for (int i = 0, axis = WINDOW_AXES - w->rank; i < w->rank; i++, axis++) {
        append_axis(&conv.weights, p, w->kernel[axis], p->strides.tap[axis]);
        conv.stride[i] = w->stride[axis];
        conv.gaps[i] = w->dilation[axis] - 1;
        conv.pad_begin[i] = w->pad_begin[axis];
        conv.pad_end[i] = w->pad_end[axis];
    }
    return conv;
}

static bool is_out_by_in(const conv_params *p) {
    return p->strides.out > p->strides.in;
}

/* A stack of `count` matrices, each stored by rows or, if `transposed`, by columns. */
static strided matrices(int64_t count, int64_t rows, int64_t columns, bool transposed) {
    int64_t row_stride = transposed ? 1 : columns, column_stride = transposed ? rows : 1;
    if (count == 1)
        return (strided){2, {rows, columns}, {row_stride, column_stride}};
    return (strided){3, {count, rows, columns}, {rows * columns, row_stride, column_stride}};
}

static problem product(int64_t count, int64_t rows, int64_t depth, int64_t columns,
                       matmul_params transposed) {
    return (problem){.kind = OPERATION_MATMUL,
                     .source = matrices(count, rows, depth, transposed.transpose_left),
                     .weights = matrices(count, depth, columns, transposed.transpose_right),
                     .result = matrices(count, rows, columns, false)};
}

static problem layer_product(const conv_params *p, operation_kind kind) {
    int64_t rows = p->window.batch * volume(p->window.out);
    int64_t in = p->in_channels, out = p->out_channels;
    if (kind == OPERATION_CONV)
        return product(1, rows, in, out, (matmul_params){false, is_out_by_in(p)});
    if (kind == OPERATION_CONV_GRAD_INPUT)
        return product(1, rows, out, in, (matmul_params){false, !is_out_by_in(p)});
    return is_out_by_in(p) ? product(1, out, rows, in, (matmul_params){true, false})
                           : product(1, in, rows, out, (matmul_params){true, false});
}

static problem stack_product(const instruction *what) {
    const tn_shape *result = &what->outputs[0]->shape;
    int64_t rows = result->dims[result->rank - 2], columns = shape_last(result);
    int64_t count = shape_product(result, 0, result->rank - 2);
    return product(count, rows, (int64_t)value_count(what->inputs[0]) / (count * rows), columns,
                   *(const matmul_params *)what->params);
}

problem problem_of(const instruction *what, bool *swapped) {
    *swapped = false;
    if (what->primitive == &prim_matmul)
        return stack_product(what);
    const conv_params *p = what->params;
    operation_kind kind = what->primitive == &prim_conv              ? OPERATION_CONV
                          : what->primitive == &prim_conv_grad_input ? OPERATION_CONV_GRAD_INPUT
                                                                     : OPERATION_CONV_GRAD_WEIGHTS;
    if (!is_pointwise(p))
        return conv_problem(p, kind);
    *swapped = kind == OPERATION_CONV_GRAD_WEIGHTS && is_out_by_in(p);
    return layer_product(p, kind);
}

/* Of the result. Parts that share out its rows each read all of the right operand, and the other
 * way round, so the longer axis has the least read twice. */
static int axis_to_cut(const problem *p, int parts) {
    const int64_t *dims = p->result.dims;
    int rank = p->result.rank;
    if (p->kind != OPERATION_MATMUL || (rank == 3 && dims[0] >= parts))
        return 0;
    return rank == 2 && dims[1] > dims[0] ? 1 : rank - 2;
}

static int64_t unit_of(const problem *p, int axis) {
    return p->kind == OPERATION_MATMUL && axis == p->result.rank - 1 ? COLUMN_UNIT : 1;
}

int64_t problem_most_parts(const problem *whole, int threads) {
    int axis = axis_to_cut(whole, threads);
    return MIN(divide_up(whole->result.dims[axis], unit_of(whole, axis)), threads);
}

static int64_t narrow(strided *array, int axis, int64_t first, int64_t end) {
    array->dims[axis] = end - first;
    return first * array->strides[axis];
}

problem problem_part(const problem *whole, int part, int parts, problem_offsets *at) {
    problem p = *whole;
    int axis = axis_to_cut(whole, parts), last = p.result.rank - 1;
    int64_t size = p.result.dims[axis], unit = unit_of(whole, axis), units = divide_up(size, unit);
    int64_t first = units * part / parts * unit, end = MIN(units * (part + 1) / parts * unit, size);
    bool is_product = p.kind == OPERATION_MATMUL;
    *at = (problem_offsets){
        .source = is_product && axis == last ? 0 : narrow(&p.source, axis, first, end),
        .weights = is_product && axis != last - 1 ? narrow(&p.weights, axis, first, end) : 0,
        .result = narrow(&p.result, axis, first, end)};
    return p;
}
