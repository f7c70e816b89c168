#include "data/dataset.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/checked.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/random.h"
#include "data/classes.h"

static const tn_dataset_options DEFAULTS = {.size = sizeof DEFAULTS};
static const char IN_MEMORY[] = "the data in memory";

void tn_dataset_options_init(tn_dataset_options *options, size_t size) {
    options_write_defaults(options, size, &DEFAULTS, sizeof DEFAULTS);
}

void tn_dataset_free(tn_dataset *dataset) {
    if (!dataset)
        return;
    storage_release(&dataset->store);
    mem_free(dataset);
}

static tn_status begin(tn_dataset **out, const tn_context *context) {
    *out = mem_alloc(1, sizeof **out);
    if (!*out)
        return TN_ERROR_MEMORY;
    (*out)->context = context;
    return TN_OK;
}

static tn_status keep_if_fine(tn_dataset **out, tn_status status) {
    if (status != TN_OK) {
        tn_dataset_free(*out);
        *out = NULL;
    }
    return status;
}

static tn_status check_same_columns(const source *a, const source *b) {
    for (size_t i = 0; i < MIN(a->columns.count, b->columns.count); i++)
        if (strcmp(a->columns.names[i], b->columns.names[i]) != 0)
            return FAIL(TN_ERROR_MISMATCH, "%s has the column \"%s\" where %s has \"%s\"", b->path,
                        b->columns.names[i], a->path, a->columns.names[i]);
    return TN_OK;
}

static void join_sources(source *sources, size_t count) {
    for (size_t i = 0; i < count; i++) {
        sources[i].siblings = sources;
        sources[i].sibling_count = count;
    }
}

static tn_status adopt_splits(tn_dataset *dataset, const source found[SPLIT_COUNT]) {
    source *kept = region_copy(&dataset->store.small, found, SPLIT_COUNT, sizeof *found);
    if (!kept)
        return TN_ERROR_MEMORY;
    for (int split = 0; split < SPLIT_COUNT; split++) {
        TRY(check_same_columns(&kept[split], &kept[(split + 1) % SPLIT_COUNT]));
        if (kept[split].path)
            dataset->splits[split] = (split_view){&kept[split], 1, kept[split].count, NULL};
        if (!dataset->label)
            dataset->label = kept[split].path;
    }
    if (!dataset->label)
        return FAIL(TN_ERROR_ARGUMENT, "a data set needs data for at least one split");
    join_sources(kept, SPLIT_COUNT);
    class_order order;
    TRY(classes_order(&order, &dataset->store.small, kept, SPLIT_COUNT, &(tn_classes){0}, 0));
    dataset->classes = order.names;
    return TN_OK;
}

static tn_status start_reading(tn_dataset *dataset, const tn_dataset_options *options, reading *r) {
    tn_classes ignored = {options->ignored_column_count, options->ignored_columns};
    for (size_t i = 0; i < ignored.count; i++)
        if (!ignored.names || !ignored.names[i])
            return FAIL(TN_ERROR_ARGUMENT, "ignored column %zu is NULL", i);
    *r = (reading){dataset->context, &dataset->store, options->label_column, ignored};
    return TN_OK;
}

static tn_status check_options_apply(const reading *r, const source *sources, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (sources[i].columns.names)
            return TN_OK;
    if (r->label_column)
        return FAIL(TN_ERROR_ARGUMENT,
                    "the label column \"%s\" has no effect: the data is no table", r->label_column);
    if (r->ignored.count)
        return FAIL(TN_ERROR_ARGUMENT, "ignoring \"%s\" has no effect: the data is no table",
                    r->ignored.names[0]);
    return TN_OK;
}

static tn_status open_paths(tn_dataset *dataset, const char *path,
                            const tn_dataset_options *options) {
    reading r;
    TRY(start_reading(dataset, options, &r));
    if (path) {
        TRY(read_path(&r, path));
        if (!(dataset->label = region_copy_text(&dataset->store.small, path)))
            return TN_ERROR_MEMORY;
    }
    const char *own[] = {options->train_path, options->validation_path, options->test_path};
    for (int split = 0; split < SPLIT_COUNT; split++)
        if (own[split])
            TRY(read_split(&r, own[split], split, &r.found[split]));
    TRY(check_options_apply(&r, r.found, SPLIT_COUNT));
    return adopt_splits(dataset, r.found);
}

tn_status tn_dataset_open(tn_dataset **out, tn_context *context, const char *path,
                          const tn_dataset_options *options) {
    REQUIRE_ARGUMENT(out);
    *out = NULL;
    REQUIRE_ARGUMENT(context);
    tn_dataset_options full = DEFAULTS;
    TRY(options_read(&full, sizeof full, options, "tn_dataset_options"));
    TRY(begin(out, context));
    return keep_if_fine(out, open_paths(*out, path, &full));
}

static tn_status open_inputs(tn_dataset *dataset, const char *const *paths, size_t count,
                             const tn_dataset_options *options) {
    source *sources = region_alloc(&dataset->store.small, count, sizeof *sources);
    if (!sources)
        return TN_ERROR_MEMORY;
    reading r;
    TRY(start_reading(dataset, options, &r));
    r.unlabelled = r.classless = true;
    size_t samples = 0;
    for (size_t i = 0; i < count; i++) {
        if (!paths[i])
            return FAIL(TN_ERROR_ARGUMENT, "input path %zu is NULL", i);
        TRY(read_split(&r, paths[i], TN_SPLIT_TEST, &sources[i]));
        samples += sources[i].count;
    }
    join_sources(sources, count);
    dataset->splits[TN_SPLIT_TEST] = (split_view){sources, count, samples, NULL};
    dataset->label = sources[0].path;
    dataset->unlabelled = true;
    return check_options_apply(&r, sources, count);
}

tn_status tn_dataset_open_inputs_with(tn_dataset **out, tn_context *context,
                                      const char *const *paths, size_t count,
                                      const tn_dataset_options *options) {
    REQUIRE_ARGUMENT(out);
    *out = NULL;
    REQUIRE_ARGUMENT(context);
    REQUIRE_ARGUMENT(paths);
    if (!count)
        return FAIL(TN_ERROR_ARGUMENT, "there are no input files");
    tn_dataset_options full = DEFAULTS;
    TRY(options_read(&full, sizeof full, options, "tn_dataset_options"));
    TRY(begin(out, context));
    return keep_if_fine(out, open_inputs(*out, paths, count, &full));
}

tn_status tn_dataset_open_inputs(tn_dataset **out, tn_context *context, const char *const *paths,
                                 size_t count) {
    return tn_dataset_open_inputs_with(out, context, paths, count, NULL);
}

static tn_status borrow_arrays(tn_dataset *dataset, const tn_batch *const batches[SPLIT_COUNT]) {
    source found[SPLIT_COUNT] = {0};
    for (int split = 0; split < SPLIT_COUNT; split++) {
        for (size_t i = 0; i < tn_batch_tensor_count(batches[split]); i++) {
            const char *name = tn_batch_name(batches[split], i);
            name_parts parts = parse_array_name(strcmp(name, TN_TARGET) == 0 ? "y" : name);
            snprintf(parts.stem, sizeof parts.stem, "%s", name);
            stored_array *array =
                source_add(&found[split], &dataset->store, &parts, IN_MEMORY, name);
            if (!array)
                return TN_ERROR_MEMORY;
            array->tensor = *tn_batch_tensor(batches[split], i);
        }
        TRY(source_finish(&found[split]));
    }
    return adopt_splits(dataset, found);
}

tn_status tn_dataset_new(tn_dataset **out, tn_context *context, const tn_batch *train,
                         const tn_batch *validation, const tn_batch *test) {
    REQUIRE_ARGUMENT(out);
    *out = NULL;
    REQUIRE_ARGUMENT(context);
    TRY(begin(out, context));
    return keep_if_fine(out, borrow_arrays(*out, (const tn_batch *[]){train, validation, test}));
}

void shuffle_numbers(size_t *items, size_t count, uint64_t key) {
    for (size_t left = count; left > 1; left--) {
        size_t pick = random_below(key, left, left), item = items[pick];
        items[pick] = items[left - 1];
        items[left - 1] = item;
    }
}

tn_status tn_dataset_cut_validation(tn_dataset *dataset, double share, uint64_t seed) {
    REQUIRE_ARGUMENT(dataset);
    if (!(share > 0 && share < 1))
        return FAIL(TN_ERROR_ARGUMENT, "the validation share must be above 0 and below 1");
    split_view *train = &dataset->splits[TN_SPLIT_TRAIN];
    split_view *validation = &dataset->splits[TN_SPLIT_VALIDATION];
    if (validation->count)
        return TN_OK;
    size_t count = train->count;
    if (count < 2)
        return FAIL(TN_ERROR_MISMATCH,
                    "%s has too few training samples (%zu) to cut a validation split from",
                    dataset->label, count);
    size_t *numbers = storage_alloc(&dataset->store, count, sizeof *numbers);
    if (!numbers)
        return TN_ERROR_MEMORY;
    size_t cut = (size_t)((double)count * share + 0.5);
    cut = MAX(1, MIN(cut, count - 1));
    /* Selection sampling, which keeps both parts in their stored order. */
    for (size_t left = count, taken = 0; left > 0; left--) {
        size_t sample = count - left;
        if (random_below(seed, sample, left) < cut - taken)
            numbers[taken++] = sample;
        else
            numbers[cut + sample - taken] = sample;
    }
    *validation = (split_view){train->sources, train->source_count, cut, numbers};
    train->count = count - cut;
    train->chosen = numbers + cut;
    return TN_OK;
}

size_t tn_dataset_sample_count(const tn_dataset *dataset, tn_split split) {
    return dataset && (size_t)split < SPLIT_COUNT ? dataset->splits[split].count : 0;
}

tn_split tn_dataset_eval_split(const tn_dataset *dataset) {
    if (tn_dataset_sample_count(dataset, TN_SPLIT_TEST))
        return TN_SPLIT_TEST;
    return tn_dataset_sample_count(dataset, TN_SPLIT_VALIDATION) ? TN_SPLIT_VALIDATION
                                                                 : TN_SPLIT_TRAIN;
}

const tn_classes *tn_dataset_classes(const tn_dataset *dataset) {
    return dataset ? &dataset->classes : NULL;
}
