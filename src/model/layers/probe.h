/* Finds the shape and channel order of an inner tensor, and where a network's classifier begins. */
#ifndef MODEL_LAYERS_PROBE_H
#define MODEL_LAYERS_PROBE_H

#include "model/layers/network.h"

/* Works out the tensor's type and shape, writes them to the edge, and finds its channels. Sizes
 * that follow open sizes of the inputs stay open. */
tn_status probe_tensor(tail *out, const tn_model *model, edge *e);

/* The tensor that the classifier behind `output` reads, or `output` if it has no classifier. */
tn_status probe_classifier(edge **out, const graph *g, edge *output);

#endif
