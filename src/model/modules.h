/* The names that a model's author gave its layers. Exporters call a weight "onnx::MatMul_798" or
 * "val_54", but leave the name of its module in the nodes and tensors around it. */
#ifndef MODEL_MODULES_H
#define MODEL_MODULES_H

#include "model/model.h"
#include "query/usage.h"

/* Sets each parameter's `module`. */
tn_status model_find_modules(tn_model *model);

/* That of the node's weight, or else of its first parameter that has one; NULL if there is none. */
const char *node_module(const node *n, const edge_usage *usage);

/* What to show for the name of a weight or of its node: the module, unless the name is the author's
 * already. Patterns match the result. */
const char *readable_name(const tn_model *model, const char *name);

#endif
