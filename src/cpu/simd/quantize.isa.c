/* Fake quantization, its gradients and tracked ranges. A job's tasks are the elements, which it
 * takes in stretches. */
#include "ops/layers/quantize.h"

#include "base/memory.h"
#include "cpu/simd/families.h"
#include "cpu/vec.h"
#include "ops/layers/survivors.h"

enum {
    /* Sums are carried in registers for at most this long, which bounds their error. */
    LONGEST_STRETCH = 4096
};

/* Which channels the elements of a stretch have. */
typedef enum channel_order {
    ONE_CHANNEL,
    CONSECUTIVE,
    LISTED /* Survivors of a tensor whose channels are consecutive. */
} channel_order;

typedef struct quantize_state {
    job job;
    channel_indexer map;
    channel_order order;
    size_t padded;     /* The length of each of a part's two arrays in the scratch. */
    uint32_t listed[]; /* Each element's channel, and LANES zeros. */
} quantize_state;

typedef struct stretch {
    int64_t begin, end;
    size_t channel;
    const uint32_t *listed;
} stretch;

static stretch stretch_from(const quantize_state *s, int64_t begin, int64_t end) {
    const channel_indexer *map = &s->map;
    stretch next = {begin, MIN(end, begin + LONGEST_STRETCH), .listed = s->listed};
    if (s->order == LISTED || begin == end)
        return next;
    size_t position = map->positions ? map->positions[begin] : (size_t)begin;
    size_t limit = channel_stretch_end(map, position);
    next.channel = channel_of(map, (size_t)begin);
    next.end = map->positions ? survivors_until(map->positions, begin, next.end, limit)
                              : MIN(next.end, (int64_t)limit);
    return next;
}

/* Compiles `work` once for each order. */
#define FOR_EACH_STRETCH(call, mine, work)                                                         \
    do {                                                                                           \
        const quantize_state *s = (call)->state;                                                   \
        for (stretch t = stretch_from(s, (mine).begin, (mine).end); t.begin < t.end;               \
             t = stretch_from(s, t.end, (mine).end))                                               \
            if (s->order == ONE_CHANNEL)                                                           \
                work(call, (mine).part, t, ONE_CHANNEL);                                           \
            else if (s->order == CONSECUTIVE)                                                      \
                work(call, (mine).part, t, CONSECUTIVE);                                           \
            else                                                                                   \
                work(call, (mine).part, t, LISTED);                                                \
    } while (0)

VEC_INLINE vec load_channels(const float *each, stretch t, channel_order order, int64_t at,
                             int lanes) {
    if (order == CONSECUTIVE)
        return vec_load_first(each + t.channel + (at - t.begin), lanes);
    vec listed = {0};
#pragma GCC unroll 8
    for (int lane = 0; lane < LANES; lane++)
        listed[lane] = each[t.listed[at + lane]];
    return listed;
}

VEC_INLINE vec vec_round(vec x) {
#ifdef __AVX2__
    return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#else
    vec shift = (vec)(((ivec)x & INT32_MIN) | (ivec)vec_splat(0x1p23f));
    return vec_select(vec_abs(x) < 0x1p23f, (x + shift) - shift, x);
#endif
}

/* Copied out of the call, so that stores cannot be taken to change it. */
typedef struct rule {
    const float *scales, *zero_points;
    vec scale, zero_point; /* Of the stretch's first channel. */
    vec lowest, highest, floor, ceiling;
} rule;

VEC_INLINE rule rule_for(const kernel_call *call, stretch t) {
    const quantize_params *p = call->params;
    const float *scales = call->in[QUANTIZE_SCALE].data;
    const float *zero_points = call->in[QUANTIZE_ZERO_POINT].data;
    return (rule){scales,
                  zero_points,
                  vec_splat(scales[t.channel]),
                  vec_round(vec_splat(zero_points[t.channel])),
                  vec_splat(p->lowest),
                  vec_splat(p->highest),
                  vec_splat(p->clamp.low),
                  vec_splat(p->clamp.high)};
}

/* In units of the scale, and counted from the zero point. */
typedef struct rounding {
    vec scale, exact, steps;
    ivec out_of_range, blocked;
} rounding;

VEC_INLINE rounding round_vector(const rule *by, vec x, stretch t, channel_order order, int64_t at,
                                 int lanes) {
    rounding r = {.scale = by->scale};
    vec zero = by->zero_point;
    if (order != ONE_CHANNEL) {
        r.scale = load_channels(by->scales, t, order, at, lanes);
        zero = vec_round(load_channels(by->zero_points, t, order, at, lanes));
    }
    /* A reciprocal would round some halves the other way than QuantizeLinear does. */
    r.exact = vec_clamp(x, by->floor, by->ceiling) / r.scale;
    vec nearest = vec_round(r.exact), low = by->lowest - zero, high = by->highest - zero;
    r.steps = vec_clamp(nearest, low, high);
    r.out_of_range = (nearest < low) | (nearest > high);
    r.blocked = r.out_of_range | (x <= by->floor) | (x >= by->ceiling);
    return r;
}

VEC_INLINE void round_stretch(const kernel_call *call, int part, stretch t, channel_order order) {
    (void)part;
    const rule by = rule_for(call, t);
    const float *x = call->in[QUANTIZE_X].data;
    float *y = call->out[0].data;
    if (call->output_count == 1) {
        FOR_EACH_VECTOR(t.begin, t.end, {
            rounding r = round_vector(&by, vec_load_first(x + at, lanes), t, order, at, lanes);
            vec_store_first(y + at, r.steps * r.scale, lanes);
        });
        return;
    }
    uint8_t *marks = call->out[1].data;
    FOR_EACH_VECTOR(t.begin, t.end, {
        rounding r = round_vector(&by, vec_load_first(x + at, lanes), t, order, at, lanes);
        vec_store_first(y + at, r.steps * r.scale, lanes);
        ivec_store_bytes(marks + at, r.blocked + 1, lanes);
    });
}

static void round_share(const kernel_call *call, share mine) {
    FOR_EACH_STRETCH(call, mine, round_stretch);
}

static void keep_marked(const kernel_call *call, share mine) {
    const float *dy = call->in[0].data;
    const uint8_t *marks = call->in[1].data;
    float *dx = call->out[0].data;
    FOR_EACH_VECTOR(mine.begin, mine.end, {
        ivec passes = ivec_load_bytes(marks + at, lanes) > 0;
        vec_store_first(dx + at, vec_keep(passes, vec_load_first(dy + at, lanes)), lanes);
    });
}

/* Each part keeps two totals for each channel, which start from zero. */
typedef enum total_kind {
    SUM,
    LEAST,
    MOST
} total_kind;

static float *totals_of(const kernel_call *call, int part, int which) {
    const quantize_state *s = call->state;
    return (float *)call->scratch + (size_t)(2 * part + which) * s->padded;
}

VEC_INLINE vec vec_combine(total_kind kind, vec term, vec total) {
    return kind == SUM ? total + term : kind == LEAST ? vec_min(term, total) : vec_max(term, total);
}

VEC_INLINE float combine(total_kind kind, float term, float total) {
    return kind == SUM ? total + term : kind == LEAST ? MIN(term, total) : MAX(term, total);
}

typedef struct tally {
    float *totals;
    vec pending; /* For ONE_CHANNEL. */
} tally;

VEC_INLINE void tally_add(tally *to, total_kind kind, vec term, stretch t, channel_order order,
                          int64_t at, int lanes) {
    if (lanes < LANES)
        term = vec_keep(vec_first_lanes(lanes), term);
    if (order == ONE_CHANNEL) {
        to->pending = vec_combine(kind, term, to->pending);
    } else if (order == CONSECUTIVE) {
        float *totals = to->totals + t.channel + (at - t.begin);
        vec_store(totals, vec_combine(kind, term, vec_load(totals)));
    } else {
        for (int lane = 0; lane < lanes; lane++) {
            float *total = to->totals + t.listed[at + lane];
            *total = combine(kind, term[lane], *total);
        }
    }
}

VEC_INLINE void tally_end(tally *to, total_kind kind, stretch t, channel_order order) {
    if (order != ONE_CHANNEL)
        return;
    float total = to->totals[t.channel];
    for (int lane = 0; lane < LANES; lane++)
        total = combine(kind, to->pending[lane], total);
    to->totals[t.channel] = total;
}

/* Runs the job, and leaves the totals of all parts in two outputs. */
static void run_with_totals(const kernel_call *call, const tn_tensor *out, total_kind first,
                            total_kind second) {
    const quantize_state *s = call->state;
    memset(call->scratch, 0, 2 * (size_t)s->job.parts * s->padded * sizeof(float));
    job_run(&s->job, call);
    for (int which = 0; which < 2; which++) {
        float *all = memset(out[which].data, 0, s->map.channels * sizeof *all);
        for (int part = 0; part < s->job.parts; part++) {
            const float *totals = totals_of(call, part, which);
            for (size_t c = 0; c < s->map.channels; c++)
                all[c] = combine(which ? second : first, totals[c], all[c]);
        }
    }
}

VEC_INLINE void learn_stretch(const kernel_call *call, int part, stretch t, channel_order order) {
    const rule by = rule_for(call, t);
    const float *x = call->in[QUANTIZE_X].data, *gradient = call->in[QUANTIZE_DY].data;
    float *dx = call->out[0].data;
    tally dscale = {totals_of(call, part, 0)}, dzero = {totals_of(call, part, 1)};
    FOR_EACH_VECTOR(t.begin, t.end, {
        rounding r = round_vector(&by, vec_load_first(x + at, lanes), t, order, at, lanes);
        vec dy = vec_load_first(gradient + at, lanes);
        vec_store_first(dx + at, vec_keep(~r.blocked, dy), lanes);
        vec slope = r.steps - vec_keep(~r.out_of_range, r.exact);
        tally_add(&dscale, SUM, dy * slope, t, order, at, lanes);
        tally_add(&dzero, SUM, vec_keep(r.out_of_range, dy * -r.scale), t, order, at, lanes);
    });
    tally_end(&dscale, SUM, t, order);
    tally_end(&dzero, SUM, t, order);
}

static void learn_share(const kernel_call *call, share mine) {
    FOR_EACH_STRETCH(call, mine, learn_stretch);
}

static tn_status run_learn(const kernel_call *call) {
    run_with_totals(call, call->out + 1, SUM, SUM);
    return TN_OK;
}

VEC_INLINE void span_stretch(const kernel_call *call, int part, stretch t, channel_order order) {
    const float *x = call->in[0].data;
    tally least = {totals_of(call, part, 0)}, most = {totals_of(call, part, 1)};
    FOR_EACH_VECTOR(t.begin, t.end, {
        vec v = vec_load_first(x + at, lanes);
        tally_add(&least, LEAST, v, t, order, at, lanes);
        tally_add(&most, MOST, v, t, order, at, lanes);
    });
    tally_end(&least, LEAST, t, order);
    tally_end(&most, MOST, t, order);
}

static void span_share(const kernel_call *call, share mine) {
    FOR_EACH_STRETCH(call, mine, span_stretch);
}

static tn_status run_span(const kernel_call *call) {
    const span_params *p = call->params;
    run_with_totals(call, call->out, LEAST, MOST);
    encode_extremes(&p->grid, tn_shape_count(&p->shape), call->out[0].data, call->out[1].data);
    return TN_OK;
}

static tn_status install(kernel *out, const char *name, job_body *body, const channel_indexer *map,
                         size_t count, int threads) {
    quantize_state s = {.job = job_plan(body, (int64_t)count, 2 * (int64_t)count, threads),
                        .map = *map,
                        .padded = round_up(map->channels + LANES, CACHE_LINE / sizeof(float))};
    if (channels_are_consecutive(map))
        s.order = map->positions ? LISTED : CONSECUTIVE;
    size_t listed = s.order == LISTED ? count : 0;
    TRY(job_install(out, name, &s, sizeof s, (listed + LANES) * sizeof *s.listed));
    for (size_t i = 0; i < listed; i++)
        ((quantize_state *)out->state)->listed[i] = (uint32_t)channel_of(map, i);
    if (body != round_share) {
        out->scratch_bytes = 2 * (size_t)s.job.parts * s.padded * sizeof(float);
        out->run = body == span_share ? run_span : run_learn;
    }
    return TN_OK;
}

tn_status ISA_SYMBOL(simd_quantize)(kernel *out, const instruction *what, int threads) {
    const tn_shape *shape = &what->inputs[0]->shape;
    size_t count = tn_shape_count(shape);
    if (what->primitive == &prim_keep_marked) {
        job all = job_plan(keep_marked, (int64_t)count, (int64_t)count, threads);
        return job_install(out, ISA_LABEL("keep_marked"), &all, sizeof all, 0);
    }
    if (what->primitive == &prim_span) {
        const span_params *p = what->params;
        channel_indexer map = quantize_channels(&p->survivors, shape, &p->shape);
        return install(out, ISA_LABEL("span"), span_share, &map, count, threads);
    }
    const quantize_params *p = what->params;
    channel_indexer map =
        quantize_channels(&p->survivors, shape, &what->inputs[QUANTIZE_SCALE]->shape);
    return what->primitive == &prim_quantize
               ? install(out, ISA_LABEL("quantize"), round_share, &map, count, threads)
               : install(out, ISA_LABEL("quantize_grad"), learn_share, &map, count, threads);
}
