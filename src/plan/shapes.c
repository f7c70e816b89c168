#include "plan/shapes.h"

#include "plan/compilation.h"

static void lower(builder *b, void *payload) {
    pass_lower(b, payload);
}

static void read_results(const program *p, const compilation *c, tn_tensor *edges, uint64_t *macs) {
    const edge_list *all = &c->spec->graph->edges;
    for (size_t i = 0; i < all->count; i++) {
        const value *v = c->edge_values[i];
        edges[i] = (tn_tensor){.dtype = v ? v->dtype : all->items[i]->dtype,
                               .shape = v ? v->shape : all->items[i]->shape};
    }
    FOR_EACH_INSTRUCTION (self, p)
        if (macs && self->primitive->multiply_adds && self->origin->outputs[0])
            macs[self->origin->outputs[0]->index] += self->primitive->multiply_adds(self);
}

static tn_status lower_all(program *p, compilation *c, lowering_fault *fault) {
    builder b = {.program = p};
    tn_status status = builder_run(&b, lower, c);
    *fault = (lowering_fault){p->work > p->most_work ? NULL : b.origin,
                              status == TN_ERROR_MISMATCH && p->guesses};
    if (!fault->follows_guess)
        return status;
    return FAIL_WITHIN(TN_ERROR_UNSUPPORTED, "the data decides a shape, and with a guess at it");
}

tn_status plan_try_lowering(const graph *g, const tn_batch *inputs, lowering_fault *fault) {
    program p = {0};
    compilation c = {.spec = &(plan_spec){.graph = g}, .given = inputs, .whole_graph = true};
    tn_status status = lower_all(&p, &c, fault);
    region_release(&p.memory);
    return status;
}

/* Frees the lowered program, unless `memory` is there to take it. */
static tn_status survey(const graph *g, const tn_batch *inputs, tn_tensor *edges, uint64_t *macs,
                        region *memory) {
    program p = {0};
    compilation c = {.spec = &(plan_spec){.graph = g}, .given = inputs, .whole_graph = true};
    tn_status status = lower_all(&p, &c, &(lowering_fault){0});
    if (status == TN_OK)
        read_results(&p, &c, edges, macs);
    for (size_t i = 0; status == TN_OK && memory && i < g->edges.count; i++)
        edges[i].data = c.edge_values[i] ? (void *)c.edge_values[i]->data : NULL;
    if (memory)
        *memory = p.memory;
    else
        region_release(&p.memory);
    return status;
}

tn_status plan_count_work(const graph *g, const tn_batch *inputs, tn_tensor *edges,
                          uint64_t *macs) {
    return survey(g, inputs, edges, macs, NULL);
}

tn_status plan_infer_shapes(const graph *g, const tn_batch *inputs, tn_tensor *edges) {
    return survey(g, inputs, edges, NULL, NULL);
}

tn_status plan_infer_constants(const graph *g, const tn_batch *inputs, tn_tensor *edges,
                               region *memory) {
    return survey(g, inputs, edges, NULL, memory);
}
