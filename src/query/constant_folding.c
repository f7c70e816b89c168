#include "query/constant_folding.h"

#include "base/memory.h"
#include "graph/integer_types.h"
#include "ops/operator.h"
#include "query/facts.h"

/* NULL unless it can be worked out. */
static const op_def *foldable(const node *n) {
    const op_def *def = n->unsupported_reason ? NULL : operator_find(n);
    if (!def || n->output_count != 1 || !n->outputs[0] || n->input_count < def->fewest_inputs ||
        n->input_count > MIN(def->most_inputs, PADDED_OPERANDS) ||
        (!n->input_count && !node_is(n, "Constant")))
        return NULL;
    for (int i = 0; i < n->input_count; i++)
        if (!n->inputs[i] || !n->inputs[i]->data)
            return NULL;
    return def;
}

static void evaluate(builder *b, void *payload) {
    const node *n = b->origin = payload;
    value *in[PADDED_OPERANDS] = {0}, *out[PADDED_OPERANDS] = {0};
    for (int i = 0; i < n->input_count; i++) {
        in[i] = build_value(b, n->inputs[i]->dtype, &n->inputs[i]->shape);
        in[i]->data = n->inputs[i]->data;
    }
    const bool needed[PADDED_OPERANDS] = {true};
    foldable(n)->lower(b, &(lowering){n, in, out, needed, n->input_count, 1});
    if (out[0] && out[0]->data)
        build_try(
            b, edge_set_contents(n->outputs[0], &(tn_tensor){out[0]->dtype, .shape = out[0]->shape,
                                                             (void *)out[0]->data}));
}

static tn_status fold_node(graph *g, node *n, size_t *uses, tn_dtype file_dtype, program *all) {
    program p = {.work = all->work, .most_work = all->most_work};
    tn_status status = builder_run(&(builder){.program = &p}, evaluate, n);
    region_release(&p.memory);
    all->work = p.work;
    edge *result = n->outputs[0];
    if (status != TN_OK || !result->data)
        return status;
    if (is_sub_byte_type(file_dtype) ? tn_dtype_size(result->dtype) == 1
                                     : file_dtype == TN_FLOAT16 && result->dtype == TN_FLOAT32)
        result->stored_dtype = file_dtype;
    graph_remove_node(g, n);
    for (int i = 0; i < n->input_count; i++)
        if (--uses[n->inputs[i]->index] == 0) { /* At once: unpacking goes through large ones. */
            mem_free(n->inputs[i]->data);
            n->inputs[i]->data = NULL;
        }
    return TN_OK;
}

tn_status graph_fold(graph *g, const bool *wanted, double growth) {
    program all = {0};
    program_limit_work(&all, g, growth);
    size_t *uses = graph_count_uses(g);
    tn_dtype *dtypes = graph_file_dtypes(g);
    tn_status status = uses && dtypes ? TN_OK : TN_ERROR_MEMORY;
    for (node *n = g->first; n && status == TN_OK; n = n->next)
        if (foldable(n) && n->outputs[0] && wanted[n->outputs[0]->index])
            status = fold_node(g, n, uses, dtypes[n->outputs[0]->index], &all);
    mem_free(uses);
    mem_free(dtypes);
    return status;
}
