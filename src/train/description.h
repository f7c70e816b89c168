/* How a run was set up, as lines of "name: value", to tell it from another. */
#ifndef TRAIN_DESCRIPTION_H
#define TRAIN_DESCRIPTION_H

#include <thinnet/fit.h>

#include "base/error.h"
#include "text/buffer.h"

struct pruner;

/* Zeroed, it is empty. Call description_check() once it is filled. */
typedef text_buffer description;

/* Of the operators and the parameters' shapes. */
uint32_t digest_network(const tn_model *model);

/* The name follows "its" in a message, and the value is short and on one line. It takes
 * the place of any that the name had. */
PRINTF_LIKE(3) void describe(description *d, const char *name, const char *format, ...);
/* What stays as it is while training: graph, losses, optimizer and pruning, but not the length. */
void describe_trainer(description *d, const tn_trainer *trainer);
/* The last of those alone. */
void describe_pruning(description *d, const struct pruner *p);
/* What training may change: values, masks, clusters, frozen parameters and penalties. */
void describe_start(description *d, const tn_model *model);
/* `role` is such as "training data". The loader may be NULL. */
void describe_loader(description *d, const char *role, const tn_loader *loader);
/* All but the length and the checkpoints. */
void describe_fit(description *d, const tn_fit_options *options);
tn_status description_check(const description *d);
void description_release(description *d);

/* The name that only a job's runs have. */
#define LED_BY_JOB "choice of data by a job"
/* The name that only runs on folded weights have. */
#define ON_FOLDED_WEIGHTS "folding of computed weights"
/* Likewise for runs that leave fixed tensors alone. */
#define WITH_FIXED_TENSORS "holding of fixed tensors"

/* Where that name's value starts, or NULL. */
const char *description_find(const description *d, const char *name);

/* TN_ERROR_MISMATCH for the first name that has another value in the `length` bytes of `earlier`.
 * Names that only one of them has do not count. */
tn_status description_compare(const description *now, const char *earlier, size_t length);

#endif
