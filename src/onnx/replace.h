/* Replacing a model and its external data, so that the path holds one whole model at every moment,
 * whoever else writes to it and wherever a kill falls. */
#ifndef ONNX_REPLACE_H
#define ONNX_REPLACE_H

#include "base/atomic_file.h"

/* Writes the model, and its large tensors to `data` unless that is NULL. It may be called twice. */
typedef tn_status (*model_writer)(atomic_file *model, atomic_file *data, void *payload);

/* With `external`, the data ends up in PATH.data. */
tn_status replace_model(const char *path, bool external, model_writer writer, void *payload);

#endif
