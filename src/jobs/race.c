#include "jobs/race.h"

#include <math.h>
#include <thinnet/layers.h>

#include "base/group.h"
#include "base/memory.h"
#include "collect/pass.h"
#include "data/loader.h"
#include "graph/batch.h"
#include "graph/dtype.h"
#include "jobs/class_order.h"
#include "jobs/nearest_mean.h"

enum {
    FIRST_ROUND = 4,
    MOST_IN_HURRY = 16,
    /* Fewer samples may show that one is worse, but not that two are alike. */
    TELLING_SAMPLES = 32,
    MOST_SAMPLES = 2048,
    LARGEST_FIRST_ROUND = 256,
    ROUNDS_IN_BUDGET = 64
};

/* Multiply-adds for one candidate: about 100 photos through ResNet-18. */
static const double BUDGET = 2e11;
/* Standard errors. */
static const double SURE = 3, CLEAR = 2, LIKELY = 1;
/* Losses that differ by less than either of these, the second a share, are as good as equal. */
static const double LEAST_GAP = 0.01, LEAST_SHARE = 0.1;

typedef struct runner {
    grades grades;
    feature_rows features;
} runner;

/* All ranks take rank 0's. */
typedef struct standing {
    bool is_out[MOST_CANDIDATES];
    size_t pick;
    bool is_over, has_winner;
    race_ending ending;
} standing;

typedef struct race {
    const data_survey *survey;
    const race_field *field;
    tn_model *trunk; /* NULL if the outputs are judged. */
    runner runners[MOST_CANDIDATES];
    standing now;
    size_t samples, most_samples;
    size_t round_end; /* In samples. */
    tn_batch *prepared;
    region memory;
    int64_t *labels; /* For the features. */
    size_t label_capacity;
} race;

static void prepare(const tn_tensor *to, const tn_tensor *raw, const candidate *c, size_t channels,
                    size_t run) {
    for (size_t start = 0, count = tn_shape_count(&raw->shape); start < count; start += run) {
        size_t channel = start / run % channels;
        size_t from = c->swaps_colours && channels == 3 ? start + (2 - 2 * channel) * run : start;
        float gain = c->scale / c->std[channel], offset = -c->mean[channel] / c->std[channel];
        for (size_t i = 0; raw->dtype == TN_FLOAT32 && i < run; i++)
            ((float *)to->data)[start + i] = ((const float *)raw->data)[from + i] * gain + offset;
        for (size_t i = 0; raw->dtype != TN_FLOAT32 && i < run; i++)
            element_set_real(raw->dtype, to->data, start + i,
                             element_get_real(raw->dtype, raw->data, from + i) * gain + offset);
    }
}

static tn_status run_candidate(race *r, size_t index, const tn_batch *raw, size_t samples) {
    const data_survey *survey = r->survey;
    tn_model *model = survey->job->model;
    runner *own = &r->runners[index];
    const tn_batch *batch = r->prepared, *results;
    for (size_t i = 0; i < tn_model_input_count(model); i++) {
        const char *name = tn_model_input(model, i)->name;
        if (takes_pixels(survey, i))
            prepare(tn_batch_get(batch, name), tn_batch_get(raw, name), &r->field->items[index],
                    MAX(loader_channels(survey->loader, i), 1),
                    loader_channel_run(survey->loader, i));
    }
    if (!r->trunk) {
        TRY(tn_model_run_as_runtime(model, batch, &results));
        return grades_add(&own->grades, survey->graded,
                          &(answers){batch, results, results, samples});
    }
    TRY(tn_model_run(r->trunk, batch, &results));
    return feature_rows_add(&own->features, tn_batch_tensor(results, 0), samples);
}

/* The class of sample `index`, from a class number or a one-hot row. */
static int64_t label_of(const tn_tensor *labels, size_t index, size_t samples) {
    size_t width = tn_shape_count(&labels->shape) / samples, best = index * width;
    for (size_t i = best + 1; i < (index + 1) * width; i++)
        if (tensor_element(labels, i) > tensor_element(labels, best))
            best = i;
    return width > 1 ? (int64_t)(best % width) : llround(tensor_element(labels, index));
}

static tn_status note_labels(race *r, const tn_batch *batch, size_t samples) {
    TRY(mem_reserve(&r->labels, &r->label_capacity, r->samples + samples, sizeof *r->labels));
    for (size_t i = 0; i < samples; i++)
        r->labels[r->samples + i] =
            label_of(tn_batch_get(batch, r->survey->graded->target), i, samples);
    return TN_OK;
}

static const grades *grades_of(const race *r, size_t index) {
    return &r->runners[index].grades;
}

static double loss_of(const race *r, size_t index) {
    return grades_mean_loss(grades_of(r, index), grades_best_temperature(grades_of(r, index)));
}

/* How much more one candidate loses than another. */
typedef struct gap {
    double mean, error, least; /* The last is what would matter. */
} gap;

static gap gap_between(const race *r, size_t one, size_t other) {
    const grades *a = grades_of(r, one), *b = grades_of(r, other);
    int own = grades_best_temperature(a), others = grades_best_temperature(b);
    double n = (double)a->count, mean = loss_of(r, one) - loss_of(r, other), squares = 0;
    for (size_t i = 0; i < a->count; i++)
        squares += pow(a->items[i].loss[own] - b->items[i].loss[others] - mean, 2);
    /* Widened for few samples, much as Student's t is. */
    double error = n > 1 ? sqrt(squares / (n - 1) / n) * (1 + 2 / (n - 1)) : INFINITY;
    return (gap){mean, error,
                 fmax(LEAST_GAP, LEAST_SHARE * fmin(loss_of(r, one), loss_of(r, other)))};
}

static bool is_behind(const race *r, size_t one, size_t other, double errors) {
    gap g = gap_between(r, one, other);
    return g.mean > g.least && g.mean > errors * g.error;
}

/* Sharpened outputs lose nothing on easy samples, so that candidates look alike until a hard one
 * comes. The next may be one, unless the model itself answers alike. */
static double unseen_error(const race *r, size_t one, size_t other) {
    const grades *a = grades_of(r, one), *b = grades_of(r, other);
    double n = (double)MAX(a->count, 1), squares = 0;
    for (size_t i = 0; i < a->count; i++)
        squares +=
            pow(a->items[i].loss[PLAIN_TEMPERATURE] - b->items[i].loss[PLAIN_TEMPERATURE], 2);
    return fmin(1 / n, sqrt(squares / n));
}

/* Whether the samples still allow that `one` is behind by a margin that matters. */
static bool may_be_behind(const race *r, size_t one, size_t other, double errors) {
    gap g = gap_between(r, one, other);
    return r->samples < TELLING_SAMPLES ||
           g.mean + errors * fmax(g.error, unseen_error(r, one, other)) > g.least;
}

static size_t find_leader(const race *r) {
    size_t leader = SIZE_MAX;
    for (size_t i = 0; i < r->field->count; i++)
        if (!r->now.is_out[i] && (leader == SIZE_MAX || loss_of(r, i) < loss_of(r, leader)))
            leader = i;
    return leader;
}

static void drop_losers(race *r) {
    size_t leader = find_leader(r), favourite = r->field->favourite;
    bool *is_out = r->now.is_out;
    for (size_t i = 0; i < r->field->count; i++)
        is_out[i] = is_out[i] || is_behind(r, i, leader, SURE);
    for (size_t i = 1; i < r->field->count && !is_out[favourite]; i++)
        is_out[i] = is_out[i] || (loss_of(r, i) > loss_of(r, favourite) &&
                                  !may_be_behind(r, favourite, i, CLEAR));
}

static bool holds_against(const race *r, size_t one, size_t rival) {
    bool is_favourite = rival == r->field->favourite;
    if (one == 0)
        return !may_be_behind(r, one, rival, is_favourite ? SURE : CLEAR);
    if (is_favourite || !r->field->items[one].name)
        return is_behind(r, rival, one, CLEAR) && r->samples >= TELLING_SAMPLES;
    return !may_be_behind(r, one, rival, LIKELY);
}

/* SIZE_MAX while the race is open. */
static size_t find_proven(const race *r) {
    for (size_t i = 0; i < r->field->count; i++) {
        bool holds = !r->now.is_out[i];
        for (size_t rival = 0; holds && rival < r->field->count; rival++)
            holds = rival == i || r->now.is_out[rival] || holds_against(r, i, rival);
        if (holds)
            return i;
    }
    return SIZE_MAX;
}

static bool beats_guessing(const race *r, size_t index) {
    drawn_layers none = {0};
    const grades *g = grades_of(r, index);
    return !r->now.is_out[index] && !isnan(grades_skill(g)) &&
           grades_show_training(g, r->trunk ? &none : &r->survey->drawn);
}

/* An open race is no tie, so the first candidate has no claim on it. */
static void pick_likeliest(race *r) {
    size_t favourite = r->field->favourite, leader = find_leader(r);
    bool can_win = beats_guessing(r, favourite);
    bool is_challenged = can_win && is_behind(r, favourite, leader, LIKELY);
    bool is_disputed =
        is_challenged && r->field->is_favourite_firm && !is_behind(r, favourite, leader, CLEAR);
    r->now.pick = can_win && (!is_challenged || is_disputed) ? favourite : leader;
    r->now.ending = is_disputed ? RACE_DISPUTED : RACE_OPEN;
}

/* A few samples do if they bear the favourite out. */
static bool is_out_of_time(const race *r) {
    bool is_as_expected = r->now.pick == r->field->favourite && r->now.ending == RACE_OPEN &&
                          !is_behind(r, r->now.pick, find_leader(r), 0);
    return r->samples >= (is_as_expected ? FIRST_ROUND : MOST_IN_HURRY) &&
           is_hurried(r->survey->job);
}

/* Among those that only guess, the least confident has the best loss, so none is dropped then. */
static void judge_round(race *r, bool has_more) {
    standing *now = &r->now;
    bool any_knows = false;
    for (size_t i = 0; i < r->field->count; i++)
        any_knows |= beats_guessing(r, i);
    bool may_be_luck = r->trunk || r->survey->drawn.last;
    bool is_ready = any_knows && (!may_be_luck || r->samples >= TELLING_SAMPLES / 2);
    if (is_ready)
        drop_losers(r);
    now->pick = find_proven(r);
    bool is_proven = now->pick != SIZE_MAX && beats_guessing(r, now->pick);
    if (is_proven)
        now->ending = now->pick == find_leader(r) ? RACE_WON : RACE_TIED;
    else
        pick_likeliest(r);
    now->has_winner = beats_guessing(r, now->pick);
    bool is_hopeless = !any_knows && !r->trunk && r->samples >= TELLING_SAMPLES / 2;
    now->is_over = !has_more || is_hopeless ||
                   (is_ready && now->has_winner && (is_proven || is_out_of_time(r)));
}

/* Labels in another order are at odds with the right candidate too. It shows by fitting them better
 * in some other order than any does in theirs, and the check of the labels then has the word. */
static tn_status allow_for_order(race *r) {
    double best = r->survey->drawn.last ? SURE_ACCURACY : 0;
    for (size_t i = 0; i < r->field->count; i++)
        best = fmax(best, grades_of(r, i)->hits / fmax(grades_of(r, i)->rows, 1));
    for (size_t i = 0; i < r->field->count; i++) {
        found_order order = {0};
        if (!r->now.is_out[i])
            TRY(find_class_order(&order, &r->memory, grades_of(r, i), class_count(r->survey)));
        if (order.label_of_output && order.reordered_accuracy > best) {
            best = order.reordered_accuracy;
            r->now.pick = i;
            r->now.is_over = r->now.has_winner = true;
            r->now.ending = RACE_WON;
        }
    }
    return TN_OK;
}

static tn_status end_round(race *r, bool has_more) {
    tn_job *job = r->survey->job;
    for (size_t i = 0; r->trunk && i < r->field->count; i++)
        if (!r->now.is_out[i])
            TRY(grade_by_nearest_mean(&r->runners[i].grades, &r->runners[i].features, r->labels));
    if (!r->trunk && r->survey->has_one_class && has_most_classes(r->survey))
        TRY(allow_for_order(r));
    if (!r->now.is_over)
        judge_round(r, has_more);
    TRY(group_follow(job->context, TOPIC_SCORE, TN_OK, &r->now, sizeof r->now));
    r->round_end = MIN(r->samples + r->samples / 2, r->most_samples);
    return job_advance(job, fmin((double)r->samples / (double)r->most_samples, 1));
}

static tn_status race_batch(sample_pass *pass, void *payload) {
    race *r = payload;
    tn_batch_free(r->prepared);
    r->prepared = NULL;
    TRY(batch_append(&r->prepared, pass->batch));
    for (size_t i = 0; i < r->field->count; i++)
        if (!r->now.is_out[i])
            TRY(run_candidate(r, i, pass->batch, pass->count));
    if (r->trunk)
        TRY(note_labels(r, pass->batch, pass->count));
    r->samples = pass->seen;
    if (r->samples >= r->round_end || (r->samples >= FIRST_ROUND && is_hurried(r->survey->job)))
        TRY(end_round(r, r->samples < r->most_samples));
    pass->stop = r->now.is_over;
    return TN_OK;
}

static tn_status hold_race(race *r, race_evidence evidence) {
    if (evidence == BY_FEATURES) {
        TRY(tn_model_clone(&r->trunk, r->survey->job->model));
        TRY(tn_model_cut(r->trunk, NULL));
    }
    TRY(job_begin_stage(r->survey->job, TN_STAGE_WORKING, "finding the preprocessing"));
    sample_pass pass = {r->survey->job->model, r->survey->loader, .first_epoch = true};
    TRY(pass_run(&pass, race_batch, r));
    return r->now.is_over ? TN_OK : end_round(r, false);
}

tn_status run_race(race_result *out, const data_survey *survey, const race_field *field,
                   race_evidence evidence) {
    race r = {survey, field};
    r.most_samples = affordable_samples(survey, BUDGET, (size_t)2 * TELLING_SAMPLES, MOST_SAMPLES);
    r.round_end =
        affordable_samples(survey, BUDGET / ROUNDS_IN_BUDGET, FIRST_ROUND, LARGEST_FIRST_ROUND);
    tn_status status = hold_race(&r, evidence);
    *out =
        (race_result){r.now.has_winner ? &field->items[r.now.pick] : NULL, r.samples, r.now.ending};
    for (size_t i = 0; i < field->count; i++) {
        grades_release(&r.runners[i].grades);
        feature_rows_release(&r.runners[i].features);
    }
    tn_batch_free(r.prepared);
    region_release(&r.memory);
    mem_free(r.labels);
    tn_model_free(r.trunk);
    return status;
}
