/* Which initializers are parameters, and of what kind. docs/models.md has the rules. */
#ifndef MODEL_CLASSIFY_H
#define MODEL_CLASSIFY_H

#include "model/model.h"

/* Moves each initializer that should be a parameter into the store, in the order of their layers.
 */
tn_status model_adopt_parameters(tn_model *model);

/* See tn_model_mark_learned(). Anything else than such an initializer is left as it is. */
tn_status model_mark_learned(tn_model *model, edge *e);

void parameter_lock(parameter *p);
/* The `dense_reason` of a weight that a job has locked for as long as it runs. */
extern const char UNREACHED[];

#endif
