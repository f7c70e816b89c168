/* Hands each call a schedule and a run state. Schedules are dropped when the model has changed, or
 * least recently used first when they take too much memory. */
#include <string.h>

#include "graph/dtype.h"
#include "plan/decider.h"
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
    schedule *newest; /* Of those that start a run, by last use. */
    plan *idle;
    plan *own; /* The one that plan_cache_get() gives. */
    tap taps[];
};

tn_status plan_cache_new(plan_cache **out, backend *device, const plan_spec *spec) {
    size_t decisions = takes_decisions(device, spec) ? graph_list_decisions(spec->graph, NULL) : 0;
    plan_cache *cache = mem_alloc(1, sizeof *cache + spec->tap_count * sizeof(tap) +
                                         (spec->start_count + decisions) * sizeof(edge *));
    if (!cache)
        return TN_ERROR_MEMORY;
    *cache = (plan_cache){.spec = *spec, .backend = device, .graph_identity = identity_new()};
    for (size_t i = 0; i < spec->tap_count; i++)
        cache->taps[i] = spec->taps[i];
    const edge **starts = (const edge **)(cache->taps + spec->tap_count);
    for (size_t i = 0; i < spec->start_count; i++)
        starts[i] = spec->starts[i];
    if (decisions)
        cache->spec.start_count += graph_list_decisions(spec->graph, starts + spec->start_count);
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
        free_schedules(list->newest_child);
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
        mem_free(p->carried);
        mem_free(p->arguments);
        mem_free(p);
    }
    lock_take(&cache->backend->compiling);
    free_schedules(cache->newest);
    lock_give(&cache->backend->compiling);
    mem_free(cache);
}

/* What the plan's probe has just given. */
static const void *answer_of(const plan *p, size_t *bytes) {
    const schedule *probe = p->schedule;
    *bytes = probe ? tensor_bytes(probe->taps->operand.form) : 0;
    return probe ? p->carried + probe->carried->offset : "";
}

static bool is_complete(const plan *p) {
    return p->schedule && !p->schedule->carried;
}

/* From here to evict(), all need the `bookkeeping` lock. */
static schedule **successors(const plan *p) {
    return p->schedule ? &p->schedule->newest_child : &p->cache->newest;
}

static void move_on(plan *p, schedule *next) {
    schedule **newest = successors(p);
    next->older = *newest;
    *newest = next;
    next->users++;
    if (p->schedule)
        p->schedule->users--;
    p->schedule = next;
}

static bool move_on_to_known(plan *p, const tn_batch *inputs) {
    size_t bytes;
    const void *answer = answer_of(p, &bytes);
    for (schedule **link = successors(p), *s; (s = *link); link = &s->older)
        if ((!bytes || memcmp(s->answer, answer, bytes) == 0) && schedule_fits(s, inputs) &&
            schedule_is_current(s)) {
            *link = s->older;
            move_on(p, s);
            return true;
        }
    return false;
}

typedef struct eviction {
    schedule *gone;
    size_t kept, added, largest;
    size_t probe_bytes; /* Of the probes above, which count with the first chain that stays. */
} eviction;

/* The first chain to be made has made the weights that all share, so the largest share does not
 * count. */
static bool keeps_chain(eviction *e, const schedule *last, size_t bytes, bool is_current) {
    size_t more = MIN(bytes, e->largest);
    if (!last->users &&
        !(is_current && (e->kept < ALWAYS_KEPT || e->added + more <= MOST_ADDED_BYTES)))
        return false;
    e->kept++;
    e->added += more;
    e->largest = MAX(e->largest, bytes);
    return true;
}

/* Takes out those that are to go before one more comes. A probe goes with its last child. */
static void evict(eviction *e, schedule **link, bool is_reachable) {
    for (schedule *s; (s = *link);) {
        size_t above = e->probe_bytes, bytes = above + s->own_bytes + s->weights.made_bytes;
        bool is_current = is_reachable && schedule_is_current(s);
        e->probe_bytes = bytes;
        evict(e, &s->newest_child, is_current);
        if (s->carried ? s->users || s->newest_child : keeps_chain(e, s, bytes, is_current)) {
            e->probe_bytes = 0;
            link = &s->older;
        } else {
            e->probe_bytes = above;
            *link = s->older;
            s->older = e->gone;
            e->gone = s;
        }
    }
}

tn_status plan_adopt(plan *p, schedule *s) {
    size_t bytes;
    const void *answer = answer_of(p, &bytes);
    s->parent = p->schedule;
    s->answer = bytes ? region_copy(&s->memory, answer, bytes, 1) : answer;
    if (!s->answer)
        return TN_ERROR_MEMORY;
    lock_take(&p->backend->bookkeeping);
    move_on(p, s);
    lock_give(&p->backend->bookkeeping);
    return TN_OK;
}

/* One thread compiles at a time, so that threads which start together pack the weights once. Those
 * that have their schedule go on meanwhile. */
static tn_status move_on_to_new(plan *p, const tn_batch *inputs) {
    plan_cache *cache = p->cache;
    backend *device = cache->backend;
    eviction e = {.kept = 1};
    lock_take(&device->compiling);
    lock_take(&device->bookkeeping);
    bool is_known = move_on_to_known(p, inputs);
    if (!is_known)
        evict(&e, &cache->newest, true);
    lock_give(&device->bookkeeping);
    free_schedules(e.gone);
    tn_status status =
        is_known ? TN_OK : plan_complete(p, &cache->spec, cache->graph_identity, inputs);
    lock_give(&device->compiling);
    return status;
}

static tn_status equip(plan *p, const tn_batch *inputs) {
    if (!p->schedule)
        TRY(move_on_to_new(p, inputs));
    while (!is_complete(p)) {
        TRY(plan_run_probe(p, inputs));
        lock_take(&p->backend->bookkeeping);
        bool is_known = move_on_to_known(p, inputs);
        lock_give(&p->backend->bookkeeping);
        if (!is_known)
            TRY(move_on_to_new(p, inputs));
    }
    for (size_t i = 0; i < p->cache->spec.tap_count; i++)
        p->taps[i] = *p->schedule->taps[i].operand.form;
    return mem_reserve(&p->arguments, &p->argument_capacity, (size_t)p->schedule->most_inputs,
                       sizeof *p->arguments);
}

static tn_status borrow(plan **out, plan_cache *cache, const tn_batch *inputs,
                        uint64_t random_key) {
    *out = NULL;
    if (takes_decisions(cache->backend, &cache->spec))
        TRY(decider_extend(&inputs, cache->backend->decider, cache->spec.graph));
    lock_take(&cache->backend->bookkeeping);
    plan *p = cache->idle ? cache->idle
                          : mem_alloc(1, sizeof *p + cache->spec.tap_count * sizeof *p->taps);
    if (p) {
        cache->idle = p->next_idle;
        p->cache = cache;
        p->backend = cache->backend;
        p->schedule = NULL;
        p->random_key = random_key;
        move_on_to_known(p, inputs);
    }
    lock_give(&cache->backend->bookkeeping);
    tn_status status = p ? equip(p, inputs) : TN_ERROR_MEMORY;
    if (status == TN_OK)
        *out = p;
    else
        plan_give_back(p);
    return status;
}

tn_status plan_cache_borrow(plan **out, plan_cache *cache, const tn_batch *inputs) {
    return borrow(out, cache, inputs, 0);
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

tn_status plan_cache_get_keyed(plan **out, plan_cache *cache, const tn_batch *inputs,
                               uint64_t random_key) {
    plan_give_back(cache->own);
    TRY(borrow(&cache->own, cache, inputs, random_key));
    *out = cache->own;
    return TN_OK;
}

tn_status plan_cache_get(plan **out, plan_cache *cache, const tn_batch *inputs) {
    return plan_cache_get_keyed(out, cache, inputs, 0);
}
