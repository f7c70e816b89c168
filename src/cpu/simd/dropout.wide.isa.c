/* Dropout, a vector at a time. It draws the same bits as the reference. */
#include "ops/layers/dropout.h"

#include "cpu/simd/families.h"
#include "cpu/vec.h"

/* dropout_keeps() for the elements from `first` on. */
VEC_INLINE ivec keeps(uint32_t key, uint32_t first, float ratio) {
    uvec bits = ((uvec)vec_lane_numbers() * 0x9e3779b9u) + (first * 0x9e3779b9u + key);
    bits = (bits ^ (bits >> 16)) * 0x85ebca6bu;
    bits = (bits ^ key ^ (bits >> 13)) * 0xc2b2ae35u;
    return __builtin_convertvector((ivec)((bits ^ (bits >> 16)) >> 8), vec) * 0x1p-24f >= ratio;
}

static void drop(const kernel_call *call, share mine) {
    const dropout_params *p = call->params;
    const float *x = call->in[0].data, ratio = p->ratio, gain = 1 / (1 - ratio);
    float *y = call->out[0].data;
    uint32_t key = dropout_key(call);
    FOR_EACH_VECTOR(mine.begin, mine.end, {
        vec scaled = vec_load_first(x + at, lanes) * gain;
        vec_store_first(y + at, vec_keep(keeps(key, (uint32_t)at, ratio), scaled), lanes);
    });
}

tn_status ISA_SYMBOL(simd_dropout)(kernel *out, const instruction *what, int threads) {
    int64_t count = (int64_t)value_count(what->outputs[0]);
    job all = job_plan(drop, count, 3 * count, threads);
    return job_install(out, ISA_LABEL("dropout"), &all, sizeof all, 0);
}
