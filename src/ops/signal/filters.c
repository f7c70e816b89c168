/* The windows and the mel filter bank, which are constants. */
#include <inttypes.h>
#include <math.h>

#include "ops/elementwise.h"
#include "ops/tensor/operands.h"

enum {
    HANN,
    HAMMING,
    BLACKMAN
};

/* Zeros in float64, for the caller to fill. */
static value *new_table(builder *b, const tn_shape *shape) {
    build_spend(b, (double)value_count(build_value(b, TN_FLOAT64, shape)));
    return build_constant(b, TN_FLOAT64, shape, NULL);
}

static value *as_named_type(builder *b, const node *n, value *table) {
    return build_cast(b, table, lower_dtype(b, n, "output_datatype", TN_FLOAT32));
}

static int64_t lower_count(builder *b, const value *v, const char *what) {
    int64_t count = 0;
    lower_exactly(b, v, what, &count, 1);
    REQUIRE(b, count >= 0, "has the negative %s %" PRId64, what, count);
    return count;
}

/* Each is a sum of cosines, a0 - a1 cos(t) + a2 cos(2 t). */
static void lower_window(builder *b, lowering *op) {
    static const double terms[][3] = {
        [HANN] = {0.5, 0.5}, [HAMMING] = {25.0 / 46, 21.0 / 46}, [BLACKMAN] = {0.42, 0.5, 0.08}};
    const double *a = terms[lower_variant(op)];
    int64_t size = lower_count(b, op->in[0], "size");
    value *window = new_table(b, &SHAPE(size));
    double period = (double)(size - !node_int(op->node, "periodic", 1));
    for (int64_t i = 0; i < size; i++) {
        double t = 2 * M_PI * (double)i / period;
        ((double *)window->data)[i] = a[0] - a[1] * cos(t) + a[2] * cos(2 * t);
    }
    op->out[0] = as_named_type(b, op->node, window);
}

static double mel_of(double hertz) {
    return 2595 * log10(1 + hertz / 700);
}

static double hertz_of(double mel) {
    return 700 * (pow(10, mel / 2595) - 1);
}

/* Band i is a triangle over corners i to i + 2. They are evenly spaced in mels, and fall on whole
 * bins as in ONNX's reference. */
static void lower_mel_weight_matrix(builder *b, lowering *op) {
    int64_t bands = lower_count(b, op->in[0], "number of bands");
    int64_t length = lower_count(b, op->in[1], "DFT length"), bins = length / 2 + 1;
    double rate = lower_number(b, op->in[2], "sample rate", 0);
    double low = lower_number(b, op->in[3], "lower edge", 0);
    double high = lower_number(b, op->in[4], "upper edge", 0);
    double bins_per_hertz = ((double)length + 1) / rate;
    REQUIRE(b, rate > 0 && low >= 0 && low <= high && high * bins_per_hertz < (double)bins + 1,
            "has bands from %g to %g Hz, which is no range within half its sample rate of %g", low,
            high, rate);
    value *matrix = new_table(b, &SHAPE(bins, bands));
    double *weights = (double *)matrix->data;
    double step = (mel_of(high) - mel_of(low)) / (double)(bands + 2);
    for (int64_t band = 0; band < bands; band++) {
        int64_t at[3];
        for (int i = 0; i < 3; i++)
            at[i] = (int64_t)(hertz_of(mel_of(low) + (double)(band + i) * step) * bins_per_hertz);
        for (int64_t bin = at[0]; bin <= at[2] && bin < bins; bin++) {
            int64_t foot = bin < at[1] ? at[0] : at[2];
            weights[bin * bands + band] =
                bin == at[1] ? 1 : (double)(bin - foot) / (double)(at[1] - foot);
        }
    }
    op->out[0] = as_named_type(b, op->node, matrix);
}

const op_def op_hann_window = {"HannWindow", 1, 1, lower_window, HANN};
const op_def op_hamming_window = {"HammingWindow", 1, 1, lower_window, HAMMING};
const op_def op_blackman_window = {"BlackmanWindow", 1, 1, lower_window, BLACKMAN};
const op_def op_mel_weight_matrix = {"MelWeightMatrix", 5, 5, lower_mel_weight_matrix,
                                     .roles = {[3] = ROLE_SETTING, [4] = ROLE_SETTING}};
