#include "jobs/branches.h"

#include "base/memory.h"
#include "collect/collector.h"
#include "graph/subgraph.h"
#include "model/classify.h"
#include "query/usage.h"

enum {
    SEARCHED_SAMPLES = 1024
};

/* The subgraphs that hold weights. A tap of a handle is empty unless its subgraph has run. So is
 * the input of a layer that gets only the rows which the data picks, as an expert does. */
typedef struct branch_survey {
    scope_map scopes;
    bool *is_unreached; /* By scope index. */
    bool *has_no_rows;  /* By the edge index of such a layer's weight. */
    tap *taps;
    bool **flags; /* For each tap: which of those it tells of. */
    size_t count;
} branch_survey;

static bool *unreached_flag(const branch_survey *s, const edge *e) {
    const graph_scope *scope = s->scopes.of_edge[e->index];
    return &s->is_unreached[scope ? scope->index : 0];
}

static bool is_weight(const edge *e) {
    return e->parameter && parameter_is_prunable(e->parameter);
}

static void watch(branch_survey *s, const edge *e, bool *flag) {
    s->taps[s->count] = (tap){.edge = e, .any_order = true};
    s->flags[s->count++] = flag;
}

static tn_status list_branches(branch_survey *s, region *memory, const graph *g) {
    TRY(graph_find_scopes(&s->scopes, memory, g));
    s->is_unreached = region_alloc(memory, s->scopes.count, sizeof *s->is_unreached);
    s->taps = region_alloc(memory, g->edges.count, sizeof *s->taps);
    s->flags = region_alloc(memory, g->edges.count, sizeof *s->flags);
    if (!s->is_unreached || !s->taps || !s->flags)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < g->edges.count; i++)
        *unreached_flag(s, g->edges.items[i]) |= is_weight(g->edges.items[i]);
    s->is_unreached[s->scopes.main->index] = false;
    FOR_EACH_NODE (n, g)
        if (n->subgraph && *unreached_flag(s, n->outputs[0]))
            watch(s, n->outputs[0], unreached_flag(s, n->outputs[0]));
    return TN_OK;
}

static void watch_expert(branch_survey *s, const graph *g, const node *n, const edge *rows,
                         const edge_usage *usage) {
    const parameter *p = node_first_output(n) ? node_weight(n, usage) : NULL;
    const edge *weight = p ? graph_find_edge(g, p->info.name) : NULL;
    if (weight && usage[weight->index].readers == 1 &&
        s->scopes.of_edge[rows->index] == s->scopes.main) {
        s->has_no_rows[weight->index] = true;
        watch(s, rows, &s->has_no_rows[weight->index]);
    }
}

static tn_status list_experts(branch_survey *s, region *memory, const graph *g) {
    bool *is_picked = region_alloc(memory, g->edges.count, sizeof *is_picked);
    s->has_no_rows = region_alloc(memory, g->edges.count, sizeof *s->has_no_rows);
    edge_usage *usage = is_picked && s->has_no_rows ? graph_usage(g) : NULL;
    if (!usage)
        return TN_ERROR_MEMORY;
    FOR_EACH_NODE (n, g) {
        const edge *rows = NULL;
        int reads = node_is_any(n, "ScatterElements ScatterND") ? 1 : n->input_count;
        for (int i = 0; i < MIN(reads, n->input_count) && !rows; i++)
            rows = n->inputs[i] && is_picked[n->inputs[i]->index] ? n->inputs[i] : NULL;
        if (rows)
            watch_expert(s, g, n, rows, usage);
        for (int i = 0; i < n->output_count; i++)
            if (n->outputs[i])
                is_picked[n->outputs[i]->index] =
                    rows || node_is_any(n, "Compress NonMaxSuppression NonZero");
    }
    mem_free(usage);
    return TN_OK;
}

static tn_status note_visits(sample_pass *pass, const tn_tensor *visits, void *payload) {
    const branch_survey *s = payload;
    bool is_complete = true;
    for (size_t i = 0; i < s->count; i++) {
        bool *is_unreached = s->flags[i];
        *is_unreached &= !tn_shape_count(&visits[i].shape);
        is_complete &= !*is_unreached;
    }
    pass->stop |= is_complete;
    return TN_OK;
}

static tn_status list_weights(tn_job *job, const branch_survey *s) {
    const edge_list *edges = &job->model->graph->edges;
    job->unreached_count = 0;
    if (!(job->unreached = region_alloc(&job->memory, edges->count, sizeof *job->unreached)))
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < edges->count; i++) {
        const edge *e = edges->items[i];
        if (is_weight(e) && (*unreached_flag(s, e) || s->has_no_rows[i]) &&
            !(job->unreached[job->unreached_count++] = region_copy_text(&job->memory, e->name)))
            return TN_ERROR_MEMORY;
    }
    return TN_OK;
}

static tn_status survey_branches(const data_survey *survey, region *memory) {
    tn_job *job = survey->job;
    branch_survey s = {0};
    TRY(list_branches(&s, memory, job->model->graph));
    TRY(list_experts(&s, memory, job->model->graph));
    if (!s.count)
        return TN_OK;
    sample_pass pass = {job->model, survey->loader, SEARCHED_SAMPLES, .first_epoch = true};
    TRY(collect_tensors(&pass, s.taps, s.count, note_visits, &s));
    TRY(list_weights(job, &s));
    if (job->unreached_count)
        JOB_WARN(job,
                 "no sample takes the branch of \"%s\" (%s in all), so nothing there is tuned or "
                 "measured; check that branch in your runtime",
                 job->unreached[0], as_count_of(job->unreached_count, "weight tensor").text);
    return TN_OK;
}

tn_status find_unreached_weights(const data_survey *survey) {
    region memory = {0};
    tn_status status = survey_branches(survey, &memory);
    region_release(&memory);
    return status;
}

void lock_unreached_weights(const tn_job *job, tn_model *model) {
    for (size_t i = 0; i < job->unreached_count; i++) {
        parameter *p = store_find(&model->store, job->unreached[i]);
        if (p && !p->info.frozen) {
            parameter_lock(p);
            p->info.dense_reason = UNREACHED;
        }
    }
}

tn_status unlock_unreached_weights(tn_model *model) {
    bool any = false;
    for (size_t i = 0; model && i < model->store.count; i++) {
        tn_parameter_info *info = &model->store.items[i]->info;
        if (info->dense_reason == UNREACHED) {
            info->frozen = info->locked = false;
            any = true;
        }
    }
    return any ? model_adopt_parameters(model) : TN_OK;
}
