/* BatchNormalization: an affine map with the running statistics, or in training a batch norm (Ioffe
 * and Szegedy, 2015) whose statistics go into exponential moving averages. */
#include <inttypes.h>

#include "ops/elementwise.h"
#include "ops/layers/norm.h"
#include "ops/layers/window.h"

enum {
    X,
    SCALE,
    BIAS,
    RUNNING_MEAN,
    RUNNING_VARIANCE
};

/* The statistics of fewer samples are too noisy to fine-tune on. */
enum {
    SMALLEST_MEASURED_BATCH = 8
};

/* Pruning moves the statistics within a few hundred steps, so a slower average than PyTorch's
 * default, such as Keras's 0.99, would still be stale when a short run ends. */
static const float SLOWEST_MOMENTUM = 0.9f;

static void infer_nothing(builder *b, instruction *self) {
    (void)b;
    (void)self;
}

static tn_status moving_average_reference(const kernel_call *call) {
    const moving_average_params *p = call->params;
    float *running = call->in[0].data;
    const float *current = call->in[1].data;
    for (size_t i = 0, count = tn_shape_count(&call->in[0].shape); i < count; i++)
        running[i] = running[i] * p->keep + current[i] * p->take;
    return TN_OK;
}

const primitive prim_moving_average = {
    .name = "moving_average",
    .params_size = sizeof(moving_average_params),
    .infer = infer_nothing,
    .reference = moving_average_reference,
    .flags = PRIMITIVE_UPDATES_STATISTIC,
};

static value *with_running_statistics(builder *b, value *x, value *const *in, float epsilon) {
    value *variance = build_with_number(b, BINARY_ADD, in[RUNNING_VARIANCE], epsilon);
    value *scale = build_binary(b, BINARY_DIV, in[SCALE], build_unary(b, UNARY_SQRT, variance));
    value *shift =
        build_binary(b, BINARY_SUB, in[BIAS], build_binary(b, BINARY_MUL, in[RUNNING_MEAN], scale));
    return EMIT(b, &prim_affine, &(norm_params){.clamp = NO_CLAMP}, x, scale, shift);
}

/* The running variance is unbiased, as in PyTorch and Keras. */
static void track_statistics(builder *b, const instruction *norm, value *const *in,
                             float momentum) {
    float rows = (float)shape_product(&norm->outputs[0]->shape, 0, in[X]->shape.rank - 1);
    moving_average_params p = {.keep = momentum, .take = 1 - momentum};
    EMIT_ALL(b, &prim_moving_average, &p, in[RUNNING_MEAN], norm->outputs[1]);
    p.take *= rows / fmaxf(rows - 1, 1);
    EMIT_ALL(b, &prim_moving_average, &p, in[RUNNING_VARIANCE], norm->outputs[2]);
}

static value *blend(builder *b, value *running, value *current, float momentum) {
    value *kept = build_with_number(b, BINARY_MUL, running, momentum);
    value *taken = build_with_number(b, BINARY_MUL, current, 1 - momentum);
    return build_binary(b, BINARY_ADD, kept, taken);
}

static void check_operands(builder *b, value *const *in) {
    REQUIRE(b, in[X]->shape.rank >= 2, "has an input of shape %s, with no channel axis",
            shape_text(&in[X]->shape).text);
    int64_t channels = in[X]->shape.dims[1];
    for (int i = X; i <= RUNNING_VARIANCE; i++) {
        lower_require_float(b, in[i]);
        REQUIRE(b, i == X || shape_equal(&in[i]->shape, &SHAPE(channels)),
                "normalizes %" PRId64 " channels but its input %d has the shape %s", channels, i,
                shape_text(&in[i]->shape).text);
    }
}

static void lower_batch_normalization(builder *b, lowering *op) {
    value *const *in = op->in;
    check_operands(b, in);
    norm_params p = {.epsilon = node_float(op->node, "epsilon", 1e-5f), .clamp = NO_CLAMP};
    float momentum = node_float(op->node, "momentum", 0.9f);
    bool tracks = b->training && (in[SCALE]->learns || in[BIAS]->learns) &&
                  in[X]->shape.dims[0] >= SMALLEST_MEASURED_BATCH && in[RUNNING_MEAN]->parameter &&
                  in[RUNNING_VARIANCE]->parameter;
    value *x = build_channels_last(b, in[X]);
    if (!tracks && !node_int(op->node, "training_mode", 0)) {
        op->out[0] = build_channels_first(b, with_running_statistics(b, x, in, p.epsilon));
        return;
    }
    instruction *norm = EMIT_ALL(b, &prim_batch_norm, &p, x, in[SCALE], in[BIAS]);
    op->out[0] = build_channels_first(b, norm->outputs[0]);
    if (tracks)
        track_statistics(b, norm, in, fminf(momentum, SLOWEST_MOMENTUM));
    for (int i = 1; i <= 2; i++)
        if (op->needed[i])
            op->out[i] = blend(b, in[RUNNING_MEAN + i - 1], norm->outputs[i], momentum);
}

const op_def op_batch_normalization = {
    .name = "BatchNormalization",
    .fewest_inputs = 5,
    .most_inputs = 5,
    .lower = lower_batch_normalization,
    .roles = {ROLE_DATA, ROLE_SCALE, ROLE_BIAS, ROLE_STATISTIC, ROLE_STATISTIC},
    .limits = "float32",
};
