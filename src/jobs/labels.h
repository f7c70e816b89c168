/* Whether the data's labels are the model's, and in its order. */
#ifndef JOBS_LABELS_H
#define JOBS_LABELS_H

#include "jobs/data_survey.h"

/* Whether the job is to pass over the labels, should the model prove to be at chance on them. */
bool classes_may_be_foreign(const data_survey *survey);

/* Once the preprocessing is settled. Fills `is_untrained` and `labels`, and may set
 * `without_labels`. It fails for classes in another order, unless the job only measures. */
tn_status check_labels(data_survey *survey);

#endif
