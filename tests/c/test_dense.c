#include <float.h>
#include <unistd.h>

#include "base/parallel.h"
#include "cpu/cpu.h"
#include "cpu/direct/direct.h"
#include "cpu/dnnl/onednn.h"
#include "ops/layers/matmul.h"
#include "support/conv_cases.h"
#include "support/kernel_check.h"
#include "support/testing.h"

static const double TOLERANCE = 2e-5;

typedef tn_status family(kernel *out, const instruction *what, cpu_isa isa, int threads);

typedef struct trial {
    dice dice;
    conv_params (*draw)(dice *d);
    bool with_nan;
    int taken_by_onednn;
} trial;

/* False if the family declines. */
static bool check_family(family *prepare, const instruction *what, cpu_isa isa,
                         const kernel_trial *how) {
    kernel k = {0};
    ASSERT_OK(prepare(&k, what, isa, how->threads));
    if (!k.run)
        return false;
    kernel_check(what, &k, how);
    k.destroy(k.state);
    return true;
}

/* As in files: the taps in raster order, and the three groups of axes in any. */
static void lay_out_weights(conv_params *p, dice *d) {
    const int64_t *taps = p->window.kernel;
    int64_t sizes[] = {p->out_channels, p->in_channels / p->groups, volume(taps)}, strides[3];
    int64_t axis = roll(d, 0, 2), turn = roll(d, 1, 2);
    for (int64_t i = 0, stride = 1; i < 3; i++, stride *= sizes[axis], axis = (axis + turn) % 3)
        strides[axis] = stride;
    int64_t tap = strides[2];
    p->strides = (weight_strides){
        strides[0], strides[1], {tap * taps[HEIGHT] * taps[WIDTH], tap * taps[WIDTH], tap}};
}

static void check_passes(builder *b, void *payload) {
    trial *t = payload;
    dice *d = &t->dice;
    conv_params p = t->draw(d);
    bool regular = !one_in(d, 5);
    (regular ? lay_out_weights : shuffle_weight_axes)(&p, d);
    const cpu_isa sets[] = {ISA_PORTABLE, MIN(cpu_isa_detect(), ISA_AVX2), cpu_isa_detect()};
    cpu_isa isa = sets[roll(d, 0, 2)];
    kernel_trial how = {(int)roll(d, 1, 3), d->seed, TOLERANCE};
    const instruction *passes[3];
    passes[0] = emit_with_epilogue(b, p, true, d);
    passes[1] = emit_with_epilogue(b, p, false, d);
    passes[2] = EMIT_ALL(b, &prim_conv_grad_weights, &p, activations(b, &p, false),
                         activations(b, &p, true));
    if (t->with_nan) {
        size_t count = value_count(passes[0]->inputs[CONV_X]);
        float *x = random_floats(b, count, d->seed);
        x[roll(d, 0, (int64_t)count - 1)] = NAN;
        how.inputs[CONV_X] = x;
    }
    for (size_t i = 0; i < (t->with_nan ? 1 : COUNT_OF(passes)); i++) {
        bool direct = check_family(direct_prepare, passes[i], isa, &how);
        CHECK(direct || (!regular && !conv_has_constant_weights(passes[i])),
              "the direct kernels declined seed %d", (int)d->seed);
        t->taken_by_onednn += check_family(onednn_prepare, passes[i], isa, &how);
    }
}

static void check_many(trial t, int count) {
    for (int seed = 0; seed < count; seed++) {
        t.dice = (dice){(uint64_t)seed};
        with_builder(check_passes, &t);
    }
    assert_true(t.taken_by_onednn > 0);
}

TEST(dense_layers_match_the_reference) {
    check_many((trial){.draw = random_dense_layer}, 40);
}

TEST(convolutions_match_the_reference) {
    check_many((trial){.draw = random_conv}, 150);
}

static conv_params random_depthwise(dice *d) {
    conv_params p =
        one_in(d, 2) ? random_conv(d)
                     : square_conv(2, roll(d, 1, 15), 1, 1, 2 * roll(d, 1, 3) + 1, roll(d, 1, 2));
    p.groups = p.in_channels = roll(d, 2, 70);
    p.out_channels = p.groups * (one_in(d, 6) ? 2 : 1);
    return p;
}

TEST(depthwise_layers_match_the_reference) {
    check_many((trial){.draw = random_depthwise}, 80);
}

static conv_params random_volume(dice *d) {
    conv_params p = dense_layer(roll(d, 1, 2), roll(d, 1, 40), roll(d, 1, 18));
    for (int axis = DEPTH; axis <= WIDTH; axis++) {
        axis_shape a = {.in = roll(d, 1, 5)};
        a.kernel = roll(d, 1, 3);
        a.stride = roll(d, 1, 2);
        a.dilation = roll(d, 1, 2);
        a.pad_begin = roll(d, 0, 1);
        a.pad_end = roll(d, 0, 1);
        set_axis(&p.window, axis, a);
    }
    return p;
}

TEST(volumes_match_the_reference) {
    check_many((trial){.draw = random_volume}, 30);
}

/* Large enough, each in its own way, to be cut into blocks and shared among threads. */
static conv_params large_layer(dice *d) {
    conv_params layers[] = {square_conv(3, 30, 3, 20, 3, 1),   square_conv(3, 29, 34, 9, 3, 1),
                            square_conv(1, 4, 130, 270, 3, 2), square_conv(2, 10, 70, 50, 1, 1),
                            square_conv(1, 6, 80, 560, 1, 2),  square_conv(1, 32, 3, 24, 8, 8)};
    conv_params p = layers[d->seed % COUNT_OF(layers)];
    p.groups = p.in_channels == 80 ? 2 : 1;
    return p;
}

TEST(large_layers_match_the_reference) {
    check_many((trial){.draw = large_layer}, 12);
}

static conv_params small_conv(dice *d) {
    int64_t taps = one_in(d, 2) ? 1 : 3;
    return square_conv(1, 5, 8, roll(d, 1, 20), taps, 1);
}

TEST(nan_survives_the_clamp) {
    check_many((trial){.draw = small_conv, .with_nan = true}, 16);
}

static value *matrices(builder *b, int64_t stack, int64_t rows, int64_t columns, bool transposed) {
    return build_value(b, TN_FLOAT32,
                       transposed ? &SHAPE(stack, stack, columns, rows)
                                  : &SHAPE(stack, stack, rows, columns));
}

static void check_product(builder *b, void *payload) {
    dice *d = payload;
    matmul_params p = {d->seed & 1, d->seed & 2};
    int64_t stack = roll(d, 1, 3), sizes[3];
    for (int i = 0; i < 3; i++)
        sizes[i] = one_in(d, 4) ? 1 : roll(d, 2, one_in(d, 2) ? 40 : 120);
    const instruction *what =
        EMIT_ALL(b, &prim_matmul, &p, matrices(b, stack, sizes[0], sizes[1], p.transpose_left),
                 matrices(b, stack, sizes[1], sizes[2], p.transpose_right));
    kernel_trial how = {(int)roll(d, 1, 3), d->seed, TOLERANCE};
    assert_true(check_family(onednn_prepare, what, ISA_PORTABLE, &how));
    cpu_isa isa = one_in(d, 2) ? ISA_PORTABLE : cpu_isa_detect();
    assert_true(check_family(direct_prepare_stack, what, isa, &how) != p.transpose_left);
}

TEST(stacked_products_match_the_reference) {
    for (uint64_t seed = 0; seed < 80; seed++)
        with_builder(check_product, &(dice){seed});
}

static void check_back_end_has_a_kernel(builder *b, void *payload) {
    dice *d = payload;
    conv_params p = one_in(d, 2) ? random_conv(d) : random_depthwise(d);
    lay_out_weights(&p, d);
    backend *cpu;
    ASSERT_OK(cpu_backend_new(&cpu, 2, one_in(d, 2) ? ISA_PORTABLE : cpu_isa_detect()));
    kernel k = {0};
    cpu->enter(cpu);
    ASSERT_OK(cpu->prepare(cpu, &k, emit_with_epilogue(b, p, one_in(d, 2), d), one_in(d, 2)));
    cpu->leave(cpu);
    assert_string_not_equal(k.name, "reference");
    k.destroy(k.state);
    cpu->destroy(cpu);
}

TEST(no_convolution_is_left_on_the_reference) {
    for (uint64_t seed = 0; seed < 60; seed++)
        with_builder(check_back_end_has_a_kernel, &(dice){seed});
}

static void flush_slowly(void *flushed, int part) {
    volatile float least = FLT_MIN;
    ((bool *)flushed)[part] = least / 4 == 0;
    usleep(2000); /* So that the other parts go to other threads. */
}

static int parts_that_flush(void) {
    bool flushed[3];
    parallel_for(3, flush_slowly, flushed);
    return flushed[0] + flushed[1] + flushed[2];
}

TEST(all_threads_flush_subnormals_between_entering_and_leaving) {
    backend *cpu;
    ASSERT_OK(cpu_backend_new(&cpu, 3, ISA_PORTABLE));
    assert_int_equal(parts_that_flush(), 0);
    cpu->enter(cpu);
    assert_int_equal(parts_that_flush(), 3);
    cpu->leave(cpu);
    assert_int_equal(parts_that_flush(), 0);
    cpu->destroy(cpu);
}

TEST(releasing_a_large_buffer_spares_its_neighbours) {
    backend *cpu;
    ASSERT_OK(cpu_backend_new(&cpu, 1, ISA_PORTABLE));
    const size_t bytes = (5 << 20) + 3;
    char *buffers[3];
    for (int i = 0; i < 3; i++) {
        buffers[i] = cpu->allocate(cpu, bytes);
        CHECK(buffers[i], "%s", tn_last_error());
        memset(buffers[i], 1, bytes);
    }
    cpu->release(cpu, buffers[1]);
    cpu->release(cpu, NULL);
    for (int i = 0; i < 3; i += 2) {
        assert_null(memchr(buffers[i], 0, bytes));
        cpu->release(cpu, buffers[i]);
    }
    cpu->destroy(cpu);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(dense_layers_match_the_reference),
        cmocka_unit_test(convolutions_match_the_reference),
        cmocka_unit_test(depthwise_layers_match_the_reference),
        cmocka_unit_test(volumes_match_the_reference),
        cmocka_unit_test(large_layers_match_the_reference),
        cmocka_unit_test(nan_survives_the_clamp),
        cmocka_unit_test(stacked_products_match_the_reference),
        cmocka_unit_test(no_convolution_is_left_on_the_reference),
        cmocka_unit_test(all_threads_flush_subnormals_between_entering_and_leaving),
        cmocka_unit_test(releasing_a_large_buffer_spares_its_neighbours)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
