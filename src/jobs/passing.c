#include "jobs/passing.h"

#include <math.h>

#include "base/memory.h"
#include "collect/pass.h"
#include "jobs/findings.h"
#include "jobs/measure.h"
#include "jobs/saving.h"
#include "jobs/summary.h"
#include "plan/decider.h"
#include "query/output_roles.h"

enum {
    MOST_NAMED = 4,
    COUNTED_SAMPLES = 256
};

/* The caller's own metric, loss, teacher and trainer all speak of the model as it is. */
static bool may_cut_at_decisions(const tn_job *job) {
    const tn_loss_options *loss = &job->loss;
    return !job->options.metric_function && !loss->function && !loss->tensor && !loss->target &&
           !loss->teacher && !job->model->trainer;
}

static tn_status follow_original(passing *p) {
    tn_model *front = p->parts.front;
    if (!graph_list_decisions(front->graph, NULL))
        return TN_OK;
    TRY(tn_model_clone(&p->deciding, front));
    TRY(decider_new(&p->decider, p->deciding->backend, p->deciding->graph));
    front->backend->decider = p->decider;
    return TN_OK;
}

static bool keeps_main_output(const passing *p) {
    const edge *own = model_main_edge(p->parts.front), *whole = model_main_edge(p->whole);
    return own && whole && strcmp(own->name, whole->name) == 0;
}

tn_status passing_begin(tn_job *job) {
    if (job->kind == JOB_TRAIN || job->kind == JOB_LOTTERY || job->kind == JOB_EVALUATE)
        return TN_OK;
    passing *p = job->passing = mem_alloc(1, sizeof *p);
    if (!p)
        return TN_ERROR_MEMORY;
    p->whole = job->model;
    TRY(model_split(&p->parts, job->model, may_cut_at_decisions(job)));
    if (!p->parts.has_front_layers && !(p->parts.has_back_layers && job->kind != JOB_COMPARE)) {
        passing_free(p);
        job->passing = NULL;
        return TN_OK;
    }
    job->model = p->parts.front;
    p->is_front_idle = !p->parts.has_front_layers;
    job->options.without_labels |= !keeps_main_output(p);
    return follow_original(p);
}

tn_status job_whole_of(tn_model **out, tn_job *job, tn_model *model) {
    passing *p = job->passing;
    *out = model;
    if (!p)
        return TN_OK;
    tn_model_free(p->joined);
    TRY(model_join(&p->joined, p->whole, model, p->parts.back));
    *out = p->joined;
    return TN_OK;
}

tn_status job_front_of(tn_model **out, tn_job *job, tn_model *model) {
    passing *p = job->passing;
    *out = p ? job->model : model;
    if (!p || p->is_front_idle)
        return TN_OK;
    tn_model_free(p->other_front);
    tn_status status = model_front_like(&p->other_front, model, job->model);
    if (status == TN_END && job->kind == JOB_COMPARE)
        return FAIL(TN_ERROR_MISMATCH,
                    "%s is judged by inner tensors such as \"%s\", which %s does not have",
                    job->name, model_main_edge(job->model)->name, model->label);
    if (status != TN_OK)
        return status == TN_END ? TN_OK : status;
    p->other_front->backend->decider = p->decider;
    *out = p->other_front;
    return TN_OK;
}

typedef struct choice_count {
    passing *passing;
    decider *own;
} choice_count;

static tn_status count_batch(sample_pass *pass, void *payload) {
    const choice_count *c = payload;
    passing *p = c->passing;
    pass->stop = pass->seen >= COUNTED_SAMPLES;
    return deciders_compare(&p->changed_choices, &p->choices, p->decider, c->own, pass->batch);
}

tn_status passing_count_choices(tn_job *job, tn_model *front) {
    choice_count c = {job->passing};
    if (!c.passing || !c.passing->decider)
        return TN_OK;
    front->backend->decider = NULL;
    tn_status status = decider_new(&c.own, front->backend, front->graph);
    if (status == TN_OK)
        status = pass_run(&(sample_pass){front, job->scored.baseline.loader, .first_epoch = true},
                          count_batch, &c);
    decider_free(c.own);
    front->backend->decider = c.passing->decider;
    return status;
}

static double changed_share(const passing *p) {
    return p->choices ? (double)p->changed_choices / (double)p->choices : NAN;
}

tn_status passing_end(tn_job *job) {
    passing *p = job->passing;
    if (!p)
        return TN_OK;
    tn_model *result = p->whole;
    TRY(job->kind == JOB_COMPARE ? TN_OK : job_whole_of(&result, job, job->model));
    job->model = result;
    if (job->kind == JOB_COMPARE || job_makes_models(job))
        return TN_OK;
    tn_model was = *p->whole;
    *p->whole = *result;
    *result = was;
    p->whole->revision = was.revision + 1;
    p->whole->trainer = was.trainer;
    job->model = p->whole;
    return TN_OK;
}

void passing_free(passing *p) {
    if (!p)
        return;
    decider_free(p->decider);
    tn_model_free(p->deciding);
    tn_model_free(p->joined);
    tn_model_free(p->other_front);
    model_parts_release(&p->parts);
    mem_free(p);
}

tn_status passing_finish_idle(tn_job *job) {
    tn_job_options *o = &job->options;
    o->data = NULL;
    o->training = o->validation = NULL;
    job->trains = false;
    TRY(measure_original(job, INFINITY));
    TRY(save_model(job, NULL));
    TRY(measure_saved(job));
    summary_end(job, summary_begin(job));
    return TN_OK;
}

static bool is_added_and_judged(output_role role) {
    return role == OUTPUT_FINAL || role == OUTPUT_INNER;
}

static bool is_decision(output_role role) {
    return role == OUTPUT_DECISION;
}

static json_t *list_outputs(const tn_job *job, bool (*has_role)(output_role role)) {
    const graph *g = job->passing->parts.front->graph;
    json_t *names = json_array();
    for (size_t i = 0; job->result.fidelity && i < g->outputs.count; i++)
        if (has_role(graph_output_role(g, i)))
            json_array_append_new(names, json_of_text(g->outputs.items[i]->name));
    return names;
}

static void add_outputs(tn_job *job, const char *heading, bool (*has_role)(output_role role)) {
    const graph *g = job->passing->parts.front->graph;
    text_table rows = {"ll"};
    size_t found = 0;
    for (size_t i = 0; job->result.fidelity && i < g->outputs.count; i++)
        if (has_role(graph_output_role(g, i)) && found++ < MOST_NAMED)
            TABLE_ROW(&rows, "", g->outputs.items[i]->name);
    if (!found)
        return;
    if (found > MOST_NAMED)
        TABLE_ROW(&rows, "",
                  phrase_format("and %zu more, which --json lists", found - MOST_NAMED).text);
    buffer_add_gap(&job->summary);
    SUMMARY_LINE(job, "%s", heading);
    buffer_add_table(&job->summary, &rows);
}

void summary_add_passing(tn_job *job) {
    const passing *p = job->passing;
    if (!p)
        return;
    buffer_add_findings(&job->summary, "Passed through, and not run from here on:", p->parts.starts,
                        p->parts.start_count);
    add_outputs(job, "Held to the original's choices, so that the outputs line up:", is_decision);
    if (p->choices)
        SUMMARY_LINE(
            job, "In use the model makes its own, of which %s differ. The drop leaves that out.",
            as_percent(changed_share(p)).text);
    add_outputs(job, "The layers before those are judged by the tensors that lead into them:",
                is_added_and_judged);
    buffer_add_layers(&job->summary, p->parts.back,
                      "Changed without data, and not measured:", p->changed, p->changed_count);
    if (p->parts.has_back_layers && !p->changed_count) {
        buffer_add_gap(&job->summary);
        SUMMARY_LINE(job, job->kind == JOB_COMPARE ? "The layers after those are not compared."
                                                   : "The layers after those stay as they are.");
    }
}

void put_passing(json_t *object, const tn_job *job) {
    const passing *p = job->passing;
    if (!p)
        return;
    json_t *entry = put_object(object, "passed_through");
    put_findings(entry, "nodes", p->parts.starts, p->parts.start_count);
    json_object_set_new(entry, "judged_tensors", list_outputs(job, is_added_and_judged));
    json_object_set_new(entry, "held_tensors", list_outputs(job, is_decision));
    put_number(entry, "changed_choices", changed_share(p));
    put_bool(entry, "has_unmeasured_layers", p->parts.has_back_layers);
    put_findings(entry, "unmeasured_weights", p->changed, p->changed_count);
}
