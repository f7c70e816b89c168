#include "query/usage.h"

#include "backend/store.h"
#include "base/memory.h"
#include "graph/dtype.h"
#include "ops/math/random.h"

/* A tensor with several uses takes the role that is safest for all of them. */
static const int precedence[] = {
    [ROLE_DATA] = 0,      [ROLE_BIAS] = 1,      [ROLE_SCALE] = 2,  [ROLE_WEIGHT] = 3,
    [ROLE_EMBEDDING] = 4, [ROLE_STATISTIC] = 5, [ROLE_SETTING] = 6};

bool node_reads_values(const node *n, int input) {
    if (!n->inputs[input])
        return false;
    return input == 0 ? !node_has_flag(n, OPERATOR_READS_SHAPE) : !node_is(n, "CastLike");
}

input_role node_input_role(const node *n, int input) {
    const op_def *op = operator_find(n);
    if (!op)
        return ROLE_SETTING;
    return input < PADDED_OPERANDS ? op->roles[input] : ROLE_DATA;
}

static void trace_forward(const graph *g, edge_usage *usage) {
    for (size_t i = 0; i < g->inputs.count; i++)
        usage[g->inputs.items[i]->index].from_data = usage[g->inputs.items[i]->index].varies = true;
    FOR_EACH_NODE (n, g) {
        bool from_data = node_is_random(n), varies = from_data, rank_may_vary = node_is(n, "If");
        for (int i = 0; i < n->input_count; i++) {
            if (!n->inputs[i])
                continue;
            edge_usage *operand = &usage[n->inputs[i]->index];
            bool reads = node_reads_values(n, i);
            from_data |= operand->from_data && reads;
            varies |= operand->varies && (reads || i == 0);
            rank_may_vary |= operand->rank_may_vary && reads &&
                             !(i == 0 && node_is_any(n, "Conv Flatten Gemm Reshape"));
            operand->uses++;
            operand->readers += reads;
            operand->reader = reads ? n : operand->reader;
        }
        for (int i = 0; i < n->output_count; i++)
            if (n->outputs[i]) {
                usage[n->outputs[i]->index].from_data = from_data;
                usage[n->outputs[i]->index].varies = varies;
                usage[n->outputs[i]->index].rank_may_vary = rank_may_vary;
            }
        if (node_has_flag(n, OPERATOR_REARRANGES))
            usage[n->outputs[0]->index].origin = usage[n->inputs[0]->index].origin;
    }
}

static void note_use(edge_usage *usage, const node *consumer, int input, input_role role) {
    usage->used = true;
    if (usage->consumer && precedence[role] < precedence[usage->role])
        return;
    usage->consumer = consumer;
    usage->input = input;
    usage->role = role;
}

/* Where exporters leave batch norm's arithmetic on constants unfolded, the variance is what goes
 * into sqrt(variance + epsilon). */
static bool handles_variance(const node *n, const edge_usage *result) {
    return node_is(n, "Sqrt") || (node_is(n, "Add") && result->role == ROLE_STATISTIC);
}

static void trace_back_through(const node *n, edge_usage *usage) {
    const edge *output = node_first_output(n);
    const edge_usage *result = output ? &usage[output->index] : NULL;
    bool constant = result && !result->from_data && n->output_count == 1;
    if (constant && !(result->used && dtype_is_float(result->file_dtype)))
        return;
    for (int i = n->input_count - 1; i >= 0; i--) {
        if (!node_reads_values(n, i))
            continue;
        edge_usage *operand = &usage[n->inputs[i]->index];
        if (i == 0 && result && result->consumer && node_has_flag(n, OPERATOR_REARRANGES))
            note_use(operand, result->consumer, result->input, result->role);
        else if (constant && result->role == ROLE_SETTING)
            note_use(operand, n, i, ROLE_SETTING);
        else if (constant && handles_variance(n, result))
            note_use(operand, n, i, ROLE_STATISTIC);
        else
            note_use(operand, n, i, node_input_role(n, i));
    }
}

edge_usage *graph_usage(const graph *g) {
    edge_usage *usage = mem_alloc(g->edges.count, sizeof *usage);
    tn_dtype *dtypes = usage ? graph_file_dtypes(g) : NULL;
    if (!dtypes) {
        mem_free(usage);
        return NULL;
    }
    for (size_t i = 0; i < g->edges.count; i++)
        usage[i] = (edge_usage){.origin = g->edges.items[i], .file_dtype = dtypes[i]};
    mem_free(dtypes);
    trace_forward(g, usage);
    for (size_t i = 0; i < g->outputs.count; i++) {
        edge_usage *output = &usage[g->outputs.items[i]->index];
        output->is_output = output->used = true;
        output->uses++;
        output->readers++;
    }
    FOR_EACH_NODE_REVERSED (n, g)
        trace_back_through(n, usage);
    return usage;
}

void graph_mark_places(const graph *g, edge_usage *usage,
                       bool (*is_layer)(const node *n, const edge_usage *usage)) {
    FOR_EACH_NODE (n, g) {
        bool after = is_layer(n, usage);
        for (int i = 0; i < n->input_count; i++)
            after = after || (n->inputs[i] && usage[n->inputs[i]->index].after_layer);
        for (int i = 0; i < n->output_count; i++)
            if (n->outputs[i])
                usage[n->outputs[i]->index].after_layer = after;
    }
    FOR_EACH_NODE_REVERSED (n, g) {
        bool before = is_layer(n, usage);
        for (int i = 0; i < n->output_count; i++)
            before = before || (n->outputs[i] && usage[n->outputs[i]->index].before_layer);
        for (int i = 0; before && i < n->input_count; i++)
            if (n->inputs[i])
                usage[n->inputs[i]->index].before_layer = true;
    }
}

const parameter *node_weight(const node *n, const edge_usage *usage) {
    for (int i = 0; i < n->input_count; i++) {
        const parameter *p = n->inputs[i] ? usage[n->inputs[i]->index].origin->parameter : NULL;
        if (p && parameter_is_prunable(p) && p->info.count)
            return p;
    }
    return NULL;
}

linear_step arithmetic_step(const node *n, int side, double number) {
    if (node_is(n, "Sub"))
        return side ? (linear_step){-1, number} : (linear_step){1, -number};
    if (node_is(n, "Add"))
        return (linear_step){1, number};
    return (linear_step){node_is(n, "Mul") ? number : 1 / number, 0};
}
