/* A model's scores, computed once for each sample. Samples are known by a hash of their elements,
 * so this works with any loader, in any order, and under augmentation. Those whose scores are
 * of another size than the first ones' are computed each time. */
#ifndef SEARCH_ORACLE_H
#define SEARCH_ORACLE_H

#include "compress/search/heads.h"

typedef struct oracle {
    const tn_model *model;
    const heads *heads;
    plan_cache *plans;
    uint64_t *keys; /* An open-addressed table; 0 marks a free slot. */
    uint32_t *row_of_slot;
    float *rows;
    size_t slots, row_count, most_rows;

    float *answer; /* For the last batch if it was recalled, a head after the other. */
    size_t answer_capacity, samples;
    plan *ran; /* With the scores of the last batch if that needed the model, else NULL. */
} oracle;

/* Remembers up to `samples`, as memory allows. Release it whatever the outcome. */
tn_status oracle_init(oracle *o, const tn_model *model, const heads *all, size_t samples);
void oracle_release(oracle *o);

tn_status oracle_ask(oracle *o, const tn_batch *batch);

/* For the batch that was asked last, laid out as the head's tensor. */
const float *oracle_scores(const oracle *o, const head *h, size_t *count);

#endif
