#include "data/dataset.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/checked.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/path.h"
#include "base/random.h"
#include "data/classes.h"
#include "data/columns/selection.h"
#include "data/columns/table.h"
#include "data/photo/photo.h"
#include "data/sample_arrays.h"
#include "data/tokens/texts.h"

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

/* Makes an empty data set, and the reading that is to fill it. */
static tn_status begin(tn_dataset **out, reading *r, const tn_context *context,
                       const tn_dataset_options *given) {
    tn_dataset_options options = DEFAULTS;
    TRY(options_read(&options, sizeof options, given, "tn_dataset_options"));
    tn_dataset *dataset = *out = mem_alloc(1, sizeof **out);
    if (!dataset)
        return TN_ERROR_MEMORY;
    dataset->context = context;
    *r = (reading){context, &dataset->store, options.label_column,
                   .paths = {options.train_path, options.validation_path, options.test_path},
                   .text = {options.model, options.tokenizer, options.tokenize,
                            options.tokenize_payload, options.most_tokens}};
    dataset->reads_text = reads_text(r);
    region *memory = &dataset->store.small;
    if (r->label_column && !(r->label_column = region_copy_text(memory, r->label_column)))
        return TN_ERROR_MEMORY;
    return copy_names(&r->ignored, memory,
                      (tn_classes){options.ignored_column_count, options.ignored_columns},
                      "ignored column");
}

static tn_status keep_if_fine(tn_dataset **out, tn_status status) {
    if (status != TN_OK) {
        tn_dataset_free(*out);
        *out = NULL;
    }
    return status;
}

static void join_sources(source *sources, size_t count) {
    for (size_t i = 0; i < count; i++) {
        sources[i].siblings = sources;
        sources[i].sibling_count = count;
    }
}

/* As far as they show without a model. A loader will say what keeps a table from having a label. */
static tn_status list_classes(tn_dataset *dataset, const source sources[SPLIT_COUNT]) {
    static const tn_classes none = {0};
    storage scratch = {0};
    selection chosen = {.stored_classes = &none, .needs_labels = true, .store = &scratch};
    class_order order = {0};
    tn_status status = select_columns(&chosen, sources, SPLIT_COUNT);
    if (status == TN_OK)
        status = classes_order(&order, &scratch.small, chosen.sources, SPLIT_COUNT, &none, 0);
    if (status != TN_ERROR_MEMORY)
        status = copy_names(&dataset->classes, &dataset->store.small, order.names, "class");
    storage_release(&scratch);
    return status;
}

static tn_status adopt_splits(tn_dataset *dataset, const source found[SPLIT_COUNT]) {
    source *kept = region_copy(&dataset->store.small, found, SPLIT_COUNT, sizeof *found);
    if (!kept)
        return TN_ERROR_MEMORY;
    for (int split = 0; split < SPLIT_COUNT; split++) {
        if (kept[split].path)
            dataset->splits[split] = (split_view){&kept[split], 1, kept[split].count, NULL};
        if (!dataset->label)
            dataset->label = kept[split].path;
    }
    if (!dataset->label)
        return FAIL(TN_ERROR_ARGUMENT, "a data set needs data for at least one split");
    join_sources(kept, SPLIT_COUNT);
    TRY(photos_survey(kept, SPLIT_COUNT, &dataset->white));
    return list_classes(dataset, kept);
}

/* Gives whether any source had it, or a folder of masks by that name. */
static bool drop_array(source *sources, size_t count, const char *name) {
    bool found = false;
    for (source *s = sources; s < sources + count; s++) {
        if (s->masks && strcmp(path_name(s->masks), name) == 0) {
            s->masks = NULL;
            found = true;
        }
        for (stored_array **link = &s->arrays; *link && !s->photos; link = &(*link)->next)
            if (strcmp((*link)->name, name) == 0) {
                *link = (*link)->next;
                found = true;
                break;
            }
    }
    return found;
}

/* For a table, that is left to the loaders. The readers of text have done it. */
static tn_status apply_options(const reading *r, source *sources, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (sources[i].table || sources[i].lines)
            return TN_OK;
    if (r->label_column)
        return FAIL(TN_ERROR_ARGUMENT,
                    "the label column \"%s\" has no effect: the data is no table", r->label_column);
    for (size_t i = 0; i < r->ignored.count; i++)
        if (!drop_array(sources, count, r->ignored.names[i]))
            return FAIL(TN_ERROR_ARGUMENT, "the data has no column or array \"%s\" to ignore",
                        r->ignored.names[i]);
    return TN_OK;
}

static tn_status open_paths(tn_dataset **out, const tn_context *context, const char *path,
                            const tn_dataset_options *options) {
    reading r;
    TRY(begin(out, &r, context, options));
    tn_dataset *dataset = *out;
    if (path) {
        TRY(read_path(&r, path));
        if (!(dataset->label = region_copy_text(&dataset->store.small, path)))
            return TN_ERROR_MEMORY;
    }
    for (int split = 0; split < SPLIT_COUNT; split++)
        if (r.paths[split])
            TRY(read_split(&r, r.paths[split], split, &r.found[split]));
    TRY(apply_options(&r, r.found, SPLIT_COUNT));
    return adopt_splits(dataset, r.found);
}

tn_status tn_dataset_open(tn_dataset **out, tn_context *context, const char *path,
                          const tn_dataset_options *options) {
    REQUIRE_ARGUMENT(out);
    *out = NULL;
    REQUIRE_ARGUMENT(context);
    return keep_if_fine(out, open_paths(out, context, path, options));
}

static tn_status open_inputs(tn_dataset **out, const tn_context *context, const char *const *paths,
                             size_t count, const tn_dataset_options *options) {
    reading r;
    TRY(begin(out, &r, context, options));
    tn_dataset *dataset = *out;
    source *sources = region_alloc(&dataset->store.small, count, sizeof *sources);
    if (!sources)
        return TN_ERROR_MEMORY;
    r.unlabelled = r.classless = true;
    size_t samples = 0;
    for (size_t i = 0; i < count; i++) {
        if (!paths[i])
            return FAIL(TN_ERROR_ARGUMENT, "input path %zu is NULL", i);
        TRY(read_split(&r, paths[i], TN_SPLIT_TEST, &sources[i]));
        samples += sources[i].count;
    }
    join_sources(sources, count);
    TRY(photos_survey(sources, count, &dataset->white));
    dataset->splits[TN_SPLIT_TEST] = (split_view){sources, count, samples, NULL};
    dataset->label = sources[0].path;
    dataset->unlabelled = true;
    return apply_options(&r, sources, count);
}

tn_status tn_dataset_open_unlabelled(tn_dataset **out, tn_context *context,
                                     const char *const *paths, size_t count,
                                     const tn_dataset_options *options) {
    REQUIRE_ARGUMENT(out);
    *out = NULL;
    REQUIRE_ARGUMENT(context);
    REQUIRE_ARGUMENT(paths);
    if (!count)
        return FAIL(TN_ERROR_ARGUMENT, "there are no input files");
    return keep_if_fine(out, open_inputs(out, context, paths, count, options));
}

/* All go to `split`, under their own names. With UNSPLIT, their names say where they go. */
static tn_status borrow_batch(reading *r, const tn_batch *batch, int split) {
    for (size_t i = 0; i < tn_batch_tensor_count(batch); i++) {
        const char *name = tn_batch_name(batch, i);
        name_parts parts = parse_array_name(strcmp(name, TN_TARGET) == 0 ? "y" : name);
        if (split != UNSPLIT) {
            parts.split = split;
            snprintf(parts.stem, sizeof parts.stem, "%s", name);
        }
        source *s = &r->found[parts.split == UNSPLIT ? TN_SPLIT_TRAIN : parts.split];
        stored_array *array = source_add(s, r->store, &parts, IN_MEMORY, name);
        if (!array)
            return TN_ERROR_MEMORY;
        array->tensor = *tn_batch_tensor(batch, i);
    }
    for (source *s = r->found; s < r->found + SPLIT_COUNT; s++) {
        TRY(gather_numbered_arrays(r, s));
        TRY(source_finish(s));
    }
    return TN_OK;
}

/* It takes a name like "x_train", since a model's input may well be called "valid" or "training".
 */
static bool holds_splits(const tn_batch *batch) {
    for (size_t i = 0; i < tn_batch_tensor_count(batch); i++) {
        name_parts parts = parse_array_name(tn_batch_name(batch, i));
        if (parts.split == TN_SPLIT_TRAIN && parts.role != ROLE_NONE && !parts.rest[0])
            return true;
    }
    return false;
}

static tn_status borrow_arrays(tn_dataset **out, const tn_context *context,
                               const tn_batch *const batches[SPLIT_COUNT]) {
    reading r;
    TRY(begin(out, &r, context, NULL));
    for (int split = 0; split < SPLIT_COUNT; split++) {
        if (!batches[split])
            continue;
        r.found[split] = (source){0};
        bool by_name = split == TN_SPLIT_TRAIN && holds_splits(batches[split]);
        TRY(borrow_batch(&r, batches[split], by_name ? UNSPLIT : split));
    }
    return adopt_splits(*out, r.found);
}

tn_status tn_dataset_new(tn_dataset **out, tn_context *context, const tn_batch *train,
                         const tn_batch *validation, const tn_batch *test) {
    REQUIRE_ARGUMENT(out);
    *out = NULL;
    REQUIRE_ARGUMENT(context);
    return keep_if_fine(out,
                        borrow_arrays(out, context, (const tn_batch *[]){train, validation, test}));
}

static tn_status copy_tables(tn_dataset **out, const tn_context *context,
                             const tn_table *const tables[SPLIT_COUNT],
                             const tn_dataset_options *options) {
    reading r;
    TRY(begin(out, &r, context, options));
    for (int split = 0; split < SPLIT_COUNT; split++) {
        if (!tables[split])
            continue;
        tn_table given = {0};
        TRY(options_read(&given, sizeof given, tables[split], "tn_table"));
        if (given.targets && r.label_column)
            return FAIL(TN_ERROR_ARGUMENT,
                        "the label column \"%s\" has no effect: the labels come as an array",
                        r.label_column);
        TRY(table_copy(&r, &r.found[split], IN_MEMORY, &given));
        TRY(borrow_batch(&r, given.targets, split));
        tn_status status = reads_text(&r) && table_holds_text(&r, &r.found[split])
                               ? sequences_from_table(&r, &r.found[split], false)
                               : TN_OK;
        if (status != TN_OK)
            return FAIL_WITHIN(status, "%s", IN_MEMORY);
    }
    return adopt_splits(*out, r.found);
}

tn_status tn_dataset_new_tables(tn_dataset **out, tn_context *context, const tn_table *train,
                                const tn_table *validation, const tn_table *test,
                                const tn_dataset_options *options) {
    REQUIRE_ARGUMENT(out);
    *out = NULL;
    REQUIRE_ARGUMENT(context);
    return keep_if_fine(
        out, copy_tables(out, context, (const tn_table *[]){train, validation, test}, options));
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
