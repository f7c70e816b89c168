/* The files that a call writes. */
#ifndef CLI_OUTPUT_H
#define CLI_OUTPUT_H

#include "job.h"

/* Fails unless each flag that NAMES_OUTPUT can be written, and is no other file of the call. */
outcome output_check(const call *c);
/* The same for a loaded model's external data. */
outcome output_check_model(const call *c, const tn_model *model);

tn_save_options output_save_options(const call *c);
/* Saves the job's model and replaces it with what the file gives back. */
outcome output_save_model(job *work);

#endif
