#include "model/runtime_rates.h"

#include <math.h>

#include "cpu/isa.h"

/* In nanoseconds, called from Python: on a Zen 3, and on a Zen 5. */
typedef struct rate {
    const char *name;
    double without_vnni, with_vnni;
} rate;

static const rate RATES[UNIT_COUNT] = {
    [UNIT_CALL] = {"call", 11500, 5220},
    [UNIT_PORT] = {"port", 210, 67.5},
    [UNIT_NODE] = {"node", 523, 338},
    [UNIT_SHAPE_NODE] = {"shape_node", 420, 218},
    [UNIT_INTEGER_NODE] = {"integer_node", 672, 360},
    [UNIT_COLD_NODE] = {"cold_node", 0, 3230}, /* Without VNNI, the other rates include it. */
    [UNIT_MATRIX] = {"matrix", 348, 213},
    [UNIT_STREAMED_BYTE] = {"streamed_byte", 0.0386, 0.0222},
    [UNIT_BLOCKED_PRODUCT] = {"blocked_product", 0.0204, 0.0097},
    [UNIT_STEM_PRODUCT] = {"stem_product", 0.0266, 0.0118},
    [UNIT_DEPTHWISE_PRODUCT] = {"depthwise_product", 0.0435, 0.0104},
    [UNIT_BLOCKED_FETCH] = {"blocked_fetch", 0.0761, 0.0294},
    [UNIT_BLOCKED_OUTPUT] = {"blocked_output", 0.0301, 0.0484},
    [UNIT_DENSE_PRODUCT] = {"dense_product", 0.0228, 0.0113},
    [UNIT_DENSE_WEIGHT] = {"dense_weight", 0.0438, 0.0294},
    [UNIT_DENSE_OUTPUT] = {"dense_output", 0.29, 0.146},
    [UNIT_PACKED] = {"packed", 0.255, 0.171},
    [UNIT_INTEGER_CONVOLUTION_PRODUCT] = {"integer_convolution_product", 0.00989, 0.00236},
    [UNIT_INTEGER_DEPTHWISE_PRODUCT] = {"integer_depthwise_product", 0.0191, 0.00976},
    [UNIT_INTEGER_TAP] = {"integer_tap", 1.95, 1.5},
    [UNIT_INTEGER_CONVOLUTION_OUTPUT] = {"integer_convolution_output", 0.439, 0.135},
    [UNIT_INTEGER_DENSE_PRODUCT] = {"integer_dense_product", 0.0117, 0.00361},
    [UNIT_INTEGER_DATA_PRODUCT] = {"integer_data_product", 0.0344, 0.0247},
    [UNIT_INTEGER_WEIGHT] = {"integer_weight", 0.0176, 0.0123},
    [UNIT_INTEGER_DENSE_OUTPUT] = {"integer_dense_output", 0.38, 0.237},
    [UNIT_8_BIT_PRODUCT] = {"8_bit_product", 0.0309, 0.0071},
    [UNIT_8_BIT_WEIGHT] = {"8_bit_weight", 0.0111, 0.0076},
    [UNIT_4_BIT_PRODUCT] = {"4_bit_product", 0.0194, 0.00768},
    [UNIT_4_BIT_WEIGHT] = {"4_bit_weight", 0.0124, 0.00486},
    [UNIT_BLOCK_SUM] = {"block_sum", 0.29, 0.139},
    [UNIT_DEQUANTIZED_KERNEL_WEIGHT] = {"dequantized_kernel_weight", 0.173, 0.166},
    [UNIT_DEQUANTIZED_MATRIX_WEIGHT] = {"dequantized_matrix_weight", 2.43, 1.25},
    [UNIT_CONVERTED] = {"converted", 0.11, 0.0311},
    [UNIT_DYNAMICALLY_QUANTIZED] = {"dynamically_quantized", 0.415, 0.116},
    [UNIT_PLAIN] = {"plain", 0.169, 0.0909},
    [UNIT_CURVED] = {"curved", 0.369, 0.254},
    [UNIT_NORMALIZED] = {"normalized", 0.934, 0.558},
    [UNIT_UNVECTORIZED] = {"unvectorized", 0.439, 0.309},
    [UNIT_TRANSPOSED] = {"transposed", 0.389, 0.152},
    [UNIT_POOLED] = {"pooled", 0.311, 0.0869},
    [UNIT_UNBLOCKED_POOLED] = {"unblocked_pooled", 0.88, 0.438},
    [UNIT_INTEGER_PLAIN] = {"integer_plain", 0.261, 0.218},
    [UNIT_INTEGER_POOLED] = {"integer_pooled", 0.189, 0.25},
    [UNIT_UNFUSED_POOLED] = {"unfused_pooled", 4.5, 2.4},
};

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
        sum += work->of[i] * (m->has_vnni ? RATES[i].with_vnni : RATES[i].without_vnni);
    return 1e-9 * sum;
}
