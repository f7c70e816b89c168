#include "compress/lottery/files.h"

#include <math.h>
#include <string.h>

#include <jansson.h>

#include <thinnet/snapshot.h>

#include "base/options.h"
#include "text/json.h"

enum {
    FORMAT_VERSION = 1
};

static double figure_at(const json_t *object, const char *key) {
    const json_t *figure = json_object_get(object, key);
    return json_is_number(figure) ? json_number_value(figure) : NAN;
}

static json_t *json_of_result(const tn_fit_result *done) {
    const tn_metrics *best = &done->best;
    return json_pack("{sI sI sb sI sI so so so so}", "steps", (json_int_t)done->steps, "epochs",
                     (json_int_t)done->epochs, "stopped_early", done->stopped_early, "best_step",
                     (json_int_t)done->best_step, "samples", (json_int_t)best->samples, "loss",
                     json_of_number(best->loss), "accuracy", json_of_number(best->accuracy),
                     "mean_absolute_error", json_of_number(best->mean_absolute_error),
                     "root_mean_squared_error", json_of_number(best->root_mean_squared_error));
}

static tn_status read_result(tn_fit_result *done, json_t *result) {
    json_int_t steps, epochs, best_step, samples;
    int stopped_early;
    if (json_unpack(result, "{sI sI sb sI sI}", "steps", &steps, "epochs", &epochs, "stopped_early",
                    &stopped_early, "best_step", &best_step, "samples", &samples) != 0)
        return FAIL(TN_ERROR_FORMAT, "it is not the result of a round");
    tn_metrics best = {(uint64_t)samples, figure_at(result, "loss"), figure_at(result, "accuracy"),
                       figure_at(result, "mean_absolute_error"),
                       figure_at(result, "root_mean_squared_error")};
    *done = (tn_fit_result){steps, epochs, stopped_early, best_step, best};
    return TN_OK;
}

static tn_status set_entry(tn_model *model, const description *setup, const tn_fit_result *done) {
    json_t *entry = json_pack("{si ss so}", "version", FORMAT_VERSION, "setup", setup->text,
                              "result", done ? json_of_result(done) : json_null());
    region memory = {0};
    size_t length = entry ? json_dumpb(entry, NULL, 0, JSON_COMPACT) : 0;
    char *text = region_alloc(&memory, length + 1, 1);
    tn_status status = text && length && json_dumpb(entry, text, length, JSON_COMPACT) == length
                           ? tn_model_set_metadata(model, LOTTERY_KEY, text)
                           : FAIL(TN_ERROR_MEMORY, "out of memory while writing metadata");
    region_release(&memory);
    json_decref(entry);
    return status;
}

tn_status lottery_file_write(tn_model *model, const char *path, const description *setup,
                             const tn_fit_result *done, const tn_save_options *options) {
    tn_save_options save;
    tn_save_options_init(&save, sizeof save);
    TRY(options_read(&save, sizeof save, options, "tn_save_options"));
    save.simulation = true; /* Later rounds may go on from this file. */
    TRY(set_entry(model, setup, done));
    tn_status status = tn_model_save(model, path, &save);
    tn_status cleared = tn_model_set_metadata(model, LOTTERY_KEY, NULL);
    return status == TN_OK ? cleared : status;
}

static tn_status check_entry(json_t *entry, const description *setup) {
    json_int_t version = json_integer_value(json_object_get(entry, "version"));
    if (version < 1)
        return FAIL(TN_ERROR_MISMATCH, "no lottery wrote it");
    if (version > FORMAT_VERSION)
        return FAIL(TN_ERROR_UNSUPPORTED, "a newer thinnet than %s wrote it", tn_version());
    const char *theirs = json_string_value(json_object_get(entry, "setup"));
    if (!theirs)
        return FAIL(TN_ERROR_FORMAT, "its metadata \"%s\" has no \"setup\"", LOTTERY_KEY);
    tn_status status = description_compare(setup, theirs, strlen(theirs));
    return status == TN_OK ? TN_OK : FAIL_WITHIN(status, "it is of another lottery");
}

tn_status model_take_parameters(tn_model *model, const tn_model *from) {
    tn_snapshot *snapshot;
    TRY(tn_snapshot_new(&snapshot, from));
    tn_status status = tn_model_restore(model, snapshot);
    tn_snapshot_free(snapshot);
    return status;
}

tn_status lottery_file_read(tn_model *model, tn_context *context, const char *path,
                            const description *setup, tn_fit_result *done) {
    tn_model *saved;
    TRY(tn_model_load(&saved, context, path));
    const char *text = tn_model_metadata(saved, LOTTERY_KEY);
    json_t *entry = text ? json_loads(text, JSON_REJECT_DUPLICATES, NULL) : NULL;
    tn_status status = check_entry(entry, setup);
    if (status == TN_OK && done)
        status = read_result(done, json_object_get(entry, "result"));
    if (status == TN_OK && model)
        status = model_take_parameters(model, saved);
    json_decref(entry);
    tn_model_free(saved);
    return status == TN_OK ? TN_OK : FAIL_WITHIN(status, "%s", path);
}
