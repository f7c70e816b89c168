#include "session/job_request.h"

#include "arguments/shell_quoting.h"
#include "session/data_options.h"
#include "session/interrupt.h"
#include "session/output_files.h"
#include "session/ranks.h"
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

bool tuning_is_skipped(const command_line *c) {
    if (c->command->bit == QUANTIZE && !given(c, FLAG_EPOCHS) && !given(c, FLAG_STEPS))
        return true;
    return integer_or(c, FLAG_EPOCHS, 1) == 0 || integer_or(c, FLAG_STEPS, 1) == 0;
}

static outcome check_flags(const command_line *c) {
    if (tuning_is_skipped(c))
        TRY(refuse_idle_traits(c, TRAINS, "when no step is taken"));
    else if (!given(c, FLAG_DATA) && !given(c, FLAG_TRAIN))
        return REFUSE("%s needs --data PATH or --train PATH, unless --epochs is 0",
                      c->command->name);
    if (!data_is_given(c))
        TRY(refuse_idle_traits(c, READS_DATA, "without data"));
    return training_check_flags(c);
}

static outcome drop_masks(tn_model *model) {
    bool any = false;
    for (size_t i = 0; i < tn_model_parameter_count(model); i++) {
        const tn_parameter_info *info = tn_model_parameter(model, i);
        if (info->survivors < info->count) {
            CHECK(tn_model_set_mask(model, info->name, NULL, info->count));
            any = true;
        }
    }
    if (!any)
        console_warning("--drop-masks found none: the model is not pruned");
    return DONE;
}

static bool has_anything_to_pack(const tn_model *model) {
    for (size_t i = 0; i < tn_model_parameter_count(model); i++) {
        const tn_parameter_info *info = tn_model_parameter(model, i);
        if (info->survivors < info->count || info->clusters)
            return true;
    }
    return tn_model_quantizer_count(model) > 0;
}

outcome tuning_load(session *s) {
    const command_line *c = s->arguments;
    TRY(check_flags(c));
    TRY(session_load_runnable_model(s, c->operands[0]));
    TRY(training_apply_freezing(c, s->model));
    if (c->command->bit != QUANTIZE && !tn_model_quantizer_count(s->model))
        TRY(refuse_idle(c, FLAG_SIMULATION, "on a model that is not quantized"));
    if (c->command->bit == TRAIN && !has_anything_to_pack(s->model))
        TRY(refuse_idle(c, FLAG_PACKED, "on a model that is not pruned, clustered or quantized"));
    if (given(c, FLAG_DROP_MASKS))
        TRY(drop_masks(s->model));
    if (!given(c, FLAG_TEACHER))
        return DONE;
    CHECK(tn_model_load(&s->teacher, s->context, text_or_null(c, FLAG_TEACHER)));
    TRY(output_check_model(c, s->teacher));
    return outcome_of(tn_model_check(s->teacher));
}

static tn_fit_options fit_options(const command_line *c) {
    tn_fit_options options;
    tn_fit_options_init(&options, sizeof options);
    options.epochs = signed_or(c, FLAG_EPOCHS, 0);
    options.steps = signed_or(c, FLAG_STEPS, 0);
    options.accumulate = signed_or(c, FLAG_ACCUMULATE, options.accumulate);
    options.validate_every = signed_or(c, FLAG_VALIDATE_EVERY, 0);
    options.monitor = (tn_monitor)integer_or(c, FLAG_MONITOR, options.monitor);
    options.patience = signed_or(c, FLAG_PATIENCE, options.patience);
    options.min_delta = number_or(c, FLAG_MIN_DELTA, options.min_delta);
    options.checkpoint = text_or_null(c, FLAG_CHECKPOINT);
    options.checkpoint_every = signed_or(c, FLAG_CHECKPOINT_EVERY, 0);
    options.resume = given(c, FLAG_RESUME);
    options.overwrite = given(c, FLAG_OVERWRITE);
    return options;
}

/* A signal leaves a checkpoint beside the output. Among several machines one may well die, which
 * leaves no time to write, so there it is kept all along. */
static void add_checkpoint(tn_fit_options *fit, session *s) {
    if (fit->checkpoint)
        return;
    fit->checkpoint = s->checkpoint =
        text_format("%s.checkpoint", text_or_null(s->arguments, FLAG_OUTPUT));
    if (!fit->checkpoint_every && ranks_count() == 1)
        fit->checkpoint_every = -1;
    if (fit->checkpoint_every < 0 && !fit->resume && access(fit->checkpoint, F_OK) == 0)
        console_note("starting afresh; --resume would go on from %s", fit->checkpoint);
}

outcome request_prepare(request *r, session *s) {
    const command_line *c = s->arguments;
    TRY(data_open(s));
    *r = (request){.fit = fit_options(c), .save = output_save_options(c), .view = {c}};
    training_set_up(&r->training, s, training_loss_kind(c));
    if ((c->command->bit & (TRAIN | PRUNE | CLUSTER | QUANTIZE | COMPRESS)) &&
        !tuning_is_skipped(c))
        add_checkpoint(&r->fit, s);

    tn_job_options *o = &r->options;
    tn_job_options_init(o, sizeof *o);
    o->data = s->dataset;
    o->held_out = number_or(c, FLAG_HELD_OUT, o->held_out);
    o->without_labels = given(c, FLAG_NO_LABELS);
    o->batch = integer_or(c, FLAG_BATCH, 0);
    o->flip = given_as(c, FLAG_AUGMENT, "flip") || given_as(c, FLAG_AUGMENT, "flip,crop");
    o->random_crop = given_as(c, FLAG_AUGMENT, "crop") || given_as(c, FLAG_AUGMENT, "flip,crop");
    o->input_shape = shape_or_null(c, FLAG_INPUT_SHAPE);
    o->seed = integer_or(c, FLAG_SEED, 0);
    if (given_as(c, FLAG_METRIC, "spectrum"))
        o->metric = TN_METRIC_SPECTRUM;
    else if (given(c, FLAG_METRIC))
        o->metric = (tn_metric)(TN_METRIC_ACCURACY + integer_or(c, FLAG_METRIC, 0));
    o->trainer = &r->training.trainer;
    o->fit = &r->fit;
    o->without_training = tuning_is_skipped(c);
    o->output = text_or_null(c, FLAG_OUTPUT);
    o->save = &r->save;
    o->callback = job_progress_show;
    o->payload = &r->view;
    return DONE;
}

_Noreturn static void leave_cancelled(const request *r, const session *s) {
    const job_progress *view = &r->view;
    if (s->arguments->command->bit == LOTTERY)
        interrupt_leave("interrupted; to go on, run the same command with --resume");
    if (view->stage == TN_STAGE_TRAINING)
        interrupt_leave(text_format("interrupted after %s, which %s holds; to go on, run the same "
                                    "command with --resume",
                                    as_count_of((uint64_t)view->steps, "step").text,
                                    r->fit.checkpoint));
    const tn_job_result *result = tn_job_get_result(s->job);
    if (result && result->search.best)
        interrupt_leave(text_format("interrupted; wrote the best model so far, that of trial %zu, "
                                    "to %s; to go on, run the same command with --resume",
                                    result->search.best, r->options.output));
    if (view->has_written)
        interrupt_leave(
            text_format("interrupted; wrote the best model so far to %s", r->options.output));
    interrupt_leave(result ? "interrupted before any model had met the budget; nothing was written"
                           : "interrupted; nothing was written");
}

static outcome write_report(session *s) {
    const char *path = text_or_null(s->arguments, FLAG_REPORT);
    fflush(stdout); /* The result must not wait for this, nor be lost with it. */
    char *line = shell_command(s->arguments, tn_context_threads(s->context));
    interrupt_hold();
    tn_status status = tn_job_write_report(s->job, path, line);
    interrupt_release(false);
    free(line);
    if (status != TN_OK)
        return FAIL("the model was written, but not its report: %s", tn_last_error());
    console_note("wrote the report %s", path);
    return DONE;
}

outcome request_finish(const request *r, session *s, tn_status status) {
    progress_finish();
    const tn_job_result *result = tn_job_get_result(s->job);
    if (status == TN_CANCELLED || (result && result->search.ending == TN_COMPRESS_CANCELLED))
        leave_cancelled(r, s);
    outcome ended = outcome_of(status);
    bool kept_checkpoint = r->fit.resume || r->fit.checkpoint_every >= 0;
    if (result && s->checkpoint && kept_checkpoint && ranks_leads())
        unlink(s->checkpoint);
    interrupt_release(r->view.has_written);
    if (!result)
        return ended;
    fputs(given(s->arguments, FLAG_JSON) ? result->json : result->summary, stdout);
    return given(s->arguments, FLAG_REPORT) ? write_report(s) : DONE;
}
