/* The data flags, as a data set. */
#ifndef CLI_DATA_H
#define CLI_DATA_H

#include "job.h"

bool data_is_given(const call *c);
tn_dataset_options data_options(const call *c);
/* Fills `work->dataset`, if data is given. */
outcome data_open(job *work);

#endif
