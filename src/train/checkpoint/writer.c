#include "train/checkpoint/writer.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/path.h"
#include "base/shared_file.h"
#include "train/checkpoint/archive.h"
#include "train/trainer.h"

/* By default a crash costs a share of the time so far, and writing a smaller one. */
static const double LOST_SHARE = 0.25, WRITING_SHARE = 0.02;
static const double SHORTEST_PAUSE = 1, LONGEST_PAUSE = 300;

static tn_status move_aside(const checkpoint_writer *w, region *names) {
    const char *path;
    TRY(path_follow_links(&path, names, w->options->checkpoint));
    const char *old = region_format(names, "%s.old", path);
    if (!old)
        return TN_ERROR_MEMORY;
    struct stat existing;
    if (stat(old, &existing) == 0 && !(S_ISREG(existing.st_mode) && archive_is_at(old)))
        return FAIL(TN_ERROR_IO, "cannot move the checkpoint %s aside: %s is another kind of file",
                    path, old);
    if (rename(path, old) != 0)
        return FAIL(TN_ERROR_IO, "cannot move %s to %s: %s", path, old, strerror(errno));
    context_log(trainer_context(w->trainer), TN_LOG_WARNING,
                "this run did not resume from the checkpoint %s, which is kept as %s", path, old);
    return TN_OK;
}

static tn_status take_path(const checkpoint_writer *w) {
    const char *path = w->options->checkpoint;
    struct stat existing;
    if (stat(path, &existing) != 0 || !S_ISREG(existing.st_mode) || !existing.st_size)
        return TN_OK;
    if (!archive_is_at(path))
        return FAIL(TN_ERROR_IO, "%s is there already and is not a checkpoint; choose another name",
                    path);
    region names = {0};
    tn_status status = move_aside(w, &names);
    region_release(&names);
    return status;
}

tn_status checkpoint_writer_save(checkpoint_writer *w) {
    if (!w->options->checkpoint || !group_leads(trainer_context(w->trainer)))
        return TN_OK;
    double before = seconds_now();
    tn_status status = w->owns_file ? TN_OK : take_path(w);
    w->owns_file = status == TN_OK;
    if (status == TN_OK)
        status = checkpoint_write(w->options->checkpoint, &w->setup, w->trainer, w->loader, w->fit);
    double now = seconds_now();
    double pause = fmin(fmax(LOST_SHARE * (now - w->started), SHORTEST_PAUSE), LONGEST_PAUSE);
    w->due = now + fmax(pause, (now - before) / WRITING_SHARE);
    w->saved_step = w->trainer->state.step;
    return status;
}

static tn_status resume(checkpoint_writer *w) {
    const char *path = w->options->checkpoint;
    TRY(checkpoint_read(path, &w->setup, w->trainer, w->loader, w->fit));
    context_log(trainer_context(w->trainer), TN_LOG_NOTE,
                "going on from step %" PRId64 " of %" PRId64 ", in %s", w->fit->result.steps,
                w->fit->planned_steps, path);
    w->owns_file = true;
    w->saved_step = w->trainer->state.step;
    w->due = seconds_now() + SHORTEST_PAUSE;
    /* The logs may be other files now, which a second resume must know. */
    checkpoint_writer_save_if_due(w, w->trainer->logs.writes);
    return TN_OK;
}

tn_status checkpoint_writer_start(checkpoint_writer *w) {
    const tn_fit_options *o = w->options;
    if (!o->checkpoint)
        return TN_OK;
    describe_trainer(&w->setup, w->trainer);
    describe(&w->setup, "first step", "%" PRId64, w->trainer->state.step);
    describe(&w->setup, "first pruning step", "%" PRId64, w->trainer->pruner.options.begin_step);
    describe_start(&w->setup,
                   w->trainer->unsolved ? w->trainer->unsolved : w->trainer->state.model);
    describe_loader(&w->setup, "training data", w->loader);
    describe_fit(&w->setup, o);
    TRY(description_check(&w->setup));
    w->started = seconds_now();
    w->owns_file = o->overwrite;
    bool goes_on = false;
    if (o->resume)
        TRY(shared_file_exists(&goes_on, trainer_context(w->trainer), o->checkpoint));
    if (goes_on)
        return resume(w);
    if (o->resume && !o->overwrite)
        context_log(trainer_context(w->trainer), TN_LOG_NOTE,
                    "there is no checkpoint %s, so the run starts from its beginning",
                    o->checkpoint);
    /* This one proves the path before any work is done, and marks where the logs begin. */
    return o->checkpoint_every < 0 ? TN_OK : checkpoint_writer_save(w);
}

void checkpoint_writer_save_if_due(checkpoint_writer *w, bool at_any_step) {
    int64_t every = w->options->checkpoint_every, step = w->trainer->state.step;
    if (!w->options->checkpoint || every < 0)
        return;
    bool is_due = step != w->saved_step && (every ? step % every == 0 : seconds_now() >= w->due);
    if ((!is_due && !at_any_step) || checkpoint_writer_save(w) == TN_OK)
        return;
    if (!w->told_of_failure)
        context_log(trainer_context(w->trainer), TN_LOG_WARNING,
                    "%s; training goes on without that checkpoint", tn_last_error());
    w->told_of_failure = true;
}

void checkpoint_writer_release(checkpoint_writer *w) {
    description_release(&w->setup);
}
