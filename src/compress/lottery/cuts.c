#include "compress/lottery/cuts.h"

#include <math.h>

#include "base/checked.h"
#include "base/memory.h"
#include "base/options.h"
#include "constrain/magnitude.h"
#include "query/usage.h"

static bool is_reached(const node *n, const bool *reached) {
    for (int i = 0; i < n->output_count; i++)
        if (n->outputs[i] && reached[n->outputs[i]->index])
            return true;
    return false;
}

/* Walks back from the outputs, and stops at each layer that has a weight. */
static void walk_to_output_layers(cuts *c, const tn_model *model, const edge_usage *usage,
                                  bool *reached) {
    const graph *g = model->graph;
    for (size_t i = 0; i < g->outputs.count; i++)
        reached[g->outputs.items[i]->index] = true;
    FOR_EACH_NODE_REVERSED (n, g) {
        if (!is_reached(n, reached))
            continue;
        const parameter *weight = node_weight(n, usage);
        for (size_t i = 0; weight && i < model->store.count; i++)
            if (model->store.items[i] == weight)
                c->kinds[i] = c->output_rate > 0 ? CUT_AT_OUTPUT_RATE : CUT_NEVER;
        for (int i = 0; !weight && i < n->input_count; i++)
            if (n->inputs[i] && usage[n->inputs[i]->index].from_data &&
                !node_is_any(n, "Shape Size"))
                reached[n->inputs[i]->index] = true;
    }
}

static tn_status mark_output_layers(cuts *c, const tn_model *model) {
    edge_usage *usage = graph_usage(model->graph);
    bool *reached = mem_alloc(model->graph->edges.count, sizeof *reached);
    tn_status status = usage && reached ? TN_OK : TN_ERROR_MEMORY;
    if (status == TN_OK)
        walk_to_output_layers(c, model, usage, reached);
    mem_free(reached);
    mem_free(usage);
    return status;
}

static tn_status check_rates(const tn_lottery_options *options, tn_prune_scope scope) {
    if (!(options->rate > 0 && options->rate < 1))
        return FAIL(TN_ERROR_ARGUMENT,
                    "the rate %g must be above 0 and below 1: it is the share of the surviving "
                    "weights that each round removes, such as 0.2",
                    options->rate);
    if (!(options->output_rate < 1))
        return FAIL(TN_ERROR_ARGUMENT, "the output layer's rate %g must be below 1",
                    options->output_rate);
    if ((unsigned)scope > TN_PRUNE_GLOBAL)
        return FAIL(TN_ERROR_ARGUMENT, "unknown pruning scope %d", scope);
    return TN_OK;
}

tn_status cuts_init(cuts *c, const tn_model *model, const tn_lottery_options *options) {
    const store *s = &model->store;
    tn_prune_options choice;
    tn_prune_options_init(&choice, sizeof choice);
    TRY(options_read(&choice, sizeof choice, options->selection, "tn_prune_options"));
    choice.scope = choice.scope == TN_PRUNE_SCOPE_AUTO ? TN_PRUNE_PER_LAYER : choice.scope;
    TRY(check_rates(options, choice.scope));
    TRY(selection_check(s, &choice));
    *c = (cuts){mem_alloc(s->count, sizeof *c->kinds), options->rate, options->output_rate,
                choice.scope};
    if (!c->kinds)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < s->count; i++) {
        const parameter *p = s->items[i];
        if (parameter_is_prunable(p) && p->info.count && !selection_dense_reason(p, &choice))
            c->kinds[i] = CUT_AT_RATE;
        else if (selection_lacks_embedding(p, &choice))
            c->kinds[i] = CUT_NOT_ASKED_FOR;
    }
    if (c->output_rate >= 0)
        TRY(mark_output_layers(c, model));
    for (size_t i = 0; i < s->count; i++)
        if (c->kinds[i] >= CUT_AT_RATE)
            return TN_OK;
    return FAIL(TN_ERROR_MISMATCH,
                "%s: nothing to prune, as no weight is selected; small ones and embeddings are "
                "left dense unless "
                "a pattern such as '*' includes them",
                model->label);
}

void cuts_release(cuts *c) {
    mem_free(c->kinds);
    *c = (cuts){0};
}

bool cuts_lack_embeddings(const cuts *c, const tn_model *model) {
    for (size_t i = 0; i < model->store.count; i++)
        if (c->kinds[i] == CUT_NOT_ASKED_FOR)
            return true;
    return false;
}

void cuts_follow(cuts *c, const tn_model *model, const tn_model *next) {
    const store *s = &model->store;
    bool pruned = false;
    for (size_t i = 0; i < s->count; i++) {
        const parameter *later = store_find(&next->store, s->items[i]->info.name);
        pruned |= c->kinds[i] == CUT_NOT_ASKED_FOR && later &&
                  later->info.survivors < s->items[i]->info.survivors;
    }
    for (size_t i = 0; pruned && i < s->count; i++)
        if (c->kinds[i] == CUT_NOT_ASKED_FOR)
            c->kinds[i] = CUT_AT_RATE;
}

/* One threshold for the group, which keeps a weight for each of its tensors at least. */
static tn_status cut_group(tn_model *model, const selection *group, double rate) {
    if (!group->count)
        return TN_OK;
    double elements = (double)selection_elements(group);
    double keep = round((1 - rate) * (double)selection_survivors(group));
    double sparsity = (elements - fmax(keep, (double)group->count)) / elements;
    const parameter *starved;
    TRY(magnitude_prune(&model->store, group, sparsity, TN_PRUNE_GLOBAL, &starved));
    if (starved)
        context_log(model->context, TN_LOG_NOTE,
                    "one threshold would leave almost nothing of \"%s\", so this round measures "
                    "each weight against the norm of its own tensor",
                    starved->info.name);
    return TN_OK;
}

static tn_status cut_all(const cuts *c, tn_model *model, selection *together) {
    for (size_t i = 0; i < model->store.count; i++) {
        selection alone = {&model->store.items[i], 1};
        if (c->kinds[i] == CUT_AT_OUTPUT_RATE)
            TRY(cut_group(model, &alone, c->output_rate));
        else if (c->kinds[i] == CUT_AT_RATE && c->scope == TN_PRUNE_PER_LAYER)
            TRY(cut_group(model, &alone, c->rate));
        else if (c->kinds[i] == CUT_AT_RATE)
            together->items[together->count++] = alone.items[0];
    }
    return cut_group(model, together, c->rate);
}

tn_status cuts_apply(const cuts *c, tn_model *model) {
    selection together = {mem_alloc(model->store.count, sizeof *together.items)};
    tn_status status = together.items ? cut_all(c, model, &together) : TN_ERROR_MEMORY;
    selection_release(&together);
    return status;
}

double cuts_remaining(const cuts *c, const tn_model *model) {
    size_t elements = 0, survivors = 0;
    for (size_t i = 0; i < model->store.count; i++)
        if (c->kinds[i] >= CUT_AT_RATE) {
            elements += model->store.items[i]->info.count;
            survivors += model->store.items[i]->info.survivors;
        }
    return (double)survivors / (double)MAX(elements, 1);
}
