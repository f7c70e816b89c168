/* The weights in branches that no sample takes. No figure of a job shows what becomes of them. */
#ifndef JOBS_BRANCHES_H
#define JOBS_BRANCHES_H

#include "jobs/data_survey.h"

/* Lists them in the job, and warns. */
tn_status find_unreached_weights(const data_survey *survey);

/* Keeps their channels, and keeps them from being pruned by default, until they are unlocked. */
void lock_unreached_weights(const tn_job *job, tn_model *model);
/* `model` may be a clone of the one that was locked, or NULL. */
tn_status unlock_unreached_weights(tn_model *model);

#endif
