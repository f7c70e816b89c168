/* What a job has done, kept for its summary and its report. */
#ifndef JOBS_HISTORY_H
#define JOBS_HISTORY_H

#include <thinnet/compress.h>
#include <thinnet/fit.h>
#include <thinnet/inspect.h>

#include "model/runtime_rates.h"
#include "onnx/needs.h"
#include "text/phrase.h"

enum {
    CURVE_POINTS = 200
};

/* Means over some steps. What is not known is NaN. */
typedef struct moment {
    double step, loss, accuracy, sparsity;
} moment;

/* However long the run, this keeps to its size by merging neighbours. */
typedef struct curve {
    moment points[CURVE_POINTS];
    size_t count;
    uint64_t stride, gathered; /* The moments in a full point, and those in the last one. */
} curve;

typedef enum attempt_kind {
    ATTEMPT_KEPT,     /* A candidate within the budget, or a lottery ticket. */
    ATTEMPT_REJECTED, /* Beyond the budget. */
    ATTEMPT_CONTROL,  /* A lottery's. */
    ATTEMPT_CHOSEN
} attempt_kind;

/* A model that a search or a lottery came by. */
typedef struct attempt {
    phrase label;
    attempt_kind kind;
    tn_metrics metrics;
    uint64_t bytes;
    double remaining; /* The share of the weights that is left. */
    double speedup;   /* As estimated; 0 unless speed is the goal. */
    double drop;      /* Of a search's trial, with its margin. */
} attempt;

/* How good and how large a model is. A figure that is not known, or does not apply, is NaN. */
typedef struct figures {
    tn_metrics metrics;
    double sparsity, selected_sparsity;
    uint64_t bytes; /* 0 if it is in no file. */
} figures;

/* One call in ONNX Runtime, as model/runtime_cost.h prices it. */
typedef struct priced_call {
    double seconds; /* 0 if it is not known. */
    runtime_work work;
    int64_t batch, tokens;
    bool decodes, has_vnni;
} priced_call;

/* The model at one end of the job. */
typedef struct milestone {
    figures figures;
    tn_inspection *structure; /* NULL if it could not be worked out. */
    priced_call call;
} milestone;

typedef struct history {
    double started, working_seconds;
    milestone before, after;
    runtime_needs needs;           /* Of the result's file. */
    tn_batch *example;             /* The shapes of a batch of the data, or NULL. */
    uint64_t steps, resumed_steps; /* The latter are a checkpoint's, and in no curve. */
    curve training, validation;
    attempt *attempts;
    size_t attempt_count, attempt_capacity;
    /* Of a search. */
    double max_drop;
    tn_path_point *path;
    size_t path_count, path_capacity;
} history;

void history_release(history *past);

/* `input_shape` may be NULL. */
void history_mark(milestone *end, tn_model *model, const tn_shape *input_shape,
                  const figures *found);

/* To be called for each event of each tn_fit(); steps count on from one call to the next. */
void history_add_progress(history *past, const tn_fit_progress *now);
void history_add_step(history *past, double loss, double accuracy, double sparsity);
tn_status history_add_attempt(history *past, const attempt *tried);
tn_status history_set_path(history *past, const tn_path_point *path, size_t count);

#endif
