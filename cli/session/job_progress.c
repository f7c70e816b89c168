#include "session/job_progress.h"

#include "session/interrupt.h"
#include <inttypes.h>
#include <math.h>
#include <string.h>

enum {
    MOST_EPOCH_LINES = 20,
    BAR_UNITS = 10000
};

static phrase describe(const char *prefix, double loss, double accuracy) {
    if (isnan(accuracy))
        return phrase_format("%sloss %.4g", prefix, loss);
    return phrase_format("%sloss %.4f  accuracy %s", prefix, loss, as_percent(accuracy).text);
}

static void show_training(job_progress *view, const tn_fit_progress *now) {
    view->steps = now->step;
    if (view->resumed_steps < 0) {
        view->resumed_steps = now->step - (now->event == TN_FIT_STEP);
        view->bar.total = (uint64_t)MAX(now->steps - view->resumed_steps, 1);
    }
    bool has_rounds = view->arguments->command->bit == LOTTERY;
    bool ends_epoch =
        now->event == TN_FIT_EPOCH && !has_rounds &&
        (now->epoch % (now->epochs / MOST_EPOCH_LINES + 1) == 0 || now->step == now->steps);
    if (!ends_epoch && !progress_is_due(&view->bar))
        return;

    phrase epoch = phrase_format("epoch %" PRId64 "/%" PRId64, now->epoch, now->epochs);
    phrase sparsity = {""}, validation = {""};
    if (now->trainer->pruning || now->trainer->sparsity > 0)
        sparsity = phrase_format("  sparsity %.1f%%", 100 * now->trainer->sparsity);
    if (!ends_epoch) {
        phrase detail = phrase_format("%s%s", describe("", now->loss, NAN).text, sparsity.text);
        progress_show(&view->bar, (uint64_t)(now->step - view->resumed_steps),
                      has_rounds ? view->label.text : epoch.text, detail.text);
        return;
    }
    if (now->validation)
        validation = describe("  validation ", now->validation->loss, now->validation->accuracy);
    console_note("%s  %s%s%s", epoch.text, describe("", now->loss, now->accuracy).text,
                 sparsity.text, validation.text);
}

/* A signal that comes too late to stop long work waits until the model is saved. */
static void begin_stage(job_progress *view, const tn_job_progress *now) {
    progress_finish();
    view->stage = now->stage;
    view->label = phrase_format("%s", now->label);
    view->bar = progress_start(BAR_UNITS);
    view->resumed_steps = -1;
    if (now->stage == TN_STAGE_SAVING)
        interrupt_hold();
    else if (now->stage != TN_STAGE_WORKING)
        interrupt_defer();
    if (view->bar.width)
        console_status(now->label);
}

tn_status job_progress_show(const tn_job_progress *now, void *payload) {
    job_progress *view = payload;
    if (now->label && strcmp(now->label, view->label.text) != 0)
        begin_stage(view, now);
    view->has_written = now->has_written;
    if (now->has_written)
        interrupt_note_output();
    if (now->stage == TN_STAGE_SAVING && now->done == 1)
        interrupt_release(true);

    if (now->news)
        console_note("%s", now->news);
    else if (now->fit)
        show_training(view, now->fit);
    else if (now->done > 0 && progress_is_due(&view->bar))
        progress_show(&view->bar, (uint64_t)(now->done * BAR_UNITS), now->label, "");

    bool can_stop =
        now->fit || now->stage == TN_STAGE_IMPROVING || view->arguments->command->bit == LOTTERY;
    return can_stop && interrupt_is_pending() ? TN_CANCELLED : TN_OK;
}
