#include "base/parallel.h"
#include "base/random.h"
#include "cpu/sparse/sparse.h"
#include "ir/builder.h"
#include "ops/layers/conv_sums.h"
#include "support/conv_cases.h"
#include "support/kernel_check.h"
#include "support/testing.h"

/* Some patterns also lose whole channels. */
static void prune_at_random(builder *b, conv_params *p, double density, dice *d) {
    int64_t weights = conv_weight_count(p);
    uint32_t *positions = build_alloc(b, (size_t)weights, sizeof *positions);
    bool has_holes = one_in(d, 4);
    p->pattern = (pattern){positions};
    for (int64_t i = 0; i < weights; i++) {
        if (random_uniform(d->seed, d->throws++) >= density)
            continue;
        weight_place place = conv_weight_place(p, i);
        if (!has_holes || (place.out % 3 != 0 && place.in >= p->in_channels / 2))
            positions[p->pattern.count++] = (uint32_t)i;
    }
}

static void check_on_each_isa(const instruction *what, const kernel_trial *trial) {
    for (cpu_isa isa = ISA_PORTABLE; isa <= cpu_isa_detect(); isa++) {
        if (!cpu_isa_available(isa))
            continue;
        kernel k = {0};
        ASSERT_OK(sparse_prepare(&k, what, isa, trial->threads));
        CHECK(k.run && k.state_bytes > 0, "seed %d has no kernel", (int)trial->seed);
        kernel_check(what, &k, trial);
        k.destroy(k.state);
    }
}

typedef struct trial {
    conv_params conv;
    double density;
    dice dice;
} trial;

static void check_all_passes(builder *b, void *payload) {
    trial *t = payload;
    conv_params *p = &t->conv;
    dice *d = &t->dice;
    shuffle_weight_axes(p, d);
    prune_at_random(b, p, t->density, d);
    kernel_trial how = {.threads = (int)roll(d, 1, 5), .seed = d->seed, .tolerance = 2e-5};
    check_on_each_isa(emit_with_epilogue(b, *p, true, d), &how);
    check_on_each_isa(emit_with_epilogue(b, *p, false, d), &how);
    value *x = activations(b, p, false), *dy = activations(b, p, true);
    check_on_each_isa(EMIT_ALL(b, &prim_conv_grad_weights, p, x, dy), &how);
    value *w = build_value(b, TN_FLOAT32, &SHAPE((int64_t)p->pattern.count));
    value *residual = one_in(d, 2) ? activations(b, p, false) : NULL;
    check_on_each_isa(EMIT_ALL(b, &prim_conv_grads, p, dy, w, NULL, residual, x), &how);

    p->clamp = one_in(d, 3) ? NO_CLAMP : (clamp){0, one_in(d, 2) ? 6 : INFINITY};
    value *bias = build_value(b, TN_FLOAT32, &SHAPE(p->out_channels));
    check_on_each_isa(EMIT_ALL(b, &prim_conv_statistics, p, x, w, bias, residual ? dy : NULL),
                      &how);
    if (one_in(d, 2))
        p->clamp.high = 1; /* Which many an x passes. */
    value *mean = build_value(b, TN_FLOAT32, &SHAPE(p->in_channels));
    check_on_each_isa(EMIT_ALL(b, &prim_conv_grads_sums, p, dy, w, NULL, residual, x,
                               activations(b, p, false), mean),
                      &how);
}

static void check_random(conv_params (*make)(dice *d), uint64_t first_seed, uint64_t count) {
    static const double densities[] = {0, 0.01, 0.1, 0.1, 0.1, 0.3, 0.3, 1};
    for (uint64_t seed = first_seed; seed < first_seed + count; seed++) {
        trial t = {.density = densities[seed % COUNT_OF(densities)], .dice = {seed}};
        t.conv = make(&t.dice);
        with_builder(check_all_passes, &t);
    }
}

TEST(random_convolutions_match_the_reference) {
    check_random(random_conv, 0, 240);
}

TEST(random_dense_layers_match_the_reference) {
    check_random(random_dense_layer, 1000, 64);
}

/* Between them these have windows in pieces, many phases, several panels and blocks, and tensors
 * that are large enough to be prefetched. */
TEST(layers_of_real_networks_match_the_reference) {
    const conv_params layers[] = {
        square_conv(1, 48, 3, 24, 16, 16), square_conv(1, 37, 3, 16, 7, 2),
        square_conv(1, 35, 3, 8, 11, 4),   square_conv(3, 28, 40, 32, 3, 1),
        square_conv(1, 7, 72, 600, 3, 1),  square_conv(2, 8, 300, 64, 3, 2),
        square_conv(2, 14, 160, 96, 1, 2), square_conv(1, 14, 200, 1100, 1, 1),
        square_conv(1, 17, 48, 32, 5, 1),  square_conv(9, 2, 64, 64, 3, 1),
        dense_layer(60, 784, 300),         dense_layer(1, 1700, 4200)};
    for (size_t i = 0; i < COUNT_OF(layers); i++)
        with_builder(check_all_passes, &(trial){layers[i], 0.03, {2000 + i}});
}

static void run_last_part_first(const host_pool *self, int parts, parallel_body *body,
                                void *payload) {
    (void)self;
    while (parts--)
        body(payload, parts);
}

TEST(fewer_threads_than_were_asked_for_do_all_the_work) {
    parallel_use_pool(&(host_pool){run_last_part_first});
    for (uint64_t seed = 3000; seed < 3006; seed++)
        with_builder(check_all_passes, &(trial){square_conv(2, 12, 24, 40, 3, 1), 0.2, {seed}});
    parallel_use_pool(NULL);
}

static void check_nan_passes_the_clamp(builder *b, void *payload) {
    conv_params *p = payload;
    dice d = {4000};
    shuffle_weight_axes(p, &d);
    prune_at_random(b, p, 0.5, &d);
    p->clamp = (clamp){0, 6};
    value *x = activations(b, p, false);
    float *numbers = random_floats(b, value_count(x), d.seed);
    numbers[value_count(x) / 2 - 1] = NAN;
    value *w = build_value(b, TN_FLOAT32, &SHAPE((int64_t)p->pattern.count));
    check_on_each_isa(EMIT_ALL(b, &prim_conv, p, x, w),
                      &(kernel_trial){.threads = 1, .tolerance = 2e-5, .inputs = {numbers}});
}

TEST(a_nan_reaches_just_the_outputs_that_use_it) {
    conv_params p = square_conv(1, 9, 10, 35, 3, 1);
    with_builder(check_nan_passes_the_clamp, &p);
}

static void check_statistics_far_from_zero(builder *b, void *payload) {
    conv_params *p = payload;
    dice d = {5000};
    shuffle_weight_axes(p, &d);
    prune_at_random(b, p, 0.1, &d);
    value *w = build_value(b, TN_FLOAT32, &SHAPE((int64_t)p->pattern.count));
    value *residual = activations(b, p, true);
    float *numbers = random_floats(b, value_count(residual), d.seed);
    for (size_t i = 0; i < value_count(residual); i++)
        numbers[i] += 1e4f;
    check_on_each_isa(
        EMIT_ALL(b, &prim_conv_statistics, p, activations(b, p, false), w, NULL, residual),
        &(kernel_trial){.threads = 2, .tolerance = 1e-4, .inputs[CONV_RESIDUAL] = numbers});
}

TEST(a_mean_far_from_zero_does_not_spoil_the_variance) {
    conv_params p = square_conv(8, 30, 8, 21, 3, 1);
    with_builder(check_statistics_far_from_zero, &p);
}

/* The cost model looks only at how many survivors there are. */
static bool is_faster(conv_params p, double density, bool training) {
    static const uint32_t positions[1];
    p.pattern = (pattern){positions, (size_t)(density * (double)conv_weight_count(&p))};
    return sparse_is_faster(&p, training, ISA_PORTABLE) ||
           sparse_is_faster(&p, training, cpu_isa_detect());
}

TEST(a_layer_turns_sparse_once_and_stays_so) {
    const conv_params layers[] = {square_conv(64, 32, 64, 64, 3, 1),
                                  square_conv(8, 28, 128, 256, 3, 2),
                                  square_conv(1, 14, 256, 1024, 1, 1), dense_layer(60, 784, 300)};
    for (size_t i = 0; i < 2 * COUNT_OF(layers); i++) {
        bool before = false;
        for (int zeros = 0; zeros <= 100; zeros++) {
            bool now = is_faster(layers[i / 2], 1 - zeros / 100.0, i % 2);
            CHECK(now >= before && (zeros > 10 || !now) && (zeros < 90 || now),
                  "layer %zu at %d%% zeros", i / 2, zeros);
            before = now;
        }
    }
}

TEST(depthwise_layers_stay_dense) {
    conv_params p = square_conv(8, 28, 96, 96, 3, 1);
    p.groups = 96;
    assert_false(is_faster(p, 0.01, false));
}

static void check_declined(builder *b, void *payload) {
    conv_params *p = payload;
    shuffle_weight_axes(p, &(dice){0});
    value *x = activations(b, p, false), *dy = activations(b, p, true);
    kernel k = {0};
    ASSERT_OK(sparse_prepare(&k, EMIT_ALL(b, &prim_conv_grad_weights, p, x, dy), ISA_PORTABLE, 1));
    assert_null(k.run);
    assert_false(sparse_is_faster(p, true, ISA_PORTABLE));
}

TEST(what_the_kernels_cannot_do_is_declined) {
    conv_params layers[] = {square_conv(8, 8, 64, 64, 3, 1), square_conv(0, 8, 64, 64, 3, 1),
                            square_conv(1 << 20, 8, 64, 64, 3, 1), square_conv(8, 8, 64, 64, 3, 1)};
    set_axis(&layers[0].window, DEPTH, (axis_shape){8, 3, 1, 1, 1, 1});
    const uint32_t survivor = 7;
    for (size_t i = 0; i < COUNT_OF(layers); i++) {
        if (i + 1 < COUNT_OF(layers)) /* The last is not pruned. */
            layers[i].pattern = (pattern){&survivor, 1};
        with_builder(check_declined, &layers[i]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_convolutions_match_the_reference),
        cmocka_unit_test(random_dense_layers_match_the_reference),
        cmocka_unit_test(layers_of_real_networks_match_the_reference),
        cmocka_unit_test(fewer_threads_than_were_asked_for_do_all_the_work),
        cmocka_unit_test(a_nan_reaches_just_the_outputs_that_use_it),
        cmocka_unit_test(a_mean_far_from_zero_does_not_spoil_the_variance),
        cmocka_unit_test(a_layer_turns_sparse_once_and_stays_so),
        cmocka_unit_test(depthwise_layers_stay_dense),
        cmocka_unit_test(what_the_kernels_cannot_do_is_declined),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
