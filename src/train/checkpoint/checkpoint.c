#include "train/checkpoint/checkpoint.h"

#include <thinnet/checkpoint.h>

#include <inttypes.h>

#include "base/memory.h"
#include "base/shared_file.h"
#include "model/quantizers.h"
#include "train/checkpoint/contents.h"

static void gather_variables(contents *c, const variables *all) {
    for (size_t i = 0; i < all->count; i++) {
        const parameter *p = all->items[i].parameter;
        c->variables[i] = (saved_variable){.frozen = p->info.frozen,
                                           .l1 = p->info.l1,
                                           .l2 = p->info.l2,
                                           .progress = all->items[i],
                                           .has_state = p->gradient != NULL,
                                           .has_book = codebook_is_current(p),
                                           .state = p->state};
        if (c->variables[i].has_book)
            c->variables[i].book = *p->codebook;
    }
}

static void gather_ranges(contents *c) {
    c->range_count = 0;
    for (size_t i = 0; i < c->graph->edges.count; i++) {
        edge *e = c->graph->edges.items[i];
        if (edge_is_quantized(e) && e->quantizer->settings.range == TN_RANGE_FIXED)
            c->ranges[c->range_count++] = (saved_range){e, e->quantizer->settings};
    }
}

static void gather_guesses(contents *c, const objective *goal) {
    for (const term *t = goal->terms; t < goal->terms + goal->count; t++)
        if (t->asked_kind == TN_LOSS_AUTO)
            c->guesses[c->guess_count++] = (saved_guess){t->tensor, t->options.kind, t->guessed};
}

/* Whatever this returns, end with release(). */
static tn_status gather(contents *c, const description *setup, const tn_trainer *trainer,
                        const tn_loader *loader) {
    const tn_model *model = trainer->state.model;
    *c = (contents){.graph = model->graph,
                    .epoch_batches = tn_loader_batch_count(loader),
                    .state_slots = trainer->optimizer.state_slots,
                    .description = setup->text,
                    .description_length = setup->length,
                    .state = trainer->state,
                    .pruner = trainer->pruner,
                    .kept_channels = trainer->pruner.channels.map.kept,
                    .channel_count = trainer->pruner.channels.map.channel_count,
                    .most_guesses = trainer->goal.count + model->graph->outputs.count,
                    .logs = trainer->logs.mark};
    TRY(description_check(setup));
    TRY(snapshot_view(&c->weights, model));
    c->variables = mem_alloc(model->store.count, sizeof *c->variables);
    c->ranges = mem_alloc(tn_model_quantizer_count(model), sizeof *c->ranges);
    c->guesses = mem_alloc(c->most_guesses, sizeof *c->guesses);
    if (!c->variables || !c->ranges || !c->guesses)
        return TN_ERROR_MEMORY;
    gather_variables(c, &trainer->variables);
    gather_ranges(c);
    gather_guesses(c, &trainer->goal);
    tn_loader_position(loader, &c->epoch, &c->batch);
    return TN_OK;
}

static void release(contents *c) {
    tn_snapshot_free(c->weights);
    mem_free(c->variables);
    mem_free(c->ranges);
    mem_free(c->guesses);
}

tn_status checkpoint_write(const char *path, const description *setup, const tn_trainer *trainer,
                           const tn_loader *loader, const fit_state *fit) {
    TRY(trainer_check(trainer));
    if (trainer->gradients_wait && trainer->gathered_batches)
        return FAIL(TN_ERROR_ARGUMENT,
                    "a checkpoint holds no gradients: update or clear those that wait first");
    if (!group_leads(trainer_context(trainer)))
        return TN_OK;
    contents c;
    tn_status status = gather(&c, setup, trainer, loader);
    if (fit)
        c.fit = *fit;
    bool present[SECTION_COUNT] = {[SECTION_DATA] = loader,
                                   [SECTION_FIT] = fit,
                                   [SECTION_BEST] = c.fit.best,
                                   [SECTION_LOGS] = c.logs.event_bytes > 0};
    memset(present, true, SECTION_DATA * sizeof *present);
    if (status == TN_OK)
        status = archive_write(path, checkpoint_sections, present, SECTION_COUNT, &c);
    release(&c);
    return status;
}

typedef struct reader {
    const char *path;
    shared_file source;
    archive_file file;
    contents found;
    tn_trainer *trainer;
    tn_loader *loader;
    fit_state *fit;
    bool took_other_selection;
} reader;

static bool has(const reader *r, int wanted) {
    return archive_has(&r->file, &checkpoint_sections[wanted]);
}

static tn_status read_section_of(reader *r, int wanted) {
    tn_status status = archive_read(&r->file, &checkpoint_sections[wanted], &r->found);
    return status == TN_OK ? TN_OK : FAIL_WITHIN(status, "%s is damaged", r->path);
}

static tn_status check_run(const reader *r, const description *setup) {
    if (r->fit && !has(r, SECTION_FIT))
        return FAIL(TN_ERROR_MISMATCH, "it was saved from a loop of its own");
    if (r->loader && !has(r, SECTION_DATA))
        return FAIL(TN_ERROR_MISMATCH, "it was saved without a loader");
    return description_compare(setup, r->found.description, r->found.description_length);
}

/* A run that prunes embedding tables goes on doing so, as their zeros cannot be undone. One that
 * left attention heads alone goes on doing that. */
static tn_status follow_selection(reader *r, description *setup) {
    pruner *p = &r->trainer->pruner;
    if (!p->other)
        return TN_OK;
    description wider = {0};
    describe_pruning(&wider, p->other);
    bool fits =
        description_compare(&wider, r->found.description, r->found.description_length) == TN_OK;
    description_release(&wider);
    if (!fits)
        return TN_OK;
    TRY(pruner_toggle_selection(p));
    r->took_other_selection = true;
    r->found.pruner = *p;
    r->found.channel_count = p->channels.map.channel_count;
    describe_pruning(setup, p);
    return TN_OK;
}

static tn_status read_fit(reader *r) {
    fit_state *found = &r->found.fit;
    TRY(read_section_of(r, SECTION_FIT));
    if (found->planned_steps > r->fit->planned_steps ||
        r->found.state.run_end > r->trainer->state.run_end)
        return FAIL(TN_ERROR_MISMATCH,
                    "%s is of another run: it was to take %" PRId64 " steps, and this one %" PRId64
                    "; a run can be made longer, but not shorter",
                    r->path, found->planned_steps, r->fit->planned_steps);
    return TN_OK;
}

/* The sections that follow have the shapes that this leaves. */
static tn_status shrink_model(reader *r) {
    contents *c = &r->found;
    TRY(read_section_of(r, SECTION_CHANNELS));
    if (!c->channel_count)
        return TN_OK;
    tn_status status = channel_pruner_restore(&r->trainer->pruner.channels, c->kept_channels);
    trainer_follow_pruner(r->trainer);
    if (status != TN_OK)
        return FAIL_WITHIN(status, "cannot go on from %s", r->path);
    gather_ranges(c);
    tn_snapshot_free(c->weights);
    return snapshot_view(&c->weights, r->trainer->state.model);
}

static tn_status read_best(reader *r) {
    fit_state *found = &r->found.fit;
    TRY(snapshot_view(&found->best, r->trainer->state.model));
    TRY(read_section_of(r, SECTION_BEST));
    return snapshot_own(found->best);
}

/* Changes only the reader and the selection, until the file has proved whole and of this run. */
static tn_status read_all(reader *r, description *setup) {
    TRY(archive_open(&r->file, r->source.path, checkpoint_sections, SECTION_COUNT));
    TRY(read_section_of(r, SECTION_SETUP));
    TRY(follow_selection(r, setup));
    tn_status status = check_run(r, setup);
    if (status != TN_OK)
        return FAIL_WITHIN(status, "%s is of another run", r->path);
    TRY(read_section_of(r, SECTION_STEP));
    if (r->fit)
        TRY(read_fit(r));
    TRY(shrink_model(r));
    for (int next = SECTION_WEIGHTS; next < SECTION_DATA; next++)
        TRY(read_section_of(r, next));
    for (size_t i = 0; i < r->found.range_count; i++)
        if (quantizer_check(r->found.ranges[i].tensor, &r->found.ranges[i].settings) != TN_OK)
            return FAIL_WITHIN(TN_ERROR_FORMAT, "%s is damaged", r->path);
    if (r->loader)
        TRY(read_section_of(r, SECTION_DATA));
    if (has(r, SECTION_LOGS))
        TRY(read_section_of(r, SECTION_LOGS));
    return r->fit && has(r, SECTION_BEST) ? read_best(r) : TN_OK;
}

static tn_status restore_codebook(parameter *p, const codebook *saved) {
    codebook *book;
    TRY(codebook_new(&book, p, saved->axis, saved->count));
    if (codebook_reserve_state(book, saved->state_slots) != TN_OK) {
        codebook_free(book);
        return TN_ERROR_MEMORY;
    }
    memcpy(book->starts, saved->starts, (book->sets + 1) * sizeof *book->starts);
    memcpy(book->centroids, saved->centroids, book->count * sizeof *book->centroids);
    memcpy(book->latent, saved->latent, p->info.survivors * sizeof *book->latent);
    memcpy(book->state, saved->state, book->count * (size_t)book->state_slots * sizeof(float));
    codebook_attach(p, book);
    return TN_OK;
}

static tn_status restore_variable(tn_trainer *trainer, variable *v, const saved_variable *saved) {
    parameter *p = v->parameter;
    p->info.frozen = saved->frozen;
    p->info.locked = p->info.locked && saved->frozen;
    p->info.l1 = saved->l1;
    p->info.l2 = saved->l2;
    *v = (variable){.parameter = p,
                    .warned = v->warned,
                    .updates = saved->progress.updates,
                    .surveyed = saved->progress.surveyed,
                    .scale = saved->progress.scale,
                    .fresh = saved->progress.fresh};
    if (saved->has_state) {
        TRY(trainer_equip(trainer, v));
        backend *device = trainer->state.model->backend;
        device->upload(device, p->state, saved->state,
                       p->info.survivors * (size_t)p->state_slots * sizeof *p->state);
    }
    return saved->has_book ? restore_codebook(p, &saved->book) : TN_OK;
}

static tn_status restore_trainer(tn_trainer *trainer, const contents *c) {
    tn_model *model = trainer->state.model;
    TRY(tn_trainer_reset_optimizer(trainer));
    TRY(tn_model_restore(model, c->weights));
    for (size_t i = 0; i < trainer->variables.count; i++)
        TRY(restore_variable(trainer, &trainer->variables.items[i], &c->variables[i]));
    for (size_t i = 0; i < c->range_count; i++)
        TRY(model_set_quantizer(model, c->ranges[i].tensor, &c->ranges[i].settings));
    for (const saved_guess *g = c->guesses; g < c->guesses + c->guess_count; g++)
        TRY(objective_recall(&trainer->goal, g->tensor, g->kind, g->guessed));
    trainer_drop_plans(trainer);
    trainer->state = c->state;
    trainer->pruner.fitted = c->pruner.fitted;
    trainer->pruner.schedule = c->pruner.schedule;
    trainer->pruner.due_step = -1;
    if (c->pruner.fitted && !schedule_needs_length(&trainer->pruner.options))
        trainer->pruner.options.begin_step = c->pruner.schedule.begin;
    return c->pruner.fitted ? trainer_advance_pruning(trainer) : TN_OK;
}

static tn_status restore(reader *r) {
    contents *c = &r->found;
    if (r->fit) {
        if (c->fit.planned_steps != r->fit->planned_steps)
            context_log(c->state.model->context, TN_LOG_NOTE,
                        "the run in %s was to take %" PRId64 " steps, and now takes %" PRId64,
                        r->path, c->fit.planned_steps, r->fit->planned_steps);
        c->state.run_end = r->trainer->state.run_end;
        c->fit.planned_steps = r->fit->planned_steps;
        *r->fit = c->fit;
        c->fit.best = NULL;
    }
    TRY(restore_trainer(r->trainer, c));
    if (has(r, SECTION_LOGS))
        log_writer_return_to(&r->trainer->logs, &c->logs);
    return r->loader ? tn_loader_seek(r->loader, c->epoch, c->batch) : TN_OK;
}

tn_status checkpoint_read(const char *path, description *setup, tn_trainer *trainer,
                          tn_loader *loader, fit_state *fit) {
    reader r = {.path = path, .trainer = trainer, .loader = loader, .fit = fit};
    const tn_context *context = trainer_context(trainer);
    tn_status status = shared_file_open(&r.source, context, path);
    if (status == TN_OK)
        status = gather(&r.found, setup, trainer, loader);
    if (status == TN_OK)
        status = read_all(&r, setup);
    if (status == TN_OK)
        status = restore(&r);
    else if (r.took_other_selection)
        (void)pruner_toggle_selection(&trainer->pruner);
    tn_snapshot_free(r.found.fit.best);
    release(&r.found);
    storage_release(&r.file.memory);
    shared_file_close(&r.source);
    return group_agree(context, TOPIC_FILE, status);
}

tn_status checkpoint_peek(description *setup, const tn_context *context, const char *path) {
    *setup = (description){0};
    bool exists;
    TRY(shared_file_exists(&exists, context, path));
    if (!exists)
        return TN_OK;
    reader r = {.path = path};
    bool is_sound =
        shared_file_open(&r.source, context, path) == TN_OK &&
        archive_open(&r.file, r.source.path, checkpoint_sections, SECTION_COUNT) == TN_OK &&
        read_section_of(&r, SECTION_SETUP) == TN_OK;
    if (is_sound)
        buffer_append(setup, r.found.description, r.found.description_length);
    storage_release(&r.file.memory);
    shared_file_close(&r.source);
    return description_check(setup);
}

static description describe_loop(const tn_trainer *trainer, const tn_loader *loader) {
    description setup = {0};
    describe_trainer(&setup, trainer);
    if (loader)
        describe_loader(&setup, "training data", loader);
    return setup;
}

tn_status tn_checkpoint_save(const tn_trainer *trainer, const tn_loader *loader, const char *path) {
    TRY(trainer_check(trainer));
    REQUIRE_ARGUMENT(path);
    description setup = describe_loop(trainer, loader);
    tn_status status = checkpoint_write(path, &setup, trainer, loader, NULL);
    description_release(&setup);
    return status;
}

tn_status tn_checkpoint_load(tn_trainer *trainer, tn_loader *loader, const char *path) {
    TRY(trainer_check(trainer));
    REQUIRE_ARGUMENT(path);
    description setup = describe_loop(trainer, loader);
    tn_status status = checkpoint_read(path, &setup, trainer, loader, NULL);
    description_release(&setup);
    return status;
}
