/* LSTM, GRU and RNN: one dense layer for the inputs of all steps and directions, and a recurrence.
 */
#include "ops/recurrent/operators.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "ops/elementwise.h"
#include "ops/layers/conv.h"
#include "ops/movement.h"
#include "ops/rebatch.h"
#include "ops/recurrent/recurrence.h"

/* Attributes */

/* The defaults are those of the operators of the same names. NAN stands for an argument that the
 * function does not take. */
static const struct {
    const char *name;
    float alpha, beta;
} named_functions[] = {
    [GATE_SIGMOID] = {"Sigmoid", NAN, NAN},
    [GATE_TANH] = {"Tanh", NAN, NAN},
    [GATE_RELU] = {"Relu", NAN, NAN},
    [GATE_AFFINE] = {"Affine", 1, 0},
    [GATE_LEAKY_RELU] = {"LeakyRelu", 0.01f, NAN},
    [GATE_THRESHOLDED_RELU] = {"ThresholdedRelu", 1, NAN},
    [GATE_SCALED_TANH] = {"ScaledTanh", 1, 1},
    [GATE_HARD_SIGMOID] = {"HardSigmoid", 0.2f, 0.5f},
    [GATE_ELU] = {"Elu", 1, NAN},
    [GATE_SOFTSIGN] = {"Softsign", NAN, NAN},
    [GATE_SOFTPLUS] = {"Softplus", NAN, NAN},
};

static gate_kind kind_named(builder *b, const char *name) {
    for (size_t kind = 0; kind < COUNT_OF(named_functions); kind++)
        if (strcasecmp(name, named_functions[kind].name) == 0)
            return (gate_kind)kind;
    build_fail(b, TN_ERROR_MISMATCH, "has the activation \"%s\", which ONNX does not define", name);
}

/* A list of alphas or betas, which the functions that take one use up in turn. */
typedef struct arguments {
    const attribute *list;
    size_t used;
} arguments;

static float next_argument(arguments *from, float fallback) {
    if (isnan(fallback))
        return 0;
    return from->list && from->used < from->list->count ? from->list->floats[from->used++]
                                                        : fallback;
}

static void read_functions(builder *b, const node *n, recurrence_params *p) {
    const int each = p->cell == CELL_LSTM ? 3 : p->cell == CELL_RNN ? 1 : 2;
    const attribute *names = node_attribute(n, "activations", ATTRIBUTE_STRINGS);
    REQUIRE(b, !names || names->count >= (size_t)each * (size_t)p->directions,
            "lists %zu activations, and needs %d", names->count, each * p->directions);
    arguments alphas = {node_attribute(n, "activation_alpha", ATTRIBUTE_FLOATS)};
    arguments betas = {node_attribute(n, "activation_beta", ATTRIBUTE_FLOATS)};
    float clip = node_float(n, "clip", INFINITY);
    REQUIRE(b, clip > 0, "clips at %g, which is not positive", clip);
    for (int d = 0; d < p->directions; d++) {
        cell_functions *own = &p->functions[d];
        gate_function *listed[] = {&own->gate, &own->candidate, &own->output};
        for (int i = 0; i < each; i++) {
            gate_kind usual = i == 0 && p->cell != CELL_RNN ? GATE_SIGMOID : GATE_TANH;
            gate_kind kind = names ? kind_named(b, names->texts[d * each + i]) : usual;
            *listed[i] = (gate_function){kind, next_argument(&alphas, named_functions[kind].alpha),
                                         next_argument(&betas, named_functions[kind].beta), clip};
        }
        own->output.clip = INFINITY; /* As in ONNX Runtime, only the gates are clipped. */
    }
}

static recurrence_params read_params(builder *b, const lowering *op) {
    const node *n = op->node;
    const char *direction = node_text(n, "direction", "forward");
    bool both = strcmp(direction, "bidirectional") == 0,
         reverse = strcmp(direction, "reverse") == 0;
    REQUIRE(b, both || reverse || strcmp(direction, "forward") == 0,
            "has the direction \"%s\", not forward, reverse or bidirectional", direction);
    recurrence_params p = {.units =
                               node_int(n, "hidden_size", shape_last(&op->in[RECURRENT_R]->shape)),
                           .cell = (cell_kind)lower_variant(op),
                           .directions = 1 + both,
                           .first_reversed = !reverse,
                           .input_forget = node_int(n, "input_forget", 0) != 0};
    REQUIRE(b, p.units > 0 && p.units <= MOST_ELEMENTS, "has a hidden size of %" PRId64, p.units);
    if (p.cell == CELL_GRU && node_int(n, "linear_before_reset", 0))
        p.cell = CELL_LINEAR_GRU;
    read_functions(b, n, &p);
    return p;
}

/* Operands */

/* Of X and of the states. */
static int sample_axis(const node *n) {
    return node_int(n, "layout", 0) ? 0 : 1;
}

static void require_shape(builder *b, const value *v, const char *what, tn_shape wanted) {
    REQUIRE(b, !v || shape_equal(&v->shape, &wanted), "has %s of shape %s, and needs %s", what,
            shape_text(&v->shape).text, shape_text(&wanted).text);
}

static void check_operands(builder *b, const lowering *op, const recurrence_params *p) {
    value *const *in = op->in;
    for (int i = 0; i < op->input_count; i++)
        lower_require_float(b, i == RECURRENT_LENGTHS ? NULL : in[i]);
    const tn_shape *x = &in[RECURRENT_X]->shape;
    REQUIRE(b, x->rank == 3, "has an input of shape %s, and needs steps, samples and features",
            shape_text(x).text);
    const int64_t samples = x->dims[sample_axis(op->node)], rows = cell_gates(p->cell) * p->units;
    const tn_shape state = sample_axis(op->node) ? SHAPE(p->directions, samples, p->units)
                                                 : SHAPE(samples, p->directions, p->units);
    require_shape(b, in[RECURRENT_W], "weights W", SHAPE(p->directions, rows, x->dims[2]));
    require_shape(b, in[RECURRENT_R], "weights R", SHAPE(p->directions, rows, p->units));
    require_shape(b, in[RECURRENT_B], "biases", SHAPE(p->directions, 2 * rows));
    require_shape(b, in[RECURRENT_LENGTHS], "sequence lengths", SHAPE(samples));
    require_shape(b, in[RECURRENT_HIDDEN], "an initial hidden state", state);
    require_shape(b, in[RECURRENT_CELL], "an initial cell state", state);
    require_shape(b, in[RECURRENT_PEEPHOLES], "peepholes",
                  SHAPE(p->directions, LSTM_PEEPHOLES * p->units));
}

/* Between the node's layout and one with the samples second, or the reverse. */
static value *swapped_if(builder *b, value *v, bool swaps) {
    return swaps ? build_move_axis(b, v, 0, 1) : v;
}

static value *initial_state(builder *b, const lowering *op, int input) {
    value *state = op->in[input];
    return state ? build_raise_rank(b, swapped_if(b, state, sample_axis(op->node)), 4) : NULL;
}

static value *final_state(builder *b, const lowering *op, value *state) {
    return swapped_if(b, build_squeeze(b, state, 1), sample_axis(op->node));
}

/* The two biases of each gate as one. A linear GRU resets R's last, which goes to `apart`. */
static value *joined_biases(builder *b, const recurrence_params *p, value *both, value **apart) {
    const int64_t rows = cell_gates(p->cell) * p->units;
    value *of_w = build_narrow(b, both, 1, 0, rows), *of_r = build_narrow(b, both, 1, rows, rows);
    if (p->cell == CELL_LINEAR_GRU) {
        const int64_t joined = GRU_CANDIDATE * p->units;
        *apart = build_narrow(b, of_r, 1, joined, p->units);
        slice_params padding = slice_of_all(&of_r->shape);
        of_r = EMIT(b, &prim_unslice, &padding, build_narrow(b, of_r, 1, 0, joined));
    }
    return build_flatten(b, build_binary(b, BINARY_ADD, of_w, of_r));
}

static void lower_recurrent(builder *b, lowering *op) {
    const recurrence_params p = read_params(b, op);
    check_operands(b, op, &p);
    const bool samples_first = sample_axis(op->node) == 0;
    value *x = swapped_if(b, op->in[RECURRENT_X], samples_first), *reset_bias = NULL;
    const int64_t *dims = x->shape.dims, rows = cell_gates(p.cell) * p.units;
    value *bias = op->in[RECURRENT_B], *lengths = op->in[RECURRENT_LENGTHS];
    if (bias)
        bias = joined_biases(b, &p, bias, &reset_bias);
    if (lengths)
        lengths = build_reshape(b, build_cast(b, lengths, TN_INT32), &SHAPE(1, dims[1], 1, 1));
    value *w = build_reshape(b, op->in[RECURRENT_W], &SHAPE(p.directions * rows, dims[2]));
    value *sums = build_reshape(b, build_dense(b, x, w, true, bias),
                                &SHAPE(dims[0], dims[1], p.directions, rows));
    value *hidden = initial_state(b, op, RECURRENT_HIDDEN);
    value *cell = initial_state(b, op, RECURRENT_CELL);
    value *const *results = EMIT_ALL(b, &prim_recurrence, &p, sums, lengths, hidden, cell,
                                     op->in[RECURRENT_R], op->in[RECURRENT_PEEPHOLES], reset_bias)
                                ->outputs;
    op->out[0] = build_move_axis(b, results[RECURRENCE_Y], 1, samples_first ? 0 : 2);
    op->out[1] = final_state(b, op, results[RECURRENCE_LAST_HIDDEN]);
    if (p.cell == CELL_LSTM)
        op->out[2] = final_state(b, op, results[RECURRENCE_LAST_CELL]);
}

static void repeat_for_samples(builder *b, value **v, int axis, int64_t samples) {
    if (!*v || axis >= (*v)->shape.rank || (*v)->shape.dims[axis] == samples || !(*v)->data ||
        !value_count(*v) || !repeats_along(*v, axis))
        return;
    tn_shape shape = (*v)->shape;
    shape.dims[axis] = samples;
    *v = build_expand(b, build_narrow(b, *v, axis, 0, 1), &shape);
}

/* A static export has constant states and lengths for its own number of samples. */
static void rebatch_recurrent(builder *b, lowering *op, const lowering *declared) {
    const int axis = sample_axis(op->node);
    const int64_t samples = op->in[RECURRENT_X]->shape.dims[axis];
    if (samples == declared->in[RECURRENT_X]->shape.dims[axis])
        return;
    repeat_for_samples(b, &op->in[RECURRENT_LENGTHS], 0, samples);
    repeat_for_samples(b, &op->in[RECURRENT_HIDDEN], axis, samples);
    repeat_for_samples(b, &op->in[RECURRENT_CELL], axis, samples);
}

bool node_is_recurrent(const node *n) {
    const op_def *op = n ? operator_find(n) : NULL;
    return op && op->lower == lower_recurrent && n->input_count > RECURRENT_R &&
           n->inputs[RECURRENT_X] && n->inputs[RECURRENT_W] && n->inputs[RECURRENT_R];
}

const op_def op_gru = {
    .name = "GRU",
    .fewest_inputs = 3,
    .most_inputs = 6,
    .lower = lower_recurrent,
    .variant = CELL_GRU,
    .rebatch = rebatch_recurrent,
    .roles = {ROLE_DATA, ROLE_WEIGHT, ROLE_WEIGHT, ROLE_BIAS},
    .limits = "float32",
};

const op_def op_lstm = {
    .name = "LSTM",
    .fewest_inputs = 3,
    .most_inputs = 8,
    .lower = lower_recurrent,
    .variant = CELL_LSTM,
    .rebatch = rebatch_recurrent,
    .roles = {ROLE_DATA, ROLE_WEIGHT, ROLE_WEIGHT, ROLE_BIAS},
    .limits = "float32",
};

const op_def op_rnn = {
    .name = "RNN",
    .fewest_inputs = 3,
    .most_inputs = 6,
    .lower = lower_recurrent,
    .variant = CELL_RNN,
    .rebatch = rebatch_recurrent,
    .roles = {ROLE_DATA, ROLE_WEIGHT, ROLE_WEIGHT, ROLE_BIAS},
    .limits = "float32",
};
