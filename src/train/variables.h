/* What a trainer knows of each parameter, and the passes over all their gradients. */
#ifndef TRAIN_VARIABLES_H
#define TRAIN_VARIABLES_H

#include "backend/update.h"
#include "model/model.h"

typedef struct variable {
    parameter *parameter;
    update_sums values, gradient;
    update_sums unread[2]; /* Of latent values and centroids. */
    bool measured;         /* Whether `values` are the sums of `measured_version`. */
    uint64_t measured_version;
    bool has_gradient;
    bool warned;
    int64_t updates; /* Since the optimizer was reset. */
    bool surveyed;   /* Whether the next two are known. */
    double scale;    /* The size of its values at the first of those; see rate.h. */
    bool fresh;      /* Whether those values looked untrained. */
} variable;

/* In the store's order. */
typedef struct variables {
    tn_model *model;
    variable *items;
    size_t count;
    update_job *jobs; /* Room for two each. */
    size_t job_count;
    float *spare;
    size_t spare_count;
} variables;

#define FOR_EACH_VARIABLE(v, all)                                                                  \
    for (variable * (v) = (all)->items; (v) < (all)->items + (all)->count; (v)++)

/* Whether the next update moves it. */
static inline bool variable_moves(const variable *v) {
    return v->has_gradient && parameter_trains(v->parameter);
}

tn_status variables_init(variables *all, tn_model *model);
void variables_release(variables *all);
/* For a parameter of the model. */
variable *variables_find(const variables *all, const parameter *wanted);

/* Runs the jobs that were put in `jobs`, and empties it. */
void variables_run_jobs(variables *all);
/* Makes `spare` hold at least `count` floats. It does not keep its contents. */
tn_status variables_reserve_spare(variables *all, size_t count);

/* Sums the values that were written since they were last summed, and fails if one is not finite. */
tn_status variables_check_values(variables *all);
double variables_penalty(const variables *all);

/* Gives the norm over all the gradients. */
double variables_measure_gradients(variables *all);
void variables_scale_gradients(variables *all, double factor);
/* Around a backward pass: the first sets the gradients of the moving variables aside, and the
 * second mixes `share` of those into the new ones. Both must find the same variables moving. */
tn_status variables_save_gradients(variables *all);
void variables_blend_gradients(variables *all, double share);

#endif
