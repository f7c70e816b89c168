#include "model/runtime_rates.h"

#include <math.h>

#include "cpu/isa.h"

/* What limits a unit, and so how it changes from one class of processor to the other. */
typedef enum limit {
    BY_OVERHEAD, /* Calls, nodes, and what integer convolutions do beside their products. */
    BY_MEMORY,
    BY_FLOAT,
    BY_INTEGER,
    BY_NARROW, /* The products of MatMulNBits. */
    BY_OTHER,
    LIMIT_COUNT
} limit;

typedef struct rate {
    const char *name;
    double nanoseconds;
    limit by;
} rate;

/* Without VNNI: on a Zen 3, called from Python. */
static const rate RATES[UNIT_COUNT] = {
    [UNIT_CALL] = {"call", 11500, BY_OVERHEAD},
    [UNIT_PORT] = {"port", 210, BY_OVERHEAD},
    [UNIT_NODE] = {"node", 523, BY_OVERHEAD},
    [UNIT_SHAPE_NODE] = {"shape_node", 420, BY_OVERHEAD},
    [UNIT_INTEGER_NODE] = {"integer_node", 672, BY_OVERHEAD},
    [UNIT_MATRIX] = {"matrix", 348, BY_OVERHEAD},
    [UNIT_STREAMED_BYTE] = {"streamed_byte", 0.0386, BY_MEMORY},
    [UNIT_BLOCKED_PRODUCT] = {"blocked_product", 0.0204, BY_FLOAT},
    [UNIT_STEM_PRODUCT] = {"stem_product", 0.0266, BY_FLOAT},
    [UNIT_DEPTHWISE_PRODUCT] = {"depthwise_product", 0.0435, BY_OTHER},
    [UNIT_BLOCKED_FETCH] = {"blocked_fetch", 0.0761, BY_FLOAT},
    [UNIT_BLOCKED_OUTPUT] = {"blocked_output", 0.0301, BY_OTHER},
    [UNIT_DENSE_PRODUCT] = {"dense_product", 0.0228, BY_FLOAT},
    [UNIT_DENSE_WEIGHT] = {"dense_weight", 0.0438, BY_OTHER},
    [UNIT_DENSE_OUTPUT] = {"dense_output", 0.29, BY_OTHER},
    [UNIT_PACKED] = {"packed", 0.255, BY_OTHER},
    [UNIT_INTEGER_CONVOLUTION_PRODUCT] = {"integer_convolution_product", 0.00989, BY_INTEGER},
    [UNIT_INTEGER_DEPTHWISE_PRODUCT] = {"integer_depthwise_product", 0.0191, BY_OVERHEAD},
    [UNIT_INTEGER_TAP] = {"integer_tap", 1.95, BY_OVERHEAD},
    [UNIT_INTEGER_CONVOLUTION_OUTPUT] = {"integer_convolution_output", 0.439, BY_OVERHEAD},
    [UNIT_INTEGER_DENSE_PRODUCT] = {"integer_dense_product", 0.0117, BY_INTEGER},
    [UNIT_INTEGER_DATA_PRODUCT] = {"integer_data_product", 0.0344, BY_OTHER},
    [UNIT_INTEGER_WEIGHT] = {"integer_weight", 0.0176, BY_OTHER},
    [UNIT_INTEGER_DENSE_OUTPUT] = {"integer_dense_output", 0.38, BY_OTHER},
    [UNIT_8_BIT_PRODUCT] = {"8_bit_product", 0.0309, BY_NARROW},
    [UNIT_8_BIT_WEIGHT] = {"8_bit_weight", 0.0111, BY_OTHER},
    [UNIT_4_BIT_PRODUCT] = {"4_bit_product", 0.0194, BY_NARROW},
    [UNIT_4_BIT_WEIGHT] = {"4_bit_weight", 0.0124, BY_OTHER},
    [UNIT_BLOCK_SUM] = {"block_sum", 0.29, BY_NARROW},
    [UNIT_DEQUANTIZED_KERNEL_WEIGHT] = {"dequantized_kernel_weight", 0.173, BY_OTHER},
    [UNIT_DEQUANTIZED_MATRIX_WEIGHT] = {"dequantized_matrix_weight", 2.43, BY_OTHER},
    [UNIT_CONVERTED] = {"converted", 0.11, BY_OTHER},
    [UNIT_DYNAMICALLY_QUANTIZED] = {"dynamically_quantized", 0.415, BY_OTHER},
    [UNIT_PLAIN] = {"plain", 0.169, BY_OTHER},
    [UNIT_CURVED] = {"curved", 0.369, BY_OTHER},
    [UNIT_NORMALIZED] = {"normalized", 0.934, BY_OTHER},
    [UNIT_UNVECTORIZED] = {"unvectorized", 0.439, BY_OTHER},
    [UNIT_TRANSPOSED] = {"transposed", 0.389, BY_OTHER},
    [UNIT_POOLED] = {"pooled", 0.311, BY_OTHER},
    [UNIT_UNBLOCKED_POOLED] = {"unblocked_pooled", 0.88, BY_OTHER},
    [UNIT_INTEGER_PLAIN] = {"integer_plain", 0.261, BY_OVERHEAD},
    [UNIT_INTEGER_POOLED] = {"integer_pooled", 0.189, BY_OVERHEAD},
    [UNIT_UNFUSED_POOLED] = {"unfused_pooled", 4.5, BY_OTHER},
};

/* With VNNI, as shares of those. They are fitted to the times of whole models on a Zen 5, and so
 * are coarser; see docs/speed-estimate.md. */
static const double VNNI_SHARES[LIMIT_COUNT] = {
    [BY_OVERHEAD] = 1,   [BY_MEMORY] = 0.63, [BY_FLOAT] = 0.62,
    [BY_INTEGER] = 0.27, [BY_NARROW] = 0.44, [BY_OTHER] = 0.71};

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
