#include "metrics/softmax_sums.h"

#include "cpu/simd/vec_math.h"

/* So many floats are added up at a time, since a longer sum would lose its small terms. */
enum {
    RUN = 1024
};

VEC_INLINE vec load_scores(const float *scores, int lanes) {
    return vec_select(vec_first_lanes(lanes), vec_load_first(scores, lanes), vec_splat(-INFINITY));
}

double ISA_SYMBOL(log_sum_exp)(const float *scores, int64_t count) {
    vec peaks = vec_splat(-INFINITY);
    FOR_EACH_VECTOR(0, count, peaks = vec_max(peaks, load_scores(scores + at, lanes)));
    float most = peaks[0];
    for (int lane = 1; lane < LANES; lane++)
        most = peaks[lane] > most ? peaks[lane] : most;
    double total = 0;
    for (int64_t first = 0; first < count; first += RUN) {
        vec sum = vec_splat(0);
        FOR_EACH_VECTOR(first, first + RUN < count ? first + RUN : count,
                        sum += vec_exp(load_scores(scores + at, lanes) - most));
        total += vec_sum(sum);
    }
    return most + log(total);
}

typedef struct sums {
    vec shares, surprise, lead;
} sums;

VEC_INLINE void add_lanes(sums *to, vec scores, vec others, float total) {
    vec share = vec_exp(scores - total);
    to->shares += share;
    to->surprise += vec_keep(share != 0, share * (total - scores));
    to->lead += vec_keep(share != 0, share * (scores - others));
}

softmax_means ISA_SYMBOL(softmax_means_of)(const float *scores, const float *others, int64_t count,
                                           float total) {
    double shares = 0, surprise = 0, lead = 0;
    for (int64_t first = 0; first < count; first += RUN) {
        sums run = {0};
        FOR_EACH_VECTOR(first, first + RUN < count ? first + RUN : count,
                        add_lanes(&run, load_scores(scores + at, lanes),
                                  vec_load_first(others + at, lanes), total));
        shares += vec_sum(run.shares);
        surprise += vec_sum(run.surprise);
        lead += vec_sum(run.lead);
    }
    return (softmax_means){surprise / shares, lead / shares};
}
