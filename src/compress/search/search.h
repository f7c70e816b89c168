/* What all parts of one search share: the data, the teacher, and the accounts of work and time. */
#ifndef SEARCH_SEARCH_H
#define SEARCH_SEARCH_H

#include <thinnet/compress.h>

#include "compress/search/cost.h"
#include "metrics/baseline.h"
#include "train/teacher.h"

/* Surer than a report's margin, as the search picks the luckiest of its trials. */
static const confidence SEARCH_CONFIDENCE = {2.5, true};

typedef struct search {
    tn_compress_options options;
    tn_model *original;
    cost original_cost;
    tn_loader *training, *validation;
    tn_batch *shapes; /* Of a training batch's inputs, with no elements. */
    tn_shape sample;  /* Of the first input, if it leaves sizes open; else its rank is 0. */
    size_t batch;
    uint64_t epoch; /* The next that training will draw from. */
    outputs outputs;
    const output **taught; /* Those that its models learn from the original. */
    size_t taught_count;
    teacher *teacher;
    baseline held_out, trained_on;
    /* Nothing may then be fitted to the data, which would cost the classes that it lacks. */
    bool lacks_classes;

    double planned, spent; /* Work, in the seconds of cost.h. */
    double started, expected_back, longest_silence;
    tn_compress_result result;
    bool callback_failed;

    double inflation;
    tn_model *best;
    double best_cost; /* Bytes or seconds. */
} search;

/* Release it whatever the outcome. */
tn_status search_init(search *s, const tn_model *model, tn_loader *training, tn_loader *validation,
                      const tn_compress_options *options);
void search_release(search *s);

/* Counts the work and calls back; `news` may be NULL. Gives TN_CANCELLED, with the ending set, when
 * the caller or the clock says stop. */
tn_status search_spend(search *s, double work, const tn_compress_progress *news);
/* The same before work that cannot be broken off. It is not begun if, at the pace so far, it would
 * end too late. */
tn_status search_spend_ahead(search *s, double work);

static inline double search_work_left(const search *s) {
    return s->planned - s->spent;
}

/* Moves the training loader to an epoch that it has not given yet. */
tn_status search_reshuffle(search *s);
/* The next training batch, across epochs. */
tn_status search_next_batch(search *s, const tn_batch **batch);

#endif
