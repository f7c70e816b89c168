#include "data/batches.h"

#include "base/callback.h"
#include "base/checked.h"
#include "base/memory.h"
#include "base/random.h"
#include "data/columns/table.h"
#include "data/loader.h"
#include "data/tokens/sequences.h"
#include "graph/shape.h"

enum {
    MOST_WORKERS = 16,
    PREFETCH_DISTANCE = 2, /* In rows. */
    PREFETCHED_BYTES = 1024,
    MOST_BATCH_TOKENS = 4096,
    MOST_BATCH_OUTPUTS = 1 << 24,
    MOST_BATCH_ELEMENTS = 1 << 20 /* Of samples of unequal size, unless one has more. */
};

/* The independent random streams of an epoch. */
enum {
    STREAM_ORDER,
    STREAM_AUGMENTATION
};

static size_t row_bytes(const feed *f, size_t length) {
    return (f->along_tokens ? length : f->count) * tn_dtype_size(f->dtype);
}

/* Of tensor number `index` in the slot's batch. */
static size_t slot_row_bytes(const slot *s, size_t index) {
    feed f = feed_at_size(s->loader->sources, index, s->size);
    return row_bytes(&f, s->length);
}

static uint64_t stream_key(const tn_loader *loader, uint64_t epoch, int stream) {
    return random_bits(random_bits(loader->options.seed, epoch), (uint64_t)stream);
}

/* Shuffled samples lie far apart, and waiting for memory would take longer than converting. */
static void prefetch_row(const batch_row *r) {
    for (const feed *f = r->bound->feeds; f < r->bound->feeds + r->bound->feed_count; f++) {
        const uint8_t *start = f->array ? f->array->tensor.data : NULL;
        size_t bytes = f->count * tn_dtype_size(f->stored_dtype);
        if (!start && f->array && f->array->table) {
            start = (const uint8_t *)f->array->table->cells;
            bytes = f->array->table->width * sizeof *f->array->table->cells;
        }
        for (size_t at = 0; start && at < MIN(bytes, PREFETCHED_BYTES); at += CACHE_LINE)
            __builtin_prefetch(start + r->index * bytes + at);
    }
}

static void fill_row(void *job, size_t item, size_t worker) {
    const slot *s = job;
    const tn_loader *loader = s->loader;
    batch_row *r = &s->rows[item];
    const bound_source *bound = r->bound;
    if (item + PREFETCH_DISTANCE < s->row_count)
        prefetch_row(r + PREFETCH_DISTANCE);
    uint64_t key = random_bits(stream_key(loader, s->place.epoch, STREAM_AUGMENTATION),
                               bound->first + r->index);
    for (size_t i = 0; i < bound->feed_count && r->status == TN_OK; i++) {
        const feed *f = &bound->feeds[i];
        feed sized;
        if (s->size) {
            sized = feed_at_size(bound, i, s->size);
            sized.shown = loader->sizes.shown[bound->first + r->index];
            f = &sized;
        }
        feed_scratch *scratch = &loader->scratch[worker];
        uint8_t *to = s->tensors[i] + item * row_bytes(f, s->length);
        if (f->along_tokens)
            r->status = feed_sequence(f, bound, r->index, s->length, scratch, to);
        else if (f->role == TEXT_CACHE)
            memset(to, 0, row_bytes(f, 0));
        else if (!f->setting.data)
            r->status = feed_sample(f, bound->source, r->index, &loader->how, key, scratch, to);
    }
    if (r->status != TN_OK)
        r->message = mem_copy_text(tn_last_error());
}

static void clear_slot(slot *s) {
    for (size_t i = 0; i < s->row_count; i++)
        mem_free(s->rows[i].message);
    s->row_count = 0;
}

static size_t stored_number(const tn_loader *loader, size_t rank) {
    return loader->chosen ? loader->chosen[rank] : rank;
}

static void shuffle_for(tn_loader *loader, uint64_t epoch) {
    uint64_t key = stream_key(loader, epoch, STREAM_ORDER);
    bool is_by_length = loader->by_length.spans != NULL;
    if (is_by_length)
        length_order_shuffle(&loader->by_length, key, loader->order);
    for (size_t i = 0; i < loader->sample_count; i++)
        loader->order[i] = stored_number(loader, is_by_length ? loader->order[i] : i);
    if (!is_by_length)
        shuffle_numbers(loader->order, loader->sample_count, key);
    loader->order_epoch = epoch;
}

static batch_row locate(const tn_loader *loader, size_t number) {
    size_t low = 0, high = loader->source_count;
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        *(loader->sources[middle].first <= number ? &low : &high) = middle;
    }
    return (batch_row){&loader->sources[low], number - loader->sources[low].first};
}

batch_row batches_locate(const tn_loader *loader, size_t rank) {
    return locate(loader, stored_number(loader, rank));
}

/* The ranks share a batch of sequences evenly. Its count is 0 for a part that is empty. */
static batch_span part_at(const tn_loader *loader, position place) {
    size_t each = loader->part_size, ranks = (size_t)loader->context->ranks.count;
    batch_span whole = {place.batch * loader->options.batch};
    if (loader->by_length.spans) {
        whole = length_order_batch(&loader->by_length, place.batch);
        each = (whole.count + ranks - 1) / ranks;
    } else {
        whole.count = MIN(loader->options.batch, loader->sample_count - whole.first);
    }
    size_t before = place.part * each;
    return (batch_span){whole.first + before, MIN(each, whole.count - MIN(before, whole.count))};
}

static bool is_empty(const tn_loader *loader, position place) {
    return !part_at(loader, place).count;
}

/* An empty part repeats a sample, for a filler. */
static void start_filling(tn_loader *loader, position place) {
    slot *s = &loader->slots[loader->threads && loader->shown == loader->slots];
    clear_slot(s);
    if (loader->order && loader->order_epoch != place.epoch)
        shuffle_for(loader, place.epoch);
    batch_span part = part_at(loader, place);
    size_t first = MIN(part.first, loader->sample_count - 1);
    s->place = place;
    s->row_count = MAX(part.count, 1);
    s->length = 0;
    for (size_t i = 0; i < s->row_count; i++) {
        batch_row r = s->rows[i] = locate(loader, loader->order ? loader->order[first + i]
                                                                : stored_number(loader, first + i));
        s->length = r.bound->lengths ? MAX(s->length, r.bound->lengths[r.index]) : 0;
    }
    if (loader->sizes.count)
        s->size = loader->sizes.of_sample[s->rows->bound->first + s->rows->index];
    loader->ahead = s;
    worker_pool_start(loader->workers, s, s->row_count);
}

/* Fills the next batch, and sets the threads to the one after it. */
static void advance(tn_loader *loader, bool whole) {
    position place = loader->next;
    place.part = whole ? place.part : (size_t)loader->context->ranks.rank;
    if (!loader->ahead || loader->ahead->place.epoch != place.epoch ||
        loader->ahead->place.batch != place.batch || loader->ahead->place.part != place.part) {
        worker_pool_abandon(loader->workers);
        start_filling(loader, place);
    }
    worker_pool_finish(loader->workers);
    loader->shown = loader->ahead;
    loader->ahead = NULL;
    loader->next.part = place.part + 1;
    if (!whole || is_empty(loader, loader->next))
        loader->next = (position){place.epoch, place.batch + 1};
    bool last = loader->next.batch == loader->batch_count;
    position following = last ? (position){place.epoch + 1} : loader->next;
    following.part = whole ? following.part : place.part;
    if (loader->threads)
        start_filling(loader, following);
}

/* Lets a broken photo pass, unless there is no other kind. */
static tn_status excuse(tn_loader *loader, const batch_row *r) {
    if (!r->message)
        return FAIL(TN_ERROR_MEMORY, "out of memory while loading a batch");
    if (!r->bound->source->photos || r->status == TN_ERROR_MEMORY || r->status == TN_ERROR_MISMATCH)
        return FAIL(r->status, "%s", r->message);
    bool *skipped = &loader->skipped[r->bound->first + r->index];
    bool is_news = !*skipped;
    *skipped = true;
    loader->skipped_count += is_news;
    if (loader->skipped_count == loader->sample_count + loader->incomplete_count)
        return FAIL(r->status, "%s%s", r->message,
                    loader->sample_count > 1 ? "; no other photo can be read either" : "");
    if (is_news && !loader->is_quiet)
        context_warn_from_any_rank(loader->context, "%s; skipped (%zu of %zu so far)", r->message,
                                   loader->skipped_count, loader->sample_count);
    return TN_OK;
}

static tn_status drop_failed_rows(tn_loader *loader, slot *s) {
    for (size_t i = 0; i < s->row_count; i++)
        if (s->rows[i].status != TN_OK)
            TRY(excuse(loader, &s->rows[i]));
    size_t kept = 0;
    for (size_t i = 0; i < s->row_count; i++) {
        const batch_row *r = &s->rows[i];
        if (r->status != TN_OK) {
            mem_free(r->message);
            continue;
        }
        for (size_t t = 0; kept < i && t < r->bound->feed_count; t++) {
            size_t bytes = slot_row_bytes(s, t);
            memcpy(s->tensors[t] + kept * bytes, s->tensors[t] + i * bytes, bytes);
        }
        s->rows[kept++] = *r;
    }
    s->row_count = kept;
    return TN_OK;
}

/* Those of the source with the longest sequences serve for all. */
static tn_tensor cache_positions(const tn_loader *loader, size_t index, size_t length) {
    tn_tensor t = loader->sources->feeds[index].setting;
    for (size_t i = 1; i < loader->source_count; i++)
        if (loader->sources[i].feeds[index].setting.shape.dims[0] > t.shape.dims[0])
            t = loader->sources[i].feeds[index].setting;
    t.shape.dims[0] = (int64_t)length;
    return t;
}

static tn_status publish(tn_batch *batch, const tn_loader *loader, const slot *s, size_t rows) {
    for (size_t i = 0; i < loader->sources->feed_count; i++) {
        feed f = feed_at_size(loader->sources, i, s->size);
        if (f.role == TEXT_CACHE_POSITION)
            f.setting = cache_positions(loader, i, s->length);
        tn_shape each = f.along_tokens ? SHAPE((int64_t)s->length) : f.fit.shape;
        tn_tensor tensor = {f.dtype, TN_DEVICE_CPU, batch_shape_of(&each, (int64_t)rows),
                            s->tensors[i]};
        if (f.is_state)
            tensor.shape = SHAPE(each.dims[0], (int64_t)rows, each.dims[1]);
        TRY(tn_batch_set(batch, f.name, f.setting.data ? &f.setting : &tensor));
    }
    return TN_OK;
}

/* Where no photo of the part could be read, its one row is blank. */
static tn_status publish_filler(tn_loader *loader, slot *s) {
    for (size_t i = 0; !s->row_count && i < loader->sources->feed_count; i++)
        memset(s->tensors[i], 0, slot_row_bytes(s, i));
    TRY(publish(loader->filler, loader, s, 1));
    return tn_batch_set(loader->filler, TN_FILLER, &(tn_tensor){TN_UINT8, .data = s->tensors[0]});
}

static tn_status next_custom(tn_loader *loader, const tn_batch **batch) {
    const tn_batch *given = NULL;
    tn_status status =
        loader->custom.get(loader->next.epoch, loader->next.batch, &given, loader->custom.payload);
    if (status == TN_END || (status == TN_OK && !given))
        return FAIL(TN_ERROR_MISMATCH, "the custom loader has no batch %zu, of the %zu it declared",
                    loader->next.batch, loader->batch_count);
    TRY(callback_result(status, "the custom loader"));
    loader->next.batch++;
    *batch = given;
    return TN_OK;
}

static tn_status next_batch(tn_loader *loader, bool whole, const tn_batch **batch) {
    do {
        if (loader->next.batch == loader->batch_count) {
            loader->next = (position){loader->next.epoch + 1, 0};
            return TN_END;
        }
        TRY(context_poll(loader->context));
        if (!loader->dataset)
            return next_custom(loader, batch);
        if (!loader->next.batch)
            files_warn_of_changes(&loader->dataset->store, loader->context);
        advance(loader, whole);
        TRY(files_check_open(&loader->dataset->store));
        TRY(drop_failed_rows(loader, loader->shown));
    } while (whole && !loader->shown->row_count);
    slot *s = loader->shown;
    bool is_filler = !s->row_count || is_empty(loader, s->place);
    TRY(is_filler ? publish_filler(loader, s) : publish(loader->batch, loader, s, s->row_count));
    *batch = is_filler ? loader->filler : loader->batch;
    return TN_OK;
}

tn_status tn_loader_next_whole(tn_loader *loader, const tn_batch **batch) {
    REQUIRE_ARGUMENT(batch);
    *batch = NULL;
    REQUIRE_ARGUMENT(loader);
    return next_batch(loader, true, batch);
}

tn_status tn_loader_next(tn_loader *loader, const tn_batch **batch) {
    REQUIRE_ARGUMENT(batch);
    *batch = NULL;
    REQUIRE_ARGUMENT(loader);
    return next_batch(loader, loader->context->ranks.count == 1, batch);
}

static size_t length_of(const batch_row *r) {
    return r->bound->lengths[r->index];
}

size_t loader_even_rows(const tn_loader *loader, size_t first) {
    const slot *s = loader->shown;
    bool is_padded = false;
    for (size_t i = 0; loader->longest && i < s->row_count; i++)
        is_padded |= length_of(&s->rows[i]) < s->length;
    is_padded = is_padded && !s->rows[first].bound->has_own_padding;
    size_t end = first;
    while (is_padded && end < s->row_count &&
           length_of(&s->rows[end]) == length_of(&s->rows[first]))
        end++;
    return end - first;
}

tn_status loader_trim_rows(const tn_loader *loader, size_t first, tn_batch *part) {
    const batch_row *r = &loader->shown->rows[first];
    for (const feed *f = r->bound->feeds; f < r->bound->feeds + r->bound->feed_count; f++) {
        if (f->role == TEXT_CACHE_POSITION) {
            tn_tensor places = cache_positions(loader, (size_t)(f - r->bound->feeds), length_of(r));
            TRY(tn_batch_set(part, f->name, &places));
        }
        if (!f->along_tokens)
            continue;
        tn_tensor t = *tn_batch_get(part, f->name);
        size_t bytes = row_bytes(f, length_of(r)), step = row_bytes(f, loader->shown->length);
        for (size_t row = 1; row < (size_t)t.shape.dims[0]; row++)
            memmove((uint8_t *)t.data + row * bytes, (uint8_t *)t.data + row * step, bytes);
        t.shape.dims[1] = (int64_t)length_of(r);
        TRY(tn_batch_set(part, f->name, &t));
    }
    return TN_OK;
}

static batching_rules rules_for_sizes(const tn_loader *loader) {
    return (batching_rules){loader->part_size,
                            MOST_BATCH_ELEMENTS,
                            (size_t)loader->context->ranks.count,
                            .shuffles = loader->options.shuffle,
                            .seed = random_bits(loader->options.seed, UINT64_MAX),
                            .weights = loader->sizes.elements};
}

/* With room for the largest batch. */
static uint8_t *make_tensor(tn_loader *loader, size_t index) {
    if (!loader->sizes.count)
        return storage_alloc(&loader->store, loader->part_size,
                             row_bytes(&loader->sources->feeds[index], loader->longest));
    batching_rules rules = rules_for_sizes(loader);
    size_t bytes = 0;
    for (size_t i = 0; i < loader->sizes.count; i++) {
        feed f = feed_at_size(loader->sources, index, loader->sizes.sizes[i]);
        bytes = MAX(bytes, most_samples_of(&rules, i) * row_bytes(&f, 0));
    }
    return storage_alloc(&loader->store, bytes, 1);
}

static tn_status make_slot(tn_loader *loader, slot *s) {
    const bound_source *bound = loader->sources;
    s->loader = loader;
    s->length = loader->longest;
    s->size = loader->sizes.count ? loader->sizes.sizes[0] : NULL;
    s->rows = storage_alloc(&loader->store, loader->part_size, sizeof *s->rows);
    s->tensors = storage_alloc(&loader->store, bound->feed_count, sizeof *s->tensors);
    if (!s->rows || !s->tensors)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < bound->feed_count; i++) {
        s->tensors[i] = make_tensor(loader, i);
        if (!s->tensors[i])
            return TN_ERROR_MEMORY;
    }
    return TN_OK;
}

static tn_status reserve_scratch(const tn_loader *loader, feed_scratch *scratch) {
    for (size_t i = 0; i < loader->sources->feed_count; i++) {
        size_t most = 0;
        for (size_t k = 0; k < loader->sizes.count; k++)
            most = MAX(most, feed_at_size(loader->sources, i, loader->sizes.sizes[k]).count);
        for (size_t s = 0; s < loader->source_count; s++) {
            feed largest = loader->sources[s].feeds[i];
            largest.count = MAX(largest.count, most);
            TRY(feed_scratch_reserve(scratch, &largest));
        }
    }
    return TN_OK;
}

/* Only photos cost enough to be worth a thread. */
static tn_status make_workers(tn_loader *loader) {
    size_t others = (size_t)loader->context->threads - 1;
    loader->threads = loader->skipped ? MIN(others, MIN(MOST_WORKERS, loader->part_size)) : 0;
    loader->scratch =
        region_alloc(&loader->store.small, loader->threads + 1, sizeof *loader->scratch);
    if (!loader->scratch)
        return TN_ERROR_MEMORY;
    for (size_t worker = 0; worker <= loader->threads; worker++)
        TRY(reserve_scratch(loader, &loader->scratch[worker]));
    TRY(make_slot(loader, &loader->slots[0]));
    if (loader->threads)
        TRY(make_slot(loader, &loader->slots[1]));
    return worker_pool_new(&loader->workers, loader->threads, fill_row);
}

/* A language model's logits take far more room than its tokens. */
static size_t most_tokens(const token_limits *limits) {
    return MIN(MOST_BATCH_TOKENS, MOST_BATCH_OUTPUTS / MAX(limits->outputs_per_token, 1));
}

static tn_status order_by_length(tn_loader *loader) {
    size_t count = loader->sample_count;
    uint32_t *lengths = storage_alloc(&loader->store, count, sizeof *lengths);
    if (!lengths)
        return TN_ERROR_MEMORY;
    for (size_t rank = 0; rank < count; rank++) {
        batch_row r = batches_locate(loader, rank);
        loader->tokens += lengths[rank] = r.bound->lengths[r.index];
        loader->longest = MAX(loader->longest, lengths[rank]);
    }
    const tn_loader_options *o = &loader->options;
    batching_rules rules = {loader->part_size,
                            most_tokens(&loader->limits),
                            (size_t)loader->context->ranks.count,
                            loader->limits.has_mask && !o->unpadded,
                            o->shuffle,
                            random_bits(o->seed, UINT64_MAX)};
    if (loader->tokens == count * loader->longest &&
        loader->part_size * loader->longest <= rules.most_tokens)
        return TN_OK;
    TRY(length_order_init(&loader->by_length, &loader->store, lengths, count, &rules));
    loader->batch_count = loader->by_length.batch_count;
    return TN_OK;
}

static tn_status order_by_size(tn_loader *loader) {
    size_t count = loader->sample_count;
    uint32_t *sizes = storage_alloc(&loader->store, count, sizeof *sizes);
    if (!sizes)
        return TN_ERROR_MEMORY;
    for (size_t rank = 0; rank < count; rank++)
        sizes[rank] = loader->sizes.of_sample[stored_number(loader, rank)]->index;
    batching_rules rules = rules_for_sizes(loader);
    TRY(length_order_init(&loader->by_length, &loader->store, sizes, count, &rules));
    loader->batch_count = loader->by_length.batch_count;
    return TN_OK;
}

tn_status batches_start(tn_loader *loader) {
    if (loader->sizes.count)
        TRY(order_by_size(loader));
    if (loader->sources->lengths)
        TRY(order_by_length(loader));
    if (loader->options.shuffle) {
        loader->order = storage_alloc(&loader->store, loader->sample_count, sizeof *loader->order);
        if (!loader->order)
            return TN_ERROR_MEMORY;
        shuffle_for(loader, 0);
    }
    TRY(make_workers(loader));
    TRY(tn_batch_new(&loader->batch));
    if (loader->context->group) {
        TRY(tn_batch_new(&loader->filler));
        TRY(publish_filler(loader, loader->slots));
    }
    return publish(loader->batch, loader, loader->slots, 0);
}

void batches_release(tn_loader *loader) {
    worker_pool_free(loader->workers);
    for (size_t i = 0; i < COUNT_OF(loader->slots); i++)
        clear_slot(&loader->slots[i]);
    for (size_t worker = 0; loader->scratch && worker <= loader->threads; worker++)
        feed_scratch_release(&loader->scratch[worker]);
    tn_batch_free(loader->batch);
    tn_batch_free(loader->filler);
}
