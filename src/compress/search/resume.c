#include "compress/search/resume.h"

#include <string.h>
#include <unistd.h>

#include "base/group.h"
#include "base/memory.h"
#include "train/checkpoint/archive.h"
#include "train/description.h"

enum {
    MOST_TRIALS = 1024
};

typedef struct stored_model {
    uint8_t *bytes;
    size_t length; /* 0 for none. */
} stored_model;

typedef struct stored_search {
    const char *setup;
    size_t setup_length;
    course course;
    tn_trial *trials; /* For a read, room for MOST_TRIALS. */
    size_t trial_count, best;
    stored_model best_model, base_model;
} stored_search;

static void transfer_reals(archive *a, double *const *fields, size_t count) {
    for (size_t i = 0; i < count; i++)
        *fields[i] = archive_real(a, *fields[i]);
}

#define TRANSFER_REALS(a, ...)                                                                     \
    transfer_reals(a, (double *[]){__VA_ARGS__}, COUNT_OF(((double *[]){__VA_ARGS__})))

static void transfer_course(archive *a, course *c) {
    c->phase = (phase)archive_integer(a, c->phase, 0, PHASE_DONE);
    c->tries = (int)archive_integer(a, c->tries, 0, MOST_TRIALS);
    c->epoch = archive_size(a, c->epoch, INT64_MAX);
    c->steps = archive_integer(a, c->steps, 0, INT64_MAX / 2);
    c->checked_samples = archive_size(a, c->checked_samples, INT64_MAX);
    c->uses_integers = archive_flag(a, c->uses_integers);
    TRANSFER_REALS(a, &c->spent, &c->began_at, &c->inflation, &c->best_cost, &c->best_bound,
                   &c->cost_offset, &c->integer_bound, &c->held.distortion, &c->held.cost,
                   &c->held.bound, &c->missed.distortion, &c->missed.cost, &c->missed.bound,
                   &c->stride, &c->stage_work);
    c->path_count = archive_size(a, c->path_count, PATH_POINTS);
    for (tn_path_point *p = c->path; p < c->path + c->path_count; p++) {
        p->bytes = archive_size(a, p->bytes, INT64_MAX);
        TRANSFER_REALS(a, &p->drop, &p->speedup);
    }
}

static void transfer_trial(archive *a, tn_trial *t) {
    tn_metrics *m = &t->metrics;
    t->integer = archive_flag(a, t->integer);
    t->within_budget = archive_flag(a, t->within_budget);
    t->is_best = archive_flag(a, t->is_best);
    t->metric = (tn_metric)archive_integer(a, t->metric, 0, TN_METRIC_SPECTRUM);
    t->bytes = archive_size(a, t->bytes, INT64_MAX);
    m->samples = archive_size(a, m->samples, INT64_MAX);
    TRANSFER_REALS(a, &t->channels, &t->remaining, &t->bits, &t->speedup, &t->drop, &t->margin,
                   &t->inflation, &m->loss, &m->accuracy, &m->mean_absolute_error,
                   &m->root_mean_squared_error);
}

static void transfer_model(archive *a, stored_model *m) {
    m->length = archive_size(a, m->length, INT32_MAX);
    m->bytes = archive_array(a, m->bytes, m->length, 1);
}

static void transfer(archive *a, void *payload) {
    stored_search *s = payload;
    s->setup_length = archive_size(a, s->setup_length, INT32_MAX);
    s->setup = archive_array(a, s->setup, s->setup_length, 1);
    transfer_course(a, &s->course);
    s->trial_count = (size_t)archive_integer(a, (int64_t)s->trial_count, 1, MOST_TRIALS);
    s->best = archive_size(a, s->best, s->trial_count - 1);
    for (size_t i = 0; i < s->trial_count; i++) {
        s->trials[i].index = i;
        transfer_trial(a, &s->trials[i]);
    }
    transfer_model(a, &s->best_model);
    transfer_model(a, &s->base_model);
    archive_require(a, !s->best == !s->best_model.length);
}

static const section SEARCH = {"SEARCH", transfer};

/* The effort and the time limit may differ. */
static tn_status describe_search(description *d, const search *s) {
    const tn_compress_options *o = &s->options;
    describe(d, "network", "#%08x", (unsigned)digest_network(s->original));
    describe_start(d, s->original);
    describe_loader(d, "training data", s->training);
    describe_loader(d, "validation data", s->validation);
    describe(d, "goal", "%s%s", o->goal == TN_GOAL_SIZE ? "size" : "speed",
             s->packs ? ", packed" : "");
    describe(d, "budget", "%.17g", o->max_drop);
    describe(d, "metric", "%s", o->metric_function ? "custom" : metric_name(s->trials[0].metric));
    return description_check(d);
}

static tn_status store_model(stored_model *out, const tn_model *model) {
    return model ? model_save_to_memory(&out->bytes, &out->length, model) : TN_OK;
}

static tn_status write_checkpoint(const search *s, description *setup, stored_search *stored) {
    TRY(describe_search(setup, s));
    stored->setup = setup->text;
    stored->setup_length = setup->length;
    TRY(store_model(&stored->best_model, s->best));
    TRY(store_model(&stored->base_model, s->base));
    return archive_write(s->options.checkpoint, &SEARCH, &(bool){true}, 1, stored);
}

void search_keep_checkpoint(search *s) {
    const tn_context *context = s->original->context;
    if (!s->options.checkpoint || s->result.trials < 2 || !group_leads(context))
        return;
    description setup = {0};
    stored_search stored = {.course = s->settled,
                            .trials = s->trials,
                            .trial_count = s->result.trials,
                            .best = s->result.best};
    /* A trial may have been made since. */
    stored.course.best_cost = s->now.best_cost;
    stored.course.best_bound = s->now.best_bound;
    if (write_checkpoint(s, &setup, &stored) != TN_OK)
        context_log(context, TN_LOG_WARNING, "no checkpoint was kept: %s", tn_last_error());
    mem_free(stored.best_model.bytes);
    mem_free(stored.base_model.bytes);
    description_release(&setup);
}

void search_settle(search *s) {
    s->now.checked_samples = s->held_out.samples;
    s->settled = s->now;
    if (!s->options.checkpoint_only_when_cancelled && s->announced < s->result.trials)
        search_keep_checkpoint(s);
}

static tn_status load_model(tn_model **out, const search *s, const stored_model *m) {
    if (!m->length)
        return TN_OK;
    TRY(tn_model_load_memory(out, s->original->context, m->bytes, m->length));
    (*out)->backend->decider = s->original->backend->decider;
    return TN_OK;
}

static tn_status read_checkpoint(search *s, const archive_file *file, description *setup) {
    if (!archive_has(file, &SEARCH))
        return FAIL(TN_ERROR_MISMATCH, "it is no checkpoint of a search");
    TRY(describe_search(setup, s));
    TRY(mem_reserve(&s->trials, &s->trial_capacity, MOST_TRIALS, sizeof *s->trials));
    memset(s->trials + 1, 0, (MOST_TRIALS - 1) * sizeof *s->trials);
    stored_search stored = {.trials = s->trials};
    TRY(archive_read(file, &SEARCH, &stored));
    TRY(description_compare(setup, stored.setup, stored.setup_length));
    tn_status status = load_model(&s->base, s, &stored.base_model);
    TRY(status == TN_OK ? load_model(&s->best, s, &stored.best_model) : status);
    s->now = s->settled = stored.course;
    s->held_out.samples = MAX(s->held_out.samples, s->now.checked_samples);
    s->result.trials = stored.trial_count;
    s->result.best = stored.best;
    s->result.packed = search_packs(s, s->best ? s->best : s->original);
    return TN_OK;
}

tn_status search_resume(search *s) {
    const char *path = s->options.checkpoint;
    const tn_context *context = s->original->context;
    bool exists = access(path, F_OK) == 0;
    TRY(group_follow(context, TOPIC_FILE, TN_OK, &exists, sizeof exists));
    if (!exists)
        return TN_OK;
    archive_file file;
    description setup = {0};
    tn_status status = archive_open(&file, path, &SEARCH, 1);
    if (status == TN_OK && (status = read_checkpoint(s, &file, &setup)) != TN_OK)
        error_prefix("cannot resume from %s", path);
    storage_release(&file.memory);
    description_release(&setup);
    return group_agree(context, TOPIC_FILE, status);
}
