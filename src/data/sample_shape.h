/* The shape of one sample, for a model that leaves sizes open. */
#ifndef DATA_SAMPLE_SHAPE_H
#define DATA_SAMPLE_SHAPE_H

#include <thinnet/model.h>

/* As tn_model_sample_shape(), but false too where no size is open. */
bool model_open_shape(const tn_model *model, const tn_shape *asked, tn_shape *sample);

#endif
