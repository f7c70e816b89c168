#include "ops/recurrent/recurrence.h"

#include "ops/elementwise.h"
#include "ops/layers/conv.h"
#include "ops/movement.h"
#include "ops/recurrent/sweep.h"
#include "ops/reduce.h"

enum {
    DIRECTION_AXIS = 2,
    WIDTH_AXIS
};

/* Output 0 has so many vectors of units for each step. The states follow. */
static void declare_outputs(builder *b, instruction *self, int64_t vectors) {
    const recurrence_params *p = self->params;
    const int64_t *dims = self->inputs[RECURRENCE_X]->shape.dims;
    build_output(b, self, TN_FLOAT32, &SHAPE(dims[0], dims[1], dims[2], vectors * p->units));
    build_output(b, self, TN_FLOAT32, &SHAPE(1, dims[1], dims[2], p->units));
    build_output(b, self, TN_FLOAT32,
                 &SHAPE(1, dims[1], dims[2], p->cell == CELL_LSTM ? p->units : 0));
}

static void infer_recurrence(builder *b, instruction *self) {
    const recurrence_params *p = self->params;
    declare_outputs(b, self, 1);
    tn_shape trace = self->outputs[RECURRENCE_Y]->shape;
    trace.dims[WIDTH_AXIS] *= trace_slots(p->cell);
    if (self->outputs[RECURRENCE_Y]->learns)
        build_output(b, self, TN_FLOAT32, &trace);
}

static void infer_grad(builder *b, instruction *self) {
    declare_outputs(b, self, cell_gates(((const recurrence_params *)self->params)->cell));
}

static uint64_t multiply_adds(const instruction *self) {
    const int64_t *dims = self->inputs[RECURRENCE_X]->shape.dims;
    return (uint64_t)(dims[0] * dims[1]) * value_count(self->inputs[RECURRENCE_R]);
}

static void multiply_plainly(sweep *s, step_product which, const float *left, float *out) {
    step_matrix m = step_matrix_of(s->call->params, s->direction, which, s->backward);
    const float *right = (const float *)s->call->in[RECURRENCE_R].data + m.start;
    for (int64_t row = 0; row < s->rows; row++, left += m.depth)
        for (int64_t column = 0; column < m.columns; column++) {
            double sum = 0;
            for (int64_t k = 0; k < m.depth; k++)
                sum += (double)left[k] * right[k * m.depth_stride + column * m.column_stride];
            *out++ = (float)sum;
        }
}

static tn_status sweep_each_sample(const kernel_call *call, bool backward) {
    const recurrence_params *p = call->params;
    TRY(sweep_check_lengths(call));
    sweep s = {call,
               backward,
               .rows = 1,
               .room = mem_alloc(sweep_room(p, 1), sizeof(float)),
               .multiply = multiply_plainly,
               .activate = gate_activate};
    if (!s.room)
        return TN_ERROR_MEMORY;
    for (s.direction = 0; s.direction < p->directions; s.direction++)
        for (s.first = 0; s.first < call->in[RECURRENCE_X].shape.dims[1]; s.first++)
            sweep_run(&s);
    mem_free(s.room);
    return TN_OK;
}

static tn_status recurrence_reference(const kernel_call *call) {
    return sweep_each_sample(call, false);
}

static tn_status grad_reference(const kernel_call *call) {
    return sweep_each_sample(call, true);
}

/* The gradients of R, the peepholes and the bias need no order of steps. Each is one sum over all
 * of them, of the gates' gradients times something in the trace. */
typedef struct unrolled {
    builder *b;
    const recurrence_params *params;
    value *trace, *dx;
} unrolled;

static value *slots(const unrolled *u, value *of, int first, int count) {
    return build_narrow(u->b, of, WIDTH_AXIS, first * u->params->units, count * u->params->units);
}

static value *times_traced(const unrolled *u, value *of, int slot, int traced) {
    return build_binary(u->b, BINARY_MUL, slots(u, of, slot, 1), slots(u, u->trace, traced, 1));
}

static value *sum_over_rows(const unrolled *u, value *v) {
    return build_sum_to(u->b, v, &SHAPE(v->shape.dims[DIRECTION_AXIS], shape_last(&v->shape)));
}

/* The gradient of the matrices that made y of x, as [directions, outputs, units]. */
static value *matrix_gradient(const unrolled *u, value *x, value *dy) {
    const int64_t rows = shape_product(&x->shape, 0, DIRECTION_AXIS), units = u->params->units;
    const conv_params p = {.window = window_of_rows(rows),
                           .in_channels = units,
                           .out_channels = shape_last(&dy->shape),
                           .groups = 1,
                           .strides = {units, 1, {1, 1, 1}},
                           .clamp = NO_CLAMP};
    value *each[2];
    for (int d = 0; d < u->params->directions; d++) {
        value *flat =
            EMIT(u->b, &prim_conv_grad_weights, &p, build_narrow(u->b, x, DIRECTION_AXIS, d, 1),
                 build_narrow(u->b, dy, DIRECTION_AXIS, d, 1));
        each[d] = build_reshape(u->b, flat, &SHAPE(1, p.out_channels, units));
    }
    return build_concat(u->b, 0, each, u->params->directions);
}

/* `d_product` is the gradient of the product that a linear GRU resets. */
static value *weights_gradient(const unrolled *u, value *d_product) {
    const cell_kind cell = u->params->cell;
    value *hidden = slots(u, u->trace, trace_hidden_slot(cell), 1);
    if (cell == CELL_RNN || cell == CELL_LSTM)
        return matrix_gradient(u, hidden, u->dx);
    value *of_gates = matrix_gradient(u, hidden, slots(u, u->dx, 0, GRU_CANDIDATE));
    value *of_candidate = cell == CELL_LINEAR_GRU
                              ? matrix_gradient(u, hidden, d_product)
                              : matrix_gradient(u, times_traced(u, hidden, 0, TRACE_RESET),
                                                slots(u, u->dx, GRU_CANDIDATE, 1));
    return build_concat(u->b, 1, (value *[]){of_gates, of_candidate}, 2);
}

static value *peepholes_gradient(const unrolled *u) {
    value *each[LSTM_PEEPHOLES];
    for (int gate = 0; gate < LSTM_PEEPHOLES; gate++) {
        int seen = gate == LSTM_OUTPUT ? TRACE_NEW_CELL : TRACE_OLD_CELL;
        each[gate] = sum_over_rows(u, times_traced(u, u->dx, gate, seen));
    }
    return build_concat(u->b, 1, each, LSTM_PEEPHOLES);
}

static void recurrence_gradient(builder *b, const gradient_call *call) {
    const recurrence_params *p = call->forward->params;
    value *const *in = call->forward->inputs, *const *dy = call->dy;
    value *trace = call->forward->outputs[RECURRENCE_TRACE];
    const instruction *through_time = EMIT_ALL(
        b, &prim_recurrence_grad, p, trace, in[RECURRENCE_LENGTHS], dy[RECURRENCE_LAST_HIDDEN],
        dy[RECURRENCE_LAST_CELL], in[RECURRENCE_R], in[RECURRENCE_PEEPHOLES], dy[RECURRENCE_Y]);
    const unrolled u = {b, p, trace, through_time->outputs[0]};
    call->dx[RECURRENCE_X] = u.dx;
    call->dx[RECURRENCE_HIDDEN] = through_time->outputs[RECURRENCE_LAST_HIDDEN];
    call->dx[RECURRENCE_CELL] = through_time->outputs[RECURRENCE_LAST_CELL];
    value *d_product =
        p->cell == CELL_LINEAR_GRU ? times_traced(&u, u.dx, GRU_CANDIDATE, TRACE_RESET) : NULL;
    if (call->wanted[RECURRENCE_R])
        call->dx[RECURRENCE_R] = weights_gradient(&u, d_product);
    if (call->wanted[RECURRENCE_PEEPHOLES])
        call->dx[RECURRENCE_PEEPHOLES] = peepholes_gradient(&u);
    if (d_product && call->wanted[RECURRENCE_BIAS])
        call->dx[RECURRENCE_BIAS] = sum_over_rows(&u, d_product);
}

const primitive prim_recurrence = {
    .name = "recurrence",
    .params_size = sizeof(recurrence_params),
    .infer = infer_recurrence,
    .reference = recurrence_reference,
    .multiply_adds = multiply_adds,
    .gradient = recurrence_gradient,
};

const primitive prim_recurrence_grad = {
    .name = "recurrence_grad",
    .params_size = sizeof(recurrence_params),
    .infer = infer_grad,
    .reference = grad_reference,
    .multiply_adds = multiply_adds,
};
