/* Recognizes tensors that were designed and not learned, such as filter banks and a detector's
 * grids, so that they are neither trained nor compressed. */
#ifndef MODEL_FIXED_H
#define MODEL_FIXED_H

#include "model/model.h"

/* For a model just read, with its masks and clusters: fixes what its values and its place in the
 * graph show to be designed. A tensor with either constraint is taken as learned, and with
 * `own_file` so is a quantized one, since thinnet's files list those that are not. */
tn_status model_find_fixed(tn_model *model, bool own_file);

/* Freezes it and keeps it dense. `reason` must be a constant. */
void parameter_fix(parameter *p, const char *reason);

bool model_has_fixed(const tn_model *model);
/* Takes them all for learned again, for a run that began so. Trainers stay valid. */
tn_status model_unfix(tn_model *model);

#endif
