/* What a model takes: the shape of a sample, and how data is prepared for it. */
#ifndef CLI_SESSION_MODEL_INPUTS_H
#define CLI_SESSION_MODEL_INPUTS_H

#include "arguments/command_line.h"

/* Stores the preprocessing flags, and the size of photos, in the model. */
outcome inputs_apply_flags(const command_line *c, tn_model *model);

/* One sample's shape, in the model's layout, for the inputs that leave sizes open: from
 * --input-shape, else from the size of photos that the model stores. False if neither says. */
bool inputs_open_shape(const command_line *c, const tn_model *model, tn_shape *sample);

/* The port's shape for a batch, with open sizes from `sample`, which may be NULL. False if any
 * stay open. */
bool port_shape(const tn_port *port, int64_t batch, const tn_shape *sample, tn_shape *shape);

#endif
