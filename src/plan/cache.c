#include <string.h>

#include "base/memory.h"
#include "plan/compiled.h"

/* A full batch, a ragged last one, and room for a few sequence lengths. Each plan may hold its own
 * packed copy of the weights, so more would cost real memory. */
enum {
    MOST_PLANS = 4
};

struct plan_cache {
    plan_spec spec;
    workspace workspace;
    plan *plans[MOST_PLANS]; /* The last one used comes first. */
    size_t count;
    tap taps[];
};

tn_status plan_cache_new(plan_cache **out, backend *device, const plan_spec *spec) {
    plan_cache *cache = mem_alloc(1, sizeof *cache + spec->tap_count * sizeof(tap) +
                                         spec->start_count * sizeof(edge *));
    if (!cache)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < spec->tap_count; i++)
        cache->taps[i] = spec->taps[i];
    const edge **starts = (const edge **)(cache->taps + spec->tap_count);
    for (size_t i = 0; i < spec->start_count; i++)
        starts[i] = spec->starts[i];
    cache->spec = *spec;
    cache->spec.starts = starts;
    cache->spec.taps = cache->taps;
    cache->workspace.backend = device;
    *out = cache;
    return TN_OK;
}

void plan_cache_release_arena(plan_cache *cache) {
    cache->workspace.backend->release(cache->workspace.backend, cache->workspace.arena);
    cache->workspace.arena = NULL;
}

void plan_cache_free(plan_cache *cache) {
    if (!cache)
        return;
    for (size_t i = 0; i < cache->count; i++)
        plan_free(cache->plans[i]);
    plan_cache_release_arena(cache);
    mem_free(cache);
}

bool plan_is_current(const plan *p) {
    const compilation *c = &p->compilation;
    if (c->spec->quantizer_version != c->spec->graph->quantizer_version)
        return false; /* The parameters of a learned range may be gone. */
    for (const bound_parameter *then = c->parameters; then < c->parameters + c->parameter_count;
         then++) {
        const parameter *now = then->parameter;
        if (now->mask_version != then->mask_version ||
            (c->spec->training && parameter_trains(now) != then->trains) ||
            (then->value->data && now->version != then->version))
            return false;
    }
    return true;
}

static bool fits(const plan *p, const tn_batch *inputs) {
    const compilation *c = &p->compilation;
    for (const bound_input *in = c->inputs; in < c->inputs + c->input_count; in++) {
        const tn_tensor *given = tn_batch_get(inputs, in->edge->name);
        if (!given || given->dtype != in->value->dtype ||
            !shape_equal(&given->shape, &in->value->shape))
            return false;
    }
    return true;
}

static void drop_outdated(plan_cache *cache) {
    size_t kept = 0;
    for (size_t i = 0; i < cache->count; i++)
        if (plan_is_current(cache->plans[i]))
            cache->plans[kept++] = cache->plans[i];
        else
            plan_free(cache->plans[i]);
    cache->count = kept;
    cache->spec.quantizer_version = cache->spec.graph->quantizer_version;
}

tn_status plan_cache_get(plan **out, plan_cache *cache, const tn_batch *inputs) {
    drop_outdated(cache);
    size_t found = 0;
    while (found < cache->count && !fits(cache->plans[found], inputs))
        found++;
    if (found == cache->count) {
        if (found == MOST_PLANS)
            plan_free(cache->plans[found = --cache->count]);
        TRY(plan_compile(&cache->plans[found], &cache->workspace, &cache->spec, inputs));
        cache->count++;
    }
    *out = cache->plans[found];
    memmove(cache->plans + 1, cache->plans, found * sizeof *cache->plans);
    cache->plans[0] = *out;
    return TN_OK;
}
