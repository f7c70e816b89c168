/* Hands each call a schedule and a run state. Schedules are dropped when the model has changed, or
 * least recently used first when they take too much memory. */
#include "plan/schedule.h"

enum {
    /* A full batch, a ragged last one and two more stay, whatever they cost. */
    ALWAYS_KEPT = 4,
    /* For what the others add to the weights that all share. That is room for a hundred lengths of
     * a small transformer; a larger one runs so long that scheduling it again does not count. */
    MOST_ADDED_BYTES = 16 << 20
};

struct plan_cache {
    plan_spec spec;
    backend *backend;
    uint64_t graph_identity;
    schedule *newest; /* By last use. */
    plan *idle;
    plan *own; /* The one that plan_cache_get() gives. */
    tap taps[];
};

tn_status plan_cache_new(plan_cache **out, backend *device, const plan_spec *spec) {
    plan_cache *cache = mem_alloc(1, sizeof *cache + spec->tap_count * sizeof(tap) +
                                         spec->start_count * sizeof(edge *));
    if (!cache)
        return TN_ERROR_MEMORY;
    *cache = (plan_cache){.spec = *spec, .backend = device, .graph_identity = identity_new()};
    for (size_t i = 0; i < spec->tap_count; i++)
        cache->taps[i] = spec->taps[i];
    const edge **starts = (const edge **)(cache->taps + spec->tap_count);
    for (size_t i = 0; i < spec->start_count; i++)
        starts[i] = spec->starts[i];
    cache->spec.taps = cache->taps;
    cache->spec.starts = starts;
    *out = cache;
    return TN_OK;
}

static void release_arena(plan *p) {
    p->backend->release(p->backend, p->arena);
    p->arena = NULL;
}

void plan_cache_release_arena(plan_cache *cache) {
    if (cache->own)
        release_arena(cache->own);
    for (plan *p = cache->idle; p; p = p->next_idle)
        release_arena(p);
}

static void free_schedules(schedule *list) {
    for (schedule *older; list; list = older) {
        older = list->older;
        schedule_free(list);
    }
}

void plan_cache_free(plan_cache *cache) {
    if (!cache)
        return;
    plan_give_back(cache->own);
    for (plan *p = cache->idle, *next; p; p = next) {
        next = p->next_idle;
        release_arena(p);
        mem_free(p->arguments);
        mem_free(p);
    }
    lock_take(&cache->backend->compiling);
    free_schedules(cache->newest);
    lock_give(&cache->backend->compiling);
    mem_free(cache);
}

/* This and the next need the `bookkeeping` lock. */
static schedule *use_known(plan_cache *cache, const tn_batch *inputs) {
    schedule **link = &cache->newest;
    while (*link && !(schedule_fits(*link, inputs) && schedule_is_current(*link)))
        link = &(*link)->older;
    schedule *s = *link;
    if (s) {
        *link = s->older;
        s->older = cache->newest;
        cache->newest = s;
        s->users++;
    }
    return s;
}

/* Takes out those that are to go before one more comes. The first to be made has made the weights
 * that all share, so the largest share does not count. */
static schedule *evict(plan_cache *cache) {
    schedule *gone = NULL;
    size_t kept = 1, added = 0, largest = 0;
    for (schedule **link = &cache->newest, *s; (s = *link);) {
        size_t bytes = s->own_bytes + s->weights.made_bytes, more = MIN(bytes, largest);
        if (s->users ||
            (schedule_is_current(s) && (kept < ALWAYS_KEPT || added + more <= MOST_ADDED_BYTES))) {
            kept++;
            added += more;
            largest = MAX(largest, bytes);
            link = &s->older;
        } else {
            *link = s->older;
            s->older = gone;
            gone = s;
        }
    }
    return gone;
}

/* One thread compiles at a time, so that threads which start together pack the weights once. Those
 * that have their schedule go on meanwhile. */
static tn_status use_new(schedule **out, plan_cache *cache, const tn_batch *inputs) {
    backend *device = cache->backend;
    lock_take(&device->compiling);
    lock_take(&device->bookkeeping);
    *out = use_known(cache, inputs);
    schedule *gone = *out ? NULL : evict(cache);
    lock_give(&device->bookkeeping);
    free_schedules(gone);
    tn_status status = TN_OK;
    if (!*out && (status = schedule_new(out, device, &cache->spec, cache->graph_identity,
                                        inputs)) == TN_OK) {
        lock_take(&device->bookkeeping);
        (*out)->older = cache->newest;
        (*out)->users = 1;
        cache->newest = *out;
        lock_give(&device->bookkeeping);
    }
    lock_give(&device->compiling);
    return status;
}

static tn_status equip(plan *p, const tn_batch *inputs) {
    if (!p->schedule)
        TRY(use_new(&p->schedule, p->cache, inputs));
    for (size_t i = 0; i < p->cache->spec.tap_count; i++)
        p->taps[i] = *p->schedule->taps[i].operand.form;
    return mem_reserve(&p->arguments, &p->argument_capacity, (size_t)p->schedule->most_inputs,
                       sizeof *p->arguments);
}

tn_status plan_cache_borrow(plan **out, plan_cache *cache, const tn_batch *inputs) {
    *out = NULL;
    lock_take(&cache->backend->bookkeeping);
    plan *p = cache->idle ? cache->idle
                          : mem_alloc(1, sizeof *p + cache->spec.tap_count * sizeof *p->taps);
    if (p) {
        cache->idle = p->next_idle;
        p->cache = cache;
        p->backend = cache->backend;
        p->schedule = use_known(cache, inputs);
    }
    lock_give(&cache->backend->bookkeeping);
    tn_status status = p ? equip(p, inputs) : TN_ERROR_MEMORY;
    if (status == TN_OK)
        *out = p;
    else
        plan_give_back(p);
    return status;
}

void plan_give_back(plan *p) {
    if (!p)
        return;
    lock *bookkeeping = &p->backend->bookkeeping;
    lock_take(bookkeeping);
    if (p->schedule)
        p->schedule->users--;
    p->next_idle = p->cache->idle;
    p->cache->idle = p;
    lock_give(bookkeeping);
}

tn_status plan_cache_get(plan **out, plan_cache *cache, const tn_batch *inputs) {
    plan_give_back(cache->own);
    TRY(plan_cache_borrow(&cache->own, cache, inputs));
    *out = cache->own;
    return TN_OK;
}
