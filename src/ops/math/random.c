/* A draw is a function of the node and the element, so every run repeats it
 * and a compressed model is compared with its original on the same noise. Only training with
 * dropout draws anew at each step. */
#include "ops/math/random.h"

#include "base/random.h"
#include "graph/dtype.h"
#include "ops/elementwise.h"
#include "ops/math/top_k.h"
#include "ops/movement.h"
#include "ops/tensor/operands.h"

typedef enum distribution {
    UNIFORM, /* In [0, 1). */
    NORMAL
} distribution;

typedef struct noise_params {
    distribution distribution;
    bool fresh; /* At each step. */
    uint64_t key;
    tn_shape shape;
} noise_params;

static void noise_infer(builder *b, instruction *self) {
    build_output(b, self, TN_FLOAT32, &((const noise_params *)self->params)->shape);
}

static tn_status noise_reference(const kernel_call *call) {
    const noise_params *p = call->params;
    uint64_t key = random_bits(p->fresh ? call->random_key : 0, p->key);
    float *y = call->out->data;
    for (size_t i = 0, count = tn_shape_count(&p->shape); i < count; i++)
        y[i] = p->distribution == NORMAL ? random_normal(key, i) : random_uniform(key, i);
    return TN_OK;
}

/* () -> y */
static const primitive prim_noise = {.name = "noise",
                                     .params_size = sizeof(noise_params),
                                     .infer = noise_infer,
                                     .reference = noise_reference,
                                     .flags = PRIMITIVE_RANDOM};

/* A node that is lowered again, for another trip of a loop or run of a batch, draws other numbers.
 */
static uint64_t noise_key(const builder *b, const node *n) {
    FOR_EACH_INSTRUCTION_REVERSED (i, b->program)
        if (i->primitive == &prim_noise && i->origin == n)
            return ((const noise_params *)i->params)->key + 1;
    const attribute *seed = node_attribute(n, "seed", ATTRIBUTE_FLOAT);
    if (seed)
        return identity_of_bytes(seed->floats, sizeof *seed->floats);
    uint64_t key = 1; /* By its place among such nodes, as a packed file has other names. */
    for (const node *earlier = n->previous; earlier; earlier = earlier->previous)
        key = node_is_random(earlier) ? random_bits(key, 0) : key;
    return key;
}

static value *build_noise(builder *b, const node *n, distribution which, const tn_shape *shape) {
    noise_params p = {which, b->dropout, noise_key(b, n), *shape};
    return build_instruction(b, &prim_noise, &p, NULL, 0)->outputs[0];
}

static tn_shape shape_attribute(builder *b, const node *n) {
    const attribute *a = node_attribute(n, "shape", ATTRIBUTE_INTS);
    REQUIRE(b, a, "has no attribute \"shape\"");
    return lower_shape(b, build_constant(b, TN_INT64, &SHAPE((int64_t)a->count), a->ints));
}

/* The variant is the distribution. The Like forms have an input. */
static void lower_random(builder *b, lowering *op) {
    const node *n = op->node;
    const value *like = op->in[0];
    tn_shape shape = like ? like->shape : shape_attribute(b, n);
    tn_dtype dtype = lower_dtype(b, n, "dtype", like ? like->dtype : TN_FLOAT32);
    REQUIRE(b, dtype_is_float(dtype), "would give %s, and draws only floats", tn_dtype_name(dtype));
    bool normal = lower_variant(op) == NORMAL;
    double offset = node_float(n, normal ? "mean" : "low", 0);
    double scale = normal ? node_float(n, "scale", 1) : node_float(n, "high", 1) - offset;
    value *y = build_cast(b, build_noise(b, n, lower_variant(op), &shape), dtype);
    op->out[0] =
        build_with_number(b, BINARY_ADD, build_with_number(b, BINARY_MUL, y, scale), offset);
}

static void lower_bernoulli(builder *b, lowering *op) {
    value *p = op->in[0];
    value *drawn = build_cast(b, build_noise(b, op->node, UNIFORM, &p->shape), p->dtype);
    op->out[0] = build_cast(b, build_compare(b, COMPARE_LESS, drawn, p),
                            lower_dtype(b, op->node, "dtype", p->dtype));
}

/* By the Gumbel-max trick: the class with the largest logit - log(-log(uniform)). */
static void lower_multinomial(builder *b, lowering *op) {
    const tn_shape *shape = &op->in[0]->shape;
    REQUIRE(b, shape->rank == 2, "has an input of shape %s, not [batch, classes]",
            shape_text(shape).text);
    int64_t rows = shape->dims[0], draws = node_int(op->node, "sample_size", 1);
    value *logits =
        build_reshape(b, build_cast(b, op->in[0], TN_FLOAT32), &SHAPE(rows, 1, shape->dims[1]));
    value *noise = build_noise(b, op->node, UNIFORM, &SHAPE(rows, draws, shape->dims[1]));
    noise = build_unary(b, UNARY_LOG, build_negation(b, build_unary(b, UNARY_LOG, noise)));
    top_k_params best = {.axis = 2, .largest = true, .k = 1};
    value *classes =
        EMIT_ALL(b, &prim_top_k, &best, build_binary(b, BINARY_SUB, logits, noise))->outputs[1];
    op->out[0] = build_cast(b, build_reshape(b, classes, &SHAPE(rows, draws)),
                            lower_dtype(b, op->node, "dtype", TN_INT32));
}

bool node_is_random(const node *n) {
    const op_def *op = operator_find(n);
    return op && (op->lower == lower_random || op->lower == lower_bernoulli ||
                  op->lower == lower_multinomial);
}

static const char limits[] = "draws its own numbers, the same in each run of inference";

const op_def op_random_normal = {"RandomNormal", 0, 0, lower_random, NORMAL, .limits = limits};
const op_def op_random_uniform = {"RandomUniform", 0, 0, lower_random, UNIFORM, .limits = limits};
const op_def op_random_normal_like = {
    .name = "RandomNormalLike",
    .fewest_inputs = 1,
    .most_inputs = 1,
    .lower = lower_random,
    .variant = NORMAL,
    .roles = {ROLE_SETTING},
    .limits = limits,
};
const op_def op_random_uniform_like = {
    .name = "RandomUniformLike",
    .fewest_inputs = 1,
    .most_inputs = 1,
    .lower = lower_random,
    .variant = UNIFORM,
    .roles = {ROLE_SETTING},
    .limits = limits,
};
const op_def op_bernoulli = {"Bernoulli", 1, 1, lower_bernoulli, .limits = limits};
const op_def op_multinomial = {"Multinomial", 1, 1, lower_multinomial, .limits = limits};
