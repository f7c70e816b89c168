#include "metrics/metric.h"

#include "base/checked.h"
#include "base/error.h"

static const struct {
    const char *name, *title;
    const metric *functions;
} metrics[] = {
    [TN_METRIC_AUTO] = {"auto", "quality", &metric_classes},
    [TN_METRIC_ACCURACY] = {"accuracy", "accuracy", &metric_classes},
    [TN_METRIC_BALANCED_ACCURACY] = {"balanced-accuracy", "balanced accuracy", &metric_classes},
    [TN_METRIC_F1] = {"f1", "F1", &metric_classes},
    [TN_METRIC_RMSE] = {"rmse", "error (RMS)", &metric_error},
    [TN_METRIC_COSINE] = {"cosine", "cosine", &metric_cosine},
    [TN_METRIC_PERPLEXITY] = {"perplexity", "perplexity", &metric_perplexity},
    [TN_METRIC_DETECTIONS] = {"detections", "detections kept", &metric_detections},
    [TN_METRIC_IOU] = {"iou", "overlap (IoU)", &metric_classes},
    [TN_METRIC_SNR] = {"snr", "signal to noise", &metric_error},
    [TN_METRIC_SPECTRUM] = {"spectrum", "signal to noise in the spectrum", &metric_spectrum},
    /* It reads whole batches, not one output's samples. */
    [TN_METRIC_CUSTOM] = {"custom", "the custom metric", NULL},
};

const char *metric_name(tn_metric name) {
    return (size_t)name < COUNT_OF(metrics) ? metrics[name].name : NULL;
}

const char *metric_title(tn_metric name) {
    return metrics[name].title;
}

tn_status metric_check(tn_metric name, tn_metric_function function) {
    if (!metric_name(name))
        return FAIL(TN_ERROR_ARGUMENT, "unknown metric %d", name);
    if (function ? name != TN_METRIC_AUTO && name != TN_METRIC_CUSTOM : name == TN_METRIC_CUSTOM)
        return FAIL(TN_ERROR_ARGUMENT,
                    "a custom metric needs `metric_function`, and no other takes one");
    return TN_OK;
}

const metric *metric_for(tn_metric name) {
    return metrics[name].functions;
}
