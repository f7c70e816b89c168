#include "model/runtime_rates.h"

#include <math.h>

#include "cpu/isa.h"

/* What limits a unit, and so how it changes from one class of processor to the other. */
typedef enum limit {
    BY_FIXED,
    BY_MEMORY,
    BY_FLOAT,
    BY_INTEGER,
    BY_NARROW,
    BY_OTHER,
    LIMIT_COUNT
} limit;

typedef struct rate {
    const char *name;
    double nanoseconds;
    limit by;
} rate;

/* Without VNNI. */
static const rate RATES[UNIT_COUNT] = {
    [UNIT_CALL] = {"call", 4000, BY_FIXED},
    [UNIT_PORT] = {"port", 1500, BY_FIXED},
    [UNIT_NODE] = {"node", 500, BY_FIXED},
    [UNIT_SHAPE_NODE] = {"shape_node", 200, BY_FIXED},
    [UNIT_INTEGER_NODE] = {"integer_node", 1300, BY_FIXED},
    [UNIT_MATRIX] = {"matrix", 100, BY_FIXED},
    [UNIT_STREAMED_BYTE] = {"streamed_byte", 0.05, BY_MEMORY},
    [UNIT_OVERLAPPED_BYTE] = {"overlapped_byte", 0.03, BY_MEMORY},
    [UNIT_BLOCKED_PRODUCT] = {"blocked_product", 0.0223, BY_FLOAT},
    [UNIT_STEM_PRODUCT] = {"stem_product", 0.0345, BY_FLOAT},
    [UNIT_DEPTHWISE_PRODUCT] = {"depthwise_product", 0.04, BY_OTHER},
    [UNIT_BLOCKED_FETCH] = {"blocked_fetch", 0.1, BY_FLOAT},
    [UNIT_BLOCKED_OUTPUT] = {"blocked_output", 0.2, BY_OTHER},
    [UNIT_UNFOLDED] = {"unfolded", 0.5, BY_OTHER},
    [UNIT_DENSE_PRODUCT] = {"dense_product", 0.021, BY_FLOAT},
    [UNIT_DENSE_WEIGHT] = {"dense_weight", 0.06, BY_OTHER},
    [UNIT_DENSE_OUTPUT] = {"dense_output", 0.1, BY_OTHER},
    [UNIT_PACKED] = {"packed", 0.2, BY_OTHER},
    [UNIT_INTEGER_CONVOLUTION_PRODUCT] = {"integer_convolution_product", 0.0103, BY_INTEGER},
    [UNIT_INTEGER_DEPTHWISE_PRODUCT] = {"integer_depthwise_product", 0.05, BY_OTHER},
    [UNIT_INTEGER_TAP] = {"integer_tap", 2, BY_OTHER},
    [UNIT_INTEGER_CONVOLUTION_OUTPUT] = {"integer_convolution_output", 0.4, BY_OTHER},
    [UNIT_INTEGER_DENSE_PRODUCT] = {"integer_dense_product", 0.0103, BY_INTEGER},
    [UNIT_INTEGER_DATA_PRODUCT] = {"integer_data_product", 0.02, BY_OTHER},
    [UNIT_INTEGER_WEIGHT] = {"integer_weight", 0.02, BY_OTHER},
    [UNIT_INTEGER_DENSE_OUTPUT] = {"integer_dense_output", 0.3, BY_OTHER},
    [UNIT_8_BIT_PRODUCT] = {"8_bit_product", 0.015, BY_NARROW},
    [UNIT_8_BIT_WEIGHT] = {"8_bit_weight", 0.02, BY_OTHER},
    [UNIT_4_BIT_PRODUCT] = {"4_bit_product", 0.012, BY_NARROW},
    [UNIT_4_BIT_WEIGHT] = {"4_bit_weight", 0.02, BY_OTHER},
    [UNIT_2_BIT_PRODUCT] = {"2_bit_product", 0.021, BY_FLOAT},
    [UNIT_2_BIT_WEIGHT] = {"2_bit_weight", 1, BY_OTHER},
    [UNIT_BLOCK_SUM] = {"block_sum", 0.2, BY_NARROW},
    [UNIT_DEQUANTIZED_WEIGHT] = {"dequantized_weight", 0.5, BY_OTHER},
    [UNIT_QUANTIZED] = {"quantized", 0.2, BY_OTHER},
    [UNIT_DEQUANTIZED] = {"dequantized", 0.2, BY_OTHER},
    [UNIT_DYNAMICALLY_QUANTIZED] = {"dynamically_quantized", 0.3, BY_OTHER},
    [UNIT_PLAIN] = {"plain", 0.15, BY_OTHER},
    [UNIT_CURVED] = {"curved", 0.8, BY_OTHER},
    [UNIT_NORMALIZED] = {"normalized", 1.5, BY_OTHER},
    [UNIT_UNVECTORIZED] = {"unvectorized", 1, BY_OTHER},
    [UNIT_TRANSPOSED] = {"transposed", 0.3, BY_OTHER},
    [UNIT_POOLED] = {"pooled", 0.05, BY_OTHER},
    [UNIT_UNBLOCKED_POOLED] = {"unblocked_pooled", 0.3, BY_OTHER},
    [UNIT_INTEGER_PLAIN] = {"integer_plain", 0.3, BY_OTHER},
    [UNIT_INTEGER_POOLED] = {"integer_pooled", 0.07, BY_OTHER},
};

/* With VNNI, as shares of those. */
static const double VNNI_SHARES[LIMIT_COUNT] = {
    [BY_FIXED] = 0.6,    [BY_MEMORY] = 1,   [BY_FLOAT] = 0.45,
    [BY_INTEGER] = 0.25, [BY_NARROW] = 0.5, [BY_OTHER] = 0.6};

/* What one core can count on in the last level of cache. */
static const double CACHE_BYTES = 16e6;

runtime_machine runtime_host(double weight_bytes) {
    cpu_isa isa = cpu_isa_detect();
    return (runtime_machine){isa == ISA_AVX_VNNI || isa == ISA_AVX512_VNNI || isa == ISA_NEON_DOT,
                             1 - CACHE_BYTES / fmax(weight_bytes, CACHE_BYTES)};
}

const char *runtime_unit_name(runtime_unit unit) {
    return RATES[unit].name;
}

double runtime_seconds(const runtime_machine *m, const runtime_work *work) {
    double sum = 0;
    for (int i = 0; i < UNIT_COUNT; i++)
        sum += work->of[i] * RATES[i].nanoseconds * (m->has_vnni ? VNNI_SHARES[RATES[i].by] : 1);
    return 1e-9 * sum;
}
