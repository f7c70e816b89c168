#include "plan/decider.h"

#include "base/random.h"
#include "graph/batch.h"
#include "graph/dtype.h"
#include "query/output_roles.h"

enum {
    MOST_REMEMBERED_BYTES = 64 << 20,
    MOST_REMEMBERED_BATCHES = 4096
};

typedef struct remembered {
    uint64_t key;
    tn_batch *decisions;
} remembered;

struct decider {
    const graph *graph;
    plan_cache *plans;
    tap *taps;
    size_t tap_count;
    remembered *known; /* Once there is no more room, the last is always the newest. */
    size_t known_count, known_capacity, known_bytes;
    tn_batch *extended;
};

size_t graph_list_decisions(const graph *g, const edge **edges) {
    size_t count = 0;
    for (size_t i = 0; i < g->outputs.count; i++) {
        if (graph_output_role(g, i) != OUTPUT_DECISION)
            continue;
        if (edges)
            edges[count] = g->outputs.items[i];
        count++;
    }
    return count;
}

static tn_status make_plans(decider *d, backend *device) {
    const graph *g = d->graph;
    if (!(d->taps = mem_alloc(g->outputs.count, sizeof *d->taps)))
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < g->outputs.count; i++)
        if (graph_output_role(g, i) == OUTPUT_DECISION)
            d->taps[d->tap_count++] = (tap){g->outputs.items[i], .as_exported = true};
    return plan_cache_new(&d->plans, device, &(plan_spec){g, d->taps, d->tap_count});
}

tn_status decider_new(decider **out, backend *device, const graph *original) {
    decider *d = *out = mem_alloc(1, sizeof *d);
    if (!d)
        return TN_ERROR_MEMORY;
    d->graph = original;
    tn_status status = make_plans(d, device);
    if (status != TN_OK) {
        decider_free(d);
        *out = NULL;
    }
    return status;
}

void decider_free(decider *d) {
    if (!d)
        return;
    for (size_t i = 0; i < d->known_count; i++)
        tn_batch_free(d->known[i].decisions);
    plan_cache_free(d->plans);
    tn_batch_free(d->extended);
    mem_free(d->known);
    mem_free(d->taps);
    mem_free(d);
}

static uint64_t key_of(const graph *g, const tn_batch *inputs) {
    uint64_t key = 0;
    for (size_t i = 0; i < g->inputs.count; i++) {
        const tn_tensor *t = tn_batch_get(inputs, g->inputs.items[i]->name);
        for (int axis = 0; t && axis < t->shape.rank; axis++)
            key = random_bits(key, (uint64_t)t->shape.dims[axis]);
        key = random_bits(key, t ? identity_of_bytes(t->data, tensor_bytes(t)) : 0);
    }
    return key;
}

static tn_status run_original(tn_batch *decisions, decider *d, const tn_batch *inputs) {
    plan *p;
    TRY(plan_cache_get(&p, d->plans, inputs));
    TRY(plan_forward(p, inputs, 0));
    for (size_t i = 0; i < d->tap_count; i++)
        TRY(batch_set_copy(decisions, d->taps[i].edge->name, plan_tap(p, i)));
    return TN_OK;
}

static tn_status decide(const tn_batch **out, decider *d, const tn_batch *inputs) {
    uint64_t key = key_of(d->graph, inputs);
    for (size_t i = d->known_count; i-- > 0;)
        if (d->known[i].key == key) {
            *out = d->known[i].decisions;
            return TN_OK;
        }
    if (d->known_bytes > MOST_REMEMBERED_BYTES || d->known_count == MOST_REMEMBERED_BATCHES) {
        tn_batch *newest = d->known[--d->known_count].decisions;
        d->known_bytes -= batch_bytes(newest);
        tn_batch_free(newest);
    }
    TRY(mem_reserve(&d->known, &d->known_capacity, d->known_count + 1, sizeof *d->known));
    tn_batch *decisions;
    TRY(tn_batch_new(&decisions));
    tn_status status = run_original(decisions, d, inputs);
    if (status != TN_OK) {
        tn_batch_free(decisions);
        return status;
    }
    d->known[d->known_count++] = (remembered){key, decisions};
    d->known_bytes += batch_bytes(decisions);
    *out = decisions;
    return TN_OK;
}

tn_status decider_extend(const tn_batch **inputs, decider *d, const graph *g) {
    const tn_batch *given = *inputs, *decisions;
    TRY(decide(&decisions, d, given));
    tn_batch_free(d->extended);
    TRY(tn_batch_new(&d->extended));
    for (size_t i = 0; i < tn_batch_tensor_count(given); i++)
        TRY(tn_batch_set(d->extended, tn_batch_name(given, i), tn_batch_tensor(given, i)));
    for (size_t i = 0, next = 0; i < g->outputs.count && next < d->tap_count; i++)
        if (graph_output_role(g, i) == OUTPUT_DECISION)
            TRY(tn_batch_set(d->extended, g->outputs.items[i]->name,
                             tn_batch_get(decisions, d->taps[next++].edge->name)));
    *inputs = d->extended;
    return TN_OK;
}

tn_status deciders_compare(size_t *changed, size_t *all, decider *a, decider *b,
                           const tn_batch *inputs) {
    const tn_batch *own, *other;
    TRY(decide(&own, a, inputs));
    TRY(decide(&other, b, inputs));
    for (size_t i = 0; i < MIN(a->tap_count, b->tap_count); i++) {
        const tn_tensor *x = tn_batch_get(own, a->taps[i].edge->name);
        const tn_tensor *y = tn_batch_get(other, b->taps[i].edge->name);
        bool are_alike = shape_equal(&x->shape, &y->shape);
        size_t count = MAX(tn_shape_count(&x->shape), tn_shape_count(&y->shape));
        *all += count;
        for (size_t at = 0; at < count; at++)
            *changed += !are_alike || element_get_real(x->dtype, x->data, at) !=
                                          element_get_real(y->dtype, y->data, at);
    }
    return TN_OK;
}
