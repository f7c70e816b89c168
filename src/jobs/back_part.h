/* What the back part of a model gets, which no data reaches (passing.h). Each of these does nothing
 * for a job without one. Else it also takes the patterns that speak only of the back part out of
 * the options, which are then the front part's. */
#ifndef JOBS_BACK_PART_H
#define JOBS_BACK_PART_H

#include "jobs/job.h"

/* Weights of 8 bits, unless the options give more or name the layer. NULL stands for defaults. */
tn_status quantize_back_part(tn_job *job, tn_quantize_options *options);
/* By magnitude. Channels all stay. */
tn_status prune_back_part(tn_job *job, tn_prune_options *options);
tn_status cluster_back_part(tn_job *job, tn_cluster_options *options);

#endif
