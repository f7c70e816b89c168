#include "base/random.h"
#include "cpu/integer/integer.h"
#include "ops/layers/pool.h"
#include "support/conv_cases.h"
#include "support/kernel_check.h"
#include "support/testing.h"

static void check_on_each_isa(const instruction *what, const kernel_trial *how) {
    for (cpu_isa isa = ISA_PORTABLE; isa <= cpu_isa_detect(); isa++) {
        if (!cpu_isa_available(isa))
            continue;
        kernel k = {0};
        ASSERT_OK(integer_prepare(&k, what, isa, how->threads));
        CHECK(k.run, "seed %d has no kernel", (int)how->seed);
        kernel_check(what, &k, how);
        k.destroy(k.state);
    }
}

static value *as_bytes(value *v) {
    v->dtype = TN_UINT8;
    return v;
}

/* A third of them are 255, which is what makes a 16-bit sum saturate. */
static const uint8_t *random_bytes(builder *b, const value *v, dice *d) {
    uint8_t *bytes = build_alloc(b, value_count(v), 1);
    for (size_t i = 0; i < value_count(v); i++) {
        int64_t drawn = roll(d, 0, 383);
        bytes[i] = (uint8_t)MIN(drawn, UINT8_MAX);
    }
    return bytes;
}

static clamp random_steps(dice *d, int32_t zero) {
    return (clamp){one_in(d, 3) ? 0 : (float)-zero, (float)(roll(d, MAX(zero, 200), 255) - zero)};
}

typedef struct trial {
    conv_params conv;
    double density;
    dice dice;
    bool bytes; /* Whether each weight fits a signed one. */
} trial;

/* Zeros are left out of a pattern, or else stored. */
static value *random_weights(builder *b, trial *t, const float *step, int64_t largest) {
    conv_params *p = &t->conv;
    dice *d = &t->dice;
    size_t count = (size_t)conv_weight_count(p), stored = 0;
    uint32_t *positions = one_in(d, 2) ? build_alloc(b, count, sizeof *positions) : NULL;
    float *w = build_alloc(b, count, sizeof *w);
    for (size_t i = 0; i < count; i++) {
        bool kept = random_uniform(d->seed, d->throws++) < t->density;
        int64_t drawn = kept ? roll(d, -largest * 5 / 4, largest * 5 / 4) : 0;
        if (!kept && positions)
            continue;
        if (positions)
            positions[stored] = (uint32_t)i;
        w[stored++] =
            (float)MIN(MAX(drawn, -largest), largest) * step[conv_weight_place(p, (int64_t)i).out];
    }
    p->pattern = (pattern){positions, positions ? stored : 0};
    return build_constant(b, TN_FLOAT32, &SHAPE((int64_t)stored), w);
}

static void check_layer(builder *b, void *payload) {
    static const int64_t ranges[] = {7, 63, 128, LARGEST_INTEGER_WEIGHT};
    trial *t = payload;
    dice *d = &t->dice;
    shuffle_weight_axes(&t->conv, d);
    int64_t channels = t->conv.out_channels, largest = t->bytes ? INT8_MAX : ranges[roll(d, 0, 3)];
    float *step = random_floats(b, (size_t)channels, d->seed);
    float *scale = random_floats(b, (size_t)channels, d->seed + 1);
    float *bias = random_floats(b, (size_t)channels, d->seed + 2);
    double products = (double)conv_weight_count(&t->conv) / (double)channels * t->density;
    for (int64_t c = 0; c < channels; c++) {
        step[c] = 0.01f + fabsf(step[c]);
        /* Most results then fall inside the grid; a half makes ties. */
        scale[c] = c % 7 ? scale[c] / (float)((double)largest * sqrt(products + 1)) : 0.5f;
        bias[c] = c % 7 ? 20 * bias[c] : 0;
    }
    value *w = random_weights(b, t, step, largest);
    integer_conv_params p = {.conv = t->conv,
                             .x_zero = one_in(d, 2) ? 0 : (int32_t)roll(d, 0, 255)};
    bool depthwise = conv_is_depthwise(&p.conv);
    p.requantizes = depthwise || !one_in(d, 4);
    p.then.zero = (int32_t)roll(d, 0, 255);
    p.conv.clamp = random_steps(d, p.then.zero);
    value *x = as_bytes(activations(b, &p.conv, false)), *residual = NULL;
    kernel_trial how = {.threads = (int)roll(d, 1, 5), .seed = d->seed};
    how.inputs[CONV_X] = random_bytes(b, x, d);
    if (p.requantizes && !depthwise && one_in(d, 2)) {
        residual = as_bytes(activations(b, &p.conv, true));
        how.inputs[CONV_RESIDUAL] = random_bytes(b, residual, d);
        p.then.rounds_twice = one_in(d, 2);
        p.then.gain = (float)roll(d, 1, 200) / 100;
        p.then.residual_gain = (float)roll(d, 1, 100) / 100;
        p.then.residual_zero = (int32_t)roll(d, 0, 255);
        p.then.clamp = random_steps(d, p.then.zero);
    }
    const tn_shape each = SHAPE(channels);
    check_on_each_isa(EMIT_ALL(b, &prim_integer_conv, &p, x, w,
                               build_constant(b, TN_FLOAT32, &each, bias), residual,
                               build_constant(b, TN_FLOAT32, &each, scale),
                               build_constant(b, TN_FLOAT32, &each, step)),
                      &how);
}

static void check_random(conv_params (*make)(dice *d), uint64_t first_seed, uint64_t count) {
    static const double densities[] = {0, 0.02, 0.1, 0.1, 0.3, 1, 1};
    for (uint64_t seed = first_seed; seed < first_seed + count; seed++) {
        trial t = {.density = densities[seed % COUNT_OF(densities)], .dice = {seed}};
        do
            t.conv = make(&t.dice);
        while (!integer_takes(&(integer_conv_params){t.conv, .requantizes = true}, false,
                              ISA_PORTABLE));
        with_builder(check_layer, &t);
    }
}

TEST(random_convolutions_equal_the_reference) {
    check_random(random_conv, 0, 150);
}

TEST(random_dense_layers_equal_the_reference) {
    check_random(random_dense_layer, 1000, 50);
}

/* These are what the direct kernel takes. */
TEST(layers_without_zeros_equal_the_reference) {
    for (uint64_t seed = 1500; seed < 1600; seed++) {
        trial t = {.density = 1, .dice = {seed}, .bytes = true};
        do
            t.conv = seed % 4 ? random_conv(&t.dice) : random_dense_layer(&t.dice);
        while (t.conv.groups > 1 ||
               !integer_takes(&(integer_conv_params){t.conv}, false, ISA_PORTABLE));
        with_builder(check_layer, &t);
    }
    /* Several chunks, blocks and whole panels, and each height of tile. */
    const conv_params layers[] = {square_conv(3, 75, 3, 4, 3, 1), square_conv(1, 7, 20, 200, 3, 1),
                                  square_conv(1, 8, 16, 330, 1, 2), dense_layer(1, 300, 128)};
    for (uint64_t i = 0; i < 3 * COUNT_OF(layers); i++)
        with_builder(check_layer, &(trial){layers[i / 3], 1, {1600 + i}, true});
}

static conv_params random_depthwise(dice *d) {
    conv_params p =
        one_in(d, 3) ? square_conv(2, roll(d, 3, 12), 1, 1, 3, roll(d, 1, 2)) : random_conv(d);
    p.groups = p.in_channels = p.out_channels = one_in(d, 2) ? 4 * roll(d, 1, 20) : roll(d, 2, 80);
    if (p.window.rank == 2 && one_in(d, 5))
        set_axis(&p.window, DEPTH, (axis_shape){roll(d, 1, 4), 2, roll(d, 1, 2), 1, 1, 0});
    return p;
}

TEST(depthwise_layers_equal_the_reference) {
    check_random(random_depthwise, 2000, 60);
}

/* Returns the bytes of weights that no earlier layer had prepared. */
static size_t prepare_depthwise(builder *b, int64_t size, int32_t x_zero, value *const *in) {
    integer_conv_params p = {square_conv(1, size, 1, 1, 3, 1), x_zero, .requantizes = true};
    p.conv.groups = p.conv.in_channels = p.conv.out_channels = in[CONV_BIAS]->shape.dims[0];
    p.conv.clamp = (clamp){0, UINT8_MAX};
    shuffle_weight_axes(&p.conv, &(dice){0});
    size_t before = b->program->weights->made_bytes;
    value *x = as_bytes(activations(b, &p.conv, false));
    check_on_each_isa(EMIT_ALL(b, &prim_integer_conv, &p, x, in[CONV_W], in[CONV_BIAS], NULL,
                               in[CONV_SCALE], in[CONV_STEP]),
                      &(kernel_trial){.threads = 1});
    return b->program->weights->made_bytes - before;
}

static value *whole_numbers(builder *b, int64_t count, uint64_t seed) {
    float *numbers = build_alloc(b, (size_t)count, sizeof *numbers);
    for (int64_t i = 0; i < count; i++)
        numbers[i] = (float)(1 + random_below(seed, (uint64_t)i, 5));
    return build_constant(b, TN_FLOAT32, &SHAPE(count), numbers);
}

static void check_sharing(builder *b, void *cache) {
    b->program->weights->cache = cache;
    value *in[CONV_STEP + 1] = {[CONV_W] = whole_numbers(b, 40 * 9, 1),
                                [CONV_BIAS] = whole_numbers(b, 40, 2),
                                [CONV_SCALE] = whole_numbers(b, 40, 3),
                                [CONV_STEP] = whole_numbers(b, 40, 4)};
    size_t first = prepare_depthwise(b, 6, 50, in);
    CHECK(first > 0, "the weights are in the kernel's own state");
    CHECK(prepare_depthwise(b, 9, 50, in) == 0, "another size packed them again");
    CHECK(prepare_depthwise(b, 9, 51, in) == first, "another zero point shares them");
    for (int i = 0; i <= CONV_STEP; i++)
        if (in[i]) {
            in[i] = whole_numbers(b, in[i]->shape.dims[0], 10 + (uint64_t)i);
            CHECK(prepare_depthwise(b, 9, 50, in) == first, "another input %d shares them", i);
        }
}

TEST(depthwise_layers_of_all_sizes_share_their_weights) {
    with_builder(check_sharing, &(weight_cache){0});
}

/* Between them these have windows in pieces, several panels and blocks, and prefetching. */
TEST(layers_of_real_networks_equal_the_reference) {
    const conv_params layers[] = {
        square_conv(1, 48, 3, 24, 16, 16),   square_conv(1, 37, 3, 16, 7, 2),
        square_conv(1, 7, 200, 600, 3, 1),   square_conv(2, 8, 300, 64, 3, 2),
        square_conv(1, 14, 800, 1100, 1, 1), square_conv(2, 28, 96, 128, 1, 2),
        dense_layer(1, 2048, 1000)};
    for (size_t i = 0; i < COUNT_OF(layers); i++)
        with_builder(check_layer, &(trial){layers[i], 0.02, {3000 + i}});
}

static void check_max_pool(builder *b, void *payload) {
    dice *d = payload;
    conv_params shape = random_depthwise(d);
    value *x = as_bytes(activations(b, &shape, false));
    kernel_trial how = {.threads = (int)roll(d, 1, 4), .seed = d->seed};
    uint8_t *bytes = build_alloc(b, value_count(x), 1);
    for (size_t i = 0; i < value_count(x); i++)
        bytes[i] = (uint8_t)roll(d, 0, UINT8_MAX);
    how.inputs[0] = bytes;
    check_on_each_isa(EMIT_ALL(b, &prim_max_pool, &(pool_params){shape.window}, x), &how);
}

TEST(max_pooling_equals_the_reference) {
    for (uint64_t seed = 4000; seed < 4040; seed++)
        with_builder(check_max_pool, &(dice){seed});
}

static void check_codec(builder *b, void *payload) {
    dice *d = payload;
    tn_shape shape = SHAPE(roll(d, 4, one_in(d, 8) ? 100000 : 100));
    byte_encoding e = {one_in(d, 2) ? 0.015625f : 0.013f, (int32_t)roll(d, 0, 255)};
    e.steps = random_steps(d, e.zero);
    float *x = random_floats(b, tn_shape_count(&shape), d->seed);
    memcpy(x, (float[]){NAN, INFINITY, -INFINITY, 2.5f * e.scale}, 4 * sizeof *x);
    kernel_trial how = {.threads = (int)roll(d, 1, 4), .seed = d->seed, .inputs = {x}};
    check_on_each_isa(EMIT_ALL(b, &prim_encode, &e, build_value(b, TN_FLOAT32, &shape)), &how);
    value *bytes = build_value(b, TN_UINT8, &shape);
    how.inputs[0] = random_bytes(b, bytes, d);
    check_on_each_isa(EMIT_ALL(b, &prim_decode, &e, bytes), &how);
}

TEST(encoding_and_decoding_equal_the_reference) {
    for (uint64_t seed = 5000; seed < 5040; seed++)
        with_builder(check_codec, &(dice){seed});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_convolutions_equal_the_reference),
        cmocka_unit_test(random_dense_layers_equal_the_reference),
        cmocka_unit_test(layers_without_zeros_equal_the_reference),
        cmocka_unit_test(depthwise_layers_equal_the_reference),
        cmocka_unit_test(depthwise_layers_of_all_sizes_share_their_weights),
        cmocka_unit_test(layers_of_real_networks_equal_the_reference),
        cmocka_unit_test(max_pooling_equals_the_reference),
        cmocka_unit_test(encoding_and_decoding_equal_the_reference),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
