/* The tuned recurrence and its gradient against their references. */
#include "cpu/recurrent/recurrent.h"
#include "ops/recurrent/recurrence.h"
#include "support/simd_trials.h"

static gate_function random_function(simd_trial *t, gate_kind usual) {
    static const gate_kind others[] = {GATE_RELU, GATE_HARD_SIGMOID, GATE_SOFTSIGN};
    gate_kind kind = trial_flips(t) ? usual : others[trial_between(t, 0, COUNT_OF(others) - 1)];
    return (gate_function){kind, 0.2f, 0.5f, kind == GATE_RELU || trial_flips(t) ? 1 : INFINITY};
}

static recurrence_params random_params(simd_trial *t) {
    recurrence_params p = {.units = t->large ? trial_between(t, 260, 400) : trial_between(t, 1, 70),
                           .cell = (cell_kind)trial_between(t, CELL_RNN, CELL_LSTM),
                           .directions = (int)trial_between(t, 1, 2),
                           .input_forget = trial_flips(t)};
    p.first_reversed = p.directions == 2 || trial_flips(t);
    for (int d = 0; d < p.directions; d++) {
        p.functions[d].gate = random_function(t, GATE_SIGMOID);
        p.functions[d].candidate = random_function(t, GATE_TANH);
        p.functions[d].output = random_function(t, GATE_TANH);
    }
    return p;
}

static value *perhaps(simd_trial *t, bool may, tn_shape shape) {
    return may && trial_flips(t) ? trial_input(t, &shape) : NULL;
}

/* Small enough that errors do not grow from step to step. */
static value *random_weights(simd_trial *t, const recurrence_params *p, kernel_trial *settings) {
    value *r = trial_input(t, &SHAPE(p->directions, cell_gates(p->cell) * p->units, p->units));
    float *weights = trial_floats(t, r);
    for (size_t i = 0; i < value_count(r); i++)
        weights[i] *= 0.5f / sqrtf((float)p->units);
    if (trial_flips(t))
        r->data = weights;
    settings->inputs[RECURRENCE_R] = weights;
    return r;
}

static value *random_lengths(simd_trial *t, int64_t steps, int64_t samples) {
    int32_t *lengths = build_alloc(t->b, (size_t)samples, sizeof *lengths);
    for (int64_t i = 0; i < samples; i++)
        lengths[i] = (int32_t)trial_between(t, 0, steps);
    return build_constant(t->b, TN_INT32, &SHAPE(1, samples, 1, 1), lengths);
}

static void check_each_isa(simd_trial *t, const instruction *what, kernel_trial settings) {
    static const cpu_isa sets[] = {ISA_PORTABLE, ISA_AVX2, ISA_AVX512};
    for (const cpu_isa *isa = sets; isa < sets + COUNT_OF(sets); isa++) {
        if (*isa > cpu_isa_detect() || !cpu_isa_available(*isa))
            continue;
        kernel tuned = {0};
        settings.threads = (int)trial_between(t, 1, 4);
        ASSERT_OK(recurrent_prepare(&tuned, what, *isa, settings.threads));
        kernel_check(what, &tuned, &settings);
        tuned.destroy(tuned.state);
    }
}

static void check_pass(simd_trial *t, bool backward) {
    const recurrence_params p = random_params(t);
    const int64_t steps = trial_between(t, 1, 4), units = p.units;
    const int64_t samples = trial_between(t, 1, t->large ? 2 : t->seed % 8 == 1 ? 60 : 8);
    const tn_shape state = SHAPE(1, samples, p.directions, units);
    kernel_trial settings = {.seed = t->seed, .tolerance = 2e-5};
    int slots = backward ? trace_slots(p.cell) : cell_gates(p.cell);
    value *in[RECURRENCE_BIAS + 1];
    in[RECURRENCE_X] = trial_input(t, &SHAPE(steps, samples, p.directions, slots * units));
    in[RECURRENCE_X]->learns = trial_flips(t);
    in[RECURRENCE_LENGTHS] = trial_flips(t) ? random_lengths(t, steps, samples) : NULL;
    in[RECURRENCE_HIDDEN] = perhaps(t, true, state);
    in[RECURRENCE_CELL] = perhaps(t, p.cell == CELL_LSTM, state);
    in[RECURRENCE_R] = random_weights(t, &p, &settings);
    in[RECURRENCE_PEEPHOLES] =
        perhaps(t, p.cell == CELL_LSTM, SHAPE(p.directions, LSTM_PEEPHOLES * units));
    in[RECURRENCE_BIAS] = backward
                              ? trial_input(t, &SHAPE(steps, samples, p.directions, units))
                              : perhaps(t, p.cell == CELL_LINEAR_GRU, SHAPE(p.directions, units));
    const primitive *what = backward ? &prim_recurrence_grad : &prim_recurrence;
    check_each_isa(t, build_instruction(t->b, what, &p, in, COUNT_OF(in)), settings);
}

static void check_forward(simd_trial *t) {
    check_pass(t, false);
}

static void check_backward(simd_trial *t) {
    check_pass(t, true);
}

TEST(recurrences_match) {
    for_each_trial(100, check_forward);
}

TEST(their_gradients_match) {
    for_each_trial(100, check_backward);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(recurrences_match),
        cmocka_unit_test(their_gradients_match),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
