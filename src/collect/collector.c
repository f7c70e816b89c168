#include "collect/collector.h"

#include "base/memory.h"
#include "collect/padding.h"
#include "graph/dtype.h"

struct collector {
    const tn_model *model;
    activation_cache *cache; /* May be NULL. */
    region memory;
    size_t count, kept_count; /* The caller's taps, and after them the cache's. */
    /* For batches without padding, and with. To take that out, axes must be in the file's order. */
    tap *taps[2];
    plan_cache *plans[2][2]; /* Likewise, and then from the inputs or from the cache. */
    plan *last;
    tn_tensor *tensors;
    padding_map padding;
    char *unpadded; /* The elements of the tensors that had padding. */
    size_t unpadded_capacity;
};

static tn_status list_taps(collector *c, const tap *taps) {
    size_t all = c->count + c->kept_count;
    tap *given = c->taps[false] = region_alloc(&c->memory, all, sizeof *taps);
    tap *ordered = c->taps[true] = region_alloc(&c->memory, all, sizeof *taps);
    c->tensors = region_alloc(&c->memory, c->count, sizeof *c->tensors);
    if (!given || !ordered || !c->tensors)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < all; i++) {
        ordered[i] = given[i] =
            i < c->count ? taps[i] : (tap){c->cache->kept.items[i - c->count], .as_exported = true};
        ordered[i].any_order = false;
    }
    return TN_OK;
}

tn_status collector_new_cached(collector **out, const tn_model *model, const tap *taps,
                               size_t count, activation_cache *cache) {
    collector *c = *out = mem_alloc(1, sizeof *c);
    if (!c)
        return TN_ERROR_MEMORY;
    *c = (collector){model, cache, .count = count, .kept_count = cache ? cache->kept.count : 0,
                     .padding = {model->graph}};
    tn_status status = list_taps(c, taps);
    if (status != TN_OK) {
        collector_free(c);
        *out = NULL;
    }
    return status;
}

tn_status collector_new(collector **out, const tn_model *model, const tap *taps, size_t count) {
    return collector_new_cached(out, model, taps, count, NULL);
}

void collector_free(collector *c) {
    if (!c)
        return;
    for (int has_padding = 0; has_padding < 2; has_padding++) {
        plan_cache_free(c->plans[has_padding][false]);
        plan_cache_free(c->plans[has_padding][true]);
    }
    padding_map_release(&c->padding);
    region_release(&c->memory);
    mem_free(c->unpadded);
    mem_free(c);
}

static tn_status make_plans(collector *c, bool has_padding, bool is_cached) {
    plan_spec spec = {c->model->graph, c->taps[has_padding], c->count + c->kept_count};
    for (size_t i = 0; i < c->count; i++)
        spec.training |= spec.taps[i].differentiated;
    spec.fixed_statistics = spec.training;
    if (is_cached) {
        spec.starts = (const edge *const *)c->cache->starts.items;
        spec.start_count = c->cache->starts.count;
    }
    return plan_cache_new(&c->plans[has_padding][is_cached], c->model->backend, &spec);
}

static tn_status forward(collector *c, const tn_batch *batch, bool has_padding) {
    const tn_batch *extended = NULL;
    if (c->cache)
        TRY(activation_cache_recall(&extended, c->cache, c->model, batch));
    bool is_cached = extended != NULL;
    if (!c->plans[has_padding][is_cached])
        TRY(make_plans(c, has_padding, is_cached));
    TRY(plan_cache_get(&c->last, c->plans[has_padding][is_cached], is_cached ? extended : batch));
    TRY(plan_forward(c->last, is_cached ? extended : batch, 0));
    return c->cache ? activation_cache_keep(c->cache, c->last, c->count) : TN_OK;
}

static size_t room_for(const tn_tensor *t) {
    return (tensor_bytes(t) / CACHE_LINE + 1) * CACHE_LINE;
}

static tn_status remove_padding(collector *c) {
    size_t bytes = 0;
    for (size_t i = 0; i < c->count; i++)
        bytes += room_for(&c->tensors[i]);
    TRY(mem_reserve(&c->unpadded, &c->unpadded_capacity, bytes, 1));
    char *room = c->unpadded;
    for (size_t i = 0; i < c->count; i++) {
        const tap *t = &c->taps[false][i];
        padding_remove(&c->tensors[i], &c->padding, t->edge, !t->any_order, room);
        room += room_for(&c->tensors[i]);
    }
    return TN_OK;
}

tn_status collector_run(const tn_tensor **tensors, collector *c, const tn_batch *batch) {
    bool has_padding;
    TRY(padding_map_update(&has_padding, &c->padding, batch));
    TRY(forward(c, batch, has_padding));
    for (size_t i = 0; i < c->count; i++)
        c->tensors[i] = *plan_tap(c->last, i);
    *tensors = c->tensors;
    return has_padding ? remove_padding(c) : TN_OK;
}

plan *collector_plan(const collector *c) {
    return c->last;
}

typedef struct collection {
    collector *collector;
    tensor_visitor *visit;
    void *payload;
} collection;

static tn_status collect_batch(sample_pass *pass, void *payload) {
    const collection *all = payload;
    const tn_tensor *tensors;
    TRY(collector_run(&tensors, all->collector, pass->batch));
    return all->visit(pass, tensors, all->payload);
}

tn_status collect_tensors(sample_pass *pass, const tap *taps, size_t count, tensor_visitor *visit,
                          void *payload) {
    collection all = {NULL, visit, payload};
    TRY(collector_new(&all.collector, pass->model, taps, count));
    pass->splits_padded = true;
    tn_status status = pass_run(pass, collect_batch, &all);
    collector_free(all.collector);
    return status;
}
