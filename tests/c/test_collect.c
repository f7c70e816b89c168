/* A collector with an activation cache does not run the layers ahead of the cut again. */
#include <thinnet/thinnet.h>

#include "collect/collector.h"
#include "support/testing.h"

static float run_from(activation_cache *cache, const tn_model *model, const node *cut,
                      const tn_batch *batch) {
    const edge *changing = cut->outputs[0];
    ASSERT_OK(activation_cache_begin_pass(cache, model->graph, &changing, 1));
    collector *c;
    const tn_tensor *result;
    ASSERT_OK(collector_new_cached(&c, model, &(tap){model_main_edge(model)}, 1, cache));
    ASSERT_OK(collector_run(&result, c, batch));
    float y = *(const float *)result->data;
    collector_free(c);
    return y;
}

/* Whether a second pass sees that the first layer has changed. */
static bool runs_first_layer(size_t memory, bool with_other_batch, bool from_earlier_node) {
    tn_context *context;
    tn_model *model;
    tn_batch *batch;
    float x[] = {1, 2};
    ASSERT_OK(tn_context_new(&context, NULL));
    ASSERT_OK(tn_model_new(&model, context, &SHAPE(2), "dense:1,dense:1", NULL));
    ASSERT_OK(tn_batch_new(&batch));
    ASSERT_OK(tn_batch_set(batch, tn_model_input(model, 0)->name,
                           &(tn_tensor){TN_FLOAT32, .shape = SHAPE(1, 2), x}));
    const graph *g = model->graph;
    activation_cache cache = {.batches.most_bytes = memory};
    float before = run_from(&cache, model, g->last, batch);
    ASSERT_OK(tn_model_set_values(model, g->first->inputs[1]->name, (float[]){5, 7}, 2));
    x[0] += (float)with_other_batch;
    float after = run_from(&cache, model, from_earlier_node ? g->first : g->last, batch);
    activation_cache_release(&cache);
    tn_batch_free(batch);
    tn_model_free(model);
    tn_context_free(context);
    return after != before;
}

TEST(a_pass_starts_at_the_cached_tensors_only_where_they_hold) {
    assert_false(runs_first_layer(sizeof(float), false, false));
    assert_true(runs_first_layer(sizeof(float) - 1, false, false));
    assert_true(runs_first_layer(sizeof(float), true, false));
    assert_true(runs_first_layer(sizeof(float), false, true));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_pass_starts_at_the_cached_tensors_only_where_they_hold)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
