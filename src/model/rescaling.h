/* Tells which range of pixels a model expects, from what it does to its input before any layer. */
#ifndef MODEL_RESCALING_H
#define MODEL_RESCALING_H

#include "model/model.h"

typedef enum pixel_range {
    PIXELS_UNKNOWN,
    PIXELS_TO_ONE, /* It takes off a mean and divides by a deviation that suit 0 to 1. */
    PIXELS_TO_255  /* It scales them down, or takes off a mean that suits those. */
} pixel_range;

tn_status model_pixel_range(pixel_range *out, const tn_model *model, size_t input);

#endif
