/* Estimated distortions only put the candidates in order. Where the budget lies among them is
 * measured, by the secant method on the logarithm of the distortion. */
#include "compress/search/bisection.h"

#include <math.h>

#include "compress/search/candidate.h"

/* A point of the budget is about this much distortion, as a first guess. */
static const double DISTORTION_OF_POINT = 0.01;
static const double LONGEST_LEAP = 6;
/* A candidate must promise to save this share. */
static const double LEAST_SAVING = 0.02;
/* A guess stays this far inside the bracket, so that the bracket shrinks. */
static const double INSET = 0.25;
/* The path is shown from the distortion at the budget over this, to that times this. */
static const double PATH_SPAN = 30;

/* The bound where nothing is distorted. */
static double floor_of(const search *s) {
    return s->now.phase == PHASE_SOLVING ? s->trials[0].margin + s->now.integer_bound
                                         : s->now.best_bound;
}

/* Takes what a point adds to the floor to be in proportion to its distortion. */
static double extrapolate(const search *s, const checked_point *from) {
    double room = s->options.max_drop - floor_of(s);
    double factor = from->bound > floor_of(s) ? room / (from->bound - floor_of(s)) : INFINITY;
    return from->distortion * fmin(fmax(factor, 1 / LONGEST_LEAP), LONGEST_LEAP);
}

static double next_distortion(const search *s) {
    const checked_point *held = &s->now.held, *missed = &s->now.missed;
    if (!held->cost && !missed->cost)
        return s->now.phase == PHASE_SOLVING ? DISTORTION_OF_POINT * s->options.max_drop : 0;
    if (!held->cost || !missed->cost)
        return extrapolate(s, held->cost ? held : missed);
    double share = (s->options.max_drop - held->bound) / (missed->bound - held->bound);
    double least = fmax(held->distortion, missed->distortion / (LONGEST_LEAP * LONGEST_LEAP));
    return least * pow(missed->distortion / least, fmin(fmax(share, INSET), 1 - INSET));
}

/* False if nothing lies between the best so far and the cheapest that missed. */
static bool choose_next(const search *s, menu *m) {
    const course *now = &s->now;
    double to_beat = now->best_cost - now->cost_offset;
    to_beat =
        (now->held.cost ? fmin(now->held.cost, to_beat) : to_beat) - LEAST_SAVING * now->best_cost;
    menu_choose_by_distortion(m, next_distortion(s));
    if (m->cost > to_beat || m->cost <= now->missed.cost)
        menu_choose_by_cost(m, to_beat);
    return m->cost <= to_beat && m->cost > now->missed.cost * (1 + LEAST_SAVING / 2);
}

tn_status bisection_step(search *s, menu *m) {
    if (!choose_next(s, m))
        return TN_END;
    checked_point point = {m->distortion, m->cost};
    candidate c;
    tn_status status = candidate_init(&c, s, m);
    if (status == TN_OK)
        status = candidate_check(&point.bound, s, &c, m, 0, 0);
    candidate_release(&c);
    if (status == TN_OK)
        *(point.bound <= s->options.max_drop ? &s->now.held : &s->now.missed) = point;
    return status;
}

void bisection_trace_path(search *s, menu *m) {
    course *now = &s->now;
    const checked_point *known = now->missed.cost ? &now->missed : &now->held;
    double slope = (known->bound - floor_of(s)) / known->distortion;
    now->path_count = 0;
    for (int i = 0; slope > 0 && isfinite(slope) && i < PATH_POINTS; i++) {
        menu_choose_by_distortion(m, known->distortion *
                                         pow(PATH_SPAN, 2.0 * i / (PATH_POINTS - 1) - 1));
        double cost = m->cost + now->cost_offset, bound = floor_of(s) + slope * m->distortion;
        bool is_new = !now->path_count || bound > now->path[now->path_count - 1].drop;
        if (is_new && cost > 0 && bound < 100)
            now->path[now->path_count++] = s->options.goal == TN_GOAL_SIZE
                                               ? (tn_path_point){bound, (uint64_t)cost, NAN}
                                               : (tn_path_point){bound, 0, s->original_time / cost};
    }
}
