/* Finds sizes at which a model runs, and gives the shapes and computed sizes of its tensors there.
 * Channels are the same at any size, so the open ones only have to fit the model. */
#ifndef CHANNELS_SKETCH_H
#define CHANNELS_SKETCH_H

#include "model/model.h"

/* Both arrays are by edge index. */
typedef struct sketch {
    region memory;
    tn_tensor *tensors;
    tn_tensor *resized; /* The shapes alone, for other open sizes; NULL unless asked for. */
} sketch;

/* `sample_shape` may be NULL. Release the sketch whatever the outcome. */
tn_status sketch_init(sketch *s, const tn_model *model, const tn_shape *sample_shape, bool twice);
void sketch_release(sketch *s);

#endif
