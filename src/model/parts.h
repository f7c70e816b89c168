/* A model in two parts (query/cut.h), each a model of its own. The front one runs, and whatever is
 * done to it keeps its outputs, so the two can be joined again by their names. */
#ifndef MODEL_PARTS_H
#define MODEL_PARTS_H

#include <thinnet/inspect.h>

#include "model/model.h"

typedef struct model_parts {
    tn_model *front, *back; /* Both are NULL if the model needs no cut. */
    bool has_front_layers, has_back_layers;
    /* The nodes at which the back part starts, and why. */
    const tn_finding *const *starts;
    size_t start_count;
    region memory;
} model_parts;

/* `at_decisions` is as for graph_find_cut(). Release the parts whatever the outcome. */
tn_status model_split(model_parts *out, const tn_model *model, bool at_decisions);
void model_parts_release(model_parts *parts);

/* The front part of `model` that gives what `like` gives, which is that of another model. TN_END if
 * it has none. */
tn_status model_front_like(tn_model **out, const tn_model *model, const tn_model *like);

/* Gives the edge a parameter like that of another model's. */
tn_status model_copy_parameter(tn_model *model, edge *e, parameter *source);

/* Makes a model with the ports of `whole` from its parts as they are now. */
tn_status model_join(tn_model **out, const tn_model *whole, const tn_model *front,
                     const tn_model *back);

#endif
