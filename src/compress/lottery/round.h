/* One round: a ticket is trained, or its result is read from an earlier run's folder. */
#ifndef COMPRESS_LOTTERY_ROUND_H
#define COMPRESS_LOTTERY_ROUND_H

#include <thinnet/lottery.h>

#include "base/region.h"

typedef struct lottery_round {
    tn_round public; /* It owns the model. */
    region paths;
} lottery_round;

typedef struct round_order {
    const tn_lottery_options *lottery;
    const tn_model *start;
    tn_loader *loader;
    const tn_round_options *options; /* As the user gave them. */
    int64_t index;
    int64_t first_step;
    const char *control;     /* Its name, or NULL. */
    const tn_round *same_as; /* A round that has trained this very ticket, or NULL. */
    /* Above 0, `kept` gets a clone of the network at this step, if the run comes to it. */
    int64_t keep_step;
    tn_model **kept;
} round_order;

/* The round's model goes in as the ticket, and comes out trained. */
tn_status round_play(lottery_round *round, const round_order *order);
/* A model with the masks that the run being resumed had in this round, or NULL. A damaged file is
 * for round_play() to report. */
tn_status round_load_earlier(tn_model **out, const round_order *order);
void round_release(lottery_round *round);

#endif
