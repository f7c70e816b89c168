/* A batch that owns the elements of its tensors. */
#ifndef GRAPH_BATCH_H
#define GRAPH_BATCH_H

#include <thinnet/batch.h>

/* As tn_batch_set(), with a copy of the elements. Its memory serves the next copy of that name. */
tn_status batch_set_copy(tn_batch *batch, const char *name, const tn_tensor *tensor);
/* Copies each tensor behind the copy of that name, which may differ only along the first axis.
 * Makes `copy` if that is NULL. */
tn_status batch_append(tn_batch **copy, const tn_batch *more);
size_t batch_bytes(const tn_batch *batch);

#endif
