/* Lets layers and embedding tables read a pruned parameter's survivors, where the cost model says
 * that this beats spreading them into a dense tensor. */
#include "ops/layers/survivors.h"
#include "ops/tensor/gather.h"
#include "plan/compilation.h"

enum {
    /* Finding a row among the survivors takes about as long as spreading this many elements. */
    ROW_SEARCH_COST = 1024
};

static void choose_for_layer(const compilation *c, instruction *layer) {
    const instruction *spread =
        produced_by(viewed_value(layer->inputs[CONV_W]), &prim_spread_survivors);
    if (!spread)
        return;
    conv_params *dense = layer->params, sparse = *dense;
    sparse.pattern = ((const survivors_params *)spread->params)->pattern;
    if (c->target->prefers_sparse(c->target, &sparse, layer->outputs[0]->learns)) {
        *dense = sparse;
        layer->inputs[CONV_W] = spread->inputs[0];
    }
}

/* A table that does not train is spread only once. */
static void choose_for_table(builder *b, instruction *gather) {
    value *table = gather->inputs[0], *indices = gather->inputs[1];
    const instruction *spread = produced_by(table, &prim_spread_survivors);
    if (!spread || !table->learns || ((const gather_params *)gather->params)->axis != 0 ||
        value_count(gather->outputs[0]) + value_count(indices) * ROW_SEARCH_COST >=
            value_count(table))
        return;
    builder_insert_before(b, gather);
    program_replace(b->program, gather,
                    EMIT_ALL(b, &prim_survivor_rows, spread->params, spread->inputs[0], indices));
}

void pass_choose_sparse(builder *b, compilation *c) {
    FOR_EACH_INSTRUCTION (i, b->program)
        if (i->primitive == &prim_conv || i->primitive == &prim_conv_grad_input)
            choose_for_layer(c, i);
        else if (i->primitive == &prim_gather)
            choose_for_table(b, i);
}
