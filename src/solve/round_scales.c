#include "solve/round_scales.h"

#include "base/checked.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "solve/round_kernels.h"

enum {
    CLIP_STEPS = 32,     /* The range is tried in so many parts of itself. */
    SCALES_AT_ONCE = 64, /* Neighbours read the same cache lines. */
    HALF_DIGITS = 11,
    LEAST_HALF_EXPONENT = -24,
    LARGEST_HALF = 65504
};
/* The error falls with the range and then rises, but not smoothly. So much above the least, the
 * rise has begun. */
static const float PAST_THE_BEST = 1.5f;

/* The tensor is taken as [outer, length, inner], around the quantizer's axis. */
typedef struct searcher {
    const scale_search *search;
    grid grid;
    size_t outer, length, inner, block, scales;
    size_t room;    /* The most elements that share a scale. */
    float *scratch; /* Twice that for each thread. */
    rounding_error_function *error_of;
    float *scale;
    int32_t *zero_point;
} searcher;

/* `runs` runs of `run` neighbours, `pitch` apart. */
typedef struct members {
    size_t first, runs, run, pitch;
} members;

static members members_of(const searcher *s, size_t scale) {
    if (!s->block)
        return (members){scale * s->inner, s->outer, s->inner, s->length * s->inner};
    size_t blocks = (s->length + s->block - 1) / s->block, block = scale / s->inner;
    size_t start = block % blocks * s->block;
    return (members){(block / blocks * s->length + start) * s->inner + scale % s->inner,
                     MIN(s->block, s->length - start), 1, s->inner};
}

/* A file stores the scales of blocks in half the room if float16 holds them all. */
static encoding spanning(const searcher *s, float least, float most) {
    encoding e = encoding_of_range(&s->grid, least, most);
    if (s->block && e.scale < LARGEST_HALF) {
        int exponent;
        (void)frexpf(e.scale, &exponent);
        float unit = ldexpf(1, MAX(exponent - HALF_DIGITS, LEAST_HALF_EXPONENT));
        e.scale = ceilf(e.scale / unit) * unit;
    }
    return e;
}

static encoding best_encoding(const searcher *s, const float *values, const float *importance,
                              size_t count) {
    float least = 0, most = 0, best_error = INFINITY;
#pragma omp simd reduction(min : least) reduction(max : most)
    for (size_t i = 0; i < count; i++) {
        least = values[i] < least ? values[i] : least;
        most = values[i] > most ? values[i] : most;
    }
    const grid *g = &s->grid;
    encoding best = spanning(s, least, most);
    for (int step = CLIP_STEPS; s->search->clips && step > 0; step--) {
        float share = (float)step / CLIP_STEPS;
        encoding e = spanning(s, share * least, share * most);
        float error =
            s->error_of(values, importance, (int64_t)count, e.scale,
                        (float)(g->lowest - e.zero_point), (float)(g->highest - e.zero_point));
        if (error < best_error) {
            best = e;
            best_error = error;
        } else if (!(error < PAST_THE_BEST * best_error)) {
            break;
        }
    }
    return best;
}

static void search_some(void *payload, size_t item, int part) {
    const searcher *s = payload;
    const scale_search *given = s->search;
    float *values = s->scratch + 2 * (size_t)part * s->room, *importance = values + s->room;
    for (size_t k = item * SCALES_AT_ONCE; k < MIN((item + 1) * SCALES_AT_ONCE, s->scales); k++) {
        members m = members_of(s, k);
        size_t count = 0;
        for (size_t at = m.first; at < m.first + m.runs * m.pitch; at += m.pitch)
            for (size_t i = at; i < at + m.run; i++, count++) {
                values[count] = isfinite(given->values[i]) ? given->values[i] : 0;
                importance[count] = given->importance ? given->importance[i] : 1;
            }
        encoding found = best_encoding(s, values, importance, count);
        s->scale[k] = found.scale;
        s->zero_point[k] = found.zero_point;
    }
}

tn_status search_scales(tn_quantizer *q, const scale_search *search, region *memory) {
    const tn_shape *shape = search->shape;
    searcher s = {search,
                  quantizer_grid(q),
                  1,
                  1,
                  tn_shape_count(shape),
                  q->block_size,
                  q->channels,
                  .error_of = ISA_SELECT(cpu_isa_detect(), rounding_error)};
    if (q->channels > 1 || q->block_size) {
        s.outer = (size_t)shape_product(shape, 0, q->axis);
        s.length = (size_t)shape->dims[q->axis];
        s.inner = (size_t)shape_product(shape, q->axis + 1, shape->rank);
    }
    s.room = s.block ? MIN(s.block, s.length) : s.outer * s.inner;
    size_t items = (s.scales + SCALES_AT_ONCE - 1) / SCALES_AT_ONCE;
    int threads = (int)MIN((size_t)search->threads, items);
    q->scale = s.scale = region_alloc(memory, s.scales, sizeof *s.scale);
    q->zero_point = s.zero_point = region_alloc(memory, s.scales, sizeof *s.zero_point);
    if (!s.scale || !s.zero_point ||
        !(s.scratch = mem_alloc_aligned(2 * (size_t)threads * s.room, sizeof *s.scratch)))
        return TN_ERROR_MEMORY;
    parallel_for_each(threads, items, search_some, &s);
    mem_free(s.scratch);
    return TN_OK;
}

const float *dense_values(const edge *weight, region *memory) {
    const parameter *p = weight->parameter;
    if (!p || !p->positions)
        return p ? p->values : weight->data;
    float *dense = region_alloc(memory, p->info.count, sizeof *dense);
    if (dense)
        parameter_spread(p, p->values, dense);
    return dense;
}

tn_status hang_with_searched_scales(tn_model *model, edge *weight, const tn_quantizer *form,
                                    bool clips) {
    region scratch = {0};
    tn_quantizer q = *form;
    scale_search search = {&weight->shape, dense_values(weight, &scratch), NULL, clips,
                           model->context->threads};
    tn_status status = search.values ? search_scales(&q, &search, &scratch) : TN_ERROR_MEMORY;
    if (status == TN_OK)
        status = model_set_quantizer(model, weight, &q);
    region_release(&scratch);
    return status;
}
