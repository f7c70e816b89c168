/* The three lifetimes of a plan: what is shared, what is kept, and what a program needs. */
#include "cpu/isa.h"
#include "model/survey.h"
#include "plan/schedule.h"
#include "support/sample_model.h"
#include "support/testing.h"

static plan *run_on(plan_cache *cache, int64_t samples) {
    tn_batch *inputs = sample_inputs_new(samples);
    plan *p;
    ASSERT_OK(plan_cache_get(&p, cache, inputs));
    ASSERT_OK(plan_forward(p, inputs, 0));
    tn_batch_free(inputs);
    return p;
}

static bool uses_kernel(const plan *p, const char *word) {
    for (size_t i = 0; plan_kernel_name(p, i); i++)
        if (strstr(plan_kernel_name(p, i), word))
            return true;
    return false;
}

static bool holds_nothing(const weight_cache *cache) {
    for (size_t i = 0; i < WEIGHT_BUCKETS; i++)
        if (cache->buckets[i])
            return false;
    return true;
}

TEST(only_the_first_shape_prepares_weights) {
    for (int trial = 0; trial < 3 * FORM_COUNT; trial++) {
        model_form form = (model_form)(trial % FORM_COUNT);
        tn_context *context = context_with_threads(1 + trial / FORM_COUNT);
        tn_model *model = sample_model_new(context, form);
        plan_cache *cache;
        ASSERT_OK(model_new_plan_cache(&cache, model, false));
        const plan *first = run_on(cache, 30);
        assert_true(first->schedule->weights.made_bytes > 10000);
        assert_int_equal(uses_kernel(first, "sparse"), form % 2);
        assert_int_equal(uses_kernel(first, "integer"), form >= FORM_QUANTIZED);
        /* A few rows fill so little of 16 lanes that a pruned layer may take another layout. */
        bool is_wide = cpu_isa_detect() == ISA_AVX512 || cpu_isa_detect() == ISA_AVX512_VNNI;
        int spare_layouts = form % 2 && is_wide;
        for (int64_t samples = 1; samples <= MOST_SAMPLES; samples += samples == 29 ? 2 : 1)
            CHECK(run_on(cache, samples)->schedule->weights.made_bytes == 0 || spare_layouts-- > 0,
                  "trial %d prepared weights again for %d samples", trial, (int)samples);
        plan_cache_free(cache);
        assert_true(holds_nothing(&model->backend->weights));
        tn_model_free(model);
        tn_context_free(context);
    }
}

static size_t schedules_kept(const plan *p) {
    size_t count = 0;
    for (const schedule *s = p->schedule; s; s = s->older)
        count++;
    return count;
}

TEST(schedules_are_kept_until_the_weights_change) {
    tn_context *context = context_with_threads(1);
    tn_model *model = sample_model_new(context, FORM_PRUNED);
    plan_cache *cache;
    ASSERT_OK(model_new_plan_cache(&cache, model, false));
    for (int64_t samples = 1; samples <= 50; samples++)
        run_on(cache, samples);
    assert_int_equal(schedules_kept(run_on(cache, 1)), 50);
    float before = *(const float *)plan_tap(run_on(cache, 1), 0)->data;
    parameter_edit(model->store.items[model->store.count - 1])[0] += 1; /* The last bias. */
    const plan *after = run_on(cache, 1);
    assert_int_equal(schedules_kept(after), 1);
    assert_float_equal(*(const float *)plan_tap(after, 0)->data, before + 1, 1e-5);
    plan_cache_free(cache);
    tn_model_free(model);
    tn_context_free(context);
}

TEST(schedules_of_endless_shapes_take_bounded_memory) {
    tn_context *context = context_with_threads(1);
    tn_model *model = sample_model_new(context, FORM_DENSE);
    plan_cache *cache;
    ASSERT_OK(model_new_plan_cache(&cache, model, false));
    plan *p = NULL;
    size_t made = 0;
    for (int64_t samples = 1; made < 24 << 20; samples++) {
        tn_batch *inputs;
        ASSERT_OK(model_sketch_inputs(&inputs, model, samples, NULL));
        ASSERT_OK(plan_cache_get(&p, cache, inputs));
        made += p->schedule->own_bytes;
        tn_batch_free(inputs);
    }
    assert_in_range(schedules_kept(p) * p->schedule->own_bytes, 8 << 20, 17 << 20);
    plan_cache_free(cache);
    tn_model_free(model);
    tn_context_free(context);
}

TEST(a_plan_from_an_inner_tensor_ends_as_the_whole_does) {
    tn_context *context = context_with_threads(2);
    for (model_form form = 0; form < FORM_COUNT; form++) {
        tn_model *model = sample_model_new(context, form);
        const edge *last = model_main_edge(model), *inner = last->producer->inputs[0];
        plan_cache *whole, *rest;
        ASSERT_OK(plan_cache_new(&whole, model->backend,
                                 &(plan_spec){model->graph, (tap[]){{last}, {inner}}, 2}));
        ASSERT_OK(plan_cache_new(&rest, model->backend,
                                 &(plan_spec){model->graph, &(tap){last}, 1, &inner, 1}));
        plan *first = run_on(whole, 9), *second;
        tn_batch *middle;
        ASSERT_OK(tn_batch_new(&middle));
        ASSERT_FAILS(plan_cache_get(&second, rest, middle), TN_ERROR_MISMATCH, inner->name);
        ASSERT_OK(tn_batch_set(middle, inner->name, plan_tap(first, 1)));
        ASSERT_OK(plan_cache_get(&second, rest, middle));
        ASSERT_OK(plan_forward(second, middle, 0));
        assert_true(second->schedule->step_count < first->schedule->step_count);
        assert_memory_equal(plan_tap(second, 0)->data, plan_tap(first, 0)->data,
                            sizeof(float[9][5]));
        tn_batch_free(middle);
        plan_cache_free(rest);
        plan_cache_free(whole);
        tn_model_free(model);
    }
    tn_context_free(context);
}

static bool always_sparse(const program_target *self, const conv_params *conv, bool training) {
    (void)self, (void)conv, (void)training;
    return true;
}

static void compile(builder *b, void *payload) {
    compile_program(b, payload);
}

TEST(a_program_can_be_read_without_a_back_end) {
    tn_context *context = context_with_threads(1);
    tn_model *model = sample_model_new(context, FORM_PRUNED);
    tn_batch *inputs = sample_inputs_new(1);
    plan_spec spec = {model->graph, &(tap){model_main_edge(model)}, 1};
    compilation c = {&spec, &(program_target){.prefers_sparse = always_sparse}, .given = inputs};
    held_weights weights = {0};
    program p = {.weights = &weights};
    ASSERT_OK(builder_run(&(builder){.program = &p}, compile, &c));
    int layers = 0, sparse = 0, clamped = 0;
    FOR_EACH_INSTRUCTION (self, &p)
        if (self->primitive == &prim_conv && self->inputs[CONV_W]->data) {
            const conv_params *conv = self->params;
            layers++;
            sparse += conv->pattern.positions != NULL;
            clamped += clamp_is_set(conv->clamp);
        }
    assert_int_equal(layers, 4);
    assert_int_equal(sparse, 3);
    assert_int_equal(clamped, 3);
    region_release(&p.memory);
    weights_release(&weights);
    tn_batch_free(inputs);
    tn_model_free(model);
    tn_context_free(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_first_shape_prepares_weights),
        cmocka_unit_test(schedules_are_kept_until_the_weights_change),
        cmocka_unit_test(schedules_of_endless_shapes_take_bounded_memory),
        cmocka_unit_test(a_plan_from_an_inner_tensor_ends_as_the_whole_does),
        cmocka_unit_test(a_program_can_be_read_without_a_back_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
