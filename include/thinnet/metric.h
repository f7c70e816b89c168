/* How far a model is from its original. The jobs of job.h measure it. */
#ifndef THINNET_METRIC_H
#define THINNET_METRIC_H

#include <thinnet/batch.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Each is given with what one point of a drop is. Without labels the original's answers stand in
 * for them. */
typedef enum tn_metric {
    TN_METRIC_AUTO = 0,              /* Chosen for each output, from its values and the labels. */
    TN_METRIC_ACCURACY = 1,          /* A percentage point, as for the next two. */
    TN_METRIC_BALANCED_ACCURACY = 2, /* The mean of the classes' recalls. */
    TN_METRIC_F1 = 3,         /* The mean over classes or tags; of two classes, the second. */
    TN_METRIC_RMSE = 4,       /* A percent more error, in the target where it grows most. */
    TN_METRIC_COSINE = 5,     /* 0.01 of the mean cosine of pooled embeddings. */
    TN_METRIC_PERPLEXITY = 6, /* A percent more. */
    TN_METRIC_DETECTIONS = 7, /* A percentage point of the detections kept. */
    TN_METRIC_IOU = 8,        /* A percentage point of the masks' mean overlap. */
    TN_METRIC_SNR = 9,        /* Noise of a percent of the output's variance, or 20 dB. */
    TN_METRIC_CUSTOM = 10,    /* 0.01 of a tn_metric_function's mean. */
    TN_METRIC_SPECTRUM = 11   /* For sound: noise of a percent in its spectrogram's magnitudes. */
} tn_metric;

/* Writes a score for each of the batch's `samples`, higher being better. `outputs` are those of the
 * model that is scored, which is the original too in its turn. `batch` has the inputs and labels.
 */
typedef tn_status (*tn_metric_function)(const tn_batch *outputs, const tn_batch *original,
                                        const tn_batch *batch, double *scores, size_t samples,
                                        void *payload);

/* The root mean squared error of one target, and its growth in percent. */
typedef struct tn_target_error {
    double before, after, drop;
} tn_target_error;

/* A figure that does not apply is NaN. */
typedef struct tn_fidelity {
    const char *output;
    tn_metric metric;
    bool labelled;
    size_t samples;
    /* In points. On more data of the same kind, the drop is within drop + margin 39 times in 40.
     */
    double drop, margin;
    size_t not_finite;    /* The model's NaNs and infinities, with which drop + margin is 100. */
    double before, after; /* The metric of the original and of the model. */
    double agreement;     /* The share of the original's answers that stay. */
    size_t classes, missing_classes; /* The latter is 0 unless the data clearly lacks some. */
    size_t target_count;             /* Only for TN_METRIC_RMSE. */
    const tn_target_error *const *targets;
    /* A model's fidelity is that of the output that drops most, with a margin that covers all. */
    size_t output_count;
    const struct tn_fidelity *const *outputs;
} tn_fidelity;

#ifdef __cplusplus
}
#endif
#endif
