/* Finds whether arrays that were padded to one length may lose that padding. */
#ifndef JOBS_PADDING_CHECK_H
#define JOBS_PADDING_CHECK_H

#include "jobs/data_survey.h"

/* Sets the job's `trims_padding` if the model answers a sample alike with its padding and without.
 * One that pools over all places, or reads backwards, does not. */
tn_status check_padding(const data_survey *survey);

#endif
