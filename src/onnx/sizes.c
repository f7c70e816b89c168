#include "onnx/sizes.h"

#include "constrain/quantizer.h"
#include "graph/dtype.h"
#include "onnx/pack_lists.h"
#include "onnx/write_weights.h"

/* Gaps in digits of one length take this much more than their entropy. */
static const double GAP_OVERHEAD = 1.07;
/* A float's significand, and a code for its sign and exponent. */
static const double SPLIT_FLOAT_BITS = 26;

/* Bytes, as measured with ONNX Runtime 1.32. It keeps each tensor that it folds until the end, and
 * has three more copies of the one that it is working on. */
enum {
    RUNTIME_BYTES = 40 << 20, /* Before it has loaded anything. */
    BYTES_PER_DIGIT = 30,     /* For Div, Mod and the steps after them. */
    BYTES_PER_PLACE = 13,     /* For each element of a tensor that survivors are put into. */
    BYTES_PER_MASK_BIT = 16,
    BYTES_PER_GAP = 50,
    WORKING_BYTES = 3 * sizeof(int64_t)
};
/* The least and the most that the peak grows by for each byte of a plain file. */
static const double LEAST_LOAD_FACTOR = 1.5, MOST_LOAD_FACTOR = 3.5;

weight_size weight_size_of(const edge *initializer) {
    const parameter *p = initializer->parameter;
    size_t count = tn_shape_count(&initializer->shape);
    weight_size w = {count, p ? p->info.survivors : count,
                     8 * (int)tn_dtype_size(edge_file_dtype(initializer))};
    if (!edge_is_quantized(initializer))
        return w;
    const tn_quantizer *q = &initializer->quantizer->settings;
    w.bits = q->bits;
    w.scales = q->channels;
    w.has_half_scales = q->range == TN_RANGE_FIXED && has_half_scales(q);
    w.has_zero_points = q->symmetry == TN_ASYMMETRIC;
    return w;
}

static int stored_bits(const weight_size *w) {
    return w->bits <= 2 ? 2 : w->bits <= 4 ? 4 : w->bits <= 8 ? 8 : w->bits <= 16 ? 16 : 32;
}

/* As digits of a byte or of a word of 63 bits, whichever wastes less. */
static double digit_bits(int bits) {
    return bits > 16       ? bits
           : 8 % bits == 0 ? bits
                           : fmin(64.0 / floor(63.0 / bits), bits <= 8 ? 8 : 16);
}

typedef struct packing {
    double file_bits, memory_bytes;
} packing;

static packing smaller(packing a, packing b) {
    return b.file_bits < a.file_bits ? b : a;
}

static packing best_packing(const weight_size *w) {
    double count = (double)w->count, survivors = (double)w->survivors;
    double bits = digit_bits(w->bits);
    double unpacking = fmod(bits, 8) ? BYTES_PER_DIGIT : 0;
    packing best = {count * bits, count * unpacking};
    if (w->bits < 4) /* So many round to zero that they may get a mask. */
        best.memory_bytes += count * (BYTES_PER_PLACE + BYTES_PER_MASK_BIT);
    if (w->survivors == w->count || !w->survivors)
        return w->survivors ? best : (packing){0};
    if (w->bits == 32 && 4 * w->survivors < w->count) {
        bits = SPLIT_FLOAT_BITS;
        unpacking = 3 * BYTES_PER_DIGIT;
    }
    packing values = {survivors * bits, survivors * unpacking + count * BYTES_PER_PLACE};
    best = smaller(best, (packing){values.file_bits + count,
                                   values.memory_bytes + count * BYTES_PER_MASK_BIT});
    double share = survivors / count;
    double entropy = -share * log2(share) - (1 - share) * log2(1 - share);
    return smaller(best, (packing){values.file_bits + GAP_OVERHEAD * entropy * count,
                                   values.memory_bytes + survivors * BYTES_PER_GAP});
}

double weight_file_bytes(const weight_size *w, bool packed) {
    double bits = packed ? best_packing(w).file_bits : (double)w->count * stored_bits(w);
    double zero_point_bits = packed ? digit_bits(w->bits) : stored_bits(w);
    double each = (w->has_half_scales ? 16 : 32) + (w->has_zero_points ? zero_point_bits : 0);
    return (bits + (double)w->scales * each) / 8;
}

/* Blocks use all their integers, and few of them are zero. */
static bool fills_nibbles(const weight_size *w) {
    return w->bits == 4 && w->survivors == w->count && w->count / MAX(w->scales, 1) <= 256 &&
           working_type(w->count) == TN_INT32;
}

bool gains_by_packing(const edge *initializer) {
    weight_size w = weight_size_of(initializer);
    return !fills_nibbles(&w) || (initializer->parameter && initializer->parameter->info.clusters);
}

double weight_unpacking_bytes(const weight_size *w) {
    return fills_nibbles(w) ? 0 : best_packing(w).memory_bytes;
}

double unpacking_allowance(double original_bytes, double plain_bytes) {
    return RUNTIME_BYTES + 2 * LEAST_LOAD_FACTOR * original_bytes - MOST_LOAD_FACTOR * plain_bytes;
}

bool packing_is_affordable(const graph *g, double original_bytes) {
    double plain = 0, unpacking = 0, working = 0;
    for (size_t i = 0; i < g->edges.count; i++) {
        const edge *e = g->edges.items[i];
        if (!edge_is_initializer(e))
            continue;
        weight_size w = weight_size_of(e);
        plain += weight_file_bytes(&w, false);
        if (e->parameter && e->parameter->info.clusters > 1)
            w.bits = MIN(w.bits, (int)ceil(log2((double)e->parameter->info.clusters)));
        double bytes = weight_unpacking_bytes(&w);
        unpacking += bytes;
        working = fmax(working, fmin(bytes, (double)w.count * WORKING_BYTES));
    }
    return unpacking + working <= unpacking_allowance(original_bytes, plain);
}
