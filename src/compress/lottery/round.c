#include "compress/lottery/round.h"

#include <inttypes.h>
#include <unistd.h>

#include <thinnet/files.h>

#include "base/checked.h"
#include "base/options.h"
#include "base/path.h"
#include "base/random.h"
#include "base/shared_file.h"
#include "compress/lottery/files.h"
#include "train/trainer.h"

/* Each round has epochs of its own, and so another order of the data. */
static const uint64_t EPOCHS_PER_ROUND = 1u << 30;

static const tn_round_options DEFAULTS = {.size = sizeof DEFAULTS};

void tn_round_options_init(tn_round_options *options, size_t size) {
    options_write_defaults(options, size, &DEFAULTS, sizeof DEFAULTS);
}

typedef struct playing {
    tn_round *round;
    region *paths;
    const round_order *order;
    tn_round_options options;
    tn_trainer_options trainer;
    tn_fit_options fit;
    const char *rewind_path;
    bool owns_checkpoint; /* It lies in the folder, whose ticket has shown whose it is. */
    description setup;
    tn_status keeping; /* How it went to keep the rewind point, with its message in `problem`. */
    const char *problem;
} playing;

static tn_status exists(bool *found, const playing *p, const char *path) {
    return shared_file_exists(found, p->order->start->context, path);
}

static bool writes(const playing *p) {
    return group_leads(p->order->start->context);
}

static int64_t steps_per_epoch(const playing *p) {
    return divide_up((int64_t)tn_loader_batch_count(p->order->loader), MAX(p->fit.accumulate, 1));
}

/* Rounds that begin at the rewind step take the rest of one run, so its length is settled here. */
static tn_status settle_run(playing *p) {
    int64_t each = MAX(steps_per_epoch(p), 1), epochs = p->fit.epochs, steps = p->fit.steps;
    if (epochs < 0 || steps < 0 || epochs > INT64_MAX / each)
        return FAIL(TN_ERROR_ARGUMENT,
                    "a round cannot have %" PRId64 " epochs and %" PRId64 " steps", epochs, steps);
    if (epochs || steps)
        p->trainer.steps = MIN(epochs ? epochs * each : INT64_MAX, steps ? steps : INT64_MAX);
    else if (!p->trainer.steps)
        p->trainer.steps = each;
    p->fit.epochs = p->fit.steps = 0;
    if (p->order->lottery->rewind_step >= p->trainer.steps)
        return FAIL(TN_ERROR_ARGUMENT,
                    "rewinding to step %" PRId64 " leaves nothing of a round's %" PRId64 " steps",
                    p->order->lottery->rewind_step, p->trainer.steps);
    return TN_OK;
}

static tn_status read_options(playing *p) {
    p->options = DEFAULTS;
    tn_trainer_options_init(&p->trainer, sizeof p->trainer);
    tn_fit_options_init(&p->fit, sizeof p->fit);
    TRY(options_read(&p->options, sizeof p->options, p->order->options, "tn_round_options"));
    TRY(options_read(&p->trainer, sizeof p->trainer, p->options.trainer, "tn_trainer_options"));
    TRY(options_read(&p->fit, sizeof p->fit, p->options.fit, "tn_fit_options"));
    if (!p->options.folder && (p->fit.checkpoint || p->fit.resume))
        return FAIL(TN_ERROR_ARGUMENT, "a lottery needs a folder for checkpoints and to resume");
    return settle_run(p);
}

static tn_status name_file(const char **path, const playing *p, const char *kind, int64_t index) {
    *path = region_format(p->paths, "%s/%s-%02" PRId64 ".onnx", p->options.folder, kind, index);
    return *path ? TN_OK : TN_ERROR_MEMORY;
}

static tn_status name_files(playing *p) {
    int64_t index = p->order->index;
    const char *folder = p->options.folder, *control = p->order->control;
    const char *name = region_format(p->paths, "%s-%02" PRId64, control ? control : "round", index);
    if (!name)
        return TN_ERROR_MEMORY;
    if (p->trainer.log_dir) {
        p->trainer.log_dir = region_format(p->paths, "%s/%s", p->trainer.log_dir, name);
        if (!p->trainer.log_dir)
            return TN_ERROR_MEMORY;
    }
    if (!folder)
        return TN_OK;
    TRY(name_file(&p->round->path, p, "round", index));
    TRY(name_file(&p->round->ticket_path, p, "ticket", index));
    p->rewind_path = region_format(p->paths, "%s/rewind.onnx", folder);
    p->owns_checkpoint = !p->fit.checkpoint;
    p->fit.checkpoint = p->fit.checkpoint
                            ? region_format(p->paths, "%s.%s", p->fit.checkpoint, name)
                            : region_format(p->paths, "%s/%s.checkpoint", folder, name);
    return p->rewind_path && p->fit.checkpoint ? TN_OK : TN_ERROR_MEMORY;
}

static tn_status read_file(const playing *p, tn_model *model, const char *path,
                           tn_fit_result *done) {
    return lottery_file_read(model, p->order->start->context, path, &p->setup, done);
}

/* Reading it back makes a run that goes on from the file no different from this one, even where the
 * file's numbers have less precision. */
static tn_status write_file(const playing *p, tn_model *model, const char *path,
                            const tn_fit_result *done) {
    TRY(lottery_file_write(model, path, &p->setup, done, p->options.save));
    return read_file(p, model, path, NULL);
}

static tn_status keep(const playing *p, bool from_file) {
    tn_model *copy;
    TRY(tn_model_clone(&copy, p->round->model));
    tn_status status = TN_OK;
    if (from_file)
        status = read_file(p, copy, p->rewind_path, NULL);
    else if (p->rewind_path)
        status = write_file(p, copy, p->rewind_path, NULL);
    tn_model_free(status == TN_OK ? *p->order->kept : copy);
    if (status == TN_OK)
        *p->order->kept = copy;
    return status;
}

static tn_status watch(const tn_fit_progress *now, void *payload) {
    playing *p = payload;
    if (now->event == TN_FIT_STEP && now->trainer->step == p->order->keep_step) {
        p->keeping = keep(p, false);
        if (p->keeping != TN_OK) {
            p->problem = region_copy_text(p->paths, tn_last_error());
            return p->keeping;
        }
    }
    return p->fit.callback ? p->fit.callback(now, p->fit.payload) : TN_OK;
}

static tn_status fit_with(playing *p, tn_trainer *trainer) {
    const round_order *order = p->order;
    int64_t each = MAX(steps_per_epoch(p), 1);
    TRY(trainer_rejoin(trainer, order->first_step, order->start));
    TRY(tn_loader_seek(order->loader,
                       (uint64_t)order->index * EPOCHS_PER_ROUND +
                           (uint64_t)(order->first_step / each),
                       (size_t)(order->first_step % each * MAX(p->fit.accumulate, 1))));
    tn_fit_options fit = p->fit;
    fit.callback = watch;
    fit.payload = p;
    fit.overwrite |= p->owns_checkpoint;
    tn_status status = tn_fit(trainer, order->loader, &fit, &p->round->fit);
    return p->problem ? FAIL(p->keeping, "%s", p->problem) : status;
}

static tn_status train(playing *p) {
    const round_order *order = p->order;
    if (order->same_as) {
        p->round->fit = order->same_as->fit;
        return model_take_parameters(p->round->model, order->same_as->model);
    }
    tn_trainer_options options = p->trainer;
    if (order->index)
        options.seed = random_bits(options.seed, (uint64_t)order->index);
    tn_trainer *trainer;
    TRY(tn_trainer_new(&trainer, p->round->model, &options));
    tn_status status = fit_with(p, trainer);
    tn_trainer_free(trainer);
    p->round->trained = true;
    return status;
}

static tn_status describe_round(playing *p) {
    const round_order *order = p->order;
    const tn_lottery_options *lottery = order->lottery;
    description *d = &p->setup;
    describe(d, "round", "%" PRId64, order->index);
    describe(d, "control", "%s", order->control ? order->control : "none");
    describe(d, "rate", "%.12g", lottery->rate);
    if (lottery->output_rate >= 0)
        describe(d, "output rate", "%.12g", lottery->output_rate);
    else
        describe(d, "output rate", "that of the others");
    describe(d, "rewinding", "%s to step %" PRId64,
             lottery->rewind == TN_REWIND_WEIGHTS ? "weights" : "learning rate",
             lottery->rewind_step);
    describe(d, "number of steps", "%" PRId64, p->trainer.steps);

    tn_trainer_options unlogged = p->trainer;
    unlogged.log_dir = NULL;
    unlogged.log_gradients = false;
    unlogged.log_every = 0;
    tn_trainer *trainer;
    TRY(tn_trainer_new(&trainer, p->round->model, &unlogged));
    describe_trainer(d, trainer);
    tn_trainer_free(trainer);
    describe_loader(d, "training data", order->loader);
    describe_fit(d, &p->fit);
    describe_start(d, p->round->model);
    return description_check(d);
}

/* The rounds of another lottery would pass for the next ones of this. */
static tn_status remove_from_here_on(const playing *p) {
    for (int64_t index = p->order->index;; index++) {
        const char *round, *ticket;
        TRY(name_file(&round, p, "round", index));
        TRY(name_file(&ticket, p, "ticket", index));
        bool had_round = unlink(round) == 0, had_ticket = unlink(ticket) == 0;
        if (!had_round && !had_ticket)
            return TN_OK;
    }
}

/* Files of this same lottery are simply made again. */
static tn_status make_room(const playing *p, bool has_round) {
    const char *there = has_round ? p->round->path : p->round->ticket_path;
    bool is_there;
    TRY(exists(&is_there, p, there));
    tn_status status = is_there ? read_file(p, NULL, there, NULL) : TN_OK;
    if (status != TN_OK && p->fit.resume)
        return FAIL_WITHIN(status, "cannot resume");
    if (status != TN_OK && !p->fit.overwrite)
        return FAIL_WITHIN(status, "choose another folder, or ask to overwrite this one");
    if (!writes(p))
        return TN_OK;
    if (status != TN_OK)
        TRY(remove_from_here_on(p));
    else if (p->order->index == 0 && has_round)
        context_log(p->order->start->context, TN_LOG_NOTE,
                    "%s has rounds of this lottery already; resuming would not train them again",
                    p->options.folder);
    TRY(path_make_folders(p->options.folder));
    return tn_check_writable(p->round->path);
}

static tn_status play_in_folder(playing *p) {
    tn_round *round = p->round;
    TRY(describe_round(p));
    bool has_round;
    TRY(exists(&has_round, p, round->path));
    if (p->fit.resume && has_round) {
        tn_status status = read_file(p, round->model, round->path, &round->fit);
        if (status != TN_OK)
            return FAIL_WITHIN(status, "cannot resume");
    } else {
        TRY(make_room(p, has_round));
        TRY(lottery_file_write(round->model, round->ticket_path, &p->setup, NULL, p->options.save));
        TRY(train(p));
        TRY(write_file(p, round->model, round->path, &round->fit));
    }
    if (writes(p))
        unlink(p->fit.checkpoint);
    int64_t step = p->order->keep_step;
    bool passed_in_earlier_run = step && !*p->order->kept && round->fit.steps >= step;
    return passed_in_earlier_run ? keep(p, true) : TN_OK;
}

tn_status round_play(lottery_round *round, const round_order *order) {
    playing p = {.round = &round->public, .paths = &round->paths, .order = order};
    TRY(read_options(&p));
    TRY(name_files(&p));
    tn_status status = p.options.folder ? play_in_folder(&p) : train(&p);
    description_release(&p.setup);
    return status;
}

static tn_status load_earlier(tn_model **out, playing *p) {
    TRY(read_options(p));
    const char *const kinds[] = {"ticket", "round"};
    for (size_t i = 0; p->fit.resume && i < COUNT_OF(kinds); i++) {
        const char *path;
        bool is_there;
        TRY(name_file(&path, p, kinds[i], p->order->index));
        TRY(exists(&is_there, p, path));
        if (is_there && tn_model_load(out, p->order->start->context, path) == TN_OK)
            break;
    }
    return TN_OK;
}

tn_status round_load_earlier(tn_model **out, const round_order *order) {
    *out = NULL;
    region paths = {0};
    tn_status status = load_earlier(out, &(playing){.paths = &paths, .order = order});
    region_release(&paths);
    return status;
}

void round_release(lottery_round *round) {
    tn_model_free(round->public.model);
    region_release(&round->paths);
    *round = (lottery_round){0};
}
