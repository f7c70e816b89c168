#include "compress/search/work.h"

#include <math.h>

#include "base/memory.h"
#include "constrain/quantizer.h"
#include "plan/shapes.h"
#include "query/recurrent_layers.h"

/* Nanoseconds of training. */
static const double PER_MAC = 0.075, PER_ELEMENT = 0.8, PER_UPDATE = 3, PER_NODE = 2e3;
static const double SPARSE_OVERHEAD = 2.5, FORWARD_SHARE = 0.3;
static const double COMPILE_PER_WEIGHT = 20, COMPILE_PER_NODE = 3e5;
/* A large input is taken for a photo, which has to be decoded. */
static const double PER_INPUT = 1, PER_PHOTO_ELEMENT = 20, PHOTO_ELEMENTS = 1e4;

static double elements_of(const edge *e, const tn_tensor *edges) {
    return e && edges[e->index].shape.rank >= 0 ? (double)tn_shape_count(&edges[e->index].shape)
                                                : 0;
}

static double work_of_factoring(const weight_layer *l) {
    return WORK_OF_MULTIPLY_ADD * pow((double)l->columns, 2) *
           (double)(2 * l->groups * l->columns + l->outputs);
}

static void count_nodes(workload *w, const graph *g, const tn_tensor *edges, const uint64_t *macs,
                        const edge_usage *usage, double samples) {
    FOR_EACH_NODE (n, g) {
        const edge *result = node_first_output(n);
        if (!result || !usage[result->index].from_data || node_has_flag(n, OPERATOR_REARRANGES))
            continue;
        const parameter *p = node_is_product(n) ? node_weight(n, usage) : NULL;
        double density = p ? (double)p->info.survivors / (double)p->info.count : 1;
        w->backward +=
            (PER_ELEMENT * elements_of(result, edges) +
             PER_MAC * (double)macs[result->index] * fmin(SPARSE_OVERHEAD * density, 1)) /
            samples;
        w->update += PER_NODE;
        w->compile += COMPILE_PER_NODE;
        weight_layer l;
        if (p && layer_of(&l, n, NULL, edges))
            w->factoring += work_of_factoring(&l);
        for (int input = RECURRENT_W; input <= RECURRENT_R; input++)
            if (recurrent_layer_of(&l, n, input, usage))
                w->factoring += work_of_factoring(&l);
    }
}

static void count_weights(workload *w, const graph *g) {
    for (size_t i = 0; i < g->edges.count; i++) {
        const edge *e = g->edges.items[i];
        w->is_integer |= edge_is_quantized(e) && !edge_is_initializer(e);
        if (!e->parameter || !parameter_is_prunable(e->parameter))
            continue;
        double survivors = (double)e->parameter->info.survivors;
        w->weights += (double)e->parameter->info.count;
        w->survivors += survivors;
        w->bits += survivors * (edge_is_quantized(e) ? e->quantizer->settings.bits : 32);
    }
    w->bits = w->survivors > 0 ? w->bits / w->survivors : 32;
    w->update += PER_UPDATE * w->survivors;
    w->compile += COMPILE_PER_WEIGHT * w->weights;
}

static void finish(workload *w, const graph *g, const tn_tensor *edges, double samples) {
    double read = 0;
    for (size_t i = 0; i < g->inputs.count; i++)
        read += elements_of(g->inputs.items[i], edges) / samples;
    double loading = read * (read > PHOTO_ELEMENTS ? PER_PHOTO_ELEMENT : PER_INPUT) + 1;
    w->forward = 1e-9 * (FORWARD_SHARE * w->backward + loading);
    w->backward = 1e-9 * (w->backward + loading);
    w->update *= 1e-9;
    w->compile *= 1e-9;
}

tn_status workload_of(workload *out, const tn_model *model, const tn_batch *inputs) {
    const graph *g = model->graph;
    tn_tensor *edges = mem_alloc(g->edges.count, sizeof *edges);
    uint64_t *macs = mem_alloc(g->edges.count, sizeof *macs);
    edge_usage *usage = graph_usage(g);
    tn_status status =
        edges && macs && usage ? plan_count_work(g, inputs, edges, macs) : TN_ERROR_MEMORY;
    *out = (workload){0};
    if (status == TN_OK) {
        double samples = (double)batch_samples(model, inputs);
        count_nodes(out, g, edges, macs, usage, samples);
        count_weights(out, g);
        finish(out, g, edges, samples);
    }
    mem_free(edges);
    mem_free(macs);
    mem_free(usage);
    return status;
}
