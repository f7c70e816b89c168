/* The state of a quantizer on a tensor, and the checks of its settings. Quantization is uniform and
 * affine: real = scale * (integer - zero point). */
#ifndef CONSTRAIN_QUANTIZER_H
#define CONSTRAIN_QUANTIZER_H

#include <thinnet/quantizer.h>

#include "backend/store.h"
#include "ops/layers/encoding.h"

/* In the graph's region. Set one with tn_model_set_quantizer(). */
typedef struct quantizer {
    /* For a learned or tracked range, its encoding is only as new as the last quantizer_of(). */
    tn_quantizer settings;
    float *scale, *real_zero_point;
    int32_t *zero_point;
    size_t capacity;
    /* A learned range: scale * 2^bits, and zero point / 2^bits unless that stays as it is. Both
     * are exact, and of a size that suits the learning rates of weights. */
    parameter *width, *zero;
} quantizer;

static inline bool edge_is_quantized(const edge *e) {
    return e && e->quantizer && e->quantizer->settings.enabled;
}

static inline bool edge_is_dynamic(const edge *e) {
    return e && edge_is_quantized(e) && e->quantizer->settings.range == TN_RANGE_DYNAMIC;
}

/* The edge's quantizer, enabled or not, with its encoding brought up to date; NULL if none. */
const tn_quantizer *quantizer_of(const edge *e);

/* Fails unless the settings are sound and fit the edge. */
tn_status quantizer_check(const edge *e, const tn_quantizer *q);
/* The part of that which concerns the bits, the symmetry and the integers. */
tn_status quantizer_check_grid(const tn_quantizer *q);
/* Hangs a copy of checked settings on the edge, leaving `width` and `zero` to the caller. */
tn_status quantizer_attach(graph *g, edge *e, const tn_quantizer *q);

/* For a weight in blocks whose shape has changed: gives each of its blocks the encoding that spans
 * it. Does nothing to other quantizers. */
tn_status quantizer_span_blocks(graph *g, edge *e);

/* The integers that `q` uses, also where it leaves `lowest` and `highest` at zero. AIMET's offset
 * is `lowest` minus the zero point. */
grid quantizer_grid(const tn_quantizer *q);

static inline encoding quantizer_encoding(const tn_quantizer *q, size_t channel) {
    return (encoding){q->scale[channel], q->zero_point ? q->zero_point[channel] : 0};
}

/* Which encoding each element of a tensor has, whether there is one in all, for each channel or for
 * each block: that of element i is quantizer_encoding(q, channel_of(&map, i)). For a pruned
 * parameter, set the map's `positions`, and i then counts survivors. */
static inline channel_indexer quantizer_channels(const tn_quantizer *q, const tn_shape *shape) {
    return q->block_size ? map_blocks(shape, q->axis, q->block_size)
                         : map_channels(shape, q->axis, q->channels);
}

#endif
