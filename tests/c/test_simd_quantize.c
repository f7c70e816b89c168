/* The kernels of fake quantization against their references. */
#include "ops/layers/quantize.h"
#include "support/simd_trials.h"

typedef struct operands {
    channel_indexer survivors;
    tn_shape each;
    value *x;
} operands;

/* Per tensor or along any axis, and for a pruned tensor in one case of three. */
static operands any_operands(simd_trial *t) {
    tn_shape shape = trial_shape(t, (int)trial_between(t, 1, 4));
    int axis = (int)trial_between(t, 0, shape.rank - 1);
    size_t channels = trial_between(t, 0, 3) ? (size_t)shape.dims[axis] : 1;
    if (trial_between(t, 0, 2))
        return (operands){.each = shape_along(shape.rank, axis, channels), trial_input(t, &shape)};
    size_t all = tn_shape_count(&shape);
    uint32_t *positions = build_alloc(t->b, all, sizeof *positions);
    int64_t count = 0, stride = trial_between(t, 2, 40);
    for (size_t at = 0; at < all; at += (size_t)trial_between(t, 1, stride))
        positions[count++] = (uint32_t)at;
    operands o = {map_channels(&shape, axis, channels), SHAPE((int64_t)channels),
                  trial_input(t, &SHAPE(count))};
    o.survivors.positions = positions;
    return o;
}

static void check_rounding(simd_trial *t) {
    operands o = any_operands(t);
    value *scale = trial_input(t, &o.each), *zero_point = trial_input(t, &o.each);
    float *scales = trial_floats(t, scale), *x = trial_floats(t, o.x);
    for (size_t c = 0; c < value_count(scale); c++)
        scales[c] = c % 2 ? 0.125f : 0.1f + fabsf(scales[c]) / 4;
    for (size_t i = 0; i < value_count(o.x); i += 3) /* Halves, where the scale is 1/8. */
        x[i] = rintf(x[i] * 16) / 16;
    quantize_params p = {o.survivors, -6, 7, trial_flips(t) ? (clamp){0, 1.5f} : NO_CLAMP,
                         .marks = trial_flips(t)};
    kernel_trial given = {.inputs = {x, scales}};
    trial_check(t, EMIT_ALL(t->b, &prim_quantize, &p, o.x, scale, zero_point), given);
    given.tolerance = 2e-3;
    value *dy = trial_input(t, &o.x->shape);
    trial_check(t, EMIT_ALL(t->b, &prim_quantize_grad, &p, o.x, scale, zero_point, dy), given);
}

TEST(rounding_and_its_gradients_match) {
    for_each_trial(120, check_rounding);
}

static void check_span_and_marks(simd_trial *t) {
    operands o = any_operands(t);
    grid g = trial_flips(t) ? (grid){0, 255} : (grid){-8, 7, true};
    trial_check(t, EMIT_ALL(t->b, &prim_span, (&(span_params){o.survivors, g, o.each}), o.x),
                (kernel_trial){0});
    value *marks = build_value(t->b, TN_BOOL, &o.x->shape);
    uint8_t *bytes = build_alloc(t->b, value_count(marks), 1);
    for (size_t i = 0; i < value_count(marks); i++)
        bytes[i] = trial_flips(t);
    trial_check(t, EMIT_ALL(t->b, &prim_keep_marked, NULL, o.x, marks),
                (kernel_trial){.inputs = {NULL, bytes}});
}

TEST(spans_and_marks_match) {
    for_each_trial(80, check_span_and_marks);
}

static void check_folded_rounding(builder *b, void *payload) {
    static const float x[] = {0.5f,         1.5f,           -2.5f,       -0.25f,
                              0.49999997f,  0x1p23f - 0.5f, 0x1p23f + 1, -3e38f,
                              -0x1p24f + 1, INFINITY,       -INFINITY,   -0.f};
    (void)payload;
    value *constant = build_constant(b, TN_FLOAT32, &SHAPE(COUNT_OF(x)), x);
    const float *y =
        build_round_to(b, constant, build_constant(b, TN_FLOAT32, &SHAPE(1), &(float){1}))->data;
    for (size_t i = 0; i < COUNT_OF(x); i++)
        CHECK(y[i] == rintf(x[i]) && !signbit(y[i]) == !signbit(x[i]), "%a gives %a", x[i], y[i]);
}

TEST(the_reference_rounds_as_the_c_library_does) {
    with_builder(check_folded_rounding, NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rounding_and_its_gradients_match),
        cmocka_unit_test(spans_and_marks_match),
        cmocka_unit_test(the_reference_rounds_as_the_c_library_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
