/* Running a graph. A plan has three lifetimes: prepared weights, which all shapes share
 * (ir/prepared.h); a schedule for each set of input shapes, which all callers share (schedule.h);
 * and the run state of one caller, which is what a `plan` is. */
#ifndef PLAN_PLAN_H
#define PLAN_PLAN_H

#include <thinnet/batch.h>

#include "backend/store.h"

/* A tensor that the caller reads after the forward pass.
 *
 * Where the file fixes a batch of 1, an output, the scores behind it and a differentiated tap have
 * the samples along their first axis, which is new unless the file has it. Any other tap keeps the
 * file's axes, with the samples along one of them. */
typedef struct tap {
    const edge *edge;
    bool differentiated; /* The caller then writes the loss's gradient for it. */
    bool unquantized;    /* As it is before its own quantizer, for calibration. */
    bool any_order;      /* Its axes may come in any order, which saves a transposed copy. */
    bool as_exported;    /* At the file's own batch size, it never gets a new axis. */
} tap;

/* What a family of plans computes. Nodes that no tap needs are left out, and so are inputs. */
typedef struct plan_spec {
    const graph *graph;
    const tap *taps;
    size_t tap_count;
    /* Inner tensors that the batch brings under their names, as a tap would give them, so that
     * what makes them is left out. A file that fixes its batch size must then be run at it. */
    const edge *const *starts;
    size_t start_count;
    bool training; /* Has a backward pass, and batch norm may use the batch's statistics. */
    bool dropout;
    bool fixed_statistics; /* Batch norm uses its running statistics even while training. */
    bool as_runtime;   /* Computes what ONNX Runtime would of the saved file. Not for training. */
    bool without_data; /* Only to be looked at: the shapes that the data decides are guessed. */
} plan_spec;

typedef struct plan plan;

/* The schedules for one spec, and the run states that are not in use. */
typedef struct plan_cache plan_cache;

/* Copies the spec with its lists. The graph must not change while the cache lives. */
tn_status plan_cache_new(plan_cache **out, backend *device, const plan_spec *spec);
void plan_cache_free(plan_cache *cache);
/* Gives the arenas back, with the last pass's tensors. The next plan to run takes one again. */
void plan_cache_release_arena(plan_cache *cache);

/* The plan for the types and shapes of `inputs` and for the parameters as they are now. A hit
 * allocates nothing, and the arena is not taken until a plan runs. The plan lasts until the next
 * call.
 *
 * Where the data decides a shape, this already runs the part of the graph that computes it. The
 * plan is then good only for these very inputs, and a `random_key` of 0. */
tn_status plan_cache_get(plan **out, plan_cache *cache, const tn_batch *inputs);
/* The same for a forward pass with another key. */
tn_status plan_cache_get_keyed(plan **out, plan_cache *cache, const tn_batch *inputs,
                               uint64_t random_key);
/* Like the first, for many threads at once, while the model stays as it is. Each has its plan to
 * itself until it gives it back. */
tn_status plan_cache_borrow(plan **out, plan_cache *cache, const tn_batch *inputs);
void plan_give_back(plan *p);

/* Whether the plan still fits the model: no mask or quantizer has changed, nothing was frozen or
 * thawed, and no parameter that it takes for a constant was written. */
bool plan_is_current(const plan *p);

/* Copies the inputs in. `random_key` drives dropout and the random operators. */
tn_status plan_forward(plan *p, const tn_batch *inputs, uint64_t random_key);
/* In the file's layout, with data from plan_forward() until the next pass of any kind begins. */
const tn_tensor *plan_tap(const plan *p, size_t index);
/* Shaped like the tap. To be filled whole between the forward and the backward pass. */
float *plan_tap_gradient(const plan *p, size_t index);
/* At most once after each forward pass. Overwrites the gradient of each parameter that gets one,
 * which must have had store_begin_training(). */
tn_status plan_backward(plan *p);
/* The same, with a call for each parameter as soon as its gradient is whole, and one with NULL
 * after each kernel. */
typedef void gradient_watcher(const parameter *written, void *payload);
tn_status plan_backward_watched(plan *p, gradient_watcher *watch, void *payload);
bool plan_moves_statistics(const plan *p);
/* Moves the running statistics of batch norms towards those of the last forward pass. */
tn_status plan_update_statistics(plan *p);

/* Why a parameter that trains gets no gradient from this plan, or NULL if it gets one. */
const char *plan_missing_gradient(const plan *p, const parameter *wanted);

/* The arena, the schedule and its prepared weights. */
size_t plan_bytes(const plan *p);

/* The kernel of each step in turn; NULL past the end. */
const char *plan_kernel_name(const plan *p, size_t index);

#endif
