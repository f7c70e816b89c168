/* What all parts of one search share: the data, the teacher, and the accounts of work and time. */
#ifndef SEARCH_SEARCH_H
#define SEARCH_SEARCH_H

#include "compress/search/course.h"
#include "compress/search/work.h"
#include "metrics/baseline.h"
#include "solve/sampling.h"
#include "train/teacher.h"

typedef struct search {
    tn_compress_options options; /* With a `calibration`. */
    tn_model *original;
    graph_map shapes; /* Of the original. Its inputs are of the usual size. */
    workload original_work;
    double original_time; /* In ONNX Runtime. */
    bool packs;           /* Whether candidates are meant to be packed. */
    uint64_t plain_bytes; /* Of the original. */

    tn_loader *training, *validation;
    size_t batch;
    outputs outputs;
    const output **taught; /* Those that its models learn from the original. */
    size_t taught_count;
    teacher *teacher;
    baseline held_out, trained_on;
    /* Nothing may then be fitted to the data, which would cost the classes that it lacks. */
    bool lacks_classes;

    double planned; /* Work. */
    double started, last_heard, longest_silence;
    tn_compress_result result;
    bool callback_failed;

    course now, settled; /* The second is as of the last trial. */
    tn_trial *trials;
    size_t trial_capacity, announced;
    tn_model *best; /* NULL while that is the original. */
    tn_model *base; /* The last trained model that held the budget, still in floats; or NULL. */
} search;

/* Release it whatever the outcome. */
tn_status search_init(search *s, const tn_model *model, tn_loader *training, tn_loader *validation,
                      const tn_compress_options *options);
void search_release(search *s);

/* Whether that model is written packed. Unless the options ask for that, ONNX Runtime must then
 * load it within twice the memory that the original takes. */
bool search_packs(const search *s, const tn_model *model);

/* Counts the work and calls back; `news` may be NULL. Gives TN_CANCELLED, with the ending set, when
 * the caller or the clock says stop. */
tn_status search_spend(search *s, double work, const tn_compress_progress *news);

static inline double search_work_left(const search *s) {
    return s->planned - s->now.spent;
}

static inline tn_status search_workload(workload *out, const search *s, const tn_model *model) {
    return workload_of(out, model, s->shapes.inputs);
}

/* As many calibration samples as the planned work affords a solver of that model. Its progress is
 * spent. */
tn_status search_sampling(sampling *out, search *s, const tn_model *model);

/* Moves the training loader to an epoch that it has not given yet. */
tn_status search_reshuffle(search *s);
/* The next training batch, across epochs. */
tn_status search_next_batch(search *s, const tn_batch **batch);

#endif
