/* How large an output's values are, so that losses and estimates treat all outputs alike. */
#ifndef METRICS_SCALE_H
#define METRICS_SCALE_H

#include "metrics/sample.h"

/* Fills `variance`, and `weights` in `memory`, once the output's kind and loss are known. */
tn_status measure_variance(output *o, const tn_model *model, const answers *a, region *memory);
/* Fills `sharpness`. */
tn_status measure_sharpness(output *o, const answers *a);

#endif
