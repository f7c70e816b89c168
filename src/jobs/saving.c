#include "jobs/saving.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/group.h"
#include "jobs/measure.h"
#include "jobs/passing.h"

/* Work without training is worth a second try at saving once it has taken this long. */
static const double COSTLY_SECONDS = 60;

/* By rank 0's answer, as only it writes. */
static bool is_device_or_pipe(const tn_job *job) {
    struct stat file;
    bool is_special = stat(job->options.output, &file) == 0 && !S_ISREG(file.st_mode);
    return group_follow(job->context, TOPIC_FILE, TN_OK, &is_special, sizeof is_special) != TN_OK ||
           is_special;
}

static tn_status save_whole(tn_job *job, const tn_model *model, const char *path) {
    tn_model *whole;
    TRY(job_whole_of(&whole, job, (tn_model *)model));
    return tn_model_save(whole, path, &job->save);
}

bool save_interim(tn_job *job, const tn_model *model) {
    bool is_saved = job->options.output && !is_device_or_pipe(job) &&
                    save_whole(job, model, job->options.output) == TN_OK;
    job->progress.has_written |= is_saved;
    return is_saved;
}

/* The temporary folder is often on another disk. */
static void save_elsewhere(tn_job *job) {
    const char *temporary = getenv("TMPDIR");
    char *folder = region_format(&job->memory, "%s/thinnet-XXXXXX",
                                 temporary && *temporary ? temporary : "/tmp");
    if (!folder || !mkdtemp(folder))
        return;
    const char *path = region_format(&job->memory, "%s/rescued.onnx", folder);
    if (path && save_whole(job, job->model, path) == TN_OK)
        JOB_WARN(job, "so that the work is not lost, the model was written to %s", path);
    else
        rmdir(folder);
}

static tn_status write_files(tn_job *job, const char *encodings) {
    tn_status status = save_whole(job, job->model, job->options.output);
    const history *past = &job->history;
    if (status == TN_ERROR_IO && (past->steps || seconds_now() - past->started > COSTLY_SECONDS)) {
        const char *cause = region_copy_text(&job->memory, tn_last_error());
        save_elsewhere(job);
        return cause ? FAIL(status, "%s", cause) : status;
    }
    TRY(status);
    job->progress.has_written = true;
    status = encodings ? tn_model_save_encodings(job->model, encodings) : TN_OK;
    return status == TN_OK ? TN_OK
                           : FAIL_WITHIN(status, "the model was written, but not its encodings");
}

tn_status save_model(tn_job *job, const char *encodings) {
    if (!job->options.output)
        return encodings ? tn_model_save_encodings(job->model, encodings) : TN_OK;
    if (job->kind != JOB_QUANTIZE && !job->save.simulation && tn_model_quantizer_count(job->model))
        if (tn_model_fold_batch_norm(job->model) != TN_OK)
            JOB_WARN(job, "batch norm is not folded: %s", tn_last_error());
    (void)job_begin_stage(job, TN_STAGE_SAVING, "saving");
    TRY(write_files(job, encodings));
    (void)job_advance(job, 1);
    return TN_OK;
}

tn_status measure_saved(tn_job *job) {
    if (job->options.output && !is_device_or_pipe(job))
        TRY(tn_model_load(&job->written, job->context, job->options.output));
    tn_model *whole = job->written;
    TRY(whole ? TN_OK : job_whole_of(&whole, job, job->model));
    tn_status status = measure_result(job, whole);
    if (status != TN_OK && status != TN_CANCELLED && job->options.output)
        return FAIL_WITHIN(status, "the model was written, but not measured");
    if (!job->written)
        job->history.after.figures.bytes = 0; /* Those of the file that it came from. */
    return status;
}
