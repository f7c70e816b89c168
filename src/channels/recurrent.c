/* How channels pass through LSTM, GRU and RNN. A hidden unit goes with its row in each gate and
 * its column of R, and both directions lose the same places. */
#include "channels/tracer.h"
#include "query/recurrent_layers.h"

static const char RECURS[] = "has its steps, samples or directions on that axis";

/* Gives the last axis, and pins the others. */
static axis_of features_of(tracer *t, const edge *e) {
    axis_of last = AXIS(e, rank_of(t, e) - 1);
    pin_all_but(t, last, RECURS);
    return last;
}

static parameter *weight_at(const node *n, int input) {
    parameter *p = operand_parameter(n->inputs[input]);
    return p && p->info.kind == TN_PARAMETER_WEIGHT ? p : NULL;
}

static void trace_matrix(tracer *t, int input, axis_of read, axis_of units) {
    const edge *w = t->node->inputs[input];
    axis_of rows = AXIS(w, RECURRENT_OUTPUT_AXIS), columns = AXIS(w, RECURRENT_INPUT_AXIS);
    pin_axis(t, AXIS(w, RECURRENT_DIRECTION_AXIS), RECURS);
    tie(t, read, columns);
    tie_repeats(t, rows, units, length_of(t, units));
    parameter *p = weight_at(t->node, input);
    note_use(t, columns, (channel_use){.kind = USE_READS, .parameter = p, .spread = 1});
    note_use(t, rows, (channel_use){.kind = USE_WRITES, .parameter = p, .spread = 1});
}

/* An export cuts the zero states of all its layers from one tensor, which must not tie them. */
static void trace_other_inputs(tracer *t, axis_of units) {
    const node *n = t->node;
    for (int i = RECURRENT_B; i < n->input_count; i++)
        if (i == RECURRENT_LENGTHS)
            pin_from(t, n->inputs[i], 0, RECURS);
        else if (n->inputs[i] && !recurrent_starts_from_zeros(n, i))
            tie_repeats(t, features_of(t, n->inputs[i]), units, length_of(t, units));
}

void trace_recurrent(tracer *t) {
    const node *n = t->node;
    if (!weight_at(n, RECURRENT_W) || !weight_at(n, RECURRENT_R)) {
        pin_operands(t, "has weights that are computed");
        return;
    }
    axis_of units = features_of(t, n->outputs[0]);
    for (int64_t i = 0; i < length_of(t, units); i++)
        slot_root(slot_at(t, units, i))->written = true;
    trace_matrix(t, RECURRENT_W, features_of(t, n->inputs[RECURRENT_X]), units);
    trace_matrix(t, RECURRENT_R, units, units);
    trace_other_inputs(t, units);
    for (int i = 1; i < n->output_count; i++)
        if (rank_of(t, n->outputs[i]) > 0)
            tie(t, units, features_of(t, n->outputs[i]));
    note_length(t, units, GROUP_ATTRIBUTE, 0);
}
