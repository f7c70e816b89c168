/* Pruning of single weights, blocks or whole channels: by magnitude, or from samples with a refit.
 * The zeros meet the target unless that would erase a layer, ties go to the lower index, and masks
 * only shrink. Frozen weights are pruned too. */
#ifndef THINNET_PRUNE_H
#define THINNET_PRUNE_H

#include <thinnet/data.h>
#include <thinnet/inspect.h>
#include <thinnet/optimizer.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum tn_prune_schedule {
    /* s = sparsity + (initial_sparsity - sparsity) * (1 - progress)^power */
    TN_PRUNE_POLYNOMIAL = 0,
    TN_PRUNE_CONSTANT = 1, /* All at once, at `begin_step`. */
    TN_PRUNE_CUSTOM = 2
} tn_prune_schedule;

typedef enum tn_prune_scope {
    TN_PRUNE_PER_LAYER = 0,
    /* One threshold for all the tensors. If that would nearly empty one of them, magnitudes are
     * measured against each tensor's norm instead. */
    TN_PRUNE_GLOBAL = 1,
    /* The default. Global where weights are pruned at once from samples, and else per layer. */
    TN_PRUNE_SCOPE_AUTO = 2
} tn_prune_scope;

/* Inputs and outputs are a layer's channels, however its file lays the weights out. */
typedef enum tn_prune_pattern {
    TN_PRUNE_UNSTRUCTURED = 0,
    TN_PRUNE_BLOCKS = 1, /* `block_outputs` by `block_inputs` weights go together. */
    TN_PRUNE_N_OF_M = 2, /* Keeps `n` of every `m` inputs, whatever `sparsity` says. */
    /* Removes channels, so that shapes shrink; see channels.h. Sparsities are then shares of each
     * group's channels. This edits the graph, but the trainer that does it stays valid. */
    TN_PRUNE_CHANNELS = 3
} tn_prune_pattern;

/* A final sparsity for what `glob` matches, which it selects as an `include` pattern would. */
typedef struct tn_prune_target {
    const char *glob;
    double sparsity;
} tn_prune_target;

typedef struct tn_prune_options {
    size_t size;
    double sparsity; /* The share of zeros in the selected tensors, in [0, 1). Default 0.5. */
    tn_prune_scope scope;

    /* Weights with no `dense_reason` are selected. These shell patterns, on a
     * parameter's or its layer's name, add and remove others. Where both kinds match, the one
     * with more literal characters wins, and `exclude` wins a tie. Each must match something. */
    const char *const *include;
    size_t include_count;
    const char *const *exclude;
    size_t exclude_count;

    /* Steps are the trainer's, from 0. Masks change before `begin_step`, every `frequency` steps
     * after it, and before `end_step`, which reaches `sparsity`. */
    tn_prune_schedule schedule;
    double initial_sparsity; /* Default 0. */
    int64_t begin_step;      /* Negative, the default: the trainer's next step. */
    int64_t end_step;        /* Negative, the default: 60% of the way to the run's end. */
    int64_t frequency;       /* 0, the default: suited to the span. */
    double power;            /* Default 3. */
    /* Gives the sparsity, at most the final one, for pruning steps before `end_step`. Given, it
     * makes the schedule TN_PRUNE_CUSTOM. */
    tn_schedule_function schedule_function;
    void *schedule_payload;

    /* These take the place of `sparsity`, and of the global threshold, where they match. The
     * schedule leads to the highest of all the targets, and the others keep in proportion. */
    const tn_prune_target *targets;
    size_t target_count;

    tn_prune_pattern pattern;
    int block_outputs, block_inputs; /* Default 1 by 4. */
    int n, m;                        /* Default 2 of 4. */

    /* For channels. A group that loses some keeps a multiple of this many. Default 8. */
    int channel_multiple;
    /* With samples, what goes is chosen by the error that it would leave, and the rest is refitted.
     * For weights, a schedule makes only its first cut so. It must last until the schedule ends,
     * and cannot be the loader that training draws from. */
    tn_loader *calibration;
    /* One sample's shape, for an input that leaves sizes open. NULL tries some usual ones. */
    const tn_shape *input_shape;

    /* Selects embedding tables too. Their zeros make a packed file smaller, but save no time. */
    bool embeddings;
} tn_prune_options;

TN_API void tn_prune_options_init(tn_prune_options *options, size_t size);

/* Prunes at once, with no schedule. tn_trainer_prune() does it while training. */
TN_API tn_status tn_model_prune(tn_model *model, const tn_prune_options *options);

typedef struct tn_selected_tensor {
    const char *name;
    size_t count, zeros;
    float threshold; /* The least magnitude that is not zero; 0 if there is none. */
} tn_selected_tensor;

/* The tensors that some options select, as they were when this was made. */
typedef struct tn_selection {
    double sparsity; /* The share of exact zeros among their elements. */
    size_t tensor_count;
    const tn_selected_tensor *const *tensors;
    size_t left_dense_count; /* The other weights. */
    const tn_finding *const *left_dense;
} tn_selection;

TN_API tn_status tn_selection_new(tn_selection **out, const tn_model *model,
                                  const tn_prune_options *options);
TN_API void tn_selection_free(tn_selection *selection);

#ifdef __cplusplus
}
#endif
#endif
