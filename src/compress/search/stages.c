#include "compress/search/stages.h"

#include <math.h>

#include "compress/search/candidate.h"
#include "compress/search/distiller.h"

/* A stage of fewer steps helps as often as it hurts. One of ample steps can relearn much, and at a
 * high rate. */
static const double FEWEST_STEPS = 150, AMPLE_STEPS = 500;
static const double MOST_STAGES = 8, MOST_EPOCHS = 8, MOST_SHARE = 0.85;
static const double LONGEST_STRIDE = 0.9, SHORTEST_STRIDE = 0.03;
/* With more, training only learns the samples by heart. */
static const double MOST_WEIGHTS_FOR_SAMPLE = 1e4;
static const double MOST_RATE = 2.5;
/* Of a stage's steps and of its rate, for training under quantizers. */
static const double ROUNDED_SHARE = 0.15;

/* More steps than the samples can fill would only learn those by heart. */
static double steps_for(const search *s, const workload *student, double work) {
    double batches = (double)tn_loader_batch_count(s->training), batch = (double)s->batch;
    double step = batch * student->backward + student->update;
    double teaching = batch * s->original_work.forward;
    /* The teacher's scores are known after one epoch, unless the samples keep changing. */
    double unknown = s->teacher->cache.is_full ? INFINITY : fmax(batches - (double)s->now.steps, 0);
    double steps = fmax(work / (step + teaching), (work - unknown * teaching) / step);
    return fmin(steps, fmax(MOST_EPOCHS * batches, AMPLE_STEPS) * fmax(s->options.effort, 1));
}

/* Of a stage, apart from its training: measuring, solving and checking. */
static double overhead_of(const search *s, const workload *load) {
    return 2 * (load->factoring + load->compile + load->forward * (double)s->held_out.samples);
}

/* As many as leave each the steps that there are stages, times the fewest. */
static double stages_within(const search *s, const workload *load, double work) {
    double step = (double)s->batch * load->backward + load->update;
    double samples = (double)tn_loader_sample_count(s->training);
    if (s->lacks_classes || load->survivors > MOST_WEIGHTS_FOR_SAMPLE * samples)
        return 0;
    return fmin(floor(sqrt(fmax(work, 0) / step / FEWEST_STEPS)), MOST_STAGES);
}

double stages_share(const search *s) {
    double stages = stages_within(s, &s->original_work, s->planned);
    return fmin(stages / (stages + 1), MOST_SHARE);
}

tn_status stages_plan(search *s, const tn_model *model) {
    workload load;
    TRY(search_workload(&load, s, model));
    double left = search_work_left(s), stages = stages_within(s, &load, left);
    if (!(stages >= 1))
        return TN_END;
    s->now.stage_work = left / stages;
    double steps = steps_for(s, &load, s->now.stage_work);
    s->now.stride = LONGEST_STRIDE * fmin(sqrt(steps / AMPLE_STEPS) / 2, 1);
    return TN_OK;
}

/* The stride is kept while half the budget is left, and otherwise shrinks towards what is. */
static void steer(search *s, double bound) {
    double room = s->options.max_drop - s->trials[0].margin;
    double left = (s->options.max_drop - bound) / room;
    double factor = left < 0 ? 0.5 : fmin(0.6 + 1.4 * left, 2);
    s->now.stride = fmin(s->now.stride * factor, LONGEST_STRIDE);
}

static tn_status train_and_check(double *bound, search *s, const candidate *c, double work) {
    workload load;
    TRY(search_workload(&load, s, c->model));
    double steps = steps_for(s, &load, work - overhead_of(s, &load));
    if (steps < FEWEST_STEPS / 2)
        return TN_END;
    /* A short run starts at the solver's optimum, and has no time to come back from afar. */
    double rate = fmin(fmin(steps / AMPLE_STEPS, sqrt(steps / AMPLE_STEPS)), MOST_RATE);
    double rounded = s->options.goal != TN_GOAL_SIZE ? 0 : c->has_changed ? ROUNDED_SHARE : 1;
    TRY(distill(s, c->model, (int64_t)((1 - rounded) * steps), rate));
    return candidate_check(bound, s, c, NULL, (int64_t)(rounded * steps), ROUNDED_SHARE * rate);
}

tn_status stage_take(search *s, menu *m) {
    course *now = &s->now;
    double most = now->best_cost * exp(-SHORTEST_STRIDE / 2) - now->cost_offset;
    menu_choose_near_cost(m, now->best_cost * exp(-now->stride) - now->cost_offset, most);
    /* Costs come in steps, and the next may be one that has just missed. */
    if (now->stride < SHORTEST_STRIDE || m->cost > most || m->cost <= now->missed.cost)
        return TN_END;
    checked_point point = {m->distortion, m->cost, INFINITY};
    candidate c;
    tn_status status = candidate_init(&c, s, m);
    menu_close(m);
    double left = search_work_left(s);
    if (status == TN_OK)
        status = train_and_check(&point.bound, s, &c,
                                 left < 1.5 * now->stage_work ? left : now->stage_work);
    /* Too much may have gone for training to recover. */
    status = status == TN_ERROR_NUMERIC ? TN_OK : status;
    bool holds = status == TN_OK && point.bound <= s->options.max_drop;
    if (holds) {
        tn_model_free(s->base);
        s->base = c.model;
        c.model = NULL;
    }
    candidate_release(&c);
    now->missed = holds ? (checked_point){0} : point;
    steer(s, point.bound);
    return status;
}
