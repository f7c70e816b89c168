#include "collect/collector.h"

#include "base/memory.h"
#include "collect/padding.h"
#include "graph/dtype.h"

struct collector {
    const tn_model *model;
    region memory;
    size_t count;
    /* For batches without padding, and with. To take that out, axes must be in the file's order. */
    tap *taps[2];
    plan_cache *plans[2];
    plan *last;
    tn_tensor *tensors;
    padding_map padding;
    char *unpadded; /* The elements of the tensors that had padding. */
    size_t unpadded_capacity;
};

tn_status collector_new(collector **out, const tn_model *model, const tap *taps, size_t count) {
    collector *c = *out = mem_alloc(1, sizeof *c);
    if (!c)
        return TN_ERROR_MEMORY;
    *c = (collector){model, .count = count, .padding = {model->graph}};
    c->taps[false] = region_copy(&c->memory, taps, count, sizeof *taps);
    c->taps[true] = region_copy(&c->memory, taps, count, sizeof *taps);
    c->tensors = region_alloc(&c->memory, count, sizeof *c->tensors);
    if (!c->taps[false] || !c->taps[true] || !c->tensors) {
        collector_free(c);
        *out = NULL;
        return TN_ERROR_MEMORY;
    }
    for (size_t i = 0; i < count; i++)
        c->taps[true][i].any_order = false;
    return TN_OK;
}

void collector_free(collector *c) {
    if (!c)
        return;
    plan_cache_free(c->plans[false]);
    plan_cache_free(c->plans[true]);
    padding_map_release(&c->padding);
    region_release(&c->memory);
    mem_free(c->unpadded);
    mem_free(c);
}

static tn_status forward(collector *c, const tn_batch *batch, bool has_padding) {
    plan_cache **plans = &c->plans[has_padding];
    if (!*plans) {
        plan_spec spec = {c->model->graph, c->taps[has_padding], c->count};
        for (size_t i = 0; i < c->count; i++)
            spec.fixed_statistics = spec.training |= spec.taps[i].differentiated;
        TRY(plan_cache_new(plans, c->model->backend, &spec));
    }
    TRY(plan_cache_get(&c->last, *plans, batch));
    return plan_forward(c->last, batch, 0);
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
