/* The optimizers' formulas, on vectors of one parameter's elements. */
#include "base/checked.h"
#include "cpu/update/update.h"
#include "cpu/vec.h"

enum {
    BLOCK = 4096, /* Elements summed in float before the sum moves to a double. */
    CHAINS = 2    /* Independent sums, to hide the latency of an addition. */
};

VEC_INLINE vec magnitude(vec x) {
    return (vec)((ivec)x & INT32_MAX);
}

VEC_INLINE vec penalized_gradient(const update_job *job, vec w, size_t at, int lanes) {
    vec g = job->gradient_scale * vec_load_first(job->gradient + at, lanes) + job->decay * w;
    if (job->l1 == 0)
        return g;
    ivec signed_l1 = ((ivec)w & INT32_MIN) | (ivec)vec_splat(job->l1);
    return g + (vec)(signed_l1 & (w != 0));
}

VEC_INLINE vec move_average(float *average, vec sample, float gain, int lanes) {
    vec old = vec_load_first(average, lanes);
    vec moved = old + gain * (sample - old);
    vec_store_first(average, moved, lanes);
    return moved;
}

VEC_INLINE vec move_velocity(float *velocity, vec push, float momentum, int lanes) {
    vec moved = momentum * vec_load_first(velocity, lanes) + push;
    vec_store_first(velocity, moved, lanes);
    return moved;
}

VEC_INLINE vec sgd(const update_job *job, vec w, vec g, size_t at, int lanes) {
    if (job->momentum != 0) {
        vec velocity = move_velocity(job->state + at, g, job->momentum, lanes);
        g = job->nesterov ? g + job->momentum * velocity : velocity;
    }
    return w - job->rate * g;
}

VEC_INLINE vec rmsprop(const update_job *job, vec w, vec g, size_t at, int lanes) {
    vec square = move_average(job->state + at, g * g, job->square_gain, lanes);
    vec push = g / (vec_sqrt(square) + job->epsilon);
    if (job->momentum != 0)
        push = move_velocity(job->state + job->count + at, push, job->momentum, lanes);
    return w - job->rate * push;
}

VEC_INLINE vec adam(const update_job *job, vec w, vec g, size_t at, int lanes) {
    vec mean = move_average(job->state + at, g, job->mean_gain, lanes);
    vec square = move_average(job->state + job->count + at, g * g, job->square_gain, lanes);
    return job->keep * w - job->rate * mean / (vec_sqrt(square) * job->root_scale + job->epsilon);
}

/* Gives the new values, with zeros in the lanes past `lanes`. */
VEC_INLINE vec apply(const update_job *job, update_rule rule, size_t at, int lanes) {
    vec w = vec_load_first(job->values + at, lanes);
    if (rule == UPDATE_MEASURE)
        return w;
    if (rule == UPDATE_BLEND)
        w = job->keep * w + job->gradient_scale * vec_load_first(job->gradient + at, lanes);
    else if (rule == UPDATE_SGD)
        w = sgd(job, w, penalized_gradient(job, w, at, lanes), at, lanes);
    else if (rule == UPDATE_RMSPROP)
        w = rmsprop(job, w, penalized_gradient(job, w, at, lanes), at, lanes);
    else
        w = adam(job, w, penalized_gradient(job, w, at, lanes), at, lanes);
    vec_store_first(job->values + at, w, lanes);
    return w;
}

VEC_INLINE update_sums run(const update_job *job, update_rule rule, size_t at, size_t end) {
    const size_t stride = (size_t)CHAINS * LANES;
    update_sums sums = {0};
    while (at < end) {
        size_t stop = MIN(at + BLOCK, end);
        vec magnitudes[CHAINS] = {0}, squares[CHAINS] = {0};
        for (; at + stride <= stop; at += stride) {
#pragma GCC unroll 2
            for (size_t chain = 0; chain < CHAINS; chain++) {
                vec w = apply(job, rule, at + chain * LANES, LANES);
                magnitudes[chain] += magnitude(w);
                squares[chain] += w * w;
            }
        }
        for (; at < stop; at += LANES) {
            vec w = apply(job, rule, at, (int)MIN(stop - at, (size_t)LANES));
            magnitudes[0] += magnitude(w);
            squares[0] += w * w;
        }
        sums.magnitudes += vec_sum(magnitudes[0] + magnitudes[1]);
        sums.squares += vec_sum(squares[0] + squares[1]);
    }
    return sums;
}

update_sums ISA_SYMBOL(update_span)(const update_job *job, size_t first, size_t end) {
    const update_job own = *job; /* Stores cannot alias a copy, so it stays in registers. */
    switch (own.rule) {
    case UPDATE_BLEND: return run(&own, UPDATE_BLEND, first, end);
    case UPDATE_SGD: return run(&own, UPDATE_SGD, first, end);
    case UPDATE_RMSPROP: return run(&own, UPDATE_RMSPROP, first, end);
    case UPDATE_ADAM: return run(&own, UPDATE_ADAM, first, end);
    default: return run(&own, UPDATE_MEASURE, first, end);
    }
}
