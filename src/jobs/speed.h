/* The estimate of speed in ONNX Runtime that a job gives, from the cost model of that runtime. */
#ifndef JOBS_SPEED_H
#define JOBS_SPEED_H

#include "jobs/job.h"

/* Keeps the shapes of the first batch that it is shown, for a model that leaves sizes open. */
tn_status speed_note_example(tn_job *job, const tn_batch *batch);
/* Fills `end->call`. Where the model's shapes cannot be told, its time stays 0. */
tn_status speed_estimate(milestone *end, const tn_job *job, const tn_model *model);

/* These need both ends of the job's history. */
phrase speed_describe(const tn_job *job);
void put_speed(json_t *object, const tn_job *job);

#endif
