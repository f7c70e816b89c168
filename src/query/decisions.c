#include "query/decisions.h"

#include "base/memory.h"
#include "graph/dtype.h"
#include "graph/subgraph.h"
#include "query/inputs.h"
#include "query/layers.h"
#include "query/output_roles.h"

typedef struct tensor_note {
    bool is_smooth;                    /* It moves with the weights by degrees. */
    bool shape_matters, values_matter; /* To the shape of an output. */
    bool order_matters;                /* Its rows reach an output one by one. */
} tensor_note;

static bool multiplies_data(const node *n, const edge_usage *usage) {
    const edge *a = node_input(n, 0), *b = node_input(n, 1);
    return a && b && node_is_product(n) && usage[a->index].varies && usage[b->index].varies;
}

bool node_is_layer(const node *n, const edge_usage *usage) {
    bool reads_data = false;
    for (int i = 0; i < n->input_count; i++)
        reads_data |= n->inputs[i] && usage[n->inputs[i]->index].from_data;
    if (!reads_data || !operator_find(n) || node_has_flag(n, OPERATOR_READS_SHAPE))
        return false;
    return node_weight(n, usage) || (node_is_product(n) && !multiplies_data(n, usage));
}

/* Whether its result may be the same whatever the order of the rows that it reads, as a mixture of
 * experts is. Then a choice among those moves no row of an output. */
static bool forgets_order(const node *n, const edge_usage *usage) {
    return (!*n->domain && strncmp(n->op_type, "Reduce", strlen("Reduce")) == 0) ||
           node_is_any(n, "Equal OneHot") || multiplies_data(n, usage) ||
           node_has_flag(n, OPERATOR_READS_SHAPE);
}

/* Whether the values of that input decide the shape of a result. */
static bool decides_shape(const node *n, int input) {
    if (node_is_any(n, "ConstantOfShape NonMaxSuppression NonZero Range"))
        return true;
    if (node_is_any(n, "If Loop"))
        return input <= node_is(n, "Loop");
    if (node_is(n, "Pad"))
        return input % 2;
    if (node_is_any(n, "Compress OneHot TopK"))
        return input == 1;
    return input > 0 && node_is_any(n, "Expand Reshape Resize Slice Split Squeeze Tile Unsqueeze");
}

static bool is_stepwise(const node *n, const edge *result, const edge_usage *usage) {
    return !dtype_is_float(usage[result->index].file_dtype) ||
           node_is_any(n, "Ceil Floor Round Sign");
}

static bool reads_smooth(const node *n, const tensor_note *notes) {
    for (int i = 0; i < n->input_count; i++)
        if (node_reads_values(n, i) && notes[n->inputs[i]->index].is_smooth)
            return true;
    return false;
}

static void trace_smooth(tensor_note *notes, const graph *g, const edge_usage *usage) {
    FOR_EACH_NODE (n, g) {
        bool moves = node_is_layer(n, usage) || reads_smooth(n, notes);
        for (int i = 0; i < n->output_count; i++)
            if (n->outputs[i])
                notes[n->outputs[i]->index].is_smooth =
                    moves && !is_stepwise(n, n->outputs[i], usage);
    }
}

static bool is_decision_of(const node *n, const edge *result, const tensor_note *notes) {
    const tensor_note *own = &notes[result->index];
    if (own->is_smooth || !reads_smooth(n, notes) || n->subgraph)
        return false;
    return own->values_matter || (own->order_matters && node_is_any(n, "NonMaxSuppression TopK")) ||
           (own->shape_matters && node_is_any(n, "NonMaxSuppression NonZero"));
}

static tensor_note all_results(const node *n, const tensor_note *notes) {
    tensor_note any = {0};
    for (int i = 0; i < n->output_count; i++)
        if (n->outputs[i]) {
            any.shape_matters |= notes[n->outputs[i]->index].shape_matters;
            any.order_matters |= notes[n->outputs[i]->index].order_matters;
            any.values_matter |= notes[n->outputs[i]->index].values_matter;
        }
    return any;
}

/* A scatter has the shape of its first input, so masked assignment, which exporters spell with
 * NonZero, decides nothing. */
static void trace_back(const node *n, tensor_note *notes, const edge_usage *usage) {
    tensor_note results = all_results(n, notes);
    bool scatters = node_is_any(n, "ScatterElements ScatterND");
    for (int i = 0; i < n->input_count; i++) {
        tensor_note *operand = n->inputs[i] ? &notes[n->inputs[i]->index] : NULL;
        if (!operand)
            continue;
        operand->shape_matters |=
            results.values_matter || (results.shape_matters && !(scatters && i));
        operand->order_matters |=
            results.order_matters && (scatters ? i == 0 : !forgets_order(n, usage));
        operand->values_matter |=
            !operand->is_smooth && ((results.values_matter && node_reads_values(n, i)) ||
                                    (results.shape_matters && decides_shape(n, i)));
    }
}

static bool is_left_out_node(const node *n, const bool *is_left_out) {
    for (int i = 0; is_left_out && i < n->output_count; i++)
        if (n->outputs[i] && is_left_out[n->outputs[i]->index])
            return true;
    return false;
}

static void note_as_result(tensor_note *note) {
    note->shape_matters = note->order_matters = true;
}

static tensor_note *take_notes(const graph *g, const edge_usage *usage, const bool *is_left_out) {
    tensor_note *notes = mem_alloc(g->edges.count, sizeof *notes);
    if (!notes)
        return NULL;
    trace_smooth(notes, g, usage);
    for (size_t i = 0; i < g->outputs.count; i++)
        if (role_is_judged(graph_output_role(g, i)))
            note_as_result(&notes[g->outputs.items[i]->index]);
    FOR_EACH_NODE_REVERSED (n, g) {
        if (!is_left_out_node(n, is_left_out)) {
            trace_back(n, notes, usage);
            continue;
        }
        for (int i = 0; i < n->input_count; i++)
            if (n->inputs[i])
                note_as_result(&notes[n->inputs[i]->index]);
    }
    return notes;
}

tn_status graph_find_decisions(bool *is_decision, const graph *g, const edge_usage *usage,
                               const bool *is_left_out) {
    tensor_note *notes = take_notes(g, usage, is_left_out);
    if (!notes)
        return TN_ERROR_MEMORY;
    FOR_EACH_NODE (n, g)
        for (int i = 0; i < n->output_count; i++)
            if (n->outputs[i] && !is_left_out[n->outputs[i]->index])
                is_decision[n->outputs[i]->index] = is_decision_of(n, n->outputs[i], notes);
    mem_free(notes);
    return TN_OK;
}

/* The body's condition is its first result, which follows its handle. */
static bool may_loop_by_data(const node *n, const edge_usage *usage) {
    const edge *condition = node_is(n, "Loop") ? node_input(n, node_own_inputs(n) + 1) : NULL;
    return condition && usage[condition->index].from_data;
}

static size_t sole_batch(const graph *g, const edge_usage *usage, const tensor_note *notes) {
    bool is_decided = false, is_ragged = false;
    for (size_t i = 0; i < g->outputs.count; i++)
        is_decided |= graph_output_role(g, i) == OUTPUT_DECISION;
    FOR_EACH_NODE (n, g)
        is_decided |= may_loop_by_data(n, usage);
    FOR_EACH_NODE (n, g)
        for (int i = 0; i < n->input_count; i++)
            if (n->inputs[i] && usage[n->inputs[i]->index].from_data && decides_shape(n, i)) {
                const edge *source = usage[n->inputs[i]->index].origin;
                is_decided = true;
                is_ragged |= all_results(n, notes).shape_matters && !input_is_setting(g, source) &&
                             !node_is_any(n, "If Loop");
            }
    for (size_t i = 0; i < g->inputs.count; i++)
        if (input_is_state(g, g->inputs.items[i]))
            return 1;
    size_t fixed = graph_fixed_batch(g);
    return is_decided && fixed ? fixed : is_ragged;
}

tn_status graph_sole_batch(size_t *out, const graph *g) {
    edge_usage *usage = graph_usage(g);
    tensor_note *notes = usage ? take_notes(g, usage, NULL) : NULL;
    tn_status status = notes ? TN_OK : TN_ERROR_MEMORY;
    *out = notes ? sole_batch(g, usage, notes) : 0;
    mem_free(usage);
    mem_free(notes);
    return status;
}
