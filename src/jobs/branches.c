#include "jobs/branches.h"

#include "collect/collector.h"
#include "graph/subgraph.h"
#include "model/classify.h"

enum {
    SEARCHED_SAMPLES = 1024
};

/* The subgraphs that hold weights. A tap of a handle is empty unless its subgraph has run. */
typedef struct branch_survey {
    scope_map scopes;
    bool *is_unreached; /* By scope index. */
    tap *handles;
    size_t count;
} branch_survey;

static bool *unreached_flag(const branch_survey *s, const edge *e) {
    const graph_scope *scope = s->scopes.of_edge[e->index];
    return &s->is_unreached[scope ? scope->index : 0];
}

static bool is_weight(const edge *e) {
    return e->parameter && parameter_is_prunable(e->parameter);
}

static tn_status list_branches(branch_survey *s, region *memory, const graph *g) {
    TRY(graph_find_scopes(&s->scopes, memory, g));
    s->is_unreached = region_alloc(memory, s->scopes.count, sizeof *s->is_unreached);
    s->handles = region_alloc(memory, s->scopes.count, sizeof *s->handles);
    if (!s->is_unreached || !s->handles)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < g->edges.count; i++)
        *unreached_flag(s, g->edges.items[i]) |= is_weight(g->edges.items[i]);
    s->is_unreached[s->scopes.main->index] = false;
    FOR_EACH_NODE (n, g)
        if (n->subgraph && *unreached_flag(s, n->outputs[0]))
            s->handles[s->count++] = (tap){.edge = n->outputs[0], .any_order = true};
    return TN_OK;
}

static tn_status note_visits(sample_pass *pass, const tn_tensor *visits, void *payload) {
    const branch_survey *s = payload;
    bool is_complete = true;
    for (size_t i = 0; i < s->count; i++) {
        bool *is_unreached = unreached_flag(s, s->handles[i].edge);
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
        if (is_weight(e) && *unreached_flag(s, e) &&
            !(job->unreached[job->unreached_count++] = region_copy_text(&job->memory, e->name)))
            return TN_ERROR_MEMORY;
    }
    return TN_OK;
}

static tn_status survey_branches(const data_survey *survey, region *memory) {
    tn_job *job = survey->job;
    branch_survey s = {0};
    TRY(list_branches(&s, memory, job->model->graph));
    if (!s.count)
        return TN_OK;
    sample_pass pass = {job->model, survey->loader, SEARCHED_SAMPLES, .first_epoch = true};
    TRY(collect_tensors(&pass, s.handles, s.count, note_visits, &s));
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
