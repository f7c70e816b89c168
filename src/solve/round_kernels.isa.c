/* The vector kernels of the clip search and of rounding with error feedback. */
#include "solve/round_kernels.h"

#include "cpu/vec.h"

/* A float that this is added to has no bits left for a fraction. */
static const float ROUNDER = 0x1.8p23f;

VEC_INLINE vec nearest_integer(vec x, vec low, vec high) {
    return (vec_min(vec_max(x, low), high) + ROUNDER) - ROUNDER;
}

VEC_INLINE vec weighted_errors(vec weights, vec importance, float scale, float low, float high) {
    vec error =
        weights - scale * nearest_integer(weights * (1 / scale), vec_splat(low), vec_splat(high));
    return importance * error * error;
}

float ISA_SYMBOL(rounding_error)(const float *weights, const float *importance, int64_t count,
                                 float scale, float low, float high) {
    vec sum = vec_splat(0);
    FOR_EACH_VECTOR(0, count,
                    sum +=
                    weighted_errors(vec_load_first(weights + at, lanes),
                                    vec_load_first(importance + at, lanes), scale, low, high));
    return vec_sum(sum);
}

VEC_INLINE void round_lanes(const rounding_panel *p, int64_t first, int lanes) {
    vec feedback[ROUNDING_PANEL], loss = vec_load_first(p->losses + first, lanes);
    for (int64_t k = 0; k < p->columns; k++)
        feedback[k] = vec_load_first(p->feedback + k * p->outputs + first, lanes);
    for (int64_t k = p->columns - 1; k >= 0; k--) {
        int64_t at = k * p->outputs + first;
        vec weight = vec_load_first(p->weights + at, lanes), wanted = weight + feedback[k];
        vec scale = vec_load_first(p->scale + at, lanes), low = vec_load_first(p->low + at, lanes);
        vec integer = vec_keep(weight != 0, nearest_integer((p->nearest ? weight : wanted) / scale,
                                                            low, low + p->steps));
        vec error = wanted - integer * scale;
        loss += p->pivots[k] * error * error;
        vec_store_first(p->errors + at, error, lanes);
        ivec_store_bytes(p->codes + at, __builtin_convertvector(integer - low, ivec), lanes);
        const float *shares = p->factor + k * p->pitch;
        for (int64_t j = 0; j < k; j++)
            feedback[j] += shares[j] * error;
    }
    vec_store_first(p->losses + first, loss, lanes);
}

void ISA_SYMBOL(round_panel)(const rounding_panel *panel, int64_t first, int64_t end) {
    const rounding_panel own = *panel; /* Stores cannot alias a copy, so it stays in registers. */
    FOR_EACH_VECTOR(first, end, round_lanes(&own, at, lanes));
}
