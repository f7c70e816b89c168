#include "ops/recurrent/sweep.h"

#include <inttypes.h>

enum {
    ROW_VECTORS = 4 /* Beside the sums: hidden, cell, reset and candidate. */
};

static int64_t gates_in(const recurrence_params *p, step_product which) {
    if (p->cell != CELL_GRU)
        return cell_gates(p->cell);
    return which == PRODUCT_OF_GATES ? GRU_CANDIDATE : 1;
}

step_matrix step_matrix_of(const recurrence_params *p, int direction, step_product which,
                           bool backward) {
    int64_t first_gate = which == PRODUCT_OF_GATES ? 0 : GRU_CANDIDATE;
    int64_t start = (direction * cell_gates(p->cell) + first_gate) * p->units * p->units;
    int64_t rows = gates_in(p, which) * p->units;
    return backward ? (step_matrix){start, rows, p->units, p->units, 1}
                    : (step_matrix){start, p->units, rows, 1, p->units};
}

size_t sweep_room(const recurrence_params *p, int64_t rows) {
    int64_t gates = cell_gates(p->cell);
    return (size_t)((rows * (ROW_VECTORS + gates) + 2 * (gates + 1)) * p->units);
}

tn_status sweep_check_lengths(const kernel_call *call) {
    const int32_t *lengths = call->in[RECURRENCE_LENGTHS].data;
    const int64_t *dims = call->in[RECURRENCE_X].shape.dims;
    for (int64_t i = 0; lengths && i < dims[1]; i++)
        if (lengths[i] < 0 || lengths[i] > dims[0])
            return FAIL(TN_ERROR_MISMATCH,
                        "sample %" PRId64 " has the length %" PRId32
                        ", which is not between 0 and the input's %" PRId64 " steps",
                        i, lengths[i], dims[0]);
    return TN_OK;
}

static sweep_state state_of(sweep *s) {
    const recurrence_params *p = s->call->params;
    const float *peepholes = s->call->in[RECURRENCE_PEEPHOLES].data;
    const int64_t each = s->rows * p->units, gates = cell_gates(p->cell);
    sweep_state state = {s, p, &p->functions[s->direction], .hidden = s->room};
    state.peepholes = peepholes ? peepholes + s->direction * LSTM_PEEPHOLES * p->units : NULL;
    state.cell = state.hidden + each;
    state.reset = state.cell + each;
    state.candidate = state.reset + each;
    state.sums = state.candidate + each;
    state.sums_width = gates_in(p, PRODUCT_OF_GATES) * p->units;
    state.gates = state.sums + gates * each;
    state.slopes = state.gates + (gates + 1) * p->units;
    return state;
}

static void load_states(const sweep_state *state) {
    const sweep *s = state->sweep;
    const int64_t units = state->params->units;
    copy_units(s->room, NULL, (int64_t)sweep_room(state->params, s->rows));
    for (int64_t row = 0; row < s->rows; row++) {
        if (sweep_length(s, row) == 0)
            continue;
        copy_units(state->hidden + row * units, optional_row(s, RECURRENCE_HIDDEN, 0, row), units);
        copy_units(state->cell + row * units, optional_row(s, RECURRENCE_CELL, 0, row), units);
    }
}

static void store_states(const sweep_state *state) {
    const sweep *s = state->sweep;
    const tn_tensor *out = s->call->out;
    const int64_t units = state->params->units;
    for (int64_t row = 0; row < s->rows; row++) {
        copy_units(sweep_row(s, &out[RECURRENCE_LAST_HIDDEN], 0, row), state->hidden + row * units,
                   units);
        if (state->params->cell == CELL_LSTM)
            copy_units(sweep_row(s, &out[RECURRENCE_LAST_CELL], 0, row), state->cell + row * units,
                       units);
    }
}

/* Gives zeros to the rows that take no part in the step, and says whether any does. */
static bool pad_step(const sweep_state *state) {
    const sweep *s = state->sweep;
    const tn_tensor *first = s->call->out, *trace = &s->call->out[RECURRENCE_TRACE];
    bool any = false;
    for (int64_t row = 0; row < s->rows; row++) {
        if (row_is_active(state, row)) {
            any = true;
            continue;
        }
        copy_units(sweep_row(s, first, state->step, row), NULL, shape_last(&first->shape));
        if (s->call->output_count > RECURRENCE_TRACE)
            copy_units(sweep_row(s, trace, state->step, row), NULL, shape_last(&trace->shape));
    }
    return any;
}

void sweep_run(sweep *s) {
    sweep_state state = state_of(s);
    const int64_t steps = s->call->in[RECURRENCE_X].shape.dims[0];
    bool descends = (s->direction >= state.params->first_reversed) != s->backward;
    load_states(&state);
    for (int64_t i = 0; i < steps; i++) {
        state.step = descends ? steps - 1 - i : i;
        if (pad_step(&state))
            (s->backward ? step_backward : step_forward)(&state);
    }
    store_states(&state);
}
