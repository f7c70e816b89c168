/* The ranks of a job. Every exchange between them begins with a meeting, which is of one size
 * whatever its topic. A rank that has failed or gone another way thus meets the others all the
 * same, and each gets an error where it would else wait forever.
 *
 * Without other ranks, all of these do what a job of one would. */
#ifndef BASE_GROUP_H
#define BASE_GROUP_H

#include <thinnet/ranks.h>

#include "base/context.h"

enum {
    NOTE_BYTES = 96
};

typedef enum topic {
    TOPIC_JOIN,
    TOPIC_LEAVE,
    TOPIC_CALLER,
    TOPIC_FILE,
    TOPIC_BATCH,
    TOPIC_FORWARD,
    TOPIC_MODEL,
    TOPIC_BACKWARD,
    TOPIC_SCORE,
    TOPIC_PROGRESS,
    TOPIC_STATISTICS,
    TOPIC_SOLUTION
} topic;

/* Gives the context its group, if the options ask for one, and settles its thread count. */
tn_status group_join(tn_context *context, const tn_context_options *options);
void group_free(tn_context *context);

static inline bool group_leads(const tn_context *context) {
    return context->ranks.rank == 0;
}

/* Gives the status and error of the first rank whose own is not TN_OK. */
tn_status group_agree(const tn_context *context, topic about, tn_status status);
/* The same, and hands each rank's `note` to all. Needs a group. */
tn_status group_meet(const tn_context *context, topic about, tn_status status, const void *note,
                     size_t bytes);
/* From the last meeting, aligned for any number. */
const void *group_note(const tn_context *context, int rank);
/* A meeting after which all have rank 0's `note`. */
tn_status group_follow(const tn_context *context, topic about, tn_status status, void *note,
                       size_t bytes);

/* Only after a meeting that went well. All ranks must then go through with the same ones. */
tn_status group_broadcast(const tn_context *context, void *data, size_t bytes);
tn_status group_broadcast_from(const tn_context *context, int rank, void *data, size_t bytes);
tn_status sum_over_ranks(const tn_context *context, float *values, size_t count);
/* The same for gradients, while the backward pass goes on. */
tn_status group_start_sum(const tn_context *context, float *values, size_t count);
tn_status group_advance(const tn_context *context, bool wait);
/* For the record of tn_ranks. */
void group_count_step(const tn_context *context, uint64_t bytes, uint64_t buckets);

#endif
