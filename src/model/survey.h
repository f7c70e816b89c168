/* What running and inspecting a model share. */
#ifndef MODEL_SURVEY_H
#define MODEL_SURVEY_H

#include "model/model.h"

/* Why thinnet cannot run the node, or NULL if it has the operator. */
const char *node_unsupported_reason(const node *n);

/* Fails, listing each unsupported operator type with its first node, if there are any. */
tn_status model_check_operators(const tn_model *model);

/* The first node that cannot be lowered at any usual size of the inputs, though thinnet has its
 * operator, or NULL. The message then says why. */
tn_status model_find_failing_node(const node **out, const tn_model *model);

/* Plans for the model's outputs, or with `training` for the gradients of their logits. They do not
 * read their inputs' data. */
tn_status model_new_plan_cache(plan_cache **out, tn_model *model, bool training);

/* A batch of tensors that have shapes but no usable data. A `batch_size` of 0 takes the file's,
 * or 1. `sample_shape`, which may be NULL, fills open sizes. Gives TN_END, with a message that says
 * which, if any stay open. */
tn_status model_sketch_inputs(tn_batch **out, const tn_model *model, int64_t batch_size,
                              const tn_shape *sample_shape);

#endif
