/* The parts of the report. Each adds nothing where the run has nothing to show. */
#ifndef JOBS_REPORT_SECTIONS_H
#define JOBS_REPORT_SECTIONS_H

#include "jobs/job.h"
#include "jobs/report/html.h"

void section_style(text_buffer *page);
void section_summary(text_buffer *page, const tn_job *job);
/* Accuracy against size, or a lottery's curve. */
void section_attempts(text_buffer *page, const tn_job *job);
void section_training(text_buffer *page, const history *past);
/* Measures sensitivity on the job's data. */
void section_layers(text_buffer *page, tn_job *job);

#endif
