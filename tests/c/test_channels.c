/* Structured pruning, for the sanitizers to watch. */
#include <math.h>

#include <thinnet/thinnet.h>

#include "base/checked.h"
#include "base/random.h"
#include "channels/channel_ranking.h"
#include "graph/attribute.h"
#include "model/model.h"
#include "model/runtime_cost.h"
#include "support/testing.h"

enum {
    SAMPLES = 16,
    SIDE = 4,
    CLASSES = 3
};

typedef struct workbench {
    tn_context *context;
    tn_model *model;
    tn_batch *batch;
    float images[SAMPLES * 2 * SIDE * SIDE];
    int64_t labels[SAMPLES];
} workbench;

static edge *weight(graph *g, tn_shape shape) {
    edge *e;
    ASSERT_OK(graph_add_initializer(&e, g, "w", &(tn_tensor){TN_FLOAT32, 0, shape, NULL}));
    for (size_t i = 0; i < tn_shape_count(&shape); i++)
        ((float *)e->data)[i] = 0.2f * random_normal(e->index, i);
    return e;
}

static edge *number(graph *g, int64_t only) {
    edge *e;
    ASSERT_OK(graph_add_initializer(&e, g, "n", &(tn_tensor){TN_INT64, 0, SHAPE(1), &only}));
    return e;
}

static edge *add(graph *g, const char *op_type, edge *const *inputs, int count) {
    edge *result;
    node *n;
    ASSERT_OK(graph_add_edge(&result, g, op_type));
    ASSERT_OK(graph_add_node(&n, g, NULL, op_type, NULL, inputs, count, &result, 1));
    return result;
}

#define ADD(g, op_type, ...)                                                                       \
    add(g, op_type, (edge *[]){__VA_ARGS__}, (int)COUNT_OF(((edge *[]){__VA_ARGS__})))

static edge *along(graph *g, const char *name, int64_t setting, edge *result) {
    ASSERT_OK(node_set_int(g, result->producer, name, setting));
    return result;
}

/* A residual, a depthwise layer, a Concat with itself, a Slice and two computed shapes. */
static graph *tangled_graph(void) {
    graph *g;
    edge *x;
    ASSERT_OK(graph_new(&g));
    ASSERT_OK(graph_add_edge(&x, g, "input"));
    x->dtype = TN_FLOAT32;
    x->shape = SHAPE(-1, 2, SIDE, SIDE);
    ASSERT_OK(edge_list_append(&g->inputs, x));
    x = ADD(g, "Relu", ADD(g, "Conv", x, weight(g, SHAPE(16, 2, 1, 1)), weight(g, SHAPE(16))));
    edge *wide = ADD(g, "Relu", ADD(g, "Conv", x, weight(g, SHAPE(48, 16, 1, 1))));
    wide = along(g, "group", 48, ADD(g, "Conv", wide, weight(g, SHAPE(48, 1, 1, 1))));
    wide = ADD(g, "Slice", wide, number(g, 16), number(g, 48), number(g, 1));
    x = ADD(g, "Add", x, ADD(g, "Conv", wide, weight(g, SHAPE(16, 32, 1, 1))));
    x = along(g, "axis", 1, ADD(g, "Concat", x, ADD(g, "Reshape", x, ADD(g, "Shape", x))));
    edge *batch = ADD(g, "Gather", ADD(g, "Shape", x), number(g, 0));
    x = ADD(g, "Reshape", x, along(g, "axis", 0, ADD(g, "Concat", batch, number(g, 512))));
    x = ADD(g, "MatMul", x, weight(g, SHAPE(512, CLASSES)));
    x->dtype = TN_FLOAT32;
    x->shape = SHAPE(-1, CLASSES);
    ASSERT_OK(edge_list_append(&g->outputs, x));
    return g;
}

static void set_up(workbench *w) {
    for (size_t i = 0; i < COUNT_OF(w->images); i++)
        w->images[i] = random_normal(1, i);
    for (size_t i = 0; i < SAMPLES; i++)
        w->labels[i] = (int64_t)(i % CLASSES);
    ASSERT_OK(tn_batch_new(&w->batch));
    ASSERT_OK(tn_batch_set(w->batch, "input",
                           &(tn_tensor){TN_FLOAT32, 0, SHAPE(SAMPLES, 2, SIDE, SIDE), w->images}));
    ASSERT_OK(
        tn_batch_set(w->batch, TN_TARGET, &(tn_tensor){TN_INT64, 0, SHAPE(SAMPLES), w->labels}));
    ASSERT_OK(tn_context_new(&w->context, NULL));
    ASSERT_OK(model_from_graph(&w->model, w->context, tangled_graph(), "tangle"));
}

static void tear_down(workbench *w) {
    tn_model_free(w->model);
    tn_batch_free(w->batch);
    tn_context_free(w->context);
}

static tn_prune_options pruning(tn_prune_pattern kind) {
    tn_prune_options options;
    tn_prune_options_init(&options, sizeof options);
    options.pattern = kind;
    options.channel_multiple = 4;
    return options;
}

static size_t channels_of(const tn_model *model) {
    tn_channel_groups *list;
    ASSERT_OK(tn_channel_groups_new(&list, model, NULL));
    size_t total = 0;
    for (size_t i = 0; i < list->count; i++)
        total += list->groups[i]->channels;
    tn_channel_groups_free(list);
    return total;
}

static const float *outputs_of(tn_model *model, const tn_batch *batch) {
    const tn_batch *results;
    ASSERT_OK(tn_model_run(model, batch, &results));
    return tn_batch_tensor(results, 0)->data;
}

TEST(removing_channels_equals_masking_them_whatever_the_masks_before) {
    for (tn_prune_pattern kind = TN_PRUNE_UNSTRUCTURED; kind < TN_PRUNE_CHANNELS; kind++) {
        workbench w;
        set_up(&w);
        tn_prune_options first = pruning(kind), second = pruning(TN_PRUNE_CHANNELS);
        first.block_outputs = 2;
        first.block_inputs = first.m = 5;
        first.include = (const char *[]){"*"};
        first.include_count = 1;
        first.scope = TN_PRUNE_GLOBAL;
        ASSERT_OK(tn_model_prune(w.model, &first));
        tn_model *masked;
        ASSERT_OK(tn_model_clone(&masked, w.model));
        ASSERT_OK(tn_model_mask_channels(masked, &second));
        ASSERT_OK(tn_model_prune(w.model, &second));
        assert_int_equal(channels_of(masked), 64 + CLASSES);
        assert_int_equal(channels_of(w.model), 32 + CLASSES);
        const float *got = outputs_of(w.model, w.batch), *wanted = outputs_of(masked, w.batch);
        for (size_t i = 0; i < (size_t)SAMPLES * CLASSES; i++)
            CHECK(fabsf(got[i] - wanted[i]) < 1e-4f, "%g is not %g", got[i], wanted[i]);
        tn_model_free(masked);
        tear_down(&w);
    }
}

TEST(channels_go_while_the_model_trains) {
    workbench w;
    set_up(&w);
    tn_dataset *data;
    tn_trainer *trainer;
    tn_prune_options options = pruning(TN_PRUNE_CHANNELS);
    options.end_step = 6;
    options.scope = TN_PRUNE_GLOBAL;
    ASSERT_OK(tn_dataset_new(&data, w.context, w.batch, NULL, NULL));
    ASSERT_OK(tn_loader_new(&options.calibration, data, w.model, NULL));
    ASSERT_OK(tn_trainer_new(&trainer, w.model, NULL));
    ASSERT_OK(tn_trainer_prune(trainer, &options));
    double first, last;
    ASSERT_OK(tn_trainer_step(trainer, w.batch, &first));
    for (int step = 0; step < 30; step++)
        ASSERT_OK(tn_trainer_step(trainer, w.batch, &last));
    assert_int_equal(channels_of(w.model), 32 + CLASSES);
    CHECK(last < first, "the loss went from %g to %g", first, last);
    tn_trainer_free(trainer);
    tn_loader_free(options.calibration);
    tn_dataset_free(data);
    tear_down(&w);
}

static void check_prices(const channel_ranking *ranking, const size_t *counts, const workbench *w,
                         const tn_model *thin) {
    runtime_cost before, after;
    ASSERT_OK(runtime_cost_open(&before, w->model, NULL));
    ASSERT_OK(runtime_cost_open(&after, thin, NULL));
    FOR_EACH_NODE (n, w->model->graph) {
        runtime_sizes foreseen, found;
        if (!runtime_sizes_of(&foreseen, &before, n))
            continue;
        channel_ranking_narrow(ranking, counts, n, &foreseen);
        const edge *product = graph_find_edge(thin->graph, n->outputs[0]->name);
        assert_true(runtime_sizes_of(&found, &after, product->producer));
        assert_true(found.inputs == foreseen.inputs && found.outputs == foreseen.outputs &&
                    found.groups == foreseen.groups);
    }
    runtime_cost_release(&before);
    runtime_cost_release(&after);
}

static double squared_change(tn_model *thin, const workbench *w) {
    const float *got = outputs_of(thin, w->batch), *wanted = outputs_of(w->model, w->batch);
    double sum = 0;
    for (size_t i = 0; i < (size_t)SAMPLES * CLASSES; i++)
        sum += pow(got[i] - wanted[i], 2);
    return sum;
}

TEST(one_ranking_prices_and_narrows_many_clones) {
    workbench w;
    set_up(&w);
    tn_dataset *data;
    sampling from = {0};
    statistics *measured;
    sensitivity rows;
    channel_ranking *ranking;
    tn_prune_options options = pruning(TN_PRUNE_CHANNELS);
    ASSERT_OK(tn_dataset_new(&data, w.context, w.batch, NULL, NULL));
    ASSERT_OK(tn_loader_new(&from.loader, data, w.model, NULL));
    ASSERT_OK(statistics_new(&measured, w.model, &from, COVARIANCES, NULL, NULL));
    ASSERT_OK(sensitivity_measure(&rows, measured, NULL));
    ASSERT_OK(channel_ranking_new(&ranking, measured, &rows, &options));
    size_t counts[4];
    assert_int_equal(ranking->group_count, COUNT_OF(counts));
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        counts[i] = ranking->groups[i].count;
    double last_change = -1, last_distortion = -1;
    for (int round = 0; round < 4; round++) {
        tn_model *thin;
        ASSERT_OK(tn_model_clone(&thin, w.model));
        ASSERT_OK(channel_ranking_apply(ranking, thin, counts));
        check_prices(ranking, counts, &w, thin);
        double change = squared_change(thin, &w), distortion = 0;
        for (size_t i = 0; i < COUNT_OF(counts); i++) {
            const ranked_group *group = &ranking->groups[i];
            distortion += group->distortions[counts[i]];
            counts[i] = MAX(next_count_below(group, counts[i]), group->fewest);
        }
        CHECK(round ? change > last_change && distortion > last_distortion
                    : change == 0 && distortion == 0,
              "round %d changes by %g, and foresaw %g", round, change, distortion);
        last_change = change;
        last_distortion = distortion;
        if (round)
            assert_int_equal(channel_ranking_apply(ranking, thin, counts), TN_ERROR_MISMATCH);
        tn_model_free(thin);
    }
    channel_ranking_free(ranking);
    sensitivity_release(&rows);
    statistics_free(measured);
    tn_loader_free(from.loader);
    tn_dataset_free(data);
    tear_down(&w);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(removing_channels_equals_masking_them_whatever_the_masks_before),
        cmocka_unit_test(channels_go_while_the_model_trains),
        cmocka_unit_test(one_ranking_prices_and_narrows_many_clones),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
