/* Whole jobs, as the command line runs them. Each chooses what the options leave open, changes the
 * model in place, writes it if asked to, and measures it against the original on samples that it
 * did not fit to.
 *
 * The resulting model stores how its data was prepared. The model, the data and the options'
 * own loaders must outlive the tn_job. */
#ifndef THINNET_JOB_H
#define THINNET_JOB_H

#include <thinnet/cluster.h>
#include <thinnet/compress.h>
#include <thinnet/lottery.h>
#include <thinnet/metric.h>
#include <thinnet/quantize.h>
#include <thinnet/refine.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tn_job tn_job;

typedef enum tn_stage {
    TN_STAGE_WORKING = 0,   /* Cancelling it leaves what `has_written` says, or a finished run. */
    TN_STAGE_TRAINING = 1,  /* Cancelling it leaves the checkpoint, if the options name one. */
    TN_STAGE_IMPROVING = 2, /* Cancelling it leaves the best model so far at `output`. */
    TN_STAGE_SAVING = 3     /* It cannot be cancelled. */
} tn_stage;

typedef struct tn_job_progress {
    tn_stage stage;
    const char
        *label;  /* Such as "calibrating" or "round 3". Each new one starts at a `done` of 0. */
    double done; /* From 0 to 1. */
    const tn_fit_progress *fit; /* After each event of tn_fit(), else NULL. */
    const char *news;           /* A line for the user, or NULL. */
    bool has_written;           /* Whether `output` holds a model of this job's. */
} tn_job_progress;

/* Any status but TN_OK, such as TN_CANCELLED, ends the job with that status. */
typedef tn_status (*tn_job_callback)(const tn_job_progress *progress, void *payload);

typedef struct tn_job_options {
    size_t size;

    /* Labels are optional: without them the original is the teacher. The set does not change. */
    const tn_dataset *data;
    /* Takes the place of its validation split with its own, or else with the one to report on. */
    const tn_dataset *validation_data;
    /* In place of its splits, for data that comes in batches. No samples are held out of these. */
    tn_loader *training, *validation;
    /* The share of the training samples to hold out where there is no validation split. Negative,
     * the default: as many as the job needs. With 0, figures may be of samples that it fitted. */
    double held_out;
    bool without_labels; /* Leaves the data's labels unread. */
    size_t batch;        /* 0, the default: suited to the model and the data. */
    bool flip, random_crop;
    const tn_shape *input_shape; /* These three are as in tn_loader_options. */
    uint64_t seed;

    tn_metric metric; /* Of the main output. */
    tn_metric_function metric_function;
    void *metric_payload;

    /* For jobs that train; those that do not read only the kind of loss. With neither epochs nor
     * steps a run has a length that suits the data. `validation` and `seed` are the job's. */
    const tn_trainer_options *trainer;
    const tn_fit_options *fit;
    bool without_training;

    const char *output; /* NULL writes nothing. A folder, for the lottery. */
    const tn_save_options *save;

    tn_job_callback callback;
    void *payload;
} tn_job_options;

TN_API void tn_job_options_init(tn_job_options *options, size_t size);

/* Unless the options give a learning rate or class weights, a run that ends worse than it began is
 * undone. For a pruning schedule it began with the same zeros made at once. */
TN_API tn_status tn_job_train(tn_job **out, tn_model *model, const tn_job_options *options);
/* The same with the caller's trainer, whose seed and losses take the place of the options'. */
TN_API tn_status tn_job_fit(tn_job **out, tn_trainer *trainer, const tn_job_options *options);
TN_API tn_status tn_job_prune(tn_job **out, tn_model *model, const tn_prune_options *method,
                              const tn_job_options *options);
TN_API tn_status tn_job_cluster(tn_job **out, tn_model *model, const tn_cluster_options *method,
                                const tn_job_options *options);

typedef struct tn_quantize_method {
    size_t size;
    const tn_quantize_options *quantizers;
    /* The drop above which the worst layers get more precision. Negative, the default: 1 point,
     * or no limit if `quantizers` gives any width. */
    double max_drop;
    /* Unless `max_drop` is given, a model whose activations are quantized keeps its quantizers, and
     * with TN_SCHEME_AUTO their ranges. */
    bool keep_quantizers;
    bool equalize, sensitivity, adaround, correct_biases; /* In this order; see refine.h. */
    int64_t adaround_iterations;                          /* 0: the default. */
    const char *encodings;                                /* A path for AIMET's file too. */
    /* Leaves the float weights under their quantizers. Else, given data, they are rounded with
     * error feedback and end on their grid. */
    bool round_to_nearest;
} tn_quantize_method;

TN_API void tn_quantize_method_init(tn_quantize_method *method, size_t size);
/* It trains only if `fit` gives epochs or steps. */
TN_API tn_status tn_job_quantize(tn_job **out, tn_model *model, const tn_quantize_method *method,
                                 const tn_job_options *options);

typedef struct tn_compress_method {
    size_t size;
    tn_goal goal;
    double max_drop;      /* Default 1. */
    double time_limit;    /* In seconds, for the whole job. Default 600. */
    double seconds_spent; /* Of that limit before the call, as on loading. */
    double effort;        /* 0, the default: what fills the time limit on the context's threads. */
} tn_compress_method;

TN_API void tn_compress_method_init(tn_compress_method *method, size_t size);
/* The weights of `model` stay, and the result has a model of its own. Each best one so far goes to
 * `output`. A search that is cancelled succeeds, and measures no more. Of the options' `fit`, it
 * reads `checkpoint` and `resume`, and a negative `checkpoint_every` keeps one only if cancelled.
 */
TN_API tn_status tn_job_compress(tn_job **out, tn_model *model, const tn_compress_method *method,
                                 const tn_job_options *options);

typedef struct tn_lottery_method {
    size_t size;
    const tn_lottery_options *lottery;
    int64_t rounds; /* Of pruning, after the dense round 0. Default 1. */
    /* With controls, they go to `output`, and the tickets to OUTPUT/tickets. */
    bool with_controls;
    tn_control control;
    const char *tickets; /* An earlier run's folder, in place of that one. */
} tn_lottery_method;

TN_API void tn_lottery_method_init(tn_lottery_method *method, size_t size);
/* The weights of `model` stay. The result is the last round's, or with controls its
 * control's: against round 0, or without labels
 * against `model`. */
TN_API tn_status tn_job_lottery(tn_job **out, tn_model *model, const tn_lottery_method *method,
                                const tn_job_options *options);

/* These two read the test split, else the validation split, else all the data. The first needs
 * labels. In the second, inputs and outputs go by their names, or else by their order. */
TN_API tn_status tn_job_evaluate(tn_job **out, tn_model *model, const tn_job_options *options);
TN_API tn_status tn_job_compare(tn_job **out, tn_model *original, tn_model *other,
                                const tn_job_options *options);

typedef struct tn_job_result {
    const char *summary; /* Printable lines for people. */
    const char *json;    /* One object, in ASCII. docs/cli.md has its keys. */
    tn_model *model;     /* It may be run, saved and cloned. */

    const tn_fidelity *fidelity; /* NULL if nothing was measured. */
    tn_metrics before, after;    /* Against the labels. */
    tn_fit_result fit;
    bool kept_start; /* Training did not beat it. */

    size_t raised_layer_count; /* Those that quantizing gave more precision. */
    const tn_finding *const *raised_layers;
    const tn_sensitivity *sensitivity; /* NULL unless it was asked for. */

    tn_compress_result search;
    size_t trial_count;
    const tn_trial *const *trials;
} tn_job_result;

/* It lasts as long as the job. */
TN_API const tn_job_result *tn_job_get_result(const tn_job *job);
/* A page about a job that changed a model: one file, with no scripts and nothing to fetch.
 * `command`, which may be NULL, is shown as the way to repeat it. */
TN_API tn_status tn_job_write_report(tn_job *job, const char *path, const char *command);
TN_API void tn_job_free(tn_job *job);

/* A loader without labels or shuffling over the split that jobs report on, for predicting. Its
 * preprocessing is found, and stored, as a job's is. It reads `batch` and `input_shape`. */
TN_API tn_status tn_loader_new_for_inference(tn_loader **out, const tn_dataset *dataset,
                                             tn_model *model, const tn_job_options *options);
/* The same for a model that other threads may be running. It never changes the model: where there
 * is something to store, it gives TN_OK and no loader. Then make the call above, with the model
 * alone. */
TN_API tn_status tn_loader_try_for_inference(tn_loader **out, const tn_dataset *dataset,
                                             const tn_model *model, const tn_job_options *options);

#ifdef __cplusplus
}
#endif

#endif
