/* A oneDNN primitive that runs on one thread, on plain pointers and on our scratch. */
#ifndef CPU_DNNL_OPERATION_H
#define CPU_DNNL_OPERATION_H

#include <thinnet/status.h>

#include "cpu/dnnl/version.h"

enum {
    MOST_ARGUMENTS = 4
};

/* Starts zeroed, and needs operation_release() even after a failure. */
typedef struct operation {
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    dnnl_primitive_desc_t description;
    dnnl_primitive_t primitive; /* NULL if there is nothing to run. */
    dnnl_exec_arg_t arguments[MOST_ARGUMENTS];
    size_t scratch_bytes;
} operation;

/* Succeeds with no primitive if oneDNN has no tuned kernel for the problem. */
tn_status operation_init(operation *self, const problem *what);
/* The copy between weights with the strides of `what` and in the order that `user` chose: to that
 * order if it reads them, from it if it computes their gradient. No primitive if they agree. */
tn_status operation_init_reorder(operation *self, const operation *user, const problem *what);
void operation_release(operation *self);

/* Of the weights, in the order that the operation has chosen. */
size_t operation_weight_bytes(const operation *self);

/* A reorder has no second input. */
dnnl_status_t operation_run(const operation *self, const void *first, const void *second,
                            void *output, void *scratch);

/* Writes the calling thread's message, if that is a failure. */
tn_status operation_status(dnnl_status_t status);

#endif
