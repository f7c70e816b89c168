/* The search for the smallest or the fastest model within a budget of accuracy. */
#ifndef THINNET_COMPRESS_H
#define THINNET_COMPRESS_H

#include <thinnet/loss.h>
#include <thinnet/metric.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum tn_goal {
    TN_GOAL_SIZE = 0, /* Of the file; see the result's `packed`. */
    TN_GOAL_SPEED = 1 /* In ONNX Runtime on a CPU, by a cost model. */
} tn_goal;

/* A model that the search has made and scored. */
typedef struct tn_trial {
    size_t index;     /* From 0, which is the original. */
    double channels;  /* The share of the original's weights that removing channels has left. */
    double remaining; /* The share that pruning has left of the original's weights, in all. */
    double bits;      /* The mean over those weights; a float has 32. */
    bool integer;     /* Whether activations are quantized too. */
    uint64_t bytes;   /* As it would be written; see the result's `packed`. */
    double speedup;   /* Over the original, by the cost model. */
    /* On the validation samples. The loss is NaN if they have no labels. */
    tn_metrics metrics;
    /* In the units of `max_drop`. The trial is within the budget if drop + margin is. */
    double drop, margin;
    /* What `drop` leaves out as the original's advantage on samples that it was trained on. */
    double inflation;
    bool within_budget;
    bool is_best;     /* So far. */
    tn_metric metric; /* Of the drop. */
} tn_trial;

/* A candidate that needs no training, as it is estimated. */
typedef struct tn_path_point {
    double drop;    /* With its margin. */
    uint64_t bytes; /* For TN_GOAL_SIZE; else 0. */
    double speedup; /* For TN_GOAL_SPEED; else NaN. */
} tn_path_point;

typedef struct tn_compress_progress {
    double done;   /* The share of the planned work. The search may end before 1. */
    int64_t steps; /* Of training, in all. */
    /* Of the step that was taken just now, or NULL. */
    const tn_metrics *batch;
    double sparsity;       /* Of the model that took it. */
    const tn_trial *trial; /* Scored just now, or NULL. */
    const tn_model *
        best; /* With a trial: the best so far, or NULL if that is the original or a later trial. */
    bool packed;               /* As in the result. */
    const tn_path_point *path; /* By rising drop. Empty until a candidate has been checked. */
    size_t path_count;
} tn_compress_progress;

/* Comes after each batch. TN_CANCELLED ends the search with the best model so far; any other
 * status but TN_OK makes it fail. */
typedef tn_status (*tn_compress_callback)(const tn_compress_progress *progress, void *payload);

typedef struct tn_compress_options {
    size_t size;
    tn_goal goal;
    /* In the points of tn_metric. It holds for each output. Default 1. */
    double max_drop;
    tn_loss_kind loss; /* Of the main output. */
    /* Set it if the original was trained on the validation samples, as it is likely to have been
     * where they were cut from its training data. */
    bool validation_was_seen;

    /* Scales the work, which is counted and not timed. 1, the default, is about seven
     * minutes of one core. */
    double effort;
    double time_limit; /* In seconds. Only cuts the search short; 0, the default, never does. */
    uint64_t seed;

    tn_compress_callback callback;
    void *payload;

    tn_metric metric; /* Of the main output. */
    tn_metric_function metric_function;
    void *metric_payload;

    /* The samples that layers are solved on. NULL takes the training loader's. */
    tn_loader *calibration;
    /* Counts the bytes of packed files, however much memory those take to load. */
    bool packed;
    /* A file for the state of the search, which is kept after each trial. May be NULL. */
    const char *checkpoint;
    bool checkpoint_only_when_cancelled;
    bool resume; /* Goes on from it, if it is there. The effort and the time limit may differ. */
} tn_compress_options;

typedef enum tn_compress_ending {
    TN_COMPRESS_FINISHED = 0,
    TN_COMPRESS_OUT_OF_TIME = 1,
    TN_COMPRESS_CANCELLED = 2
} tn_compress_ending;

typedef struct tn_compress_result {
    tn_compress_ending ending;
    int64_t steps;
    size_t trials;
    size_t best; /* That trial's index. 0: no better model was within the budget. */
    /* If there were too few validation samples to show that any model holds the budget: as many as
     * would do. Nothing was tried then. A job that cuts them off itself counts all the samples. */
    uint64_t samples_needed;
    /* Whether to save it packed: if that was asked for, or for the size of a model so small that
     * ONNX Runtime then loads it in at most twice the original's memory. */
    bool packed;
    uint64_t reserved[2];
} tn_compress_result;

TN_API void tn_compress_options_init(tn_compress_options *options, size_t size);

/* Removes channels, prunes and quantizes copies of `model`, and fine-tunes them with it as their
 * teacher. `out` gets the best one that is within the budget, or else a plain copy. Frozen
 * parameters do not train. Both loaders should shuffle, since only as many validation samples are
 * read as the effort affords; their positions change. `result` may be NULL. */
TN_API tn_status tn_compress(tn_model **out, const tn_model *model, tn_loader *training,
                             tn_loader *validation, const tn_compress_options *options,
                             tn_compress_result *result);

#ifdef __cplusplus
}
#endif
#endif
