/* The fields of each section. New ones go at its end, where older readers pass over them. */
#include <thinnet/cluster.h>

#include <float.h>

#include "base/checked.h"
#include "train/checkpoint/contents.h"

/* Sums of a few such numbers cannot overflow. */
static const int64_t MOST_STEPS = INT64_MAX / 4;

static int64_t steps(archive *a, int64_t field) {
    return archive_integer(a, field, 0, MOST_STEPS);
}

static int64_t step_or_none(archive *a, int64_t field) {
    return archive_integer(a, field, -1, INT64_MAX);
}

static void metrics(archive *a, tn_metrics *m) {
    m->samples = archive_size(a, m->samples, INT64_MAX);
    m->loss = archive_real(a, m->loss);
    m->accuracy = archive_real(a, m->accuracy);
    m->mean_absolute_error = archive_real(a, m->mean_absolute_error);
    m->root_mean_squared_error = archive_real(a, m->root_mean_squared_error);
}

static void setup(archive *a, void *payload) {
    contents *c = payload;
    c->description_length = archive_size(a, c->description_length, INT32_MAX);
    c->description = archive_array(a, c->description, c->description_length, 1);
}

static double share(archive *a, double field) {
    field = archive_real(a, field);
    archive_require(a, field >= 0 && field <= 1);
    return field;
}

static void step(archive *a, void *payload) {
    contents *c = payload;
    tn_trainer_state *state = &c->state;
    state->step = steps(a, state->step);
    state->run_begin = archive_integer(a, state->run_begin, 0, state->step);
    state->run_end = step_or_none(a, state->run_end);
    archive_require(a, state->run_end < 0 || state->run_end > state->run_begin);
    metrics(a, &state->batch);
    state->gradient_norm = archive_real(a, state->gradient_norm);
    state->learning_rate = archive_real(a, state->learning_rate);

    c->pruner.fitted = archive_flag(a, c->pruner.fitted);
    if (!c->pruner.fitted)
        return;
    sparsity_schedule *s = &c->pruner.schedule;
    s->initial = share(a, s->initial);
    s->final = share(a, s->final);
    s->power = archive_real(a, s->power);
    archive_require(a, s->power > 0);
    s->begin = archive_integer(a, s->begin, 0, INT64_MAX);
    s->end = archive_integer(a, s->end, s->begin, INT64_MAX);
    s->frequency = archive_integer(a, s->frequency, 1, INT64_MAX);
}

static void channels(archive *a, void *payload) {
    contents *c = payload;
    archive_require(a, archive_size(a, c->channel_count, INT64_MAX) == c->channel_count);
    c->kept_channels = archive_array(a, c->kept_channels, c->channel_count, 1);
}

static bool are_positions(const uint32_t *positions, size_t survivors, size_t count) {
    for (size_t i = 0; positions && i < survivors; i++)
        if (positions[i] >= (i + 1 < survivors ? positions[i + 1] : count))
            return false;
    return positions && (!survivors || positions[survivors - 1] < count);
}

static void snapshot(archive *a, tn_snapshot *s) {
    s->unmet_sparsity = share(a, s->unmet_sparsity);
    for (parameter *p = s->saved; p < s->saved + s->count; p++) {
        size_t survivors = p->info.survivors = archive_size(a, p->info.survivors, p->info.count);
        p->info.clusters = archive_size(a, p->info.clusters, TN_MAX_CLUSTERS);
        archive_require(a, !p->info.clusters || (p->info.clusters > 1 && p->info.count));
        p->values = archive_array(a, p->values, survivors, sizeof *p->values);
        if (survivors == p->info.count) {
            p->positions = NULL;
            continue;
        }
        p->positions = archive_array(a, p->positions, survivors, sizeof *p->positions);
        archive_require(a, are_positions(p->positions, survivors, p->info.count));
    }
}

static void weights(archive *a, void *payload) {
    snapshot(a, ((contents *)payload)->weights);
}

static float penalty(archive *a, float field) {
    double found = archive_real(a, field);
    return archive_require(a, found >= 0 && found <= FLT_MAX) ? (float)found : 0;
}

static void optimizer_state(archive *a, void *payload) {
    contents *c = payload;
    archive_integer(a, c->state_slots, c->state_slots, c->state_slots);
    for (size_t i = 0; i < c->weights->count; i++) {
        saved_variable *v = &c->variables[i];
        v->frozen = archive_flag(a, v->frozen);
        v->l1 = penalty(a, v->l1);
        v->l2 = penalty(a, v->l2);
        v->progress.updates = steps(a, v->progress.updates);
        v->progress.surveyed = archive_flag(a, v->progress.surveyed);
        v->progress.scale = archive_real(a, v->progress.scale);
        v->progress.fresh = archive_flag(a, v->progress.fresh);
        v->has_state = archive_flag(a, v->has_state);
        size_t count = c->weights->saved[i].info.survivors * (size_t)c->state_slots;
        if (v->has_state)
            v->state = archive_array(a, v->state, count, sizeof *v->state);
    }
}

static void codebooks(archive *a, void *payload) {
    contents *c = payload;
    for (size_t i = 0; i < c->weights->count; i++) {
        const parameter *p = &c->weights->saved[i];
        c->variables[i].has_book = archive_flag(a, c->variables[i].has_book);
        if (!c->variables[i].has_book)
            continue;
        codebook *book = &c->variables[i].book;
        book->axis = (int)archive_integer(a, book->axis, WHOLE_TENSOR, p->info.shape.rank - 1);
        book->sets = codebook_sets(p, book->axis);
        book->count = archive_size(a, book->count, book->sets * p->info.clusters);
        book->starts = archive_array(a, book->starts, book->sets + 1, sizeof *book->starts);
        book->centroids = archive_array(a, book->centroids, book->count, sizeof(float));
        book->latent = archive_array(a, book->latent, p->info.survivors, sizeof(float));
        book->state_slots = archive_flag(a, book->state_slots > 0) ? c->state_slots : 0;
        book->state =
            archive_array(a, book->state, book->count * (size_t)book->state_slots, sizeof(float));
        archive_require(a, book->starts && p->info.clusters && codebook_covers(book, p));
    }
}

static void ranges(archive *a, void *payload) {
    contents *c = payload;
    for (saved_range *r = c->ranges; r < c->ranges + c->range_count; r++) {
        tn_quantizer *q = &r->settings;
        archive_require(a, archive_size(a, q->channels, INT64_MAX) == q->channels);
        q->scale = archive_array(a, q->scale, q->channels, sizeof *q->scale);
        q->zero_point = archive_array(a, q->zero_point, q->channels, sizeof *q->zero_point);
    }
}

static const edge *tensor_by_name(archive *a, const graph *g, const edge *tensor) {
    const char *name = tensor ? tensor->name : "";
    size_t bytes = (size_t)archive_integer(a, (int64_t)strlen(name) + 1, 1, INT32_MAX);
    name = archive_array(a, name, bytes, 1);
    tensor = name && !name[bytes - 1] ? graph_find_edge(g, name) : NULL;
    archive_require(a, tensor);
    return tensor;
}

static void losses(archive *a, void *payload) {
    contents *c = payload;
    c->guess_count = archive_size(a, c->guess_count, c->most_guesses);
    for (saved_guess *g = c->guesses; g < c->guesses + c->guess_count; g++) {
        g->tensor = tensor_by_name(a, c->graph, g->tensor);
        g->kind = (tn_loss_kind)archive_size(a, g->kind, TN_LOSS_MEAN_SQUARED_ERROR);
        g->guessed = archive_flag(a, g->guessed);
    }
}

static void data(archive *a, void *payload) {
    contents *c = payload;
    c->epoch = (uint64_t)archive_integer(a, (int64_t)c->epoch, INT64_MIN, INT64_MAX);
    c->batch = archive_size(a, c->batch, c->epoch_batches);
}

static void fit(archive *a, void *payload) {
    fit_state *f = &((contents *)payload)->fit;
    f->phase = (fit_phase)archive_size(a, f->phase, FIT_END_EPOCH);
    f->planned_steps = archive_integer(a, f->planned_steps, 1, INT64_MAX);
    f->result.steps = archive_integer(a, f->result.steps, 0, f->planned_steps);
    f->result.epochs = steps(a, f->result.epochs);
    f->result.stopped_early = archive_flag(a, f->result.stopped_early);
    f->result.best_step = step_or_none(a, f->result.best_step);
    metrics(a, &f->result.best);
    f->within_epoch = archive_flag(a, f->within_epoch);
    f->epoch_is_whole = archive_flag(a, f->epoch_is_whole);
    f->samples = archive_real(a, f->samples);
    f->loss = archive_real(a, f->loss);
    f->accuracy = archive_real(a, f->accuracy);
    metrics(a, &f->validation);
    f->validated_step = step_or_none(a, f->validated_step);
    f->failures = steps(a, f->failures);
}

static void best(archive *a, void *payload) {
    snapshot(a, ((contents *)payload)->fit.best);
}

static void logs(archive *a, void *payload) {
    log_position *mark = &((contents *)payload)->logs;
    int64_t *fields[] = {&mark->seconds, &mark->process, &mark->serial, &mark->event_bytes,
                         &mark->line_bytes};
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        *fields[i] = archive_integer(a, *fields[i], 0, INT64_MAX);
}

const section checkpoint_sections[SECTION_COUNT] = {
    [SECTION_SETUP] = {"SETUP", setup},
    [SECTION_STEP] = {"STEP", step},
    [SECTION_CHANNELS] = {"CHANNELS", channels},
    [SECTION_WEIGHTS] = {"WEIGHTS", weights},
    [SECTION_OPTIMIZER] = {"OPTIMIZE", optimizer_state},
    [SECTION_CODEBOOKS] = {"CODEBOOK", codebooks},
    [SECTION_RANGES] = {"RANGES", ranges},
    [SECTION_LOSSES] = {"LOSSES", losses},
    [SECTION_DATA] = {"DATA", data},
    [SECTION_FIT] = {"FIT", fit},
    [SECTION_BEST] = {"BEST", best},
    [SECTION_LOGS] = {"logs", logs},
};
