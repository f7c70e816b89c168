/* The table through which plans and optimizers reach a device. */
#ifndef BACKEND_BACKEND_H
#define BACKEND_BACKEND_H

#include "base/lock.h"
#include "ops/layers/integer.h"

/* What runs one instruction. All that can be worked out from shapes, patterns and constant inputs
 * is done before: `run` allocates nothing, and leaves `state` as it is. A kernel may point to its
 * instruction's `params` and to prepared weights, but to nothing else of the program. */
typedef struct kernel {
    const char *name; /* A static string, such as "sparse_conv_avx2". */
    tn_status (*run)(const kernel_call *call);
    void *state;
    void (*destroy)(void *state); /* May be NULL. */
    size_t state_bytes;           /* For the estimate of memory; without prepared weights. */
    /* Of the scratch that all kernels share. Weights that train are packed there on each run. */
    size_t scratch_bytes;
} kernel;

/* What the passes ask of whoever will run their program. */
typedef struct program_target {
    /* The cost model: whether a convolution with a pattern beats the dense one. */
    bool (*prefers_sparse)(const struct program_target *self, const conv_params *conv,
                           bool training);
    /* Whether prim_conv_grads beats the two primitives that it stands for. */
    bool (*joins_gradients)(const struct program_target *self, const conv_params *conv);
    /* Whether prim_integer_conv has a kernel for it, with or without a residual. */
    bool (*takes_integers)(const struct program_target *self, const integer_conv_params *conv,
                           bool residual);
} program_target;

struct update_job;
typedef struct backend backend;

struct backend {
    program_target target; /* First, so that the two share an address. */
    int threads;
    weight_cache weights;
    /* Held while a schedule is made or freed, and for a moment while a call finds its own. */
    lock compiling, bookkeeping;
    struct timesheet *timesheet; /* Owned. While there is one, each kernel's time goes into it. */
    struct decider *decider; /* Borrowed, or NULL: see plan/decider.h. A model's clones share it. */
    void (*destroy)(backend *self);

    /* Tensor memory, aligned to a cache line. Failures behave as in base/memory.h. `release`
     * also takes what mem_alloc_aligned() gave. */
    void *(*allocate)(backend *self, size_t bytes);
    void (*release)(backend *self, void *buffer);
    void (*upload)(backend *self, void *buffer, const void *host, size_t bytes);

    /* These bracket calls to `prepare`, `run` and `update`, to set up and restore the thread's
     * settings. They do not nest. */
    void (*enter)(backend *self);
    void (*leave)(backend *self);

    /* Fills a zeroed `out` with the best kernel. One for a plan that trains need not serve several
     * threads at once. On failure there is nothing to destroy. */
    tn_status (*prepare)(backend *self, kernel *out, const instruction *what, bool training);
    /* One step of a built-in optimizer on many parameters. */
    void (*update)(backend *self, const struct update_job *jobs, size_t count);
    /* The most multiply-adds a second, of floats or of bytes. It is bracketed as `run` is. */
    double (*measure_peak)(backend *self, bool integers);
};

#endif
