/* The pass over oneDNN's sums that adds bias and residual, and clamps. */
#include "cpu/dnnl/epilogue.h"

#include "cpu/vec.h"

VEC_INLINE void finish(const epilogue *e, int64_t row, int64_t channel, int lanes) {
    int64_t at = row * e->row_stride + channel;
    vec y = vec_load_first(e->sums + at, lanes);
    if (e->bias)
        y += vec_load_first(e->bias + channel, lanes);
    if (e->residual)
        y += vec_load_first(e->residual + at, lanes);
    vec_store_first(e->y + at, vec_clamp(y, vec_splat(e->clamp.low), vec_splat(e->clamp.high)),
                    lanes);
}

void ISA_SYMBOL(epilogue_apply)(const epilogue *e) {
    const epilogue own = *e; /* Which the stores cannot alias. */
    for (int64_t row = 0; row < own.rows; row++) {
        int64_t channel = 0;
        for (; channel + LANES <= own.channels; channel += LANES)
            finish(&own, row, channel, LANES);
        if (channel < own.channels)
            finish(&own, row, channel, (int)(own.channels - channel));
    }
}
