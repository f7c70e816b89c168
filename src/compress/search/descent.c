#include "compress/search/descent.h"

#include <math.h>

#include "compress/search/finish.h"
#include "compress/search/prune_channels.h"
#include "compress/search/prune_weights.h"

/* A stride is the logarithm of the factor by which a stage shrinks the weights, or the time. */
static const double LONGEST_STRIDE = 1.1, SHORTEST_STRIDE = 0.05, FIRST_STRIDE_AT_LEAST = 0.2;
static const double LEAST_TIME_SAVED = 0.01;
/* A stage of this many steps can relearn much, at a high rate; such a search takes long strides. */
static const double AMPLE_STEPS = 500, AMPLE_STEPS_IN_ALL = 3000;
static const double LEAST_RATE = 0.1, MOST_RATE = 2.5, ROUNDED_RATE = 0.15;
/* Shares of the planned work. The later stages are the harder ones. */
static const double FIRST_STAGE = 0.05, LONGEST_STAGE = 0.13, STAGE_GROWTH = 1.3, SQUEEZING = 0.06,
                    PROBING = 0.03;
static const double ROUNDED_SHARE = 0.15; /* Of a stage. */
/* Of a stride for size. Channels go first, since that makes all later training cheaper; single
 * weights then cost less accuracy for their bytes. */
static const double LATER_CHANNEL_SHARE = 0.3;
/* In standard errors: the slack of a pass, and how far off a miss is. */
static const double CLOSE = 1, AMPLE = 3, HOPEFUL = 2, NEAR = 4;
static const double MOST_EPOCHS = 8, LAST_PUSH_EPOCHS = 24, LEAST_STEPS = 4;
enum {
    MOST_STAGES = 20,
    MOST_RETRIES = 2
};

typedef struct descent {
    search *search;
    tn_model *base;    /* The last model that held the budget, before it was finished. */
    tn_model *current; /* The one in training, or one that missed narrowly and will train on. */
    tn_model *spare;   /* The last one that was given up though it came near. */
    bool has_advanced, has_retreated;
    double stride, channel_share;
    double taken; /* Of the last stride, as far as the widths allowed. */
    int retries;
    double missed_by;
} descent;

/* Frees the model at `place`, and moves the one at `with` there, if that is given. */
static void replace(tn_model **place, tn_model **with) {
    tn_model_free(*place);
    *place = with ? *with : NULL;
    if (with)
        *with = NULL;
}

static tn_status steps_for(double *steps, search *s, const tn_model *model, double work,
                           double most_epochs) {
    cost price;
    TRY(cost_of(&price, model, s->shapes));
    double batches = (double)tn_loader_batch_count(s->training), batch = (double)s->batch;
    double step = batch * price.backward + price.update;
    double teaching = batch * s->original_cost.forward;
    /* The teacher's scores are known after one epoch, unless the samples keep changing. */
    double unknown =
        s->teacher->cache.is_full ? INFINITY : fmax(batches - (double)s->result.steps, 0);
    *steps = fmax(work / (step + teaching), (work - unknown * teaching) / step);
    *steps = fmin(*steps, fmax(most_epochs * batches, AMPLE_STEPS) * fmax(s->options.effort, 1));
    return TN_OK;
}

static double rate_for(double steps) {
    return fmin(fmax(sqrt(steps / AMPLE_STEPS), LEAST_RATE), MOST_RATE);
}

static tn_status train_and_finish(trial_score *out, descent *d, double survivors, double work,
                                  double most_epochs) {
    search *s = d->search;
    double steps;
    TRY(steps_for(&steps, s, d->current, work, most_epochs));
    double rounded = s->options.goal == TN_GOAL_SIZE ? ROUNDED_SHARE * steps : 0;
    TRY(prune_weights(s, d->current, survivors, (int64_t)(steps - rounded), rate_for(steps)));
    return finish_trained(out, s, d->current, (int64_t)rounded, ROUNDED_RATE * rate_for(steps));
}

/* Gives TN_END if nothing could be removed. */
static tn_status take_stride(trial_score *out, descent *d, double work) {
    search *s = d->search;
    double spent = s->spent;
    d->taken = d->stride;
    cost before, after;
    TRY(cost_of(&before, d->base, s->shapes));
    TRY(tn_model_clone(&d->current, d->base));
    bool for_speed = s->options.goal == TN_GOAL_SPEED;
    double narrowing = d->stride * (for_speed ? 1 : d->channel_share);
    if (narrowing > 0)
        TRY(prune_channels(s, d->current, narrowing, PROBING * s->planned));
    TRY(cost_of(&after, d->current, s->shapes));
    double survivors = before.survivors * exp(-d->stride);
    double time_saved = log(before.in_wide_float / after.in_wide_float);
    if (for_speed ? time_saved < LEAST_TIME_SAVED
                  : after.weights == before.weights && !has_weights_to_prune(d->current)) {
        replace(&d->current, NULL);
        return TN_END;
    }
    if (for_speed)
        d->taken = time_saved;
    return train_and_finish(out, d, for_speed ? INFINITY : survivors,
                            fmax(work - (s->spent - spent), 0), MOST_EPOCHS);
}

static void advance(descent *d, const trial_score *v) {
    replace(&d->base, &d->current);
    d->has_advanced = true;
    bool has_missed = d->spare || d->retries;
    if (v->slack > AMPLE * v->noise)
        d->stride = has_missed ? d->stride : fmin(1.5 * d->stride, LONGEST_STRIDE);
    else if (has_missed || v->slack < CLOSE * v->noise)
        d->stride *= 0.5;
    d->channel_share = fmin(d->channel_share, LATER_CHANNEL_SHARE);
    d->retries = 0;
}

static void retreat(descent *d, bool came_near) {
    if (came_near)
        replace(&d->spare, &d->current);
    else
        replace(&d->current, NULL);
    d->has_retreated = true;
    d->stride = 0.5 * fmin(d->stride, d->taken);
    d->channel_share *= 0.5;
    d->retries = 0;
}

/* More training is worth it while the miss is within the noise, and shrinks. */
static void steer(descent *d, const trial_score *v) {
    double miss = -v->slack;
    bool is_hopeful = miss < (d->retries ? 0.5 * d->missed_by : HOPEFUL * v->noise);
    if (v->trial.within_budget) {
        advance(d, v);
    } else if (is_hopeful && d->retries < MOST_RETRIES) {
        d->retries++;
        d->missed_by = miss;
    } else {
        retreat(d, miss < NEAR * v->noise);
    }
}

static tn_status take_stage(descent *d, double work, double most_epochs) {
    trial_score v;
    tn_status status = d->current ? train_and_finish(&v, d, INFINITY, work, most_epochs)
                                  : take_stride(&v, d, work);
    if (status == TN_OK)
        steer(d, &v);
    if (status == TN_ERROR_NUMERIC) /* Too much was removed for training to recover. */
        retreat(d, false);
    return status == TN_ERROR_NUMERIC ? TN_OK : status;
}

/* The work for the next stage's training: about `share` of all, or 0 if too little is left. */
static tn_status allot_work(double *work, const descent *d, double share) {
    const search *s = d->search;
    cost price;
    TRY(cost_of(&price, d->current ? d->current : d->base, s->shapes));
    double scoring_work = 2 * (price.compile + price.forward * (double)s->held_out.samples);
    double least = scoring_work + LEAST_STEPS * (price.backward * (double)s->batch + price.update);
    double left = search_work_left(s) - (s->options.goal == TN_GOAL_SIZE) * SQUEEZING * s->planned;
    double wanted = fmax(share * s->planned, 2 * least);
    bool is_enough = left >= fmax(least, 0.3 * fmin(wanted, LONGEST_STAGE * s->planned));
    *work = is_enough ? (left < 1.4 * wanted ? left : wanted) - scoring_work : 0;
    return TN_OK;
}

/* Losing many channels takes much training to make up for, in this stage or in the later ones. */
static void choose_first_stride(descent *d) {
    const search *s = d->search;
    const cost *price = &s->original_cost;
    double steps = s->planned / (price->backward * (double)s->batch + price->update);
    double ease = fmin(sqrt(steps / AMPLE_STEPS_IN_ALL), 1);
    d->stride = fmax(ease * LONGEST_STRIDE, FIRST_STRIDE_AT_LEAST);
    d->channel_share = ease > 0.5 ? 1 : 0;
}

/* The widths that save time lie far apart, and a stride may fall short of the next. */
static bool lengthen_stride(descent *d) {
    if (d->search->options.goal != TN_GOAL_SPEED || d->has_retreated || d->stride >= LONGEST_STRIDE)
        return false;
    d->stride = fmin(2 * d->stride, LONGEST_STRIDE);
    return true;
}

static tn_status run_stages(descent *d) {
    double share = FIRST_STAGE, work;
    for (int done = 0; done < MOST_STAGES && d->stride >= SHORTEST_STRIDE; done++) {
        TRY(allot_work(&work, d, share));
        if (work <= 0)
            break;
        tn_status status = take_stage(d, work, MOST_EPOCHS);
        if (status == TN_END && lengthen_stride(d))
            continue;
        if (status == TN_END)
            break;
        TRY(status);
        share = fmin(share * STAGE_GROWTH, LONGEST_STAGE);
    }
    return TN_OK;
}

/* Where no shorter stride is left to take, the rest of the work goes into the nearest miss. */
static tn_status push_spare(descent *d) {
    if (!d->current)
        replace(&d->current, &d->spare);
    double work = 0;
    if (d->current)
        TRY(allot_work(&work, d, 1));
    return work > 0 ? take_stage(d, work, LAST_PUSH_EPOCHS) : TN_OK;
}

static tn_status squeeze_base(const descent *d) {
    search *s = d->search;
    if (s->options.goal != TN_GOAL_SIZE || !d->has_advanced)
        return TN_OK;
    double steps;
    TRY(steps_for(&steps, s, d->base, SQUEEZING * s->planned, MOST_EPOCHS));
    return finish_tighter(s, d->base, (int64_t)steps, ROUNDED_RATE * rate_for(steps));
}

tn_status descend(search *s) {
    descent d = {s};
    choose_first_stride(&d);
    tn_status status = tn_model_clone(&d.base, s->original);
    if (status == TN_OK)
        status = run_stages(&d);
    if (status == TN_OK)
        status = push_spare(&d);
    if (status == TN_OK)
        status = squeeze_base(&d);
    tn_model_free(d.base);
    tn_model_free(d.current);
    tn_model_free(d.spare);
    return status;
}
