/* One step of each kind of cell, and its gradient. In the formulas x is W x + biases, h and c are
 * the states, and f, g and k are ONNX's three functions. */
#include "ops/recurrent/sweep.h"

/* One sample's share of a step. In the backward pass these are gradients, but for the trace. */
typedef struct cell_row {
    const sweep_state *of;
    int64_t units;
    float *hidden, *cell, *sums, *reset, *candidate;
    float *x;
    float *trace; /* NULL in inference. */
} cell_row;

static cell_row row_of(const sweep_state *s, int64_t row, const tn_tensor *x) {
    const int64_t units = s->params->units, at = row * units;
    return (cell_row){.of = s,
                      .units = units,
                      .hidden = s->hidden + at,
                      .cell = s->cell + at,
                      .sums = s->sums + row * s->sums_width,
                      .reset = s->reset + at,
                      .candidate = s->candidate + at,
                      .x = sweep_row(s->sweep, x, s->step, row)};
}

typedef void cell_step(const cell_row *r);

static void forward_rows(const sweep_state *s, cell_step *step) {
    const kernel_call *call = s->sweep->call;
    for (int64_t row = 0; row < s->sweep->rows; row++) {
        cell_row r = row_of(s, row, &call->in[RECURRENCE_X]);
        if (call->output_count > RECURRENCE_TRACE)
            r.trace = sweep_row(s->sweep, &call->out[RECURRENCE_TRACE], s->step, row);
        if (row_is_active(s, row))
            step(&r);
    }
}

static void backward_rows(const sweep_state *s, cell_step *step) {
    const kernel_call *call = s->sweep->call;
    for (int64_t row = 0; row < s->sweep->rows; row++) {
        cell_row r = row_of(s, row, &call->out[0]);
        r.trace = sweep_row(s->sweep, &call->in[RECURRENCE_GRAD_TRACE], s->step, row);
        if (row_is_active(s, row))
            step(&r);
    }
}

/* Forward */

static void record(const cell_row *r, int slot, const float *from) {
    if (r->trace)
        copy_units(r->trace + slot * r->units, from, r->units);
}

/* Turns the rest of a gate's sum into the gate's value, in place. */
static float *open_gate(const cell_row *r, int gate, const gate_function *f, float *sum) {
    add_units(sum, r->x + gate * r->units, r->units);
    record(r, gate, sum);
    r->of->sweep->activate(f, sum, sum, NULL, r->units);
    return sum;
}

/* h = f(x + R h) */
static void rnn_forward(const cell_row *r) {
    record(r, trace_hidden_slot(CELL_RNN), r->hidden);
    copy_units(r->hidden, open_gate(r, 0, &r->of->functions->gate, r->sums), r->units);
}

static float *open_lstm_gate(const cell_row *r, int gate) {
    float *sum = r->sums + gate * r->units;
    add_peephole(r->of, sum, gate, r->cell);
    return open_gate(r, gate, &r->of->functions->gate, sum);
}

static void couple_gates(const cell_row *r, float *forget, const float *input) {
    if (!r->of->params->input_forget)
        return;
    FOR_EACH_UNIT (j, r->units)
        forget[j] = 1 - input[j];
}

/* c = forget * c + input * g(x + R h), and h = output * k(c). Each gate is f(x + R h + P c), where
 * the output gate sees the new c. */
static void lstm_forward(const cell_row *r) {
    const cell_functions *f = r->of->functions;
    float *cell = r->cell, *hidden = r->hidden;
    record(r, trace_hidden_slot(CELL_LSTM), hidden);
    record(r, TRACE_OLD_CELL, cell);
    float *input = open_lstm_gate(r, LSTM_INPUT), *forget = open_lstm_gate(r, LSTM_FORGET);
    couple_gates(r, forget, input);
    const float *candidate =
        open_gate(r, LSTM_CANDIDATE, &f->candidate, r->sums + LSTM_CANDIDATE * r->units);
    FOR_EACH_UNIT (j, r->units)
        cell[j] = forget[j] * cell[j] + input[j] * candidate[j];
    record(r, TRACE_NEW_CELL, cell);
    const float *output = open_lstm_gate(r, LSTM_OUTPUT);
    r->of->sweep->activate(&f->output, cell, hidden, NULL, r->units);
    FOR_EACH_UNIT (j, r->units)
        hidden[j] *= output[j];
}

/* to = reset * from */
static void apply_reset(const cell_row *r, float *to, const float *from) {
    const float *reset =
        open_gate(r, GRU_RESET, &r->of->functions->gate, r->sums + GRU_RESET * r->units);
    record(r, TRACE_RESET, reset);
    FOR_EACH_UNIT (j, r->units)
        to[j] = reset[j] * from[j];
}

static void gru_reset(const cell_row *r) {
    apply_reset(r, r->reset, r->hidden);
}

/* h = update * h + (1 - update) * g(x + what was reset) */
static void gru_update(const cell_row *r) {
    const cell_functions *f = r->of->functions;
    float *hidden = r->hidden;
    record(r, trace_hidden_slot(CELL_GRU), hidden);
    const float *update = open_gate(r, GRU_UPDATE, &f->gate, r->sums);
    const float *candidate = open_gate(r, GRU_CANDIDATE, &f->candidate, r->candidate);
    FOR_EACH_UNIT (j, r->units)
        hidden[j] = update[j] * hidden[j] + (1 - update[j]) * candidate[j];
}

static void linear_gru_forward(const cell_row *r) {
    const float *bias = r->of->sweep->call->in[RECURRENCE_BIAS].data;
    float *product = r->sums + GRU_CANDIDATE * r->units;
    add_units(product, bias ? bias + r->of->sweep->direction * r->units : NULL, r->units);
    record(r, TRACE_RESET_PRODUCT, product);
    apply_reset(r, r->candidate, product);
    gru_update(r);
}

void step_forward(const sweep_state *s) {
    static cell_step *const cells[] = {[CELL_RNN] = rnn_forward,
                                       [CELL_GRU] = gru_update,
                                       [CELL_LINEAR_GRU] = linear_gru_forward,
                                       [CELL_LSTM] = lstm_forward};
    sweep *all = s->sweep;
    const int64_t units = s->params->units;
    all->multiply(all, PRODUCT_OF_GATES, s->hidden, s->sums);
    if (s->params->cell == CELL_GRU) {
        forward_rows(s, gru_reset);
        all->multiply(all, PRODUCT_OF_CANDIDATE, s->reset, s->candidate);
    }
    forward_rows(s, cells[s->params->cell]);
    for (int64_t row = 0; row < all->rows; row++)
        if (row_is_active(s, row))
            copy_units(sweep_row(all, &all->call->out[RECURRENCE_Y], s->step, row),
                       s->hidden + row * units, units);
}

/* Backward. Each cell leaves in `sums` the gradient of its product with R, and in `hidden` what
 * reaches the earlier state by any other way. */

typedef struct gate_values {
    float *y;
    const float *slope;
} gate_values;

/* Applies the function to a slot of the trace again. `place` is where the result is kept. */
static gate_values replay(const cell_row *r, int slot, const gate_function *f, int place) {
    float *y = r->of->gates + place * r->units, *slope = r->of->slopes + place * r->units;
    r->of->sweep->activate(f, r->trace + slot * r->units, y, slope, r->units);
    return (gate_values){y, slope};
}

static gate_values replay_gate(const cell_row *r, int gate) {
    return replay(r, gate, &r->of->functions->gate, gate);
}

static void rnn_backward(const cell_row *r) {
    const float *slope = replay_gate(r, 0).slope;
    FOR_EACH_UNIT (j, r->units)
        r->sums[j] = r->hidden[j] * slope[j];
    copy_units(r->x, r->sums, r->units);
    copy_units(r->hidden, NULL, r->units);
}

static void lstm_backward(const cell_row *r) {
    const cell_functions *f = r->of->functions;
    const int64_t units = r->units;
    const gate_values input = replay_gate(r, LSTM_INPUT), output = replay_gate(r, LSTM_OUTPUT);
    const gate_values forget = replay_gate(r, LSTM_FORGET);
    const gate_values candidate = replay(r, LSTM_CANDIDATE, &f->candidate, LSTM_CANDIDATE);
    const gate_values squashed = replay(r, TRACE_NEW_CELL, &f->output, LSTM_GATES);
    couple_gates(r, forget.y, input.y);
    const float *old_cell = r->trace + TRACE_OLD_CELL * units;
    const float coupled = r->of->params->input_forget ? 1 : 0;
    float *dh = r->hidden, *dc = r->cell;
    float *d_input = r->sums + LSTM_INPUT * units, *d_output = r->sums + LSTM_OUTPUT * units;
    float *d_forget = r->sums + LSTM_FORGET * units,
          *d_candidate = r->sums + LSTM_CANDIDATE * units;
    FOR_EACH_UNIT (j, units) {
        d_output[j] = dh[j] * squashed.y[j] * output.slope[j];
        dc[j] += dh[j] * output.y[j] * squashed.slope[j];
        dh[j] = 0;
    }
    add_peephole(r->of, dc, LSTM_OUTPUT, d_output);
    FOR_EACH_UNIT (j, units) {
        d_input[j] = dc[j] * (candidate.y[j] - coupled * old_cell[j]) * input.slope[j];
        d_forget[j] = dc[j] * (1 - coupled) * old_cell[j] * forget.slope[j];
        d_candidate[j] = dc[j] * input.y[j] * candidate.slope[j];
        dc[j] *= forget.y[j];
    }
    add_peephole(r->of, dc, LSTM_INPUT, d_input);
    add_peephole(r->of, dc, LSTM_FORGET, d_forget);
    copy_units(r->x, r->sums, LSTM_GATES * units);
}

static void gru_update_backward(const cell_row *r) {
    const gate_values update = replay_gate(r, GRU_UPDATE);
    const gate_values candidate =
        replay(r, GRU_CANDIDATE, &r->of->functions->candidate, GRU_CANDIDATE);
    const float *old = r->trace + trace_hidden_slot(CELL_GRU) * r->units;
    float *dh = r->hidden, *d_update = r->sums, *d_candidate = r->candidate;
    FOR_EACH_UNIT (j, r->units) {
        d_update[j] = dh[j] * (old[j] - candidate.y[j]) * update.slope[j];
        d_candidate[j] = dh[j] * (1 - update.y[j]) * candidate.slope[j];
        dh[j] *= update.y[j];
    }
    copy_units(r->x + GRU_CANDIDATE * r->units, d_candidate, r->units);
}

/* For to = reset * from, where the trace has `from` in that slot. Adds to `d_from`. */
static void reset_backward(const cell_row *r, const float *d_to, int slot, float *d_from) {
    const gate_values reset = replay_gate(r, GRU_RESET);
    const float *from = r->trace + slot * r->units;
    float *d_reset = r->sums + GRU_RESET * r->units;
    FOR_EACH_UNIT (j, r->units) {
        d_reset[j] = d_to[j] * from[j] * reset.slope[j];
        d_from[j] += d_to[j] * reset.y[j];
    }
    copy_units(r->x, r->sums, GRU_CANDIDATE * r->units);
}

static void gru_reset_backward(const cell_row *r) {
    reset_backward(r, r->reset, trace_hidden_slot(CELL_GRU), r->hidden);
}

static void linear_gru_backward(const cell_row *r) {
    float *d_product = r->sums + GRU_CANDIDATE * r->units;
    gru_update_backward(r);
    copy_units(d_product, NULL, r->units);
    reset_backward(r, r->candidate, TRACE_RESET_PRODUCT, d_product);
}

void step_backward(const sweep_state *s) {
    static cell_step *const cells[] = {[CELL_RNN] = rnn_backward,
                                       [CELL_GRU] = gru_update_backward,
                                       [CELL_LINEAR_GRU] = linear_gru_backward,
                                       [CELL_LSTM] = lstm_backward};
    sweep *all = s->sweep;
    const int64_t units = s->params->units;
    for (int64_t row = 0; row < all->rows; row++)
        if (row_is_active(s, row))
            add_units(s->hidden + row * units, optional_row(all, RECURRENCE_GRAD_DY, s->step, row),
                      units);
    backward_rows(s, cells[s->params->cell]);
    if (s->params->cell == CELL_GRU) {
        all->multiply(all, PRODUCT_OF_CANDIDATE, s->candidate, s->reset);
        backward_rows(s, gru_reset_backward);
    }
    float *through_gates = s->reset; /* It is free by now. */
    all->multiply(all, PRODUCT_OF_GATES, s->sums, through_gates);
    for (int64_t row = 0; row < all->rows; row++)
        if (row_is_active(s, row))
            add_units(s->hidden + row * units, through_gates + row * units, units);
}
