#include "data.h"

#include "console.h"
#include "inputs.h"
#include <stdlib.h>

enum {
    INFERENCE_BATCH = 256,
    /* The input elements of a default batch: sixteen photos of 224 by 224. */
    BATCH_ELEMENTS = 16 * 3 * 224 * 224,
    /* Normalization needs as many for its statistics. */
    LEAST_BATCH = 8
};

bool data_is_given(const call *c) {
    return given(c, FLAG_DATA) || given(c, FLAG_TRAIN) || given(c, FLAG_VAL) || given(c, FLAG_TEST);
}

size_t data_affordable_batch(const job *work, size_t most) {
    tn_shape sample, shape;
    bool has_sample = inputs_open_shape(work->call, work->model, &sample);
    size_t batch = most;
    for (size_t i = 0; i < tn_model_input_count(work->model); i++) {
        const tn_port *port = tn_model_input(work->model, i);
        size_t fitting = 2 * (size_t)LEAST_BATCH;
        /* Each token of a text stands for a long vector, as does whatever leaves its size open. */
        bool is_tokens = port->dtype == TN_INT64 || port->dtype == TN_INT32;
        if (!is_tokens && port_shape(port, 1, has_sample ? &sample : NULL, &shape))
            fitting = BATCH_ELEMENTS / MAX(tn_shape_count(&shape), 1);
        batch = MIN(batch, fitting);
    }
    return MAX(batch / LEAST_BATCH, 1) * LEAST_BATCH;
}

static tn_status load(const job *work, tn_loader_options options, tn_loader **loader) {
    tn_shape sample;
    if (given(work->call, FLAG_INPUT_SHAPE) && inputs_open_shape(work->call, work->model, &sample))
        options.input_shape = &sample;
    return tn_loader_new(loader, work->dataset, work->model, &options);
}

tn_status data_new_sampler(tn_loader **out, const job *work, tn_split split, size_t batch) {
    tn_loader_options options;
    tn_loader_options_init(&options, sizeof options);
    options.split = split;
    options.batch = batch;
    options.shuffle = true;
    options.seed = integer_or(work->call, FLAG_SEED, 0);
    return load(work, options, out);
}

static tn_status load_in_order(const job *work, tn_split split, tn_loader **loader) {
    const call *c = work->call;
    tn_loader_options options;
    tn_loader_options_init(&options, sizeof options);
    options.split = split;
    size_t affordable = data_affordable_batch(work, INFERENCE_BATCH);
    options.batch = integer_or(c, FLAG_BATCH, affordable);
    /* A training batch that is too large is the trainer's to refuse, as it knows one that fits. */
    if (!(c->command->bit & (EVAL | PREDICT)))
        options.batch = MIN(options.batch, affordable);
    return load(work, options, loader);
}

static tn_dataset_options dataset_options(const call *c) {
    tn_dataset_options options;
    tn_dataset_options_init(&options, sizeof options);
    options.train_path = text_or_null(c, FLAG_TRAIN);
    options.validation_path = text_or_null(c, FLAG_VAL);
    options.test_path = text_or_null(c, FLAG_TEST);
    options.label_column = text_or_null(c, FLAG_LABEL);
    options.ignored_columns = c->values[FLAG_IGNORE].texts;
    options.ignored_column_count = c->values[FLAG_IGNORE].text_count;
    return options;
}

outcome data_load_in_order(job *work, tn_split split, tn_loader **loader) {
    const call *c = work->call;
    if (c->command->bit == PREDICT && given(c, FLAG_IGNORE)) {
        tn_dataset_options options = dataset_options(c);
        tn_dataset_free(work->dataset);
        CHECK(tn_dataset_open_inputs_with(&work->dataset, work->context, c->operands + 1,
                                          c->operand_count - 1, &options));
    }
    return outcome_of(load_in_order(work, split, loader));
}

static tn_status open_for_scoring(job *work) {
    const call *c = work->call;
    tn_dataset_options options = dataset_options(c);
    const char *path = text_or_null(c, FLAG_DATA);
    tn_status status = tn_dataset_open(&work->dataset, work->context, path, &options);
    if (status != TN_OK)
        return status;
    work->scoring_split = tn_dataset_eval_split(work->dataset);
    return load_in_order(work, work->scoring_split, &work->scoring);
}

outcome data_open_for_scoring(job *work) {
    return outcome_of(open_for_scoring(work));
}

static bool opens_without_labels(job *work, const char *path) {
    tn_dataset_free(work->dataset);
    work->scoring_split = TN_SPLIT_TEST;
    tn_loader *trial = NULL;
    bool fits = tn_dataset_open_inputs(&work->dataset, work->context, &path, 1) == TN_OK &&
                load_in_order(work, work->scoring_split, &trial) == TN_OK;
    tn_loader_free(trial);
    return fits;
}

outcome data_open_for_calibration(job *work) {
    const call *c = work->call;
    const char *path = text_or_null(c, given(c, FLAG_TRAIN) ? FLAG_TRAIN : FLAG_DATA);
    tn_status status = open_for_scoring(work);
    if ((status != TN_ERROR_FORMAT && status != TN_ERROR_MISMATCH) || !path || given(c, FLAG_VAL) ||
        given(c, FLAG_TEST) || given(c, FLAG_LABEL))
        return outcome_of(status);
    char *cause = text_format("%s", tn_last_error());
    char *training = text_format("%s/train", path);
    /* Inputs alone would be read from the test split, which is only ever reported. */
    bool has_test = work->dataset && tn_dataset_sample_count(work->dataset, TN_SPLIT_TEST);
    bool opened =
        opens_without_labels(work, training) || (!has_test && opens_without_labels(work, path));
    if (!opened)
        console_error("%s", cause);
    else if (status == TN_ERROR_MISMATCH)
        console_warning("not scored: %s", cause);
    else
        console_warning("not scored: %s has no labels", path);
    free(training);
    free(cause);
    return opened ? DONE : FAILED;
}

outcome data_load_for_training(job *work, size_t batch) {
    const call *c = work->call;
    tn_loader_options options;
    tn_loader_options_init(&options, sizeof options);
    options.split = TN_SPLIT_TRAIN;
    options.batch = batch;
    options.shuffle = true;
    options.seed = integer_or(c, FLAG_SEED, 0);
    options.flip = given_as(c, FLAG_AUGMENT, "flip") || given_as(c, FLAG_AUGMENT, "flip,crop");
    options.random_crop =
        given_as(c, FLAG_AUGMENT, "crop") || given_as(c, FLAG_AUGMENT, "flip,crop");
    return outcome_of(load(work, options, &work->training));
}

static size_t skipped_by(const tn_loader *loader) {
    return loader ? tn_loader_skipped_count(loader) : 0;
}

size_t data_skipped_count(const job *work) {
    size_t tuned = skipped_by(work->training) + skipped_by(work->validation);
    size_t scored = skipped_by(work->scoring);
    /* Any other split that is scored is one that tuning has read too. */
    if (work->scoring_split == TN_SPLIT_TEST)
        return tuned + scored;
    return MAX(tuned, scored);
}

void data_warn_of_skipped(const job *work) {
    size_t count = data_skipped_count(work);
    if (count)
        console_warning("skipped %s that could not be read", as_count_of(count, "photo").text);
}

const char *split_name(tn_split split) {
    static const char *const names[] = {
        [TN_SPLIT_TRAIN] = "train", [TN_SPLIT_VALIDATION] = "validation", [TN_SPLIT_TEST] = "test"};
    return names[split];
}
