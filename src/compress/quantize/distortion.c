/* To first order, a quantizer that changes a tensor by e moves the outputs along a direction v by
 * g . e, where g is the gradient of v . outputs at that tensor. Its distortion is the mean square
 * of that over samples, each with a random v. Errors that pull together, as those of clipping do,
 * thus count in full.
 *
 * The gradients are those of a probe, which is a clone that computes in floats. It reads each
 * activation x as x + a * (quantized(x) - x) with a parameter a = 0, whose gradient is g . e. */
#include "compress/quantize/distortion.h"

#include "base/checked.h"
#include "base/memory.h"
#include "base/random.h"
#include "model/quantizers.h"
#include "query/editor.h"
#include "solve/cotangent.h"

/* Its g . e is the parameter's gradient times the error. */
typedef struct probed_quantizer {
    size_t edge;
    parameter *parameter;
    const float *error;
    double squares;
    size_t draws;
} probed_quantizer;

typedef struct probe {
    const graph_map *map;
    const refinement *r;
    double *distortions;
    tn_model *model;
    region memory;
    edge **probed; /* By edge index: what readers get in an activation's place, or NULL. */
    probed_quantizer *quantizers;
    size_t count;
    directions directions;
    collector *collector;
} probe;

static tn_status follow(probed_quantizer *probed, probe *p, parameter *trained,
                        const float *error) {
    probed->parameter = trained;
    probed->error = error;
    trained->info.frozen = false;
    return store_begin_training(&p->model->store, trained, 0);
}

static tn_status probe_weight(probe *p, probed_quantizer *probed, const edge *e) {
    parameter *weight = e->parameter;
    float *error = region_alloc(&p->memory, weight->info.survivors, sizeof *error);
    if (!error)
        return TN_ERROR_MEMORY;
    const tn_quantizer *q = quantizer_of(e);
    grid g = quantizer_grid(q);
    channel_indexer channels = quantizer_channels(q, &e->shape);
    channels.positions = weight->positions;
    channel_walk walk = {0, channels.run};
    for (size_t i = 0; i < weight->info.survivors; i++) {
        encoding step = quantizer_encoding(q, channel_walk_next(&walk, &channels, i));
        error[i] = decode(step, encode(&g, step, weight->values[i])) - weight->values[i];
    }
    return follow(probed, p, weight, error);
}

static tn_status probe_activation(probe *p, probed_quantizer *probed, edge *x, editor *edit) {
    static const float zero = 0, one = 1;
    edit->stem = x->name;
    edge *share = edit_edge(edit, "share"), *quantized = EDIT(edit, NULL, "Identity", x);
    edge *error = EDIT(edit, NULL, "Sub", quantized, x);
    p->probed[x->index] = EDIT(edit, NULL, "Add", x, EDIT(edit, NULL, "Mul", error, share));
    TRY(edit->status);
    share->dtype = TN_FLOAT32;
    share->shape = (tn_shape){0};
    tn_parameter_info info = {.name = share->name, .layer = x->name, .kind = TN_PARAMETER_OTHER};
    TRY(store_add(&share->parameter, &p->model->store, &info, &zero));
    tn_quantizer q = *quantizer_of(x);
    q.range = TN_RANGE_FIXED;
    TRY(model_set_quantizer(p->model, quantized, &q));
    return follow(probed, p, share->parameter, &one);
}

static bool needs_probing(const probe *p, const edge *e) {
    return edge_is_quantized(e) && !edge_is_dynamic(e) && isnan(p->distortions[e->index]);
}

static tn_status probe_edge(probe *p, edge *e, editor *edit) {
    if (needs_probing(p, e)) {
        probed_quantizer *probed = &p->quantizers[p->count++];
        probed->edge = e->index;
        edit->before = e->producer ? e->producer->next : p->model->graph->first;
        TRY(e->parameter ? probe_weight(p, probed, e) : probe_activation(p, probed, e, edit));
    }
    return model_set_quantizer(p->model, e, NULL);
}

static tn_status probe_quantizers(probe *p) {
    graph *g = p->model->graph;
    size_t edges = g->edges.count;
    p->probed = region_alloc(&p->memory, edges, sizeof *p->probed);
    p->quantizers = region_alloc(&p->memory, edges, sizeof *p->quantizers);
    if (!p->probed || !p->quantizers)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < p->model->store.count; i++)
        p->model->store.items[i]->info.frozen = true;
    editor edit = {g};
    for (size_t i = 0; i < edges && edit.status == TN_OK; i++)
        if (edge_is_quantized(g->edges.items[i]))
            edit_ok(&edit, probe_edge(p, g->edges.items[i], &edit));
    TRY(editor_finish(&edit));
    FOR_EACH_NODE (n, g)
        if (!node_first_output(n) || n->outputs[0]->index < edges)
            node_replace_inputs(n, p->probed);
    return TN_OK;
}

static double movement_of(const probed_quantizer *q) {
    const float *gradient = q->parameter->gradient;
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (size_t i = 0; i < q->parameter->info.survivors; i++)
        sum += gradient[i] * q->error[i];
    return sum;
}

static tn_status add_sample(sample_pass *samples, void *payload) {
    probe *p = payload;
    const tn_tensor *unpadded;
    TRY(collector_run(&unpadded, p->collector, samples->batch));
    plan *pass = collector_plan(p->collector); /* Gradients have the shapes of its taps. */
    TRY(directions_draw(&p->directions, pass, samples->batch, 1,
                        random_bits(p->r->options.seed, samples->index)));
    TRY(plan_backward(pass));
    for (probed_quantizer *q = p->quantizers; q < p->quantizers + p->count; q++) {
        double moved = plan_missing_gradient(pass, q->parameter) ? NAN : movement_of(q);
        if (isfinite(moved)) {
            q->squares += moved * moved;
            q->draws++;
        }
    }
    return refinement_report_pass(p->r, samples);
}

static tn_status run_probe(probe *p, const outputs *judged) {
    TRY(tn_model_clone(&p->model, p->map->model));
    TRY(directions_init(&p->directions, p->map, p->model, judged));
    TRY(probe_quantizers(p));
    directions *d = &p->directions;
    for (tap *t = d->taps; t < d->taps + d->count; t++)
        t->edge = p->probed[t->edge->index] ? p->probed[t->edge->index] : t->edge;
    TRY(collector_new(&p->collector, p->model, d->taps, d->count));
    sample_pass samples = refinement_pass(p->r, p->r->model);
    samples.most_at_once = 1;
    tn_status status = d->count ? pass_run(&samples, add_sample, p) : TN_OK;
    /* A model that only runs forward still gets an order, by cost alone. */
    return status == TN_ERROR_UNSUPPORTED ? TN_OK : status;
}

static void conclude(const probe *p) {
    edge *const *edges = p->map->model->graph->edges.items;
    for (const probed_quantizer *q = p->quantizers; q < p->quantizers + p->count; q++)
        p->distortions[q->edge] = q->draws ? q->squares / (double)q->draws : NAN;
    double sum = 0, measured = 0;
    for (size_t i = 0; i < p->map->edge_count; i++)
        if (edge_is_quantized(edges[i]) && isfinite(p->distortions[i])) {
            sum += p->distortions[i];
            measured++;
        }
    for (size_t i = 0; i < p->map->edge_count; i++)
        if (!isfinite(p->distortions[i]) || sum == 0)
            p->distortions[i] = sum > 0 ? sum / measured : 1;
}

tn_status distortions_measure(double *distortions, const graph_map *map, const outputs *judged,
                              const refinement *r) {
    probe p = {map, r, distortions};
    bool is_needed = false;
    for (size_t i = 0; i < map->edge_count; i++)
        is_needed |= needs_probing(&p, map->model->graph->edges.items[i]);
    tn_status status = is_needed ? run_probe(&p, judged) : TN_OK;
    conclude(&p);
    collector_free(p.collector);
    directions_release(&p.directions);
    tn_model_free(p.model);
    region_release(&p.memory);
    return status;
}
