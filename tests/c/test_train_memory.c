/* What training allocates, and how much it may. The linker sends the library's calls to the
 * allocator through the wrappers here. */
#include <stdatomic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include <thinnet/thinnet.h>

#include "base/checked.h"
#include "base/random.h"
#include "graph/shape.h"
#include "support/testing.h"
#include "train/available_memory.h"

static atomic_size_t allocations;

#define COUNT_CALLS(type, name, parameters, arguments)                                             \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters;                                                                 \
    type __wrap_##name parameters {                                                                \
        allocations++;                                                                             \
        return __real_##name arguments;                                                            \
    }

COUNT_CALLS(void *, malloc, (size_t size), (size))
COUNT_CALLS(void *, calloc, (size_t count, size_t size), (count, size))
COUNT_CALLS(void *, realloc, (void *old, size_t size), (old, size))
COUNT_CALLS(void *, aligned_alloc, (size_t alignment, size_t size), (alignment, size))
COUNT_CALLS(int, posix_memalign, (void **out, size_t alignment, size_t size),
            (out, alignment, size))

enum {
    SAMPLES = 16,
    PIXELS = 2 * 8 * 8
};

typedef struct workbench {
    tn_context *context;
    tn_model *model, *teacher;
    tn_trainer *trainer;
    tn_batch *batch;
    float images[SAMPLES * PIXELS];
    int64_t labels[SAMPLES];
} workbench;

static void set_up(workbench *w) {
    for (size_t i = 0; i < COUNT_OF(w->images); i++)
        w->images[i] = random_normal(1, i);
    for (size_t i = 0; i < SAMPLES; i++)
        w->labels[i] = (int64_t)(i % 3);
    ASSERT_OK(tn_batch_new(&w->batch));
    ASSERT_OK(tn_batch_set(w->batch, "input",
                           &(tn_tensor){TN_FLOAT32, 0, SHAPE(SAMPLES, 2, 8, 8), w->images}));
    ASSERT_OK(
        tn_batch_set(w->batch, TN_TARGET, &(tn_tensor){TN_INT64, 0, SHAPE(SAMPLES), w->labels}));
    ASSERT_OK(tn_context_new(&w->context, NULL));
    ASSERT_OK(tn_model_new(&w->model, w->context, &SHAPE(2, 8, 8),
                           "conv:16:3,bn,relu,maxpool:2,conv:16:3,relu,flatten,dropout:0.1,"
                           "dense:32:l2=1e-4,relu,dense:3",
                           NULL));
    ASSERT_OK(tn_model_clone(&w->teacher, w->model));

    tn_loss_options loss;
    tn_loss_options_init(&loss, sizeof loss);
    loss.teacher = w->teacher;
    tn_trainer_options options;
    tn_trainer_options_init(&options, sizeof options);
    options.loss = &loss;
    ASSERT_OK(tn_trainer_new(&w->trainer, w->model, &options));
}

static void tear_down(workbench *w) {
    tn_trainer_free(w->trainer);
    tn_model_free(w->teacher);
    tn_model_free(w->model);
    tn_batch_free(w->batch);
    tn_context_free(w->context);
}

/* Over two batches, so that gradients accumulate. */
static size_t allocations_in_step(workbench *w) {
    size_t before = allocations;
    ASSERT_OK(tn_trainer_forward(w->trainer, w->batch, NULL));
    ASSERT_OK(tn_trainer_backward(w->trainer));
    ASSERT_OK(tn_trainer_step(w->trainer, w->batch, NULL));
    return allocations - before;
}

TEST(a_step_allocates_only_when_masks_change) {
    workbench w;
    set_up(&w);
    tn_prune_options prune;
    tn_prune_options_init(&prune, sizeof prune);
    prune.sparsity = 0.95;
    prune.scope = TN_PRUNE_GLOBAL;
    prune.end_step = 10;
    prune.frequency = 5;
    ASSERT_OK(tn_trainer_prune(w.trainer, &prune));
    for (int step = 0; step < 15; step++) {
        /* One step makes the masks, and the next one their plan. */
        bool changes = step <= 10 && (step % 5 == 4 || step % 5 == 0);
        size_t count = allocations_in_step(&w);
        CHECK((count > 0) == changes, "step %d allocated %zu times", step, count);
    }
    assert_true(tn_trainer_get_state(w.trainer)->sparsity >= 0.95);
    tear_down(&w);
}

TEST(fit_ends_at_the_target_sparsity) {
    workbench w;
    set_up(&w);
    tn_dataset *data;
    tn_loader *loader;
    ASSERT_OK(tn_dataset_new(&data, w.context, w.batch, NULL, NULL));
    ASSERT_OK(tn_loader_new(&loader, data, w.model, NULL));
    ASSERT_OK(tn_trainer_prune(w.trainer, NULL));
    tn_fit_options fit;
    tn_fit_options_init(&fit, sizeof fit);
    fit.epochs = 6;
    fit.validation = loader;
    fit.restore_best = true;
    tn_fit_result result;
    ASSERT_OK(tn_fit(w.trainer, loader, &fit, &result));
    assert_in_range(result.best_step, 3, 6);
    tn_selection *chosen;
    ASSERT_OK(tn_selection_new(&chosen, w.model, NULL));
    assert_true(chosen->sparsity == 0.5);
    tn_selection_free(chosen);
    tn_loader_free(loader);
    tn_dataset_free(data);
    tear_down(&w);
}

/* A folder has no text. */
typedef struct entry {
    const char *path, *text;
} entry;

static available_memory measure_system(const entry *entries, size_t count) {
    char root[] = "/tmp/thinnet-test-XXXXXX", path[256];
    assert_non_null(mkdtemp(root));
    for (size_t i = 0; i < count; i++) {
        (void)snprintf(path, sizeof path, "%s/%s", root, entries[i].path);
        if (!entries[i].text) {
            assert_int_equal(mkdir(path, 0700), 0);
            continue;
        }
        FILE *file = fopen(path, "w");
        CHECK(file && fputs(entries[i].text, file) >= 0 && fclose(file) == 0, "cannot write %s",
              path);
    }
    available_memory room = measure_available_memory(root);
    while (count--) {
        (void)snprintf(path, sizeof path, "%s/%s", root, entries[count].path);
        assert_int_equal(remove(path), 0);
    }
    assert_int_equal(rmdir(root), 0);
    return room;
}

TEST(the_tightest_limit_sets_the_available_memory) {
    const entry entries[] = {
        {"proc"},
        {"proc/meminfo", "MemTotal: 9000 kB\nMemAvailable:    1000 kB\n"},
        {"proc/self"},
        {"proc/self/cgroup", "4:memory:/absent\n0::/outer/inner\n"},
        {"sys"},
        {"sys/fs"},
        {"sys/fs/cgroup"},
        {"sys/fs/cgroup/outer"},
        {"sys/fs/cgroup/outer/inner"},
        {"sys/fs/cgroup/outer/inner/memory.max", "max\n"},
        {"sys/fs/cgroup/outer/memory.current", "5000\n"},
        {"sys/fs/cgroup/outer/memory.stat", "anon 4700\ninactive_file 200\nactive_file 100\n"},
        {"sys/fs/cgroup/memory"},
        {"sys/fs/cgroup/outer/memory.max", "8000\n"},
        {"sys/fs/cgroup/memory/memory.limit_in_bytes", "2000\n"}};
    const uint64_t expected[] = {2000, 3300, 1024000};
    for (size_t dropped = 0; dropped < COUNT_OF(expected); dropped++) {
        available_memory room = measure_system(entries, COUNT_OF(entries) - dropped);
        assert_int_equal(room.bytes, expected[dropped]);
        assert_string_equal(room.limit, dropped < 2 ? "the cgroup" : "the machine");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_step_allocates_only_when_masks_change),
        cmocka_unit_test(fit_ends_at_the_target_sparsity),
        cmocka_unit_test(the_tightest_limit_sets_the_available_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
