/* What jobs say at their end: lines for people, and JSON for programs. */
#ifndef JOBS_SUMMARY_H
#define JOBS_SUMMARY_H

#include "jobs/job.h"
#include "text/table.h"

#define SUMMARY_LINE(job, ...) buffer_add_line(&(job)->summary, __VA_ARGS__)

/* Such as "0.40 ± 0.55 points". */
phrase as_drop(const tn_fidelity *f);
/* Such as "10,000 test samples". */
phrase as_scored_samples(const tn_job *job);
/* The sentence that a summary and a report lead with. */
phrase as_verdict(const tn_job *job);

/* A row for each figure, with a column for each end. */
void add_figure_rows(text_table *rows, const tn_job *job, bool with_after);
void put_figures(json_t *object, const figures *found);
void put_fidelity(json_t *object, const tn_fidelity *f);

/* The verdict, with a row for each output and each target where there are several. */
void summary_add_fidelity(tn_job *job);
/* How the data was read. */
void summary_add_inputs(tn_job *job);
/* All that a job which changes one model has in common, in the summary and in the object. */
json_t *summary_begin(tn_job *job);
/* Adds what every job's object has, and takes it. */
void summary_end(tn_job *job, json_t *result);

#endif
