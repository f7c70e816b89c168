/* Which weights a round removes. */
#ifndef COMPRESS_LOTTERY_CUTS_H
#define COMPRESS_LOTTERY_CUTS_H

#include <thinnet/lottery.h>

#include "model/model.h"

typedef enum cut_kind {
    CUT_NEVER,
    CUT_NOT_ASKED_FOR, /* An embedding table. */
    CUT_AT_RATE,
    CUT_AT_OUTPUT_RATE
} cut_kind;

/* It holds for any clone of the model. */
typedef struct cuts {
    cut_kind *kinds; /* In the store's order. */
    double rate, output_rate;
    tn_prune_scope scope;
} cuts;

/* Release them whatever this returns. */
tn_status cuts_init(cuts *c, const tn_model *model, const tn_lottery_options *options);
void cuts_release(cuts *c);

bool cuts_lack_embeddings(const cuts *c, const tn_model *model);
/* Takes in the embedding tables if `next`, a later round than `model`, has pruned one of them. */
void cuts_follow(cuts *c, const tn_model *model, const tn_model *next);

/* Removes the rates' share of the survivors, those of least magnitude. */
tn_status cuts_apply(const cuts *c, tn_model *model);
/* The share of the selected weights that survive. */
double cuts_remaining(const cuts *c, const tn_model *model);

#endif
