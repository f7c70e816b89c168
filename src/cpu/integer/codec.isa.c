/* Quantizes floats to bytes, and dequantizes them again. */
#include "cpu/integer/requantize.h"
#include "cpu/simd/job.h"

static void encode_share(const kernel_call *call, share mine) {
    const byte_encoding e = *(const byte_encoding *)call->params;
    const float *x = call->in[0].data;
    uint8_t *y = call->out[0].data;
    const vec low = vec_splat(e.steps.low), high = vec_splat(e.steps.high);
    FOR_EACH_VECTOR(mine.begin, mine.end, {
        vec steps = vec_min(vec_max(vec_load_first(x + at, lanes) / e.scale, low), high);
        ivec_store_bytes(y + at, round_into_lanes(steps, e.zero), lanes);
    });
}

static void decode_share(const kernel_call *call, share mine) {
    const byte_encoding e = *(const byte_encoding *)call->params;
    const uint8_t *x = call->in[0].data;
    float *y = call->out[0].data;
    FOR_EACH_VECTOR(mine.begin, mine.end, {
        vec steps = vec_of_integers(ivec_load_bytes(x + at, lanes) - e.zero);
        vec_store_first(y + at, steps * e.scale, lanes);
    });
}

tn_status ISA_SYMBOL(integer_codec)(kernel *out, const instruction *what, int threads) {
    bool encodes = what->primitive == &prim_encode;
    int64_t count = (int64_t)value_count(what->outputs[0]);
    job all = job_plan(encodes ? encode_share : decode_share, count, count, threads);
    return job_install(out, encodes ? ISA_LABEL("encode") : ISA_LABEL("decode"), &all, sizeof all,
                       0);
}
