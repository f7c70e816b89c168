/* Holding a job's models against the original. */
#ifndef JOBS_MEASURE_H
#define JOBS_MEASURE_H

#include "jobs/job.h"

/* Tells the original's outputs apart by the loader's first samples. Release `all` whatever the
 * outcome. */
tn_status describe_outputs(outputs *all, const tn_job *job, tn_loader *loader, bool without_labels);

void reference_release(reference *r);
/* Opens `checked` on the validation split, or else on some of the fitted one. */
tn_status job_open_checks(reference **out, tn_job *job);
/* The same on about `samples` that the result is not reported on, as far as there are such. */
tn_status job_open_unreported(reference **out, tn_job *job, size_t samples);

/* Once the splits are cut: copies the original, and scores it on the split to report on. That
 * shows any fault of the data before the work. It keeps to the samples that `seconds` allow. */
tn_status measure_original(tn_job *job, double seconds);
/* After a run on the caller's batches with no validation data: some of those are what is left. */
tn_status measure_on_batches(tn_job *job);
/* Whether the labelled samples that choices go by clearly lack some of the model's classes. */
tn_status find_lacking_classes(bool *lacks, tn_job *job);
/* Fills `outcome`, the result's figures and the end of the history. The model is a whole one. */
tn_status measure_result(tn_job *job, tn_model *model);

/* With the margins that are reported. Release the result whatever the outcome. */
tn_status reference_compare(comparison *out, tn_job *job, reference *r, tn_model *model,
                            double seconds);

#endif
