#include "train/variables.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "model/constraints.h"

tn_status variables_init(variables *all, tn_model *model) {
    size_t count = model->store.count;
    *all = (variables){.model = model,
                       .items = mem_alloc(count, sizeof *all->items),
                       .jobs = mem_alloc(2 * count, sizeof *all->jobs)};
    if (!all->items || !all->jobs)
        return TN_ERROR_MEMORY;
    for (; all->count < count; all->count++)
        all->items[all->count].parameter = model->store.items[all->count];
    return TN_OK;
}

void variables_release(variables *all) {
    mem_free(all->items);
    mem_free(all->jobs);
    if (all->spare)
        all->model->backend->release(all->model->backend, all->spare);
    *all = (variables){0};
}

variable *variables_find(const variables *all, const parameter *wanted) {
    variable *v = all->items;
    while (v->parameter != wanted)
        v++;
    return v;
}

void variables_run_jobs(variables *all) {
    if (!all->job_count)
        return;
    backend *device = all->model->backend;
    device->enter(device);
    device->update(device, all->jobs, all->job_count);
    device->leave(device);
    all->job_count = 0;
}

tn_status variables_reserve_spare(variables *all, size_t count) {
    if (all->spare && all->spare_count >= count)
        return TN_OK;
    backend *device = all->model->backend;
    device->release(device, all->spare);
    all->spare = device->allocate(device, count * sizeof *all->spare);
    all->spare_count = count;
    return all->spare ? TN_OK : TN_ERROR_MEMORY;
}

static update_job *add_job(variables *all, update_rule rule, const variable *v, float *array,
                           update_sums *sums) {
    update_job *job = &all->jobs[all->job_count++];
    *job = (update_job){
        .rule = rule, .count = v->parameter->info.survivors, .values = array, .sums = sums};
    return job;
}

tn_status variables_check_values(variables *all) {
    FOR_EACH_VARIABLE (v, all)
        TRY(model_renew_codebook(all->model, v->parameter));
    FOR_EACH_VARIABLE (v, all) {
        parameter *p = v->parameter;
        /* Statistics move on every step, and only after it has proved sound. */
        bool trusted = p->info.kind == TN_PARAMETER_STATISTIC && isfinite(v->values.magnitudes);
        if (v->measured && (trusted || v->measured_version == p->version))
            continue;
        add_job(all, UPDATE_MEASURE, v, (float *)p->values, &v->values);
        v->measured = true;
        v->measured_version = p->version;
    }
    variables_run_jobs(all);
    FOR_EACH_VARIABLE (v, all) {
        /* A frozen tensor may hold infinities on purpose, as an attention mask does. */
        double sum = v->values.magnitudes;
        if (isnan(sum) || (isinf(sum) && parameter_trains(v->parameter)))
            return FAIL(TN_ERROR_NUMERIC, "parameter \"%s\" holds a NaN or an infinity",
                        v->parameter->info.name);
    }
    return TN_OK;
}

double variables_penalty(const variables *all) {
    double penalty = 0;
    FOR_EACH_VARIABLE (v, all) {
        const tn_parameter_info *info = &v->parameter->info;
        if (parameter_trains(v->parameter) && (info->l1 != 0 || info->l2 != 0))
            penalty += info->l1 * v->values.magnitudes + info->l2 * v->values.squares;
    }
    return penalty;
}

double variables_measure_gradients(variables *all) {
    FOR_EACH_VARIABLE (v, all)
        if (variable_moves(v))
            add_job(all, UPDATE_MEASURE, v, v->parameter->gradient, &v->gradient);
    variables_run_jobs(all);
    double squares = 0;
    FOR_EACH_VARIABLE (v, all)
        if (variable_moves(v))
            squares += v->gradient.squares;
    return sqrt(squares);
}

static void add_blend(variables *all, variable *v, double keep, const float *other, double share) {
    update_job *job = add_job(all, UPDATE_BLEND, v, v->parameter->gradient, &v->gradient);
    job->keep = (float)keep;
    job->gradient = other;
    job->gradient_scale = (float)share;
}

void variables_scale_gradients(variables *all, double factor) {
    FOR_EACH_VARIABLE (v, all)
        if (variable_moves(v))
            add_blend(all, v, factor, v->parameter->gradient, 0);
    variables_run_jobs(all);
}

tn_status variables_save_gradients(variables *all) {
    size_t total = 0;
    FOR_EACH_VARIABLE (v, all)
        if (variable_moves(v))
            total += v->parameter->info.survivors;
    TRY(variables_reserve_spare(all, total));
    float *saved = all->spare;
    FOR_EACH_VARIABLE (v, all)
        if (variable_moves(v)) {
            memcpy(saved, v->parameter->gradient, v->parameter->info.survivors * sizeof *saved);
            saved += v->parameter->info.survivors;
        }
    return TN_OK;
}

void variables_blend_gradients(variables *all, double share) {
    const float *saved = all->spare;
    FOR_EACH_VARIABLE (v, all)
        if (variable_moves(v)) {
            add_blend(all, v, 1 - share, saved, share);
            saved += v->parameter->info.survivors;
        }
    variables_run_jobs(all);
}
