/* A nearest class mean classifier, which needs no training, for scoring a trunk's features. Each
 * sample is held against the means of the classes, and is left out of its own. */
#ifndef JOBS_NEAREST_MEAN_H
#define JOBS_NEAREST_MEAN_H

#include "jobs/grades.h"

/* Zeroed, it is empty. */
typedef struct feature_rows {
    float *values;
    size_t count, width, capacity;
} feature_rows;

/* Of a wide sample it keeps evenly spaced elements. */
tn_status feature_rows_add(feature_rows *rows, const tn_tensor *features, size_t samples);
void feature_rows_release(feature_rows *rows);

/* Fills `out` afresh. A sample that is alone in its class, or has a negative label, is not graded.
 */
tn_status grade_by_nearest_mean(grades *out, const feature_rows *rows, const int64_t *labels);

#endif
