/* Makes loaders for a model, and answers questions about them. batches.c runs them. */
#include "data/loader.h"

#include "base/checked.h"
#include "base/digest.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/path.h"
#include "data/batches.h"
#include "data/columns/selection.h"
#include "data/columns/table.h"
#include "data/numbered.h"
#include "data/tokens/sequences.h"
#include "data/tokens/texts.h"
#include "graph/dtype.h"
#include "graph/shape.h"

enum {
    DIGESTED_SAMPLES = 256,
    FEWEST_SEQUENCES = 8
};

/* About half a minute on two cores. */
static const double MACS_OF_PASS = 1.5e12;

static const tn_loader_options DEFAULTS = {.size = sizeof DEFAULTS, .batch = 32};

void tn_loader_options_init(tn_loader_options *options, size_t size) {
    options_write_defaults(options, size, &DEFAULTS, sizeof DEFAULTS);
}

/* Gives the view the sources in which tables have become arrays, and orders the classes. */
static tn_status select_samples(tn_loader *loader, const tn_model *model, bool wants_labels,
                                split_view *view) {
    const source *siblings = view->sources->siblings;
    size_t count = view->sources->sibling_count;
    selection chosen = {
        model,        loader->stored_classes, class_room(model), loader->dataset->unlabelled,
        wants_labels, &loader->store};
    tn_status status = select_columns(&chosen, siblings, count);
    if (status != TN_OK && status != TN_ERROR_MEMORY && view->sources->table &&
        !loader->dataset->reads_text && model_takes_tokens(model) &&
        table_holds_text(&(reading){0}, view->sources))
        return FAIL(status,
                    "%s holds text, and was opened without the model or a tokenizer; give the data "
                    "set one of those",
                    view->sources->path);
    TRY(status);
    loader->columns = chosen.names;
    view->sources = chosen.sources + (view->sources - siblings);
    loader->classes.names = *loader->stored_classes;
    if (!wants_labels)
        return TN_OK;
    TRY(classes_order(&loader->classes, &loader->store.small, chosen.sources, count,
                      loader->stored_classes, chosen.class_room));
    return classes_of_numbers(&loader->classes, &loader->store.small, chosen.sources, count, model,
                              chosen.class_room);
}

/* A table that is one sample has no row to spare. */
static bool is_incomplete(batch_row r) {
    const source *s = r.bound->source;
    return s->gaps && r.bound->count == s->count && s->gaps[r.index];
}

static tn_status leave_out_incomplete_rows(tn_loader *loader) {
    size_t total = loader->sample_count, left_out = 0, kept = 0;
    for (size_t rank = 0; loader->columns.uses && rank < total; rank++)
        left_out += is_incomplete(batches_locate(loader, rank));
    if (!left_out)
        return TN_OK;
    if (left_out == total) {
        batch_row first = batches_locate(loader, 0);
        const source *s = first.bound->source;
        return FAIL(TN_ERROR_FORMAT,
                    "%s: every row of the %s split lacks a value, as at %s. Fill them in, or leave "
                    "the column out with --ignore",
                    s->path, split_name(loader->options.split),
                    cell_place(s->table, first.index, s->gaps[first.index] - 1).text);
    }
    size_t *chosen = storage_alloc(&loader->store, total, sizeof *chosen);
    if (!chosen)
        return TN_ERROR_MEMORY;
    loader->incomplete = chosen + total - left_out;
    for (size_t rank = 0; rank < total; rank++) {
        batch_row r = batches_locate(loader, rank);
        if (is_incomplete(r))
            loader->incomplete[loader->incomplete_count++] = rank;
        else
            chosen[kept++] = r.bound->first + r.index;
    }
    loader->chosen = chosen;
    loader->sample_count = kept;
    loader->skipped_count = left_out;
    for (size_t i = 0; i < loader->source_count; i++)
        warn_of_incomplete_rows(loader->context, loader->sources[i].source);
    return TN_OK;
}

/* All sources are sequences, or none. A language model's always are, which bounds its batches. */
static tn_status find_sequences(binder *b, tn_loader *loader, const split_view *view) {
    bool any = false, all = true;
    for (size_t i = 0; i < view->source_count; i++) {
        any |= holds_sequences(b->model, &view->sources[i], loader->options.trims_padding);
        all &= holds_sequences(b->model, &view->sources[i], true);
    }
    TRY(all ? token_limits_find(&loader->limits, b->model) : TN_OK);
    b->limits = all && (any || loader->limits.is_language_model) ? &loader->limits : NULL;
    b->trims_padding = loader->options.trims_padding;
    return TN_OK;
}

static tn_status bind_sources(tn_loader *loader, const tn_model *model, split_view view) {
    const tn_dataset *dataset = loader->dataset;
    TRY(tn_classes_new(&loader->stored_classes, model));
    bool wants_labels = !dataset->unlabelled && !loader->options.without_labels;
    TRY(select_samples(loader, model, wants_labels, &view));
    binder b = {dataset,
                model,
                loader->how.preprocess,
                loader->options.input_shape,
                &loader->classes,
                &loader->store.small,
                loader->options.float64_targets ? TN_FLOAT64 : TN_FLOAT32};
    TRY(join_input_files(&b, &view));
    TRY(find_sequences(&b, loader, &view));
    loader->sources = region_alloc(b.memory, view.source_count, sizeof *loader->sources);
    if (!loader->sources)
        return TN_ERROR_MEMORY;
    size_t total = 0;
    bool photos = false;
    for (size_t i = 0; i < view.source_count; i++) {
        bound_source *bound = &loader->sources[i];
        TRY(bind_inputs(&b, &view.sources[i], i ? loader->sources : NULL, bound));
        if (wants_labels)
            TRY(bind_targets(&b, bound));
        bound->first = total;
        total += bound->count;
        photos |= bound->source->photos != NULL;
    }
    loader->source_count = view.source_count;
    loader->chosen = view.chosen;
    loader->sample_count = view.chosen ? view.count : total;
    loader->skipped = photos ? region_alloc(b.memory, total, sizeof *loader->skipped) : NULL;
    TRY(photos && !loader->skipped ? TN_ERROR_MEMORY : leave_out_incomplete_rows(loader));
    return find_sample_sizes(&loader->sizes, &b, loader->sources, loader->source_count,
                             loader->chosen, loader->sample_count, loader->how.random_crop);
}

static void warn_of_idle_augmentation(const tn_loader *loader) {
    bool has_images = false;
    for (size_t i = 0; i < loader->sources->feed_count; i++)
        has_images |= loader->sources->feeds[i].fit.image.channels != 0;
    if ((loader->how.flip || loader->how.random_crop) && !has_images)
        context_log(loader->context, TN_LOG_WARNING,
                    "%s: flips and crops have no effect, as the model takes no images",
                    loader->dataset->label);
}

static tn_status prepare(tn_loader *loader, const tn_model *model, const tn_preprocess *instead) {
    tn_loader_options *options = &loader->options;
    TRY(tn_preprocess_new(&loader->how.preprocess, model));
    if (instead)
        *loader->how.preprocess = *instead;
    loader->how.flip = options->flip;
    loader->how.random_crop = options->random_crop;
    TRY(model_white(model, &loader->how.white));
    loader->how.white = MAX(loader->how.white, loader->dataset->white);
    TRY(bind_sources(loader, model, loader->dataset->splits[options->split]));
    warn_of_idle_augmentation(loader);
    size_t count = loader->sample_count;
    loader->part_size = MAX(MIN(options->batch, count), 1);
    for (size_t i = 0; i < loader->sources->feed_count; i++)
        loader->part_size = loader->sources->feeds[i].is_state ? 1 : loader->part_size;
    size_t batch = options->batch =
        MAX(MIN(loader->part_size * (size_t)loader->context->ranks.count, count), 1);
    loader->batch_count = (count + (options->drop_last ? 0 : batch - 1)) / batch;
    return batches_start(loader);
}

static tn_status check_options(const tn_dataset *dataset, const tn_loader_options *options) {
    const tn_shape *shape = options->input_shape;
    if ((size_t)options->split >= SPLIT_COUNT)
        return FAIL(TN_ERROR_ARGUMENT, "there is no split number %d", options->split);
    if (!options->batch)
        return FAIL(TN_ERROR_ARGUMENT, "the batch size must be at least 1");
    if (shape && (!shape_is_valid(shape) || shape->rank == TN_MAX_RANK || !tn_shape_count(shape)))
        return FAIL(TN_ERROR_ARGUMENT,
                    "the input shape must have positive sizes on at most %d axes", TN_MAX_RANK - 1);
    if (!dataset->splits[options->split].count)
        return FAIL(TN_ERROR_MISMATCH, "%s has no %s split", dataset->label,
                    split_name(options->split));
    return TN_OK;
}

tn_status tn_loader_new(tn_loader **out, const tn_dataset *dataset, const tn_model *model,
                        const tn_loader_options *options) {
    REQUIRE_ARGUMENT(out);
    *out = NULL;
    REQUIRE_ARGUMENT(dataset);
    REQUIRE_ARGUMENT(model);
    return loader_new(out, dataset, model, options, NULL);
}

tn_status loader_new(tn_loader **out, const tn_dataset *dataset, const tn_model *model,
                     const tn_loader_options *options, const tn_preprocess *instead) {
    *out = NULL;
    tn_loader_options full = DEFAULTS;
    TRY(options_read(&full, sizeof full, options, "tn_loader_options"));
    TRY(check_options(dataset, &full));
    tn_loader *loader = mem_alloc(1, sizeof *loader);
    if (!loader)
        return TN_ERROR_MEMORY;
    loader->context = dataset->context;
    loader->dataset = dataset;
    loader->options = full;
    tn_status status = prepare(loader, model, instead);
    if (status == TN_OK)
        *out = loader;
    else
        tn_loader_free(loader);
    return status;
}

void tn_custom_loader_init(tn_custom_loader *table, size_t size) {
    options_write_defaults(table, size, &(tn_custom_loader){0}, sizeof *table);
}

tn_status tn_loader_new_custom(tn_loader **out, tn_context *context,
                               const tn_custom_loader *table) {
    REQUIRE_ARGUMENT(out);
    *out = NULL;
    REQUIRE_ARGUMENT(context);
    tn_custom_loader custom = {0};
    TRY(options_read(&custom, sizeof custom, table, "tn_custom_loader"));
    if (!custom.get || !custom.batch || !custom.batch_count ||
        custom.batch_count > INT64_MAX / custom.batch)
        return FAIL(TN_ERROR_ARGUMENT,
                    "a custom loader needs `get`, and a `batch` and `batch_count` of at least 1");
    *out = mem_alloc(1, sizeof **out);
    if (!*out)
        return TN_ERROR_MEMORY;
    **out = (tn_loader){.context = context,
                        .custom = custom,
                        .options = {.batch = custom.batch},
                        .sample_count = custom.batch * custom.batch_count,
                        .batch_count = custom.batch_count};
    return TN_OK;
}

void tn_loader_free(tn_loader *loader) {
    if (!loader)
        return;
    batches_release(loader);
    tn_preprocess_free(loader->how.preprocess);
    tn_classes_free(loader->stored_classes);
    storage_release(&loader->store);
    mem_free(loader);
}

/* NULL if there is none. */
static const feed *first_target(const tn_loader *loader) {
    for (size_t i = 0; loader->sources && i < loader->sources->feed_count; i++)
        if (loader->sources->feeds[i].kind != FEED_INPUT)
            return &loader->sources->feeds[i];
    return NULL;
}

bool tn_loader_has_sequences(const tn_loader *loader) {
    return loader && loader->longest;
}

bool tn_loader_has_unequal_sizes(const tn_loader *loader) {
    return loader && (loader->longest || loader->sizes.count > 1);
}

size_t loader_affordable_samples(const tn_loader *loader, size_t samples) {
    double macs =
        loader->limits.macs_per_token * (double)loader->tokens / (double)loader->sample_count;
    if (!(macs * (double)MIN(samples, loader->sample_count) > MACS_OF_PASS))
        return samples;
    return MIN(samples, MAX((size_t)(MACS_OF_PASS / macs), FEWEST_SEQUENCES));
}

size_t tn_loader_mean_length(const tn_loader *loader) {
    return !loader ? 0 : (loader->tokens + loader->sample_count - 1) / loader->sample_count;
}

bool tn_loader_has_labels(const tn_loader *loader) {
    return loader && first_target(loader);
}

const char *tn_loader_label_name(const tn_loader *loader) {
    const feed *target = loader ? first_target(loader) : NULL;
    if (!target || loader->sources->source->photos)
        return NULL;
    const char *heading = loader->sources->source->label_heading;
    return heading ? heading : target->array->name;
}

size_t tn_loader_batch_count(const tn_loader *loader) {
    return loader ? loader->batch_count : 0;
}

size_t tn_loader_sample_count(const tn_loader *loader) {
    return loader ? MIN(loader->sample_count, loader->batch_count * loader->options.batch) : 0;
}

void tn_loader_position(const tn_loader *loader, uint64_t *epoch, size_t *batch) {
    if (epoch)
        *epoch = loader ? loader->next.epoch : 0;
    if (batch)
        *batch = loader ? loader->next.batch : 0;
}

tn_status tn_loader_seek(tn_loader *loader, uint64_t epoch, size_t batch) {
    REQUIRE_ARGUMENT(loader);
    if (batch > loader->batch_count)
        return FAIL(TN_ERROR_ARGUMENT, "cannot seek to batch %zu: an epoch has %zu", batch,
                    loader->batch_count);
    loader->next = (position){epoch, batch};
    return TN_OK;
}

const tn_classes *tn_loader_classes(const tn_loader *loader) {
    return loader ? &loader->classes.names : NULL;
}

tn_status tn_model_remember_names(tn_model *model, const tn_loader *loader) {
    REQUIRE_ARGUMENT(model);
    REQUIRE_ARGUMENT(loader);
    if (loader->classes.names.count)
        TRY(tn_model_set_classes(model, &loader->classes.names));
    if (loader->how.white)
        TRY(model_set_white(model, loader->how.white));
    return loader->columns.uses ? model_set_columns(model, &loader->columns) : TN_OK;
}

const char *tn_loader_source(const tn_loader *loader, size_t row, size_t *index) {
    if (!loader || !loader->shown || row >= loader->shown->row_count)
        return NULL;
    const batch_row *r = &loader->shown->rows[row];
    const source *s = r->bound->source;
    const stored_array *array = r->bound->tokens ? r->bound->tokens : r->bound->feeds[0].array;
    const stored_array *one =
        s->arrays && s->arrays->samples ? &s->arrays->samples[r->index] : NULL;
    if (index)
        *index = s->photos || (one && sample_is_file(one)) ? 0 : r->index;
    return s->photos ? s->photos[r->index] : one ? one->file : array->file;
}

size_t tn_loader_skipped_count(const tn_loader *loader) {
    return loader ? loader->skipped_count : 0;
}

const size_t *tn_loader_incomplete_rows(const tn_loader *loader, size_t *count) {
    if (count)
        *count = loader ? loader->incomplete_count : 0;
    return loader ? loader->incomplete : NULL;
}

const tn_loader_options *loader_options(const tn_loader *loader) {
    return &loader->options;
}

stored_form loader_stored_form(const tn_loader *loader, size_t input) {
    if (!loader->dataset)
        return STORED_BATCHES;
    const feed *f = &loader->sources->feeds[input];
    if (feed_is_ones(f))
        return STORED_INTEGERS;
    if (loader->sources->source->photos)
        return STORED_PHOTOS;
    if (loader->sources->source->table)
        return STORED_TABLE;
    if (f->stored_dtype == TN_UINT8)
        return STORED_BYTES;
    return dtype_is_float(f->stored_dtype) ? STORED_FLOATS : STORED_INTEGERS;
}

bool loader_holds_pixels(const tn_loader *loader, size_t input) {
    return loader->dataset && loader->sources->feeds[input].holds_pixels;
}

size_t loader_channels(const tn_loader *loader, size_t input) {
    if (!loader->dataset)
        return 0;
    const image_form *image = &loader->sources->feeds[input].fit.image;
    return image->height > 1 && image->channels <= MOST_COLOURS ? (size_t)image->channels : 0;
}

size_t loader_channel_run(const tn_loader *loader, size_t input) {
    feed f = feed_at_size(loader->sources, input, loader->shown ? loader->shown->size : NULL);
    size_t channels = loader_channels(loader, input);
    return channels && !f.fit.image.planar ? 1 : f.count / MAX(channels, 1);
}

void loader_keep_quiet(tn_loader *loader) {
    loader->is_quiet = true;
}

bool loader_has_class_labels(const tn_loader *loader) {
    return first_target(loader) && first_target(loader)->kind == FEED_CLASS;
}

bool loader_labels_are_names(const tn_loader *loader) {
    return loader_has_class_labels(loader) &&
           (first_target(loader)->class_of_word || first_target(loader)->numbered) &&
           !loader->classes.are_indices;
}

bool loader_labels_are_column(const tn_loader *loader) {
    return loader->sources->source->label_heading != NULL;
}

bool loader_classes_are_guessed(const tn_loader *loader) {
    return loader->classes.is_guessed;
}

static uint32_t digest_row(uint32_t digest, batch_row r) {
    if (r.bound->source->photos)
        digest = digest_text(digest, path_name(r.bound->source->photos[r.index]));
    for (const feed *f = r.bound->feeds; f < r.bound->feeds + r.bound->feed_count; f++) {
        if (f->setting.data)
            digest = digest_bytes(digest, f->setting.data, tensor_bytes(&f->setting));
        else if (f->array)
            digest = stored_digest(digest, f->array, r.index);
    }
    return digest;
}

uint32_t loader_digest(const tn_loader *loader) {
    if (!loader->dataset)
        return 0;
    const tn_preprocess *p = loader->how.preprocess;
    uint32_t digest =
        DIGEST_NUMBERS(0, p->scale, p->bgr, p->height, p->width, p->resize, p->filter, p->crop);
    digest = digest_bytes(digest, p->mean, p->mean_count * sizeof *p->mean);
    digest = digest_bytes(digest, p->std, p->std_count * sizeof *p->std);
    size_t stride = loader->sample_count / DIGESTED_SAMPLES + 1;
    for (size_t rank = 0; rank < loader->sample_count; rank += stride)
        digest = digest_row(digest, batches_locate(loader, rank));
    return digest;
}
