/* Scatters survivors into their dense tensor, and gathers them from it. A job's tasks are the
 * survivors. */
#include "ops/layers/survivors.h"

#include <string.h>

#include "cpu/simd/families.h"

enum {
    /* The zeros around this many survivors are still in the cache when those are written. */
    SPREAD_BLOCK = 512
};

static void spread(const kernel_call *call, share mine) {
    const survivors_params *p = call->params;
    const uint32_t *positions = p->pattern.positions;
    const float *survivors = call->in[0].data;
    float *dense = call->out[0].data;
    for (int64_t begin = mine.begin; begin < mine.end; begin += SPREAD_BLOCK) {
        int64_t end = MIN(begin + SPREAD_BLOCK, mine.end);
        size_t first = begin == 0 ? 0 : positions[begin];
        size_t limit = (size_t)end == p->pattern.count ? tn_shape_count(&p->shape) : positions[end];
        memset(dense + first, 0, (limit - first) * sizeof *dense);
        for (int64_t i = begin; i < end; i++)
            dense[positions[i]] = survivors[i];
    }
}

static void collect(const kernel_call *call, share mine) {
    const uint32_t *positions = ((const survivors_params *)call->params)->pattern.positions;
    const float *dense = call->in[0].data;
    float *survivors = call->out[0].data;
    for (int64_t i = mine.begin; i < mine.end; i++)
        survivors[i] = dense[positions[i]];
}

tn_status simd_survivors(kernel *out, const instruction *what, int threads) {
    const survivors_params *p = what->params;
    bool spreads = what->primitive == &prim_spread_survivors;
    int64_t count = (int64_t)p->pattern.count;
    job all = job_plan(spreads ? spread : collect, count,
                       (int64_t)tn_shape_count(&p->shape) + 4 * count, threads);
    return job_install(out, spreads ? "threaded_spread" : "threaded_collect", &all, sizeof all, 0);
}
