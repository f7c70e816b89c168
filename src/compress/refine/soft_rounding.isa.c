/* The vector kernel for one step of Adam on AdaRound's relaxed weights. */
#include "compress/refine/soft_rounding.h"
#include "cpu/simd/vec_math.h"

static const float EPSILON = 1e-8f;

VEC_INLINE vec share_of(vec sigmoid) {
    return vec_clamp(STRETCH * sigmoid - OVERSHOOT, vec_splat(0), vec_splat(1));
}

VEC_INLINE void step_lanes(const soft_weights *w, int64_t at, int lanes) {
    vec low = vec_load_first(w->low + at, lanes), step = vec_load_first(w->step + at, lanes);
    vec h = vec_load_first(w->share + at, lanes);
    vec slope = step * vec_load_first(w->gradient + at, lanes);
    if (w->penalty != 0) {
        vec lean = 2 * h - 1;
        vec power = vec_exp((w->beta - 1) * vec_log(vec_abs(lean)));
        slope -= 2 * w->penalty * w->beta * vec_with_sign(power, lean);
    }
    vec sigmoid = (h + OVERSHOOT) * (1 / STRETCH);
    vec g = vec_keep((h > 0) & (h < 1), slope * STRETCH * sigmoid * (1 - sigmoid));

    vec mean = MEAN_DECAY * vec_load_first(w->mean + at, lanes) + (1 - MEAN_DECAY) * g;
    vec square = SQUARE_DECAY * vec_load_first(w->square + at, lanes) + (1 - SQUARE_DECAY) * g * g;
    vec alpha = vec_load_first(w->alpha + at, lanes) -
                w->rate * mean / (vec_sqrt(square) * w->root_scale + EPSILON);
    vec_store_first(w->mean + at, mean, lanes);
    vec_store_first(w->square + at, square, lanes);
    vec_store_first(w->alpha + at, alpha, lanes);
    h = share_of(vec_sigmoid(alpha));
    vec_store_first(w->share + at, h, lanes);
    vec_store_first(w->values + at, low + step * h, lanes);
}

void ISA_SYMBOL(soft_rounding_step)(const soft_weights *weights, int64_t first, int64_t end) {
    const soft_weights own = *weights; /* Stores cannot alias a copy, so it stays in registers. */
    FOR_EACH_VECTOR(first, end, step_lanes(&own, at, lanes));
}
