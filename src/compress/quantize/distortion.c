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

/* A share of one quantizer's g . e: a parameter's gradient times its error. */
typedef struct term {
    parameter *parameter;
    const float *error;
} term;

typedef struct probed_quantizer {
    size_t edge;
    term own, bias;
    double squares, corrected_squares; /* The second with the bias's term. */
    size_t draws;
} probed_quantizer;

typedef struct probe {
    const graph_map *map;
    const refinement *r;
    tn_model *model;
    region memory;
    edge **probed; /* By edge index: what readers get in an activation's place, or NULL. */
    probed_quantizer *quantizers;
    size_t count;
    output *outputs; /* One for each tap. */
    size_t output_count;
    collector *collector;
    tn_batch *results;
    uint64_t samples;
} probe;

static tn_status make_term(term *out, probe *p, parameter *trained, const float *error) {
    *out = (term){trained, error};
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
    channel_indexer channels = map_channels(&e->shape, q->axis, q->channels);
    channels.positions = weight->positions;
    channel_walk walk = {0, channels.run};
    for (size_t i = 0; i < weight->info.survivors; i++) {
        encoding step = quantizer_encoding(q, channel_walk_next(&walk, &channels, i));
        error[i] = decode(step, encode(&g, step, weight->values[i])) - weight->values[i];
    }
    return make_term(&probed->own, p, weight, error);
}

/* The probe's biases are the corrected ones. */
static tn_status probe_bias(probe *p, probed_quantizer *probed, parameter *bias) {
    const parameter *before = store_find(&p->map->model->store, bias->info.name);
    float *shift = region_alloc(&p->memory, bias->info.survivors, sizeof *shift);
    if (!shift)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < bias->info.survivors; i++)
        shift[i] = bias->values[i] - (before ? before->values[i] : 0);
    return make_term(&probed->bias, p, bias, shift);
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
    return make_term(&probed->own, p, share->parameter, &one);
}

static tn_status probe_edge(probe *p, edge *e, const bias_corrector *corrector, editor *edit) {
    probed_quantizer *probed = &p->quantizers[p->count++];
    probed->edge = e->index;
    if (e->parameter) {
        parameter *bias = corrector ? bias_corrector_target(corrector, p->model, e->name) : NULL;
        TRY(probe_weight(p, probed, e));
        TRY(bias ? probe_bias(p, probed, bias) : TN_OK);
    } else {
        edit->before = e->producer ? e->producer->next : p->model->graph->first;
        TRY(probe_activation(p, probed, e, edit));
    }
    return model_set_quantizer(p->model, e, NULL);
}

static tn_status probe_quantizers(probe *p, const bias_corrector *corrector) {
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
            edit_ok(&edit, probe_edge(p, g->edges.items[i], corrector, &edit));
    TRY(editor_finish(&edit));
    FOR_EACH_NODE (n, g)
        if (!node_first_output(n) || n->outputs[0]->index < edges)
            node_replace_inputs(n, p->probed);
    return TN_OK;
}

/* An output of integers, such as an ArgMax's, is stood in for by the floats that it comes from. */
static tn_status tap_outputs(probe *p, const outputs *judged) {
    tap *taps = region_alloc(&p->memory, judged->count, sizeof *taps);
    p->outputs = region_alloc(&p->memory, judged->count, sizeof *p->outputs);
    if (!taps || !p->outputs)
        return TN_ERROR_MEMORY;
    for (const output *o = judged->items; o < judged->items + judged->count; o++) {
        const edge *own = p->model->graph->outputs.items[o->index], *e = own;
        while (e && !map_is_float(p->map, e))
            e = e->producer ? node_input(e->producer, 0) : NULL;
        if (!e || o->reconstructs)
            continue;
        taps[p->output_count] =
            (tap){p->probed[e->index] ? p->probed[e->index] : e, .differentiated = true};
        p->outputs[p->output_count++] =
            e == own ? *o : (output){.name = e->name, .variance = LOGIT_VARIANCE};
    }
    return collector_new(&p->collector, p->model, taps, p->output_count);
}

static float *box_gradient(const probe *p, const plan *pass, const output *o) {
    for (size_t i = 0; o->boxes && i < p->output_count; i++)
        if (p->outputs[i].name == o->boxes->name)
            return plan_tap_gradient(pass, i);
    return NULL;
}

static tn_status draw_directions(probe *p, const plan *pass, const tn_batch *batch) {
    for (size_t i = 0; i < p->output_count; i++) {
        const tn_tensor *result = plan_tap(pass, i);
        TRY(tn_batch_set(p->results, p->outputs[i].name, result));
        memset(plan_tap_gradient(pass, i), 0, tn_shape_count(&result->shape) * sizeof(float));
    }
    answers a = {batch, p->results, p->results, 1};
    uint64_t key = random_bits(p->r->options.seed, p->samples++);
    for (size_t i = 0; i < p->output_count; i++)
        if (!p->outputs[i].is_joined)
            TRY(cotangent_draw(plan_tap_gradient(pass, i), box_gradient(p, pass, &p->outputs[i]),
                               &p->outputs[i], &a, random_bits(key, i)));
    return TN_OK;
}

static double value_of(const term *t) {
    const float *gradient = t->parameter->gradient;
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (size_t i = 0; i < t->parameter->info.survivors; i++)
        sum += gradient[i] * t->error[i];
    return sum;
}

static tn_status add_sample(sample_pass *samples, void *payload) {
    probe *p = payload;
    const tn_tensor *unpadded;
    TRY(collector_run(&unpadded, p->collector, samples->batch));
    plan *pass = collector_plan(p->collector); /* Gradients have the shapes of its taps. */
    TRY(draw_directions(p, pass, samples->batch));
    TRY(plan_backward(pass));
    for (probed_quantizer *q = p->quantizers; q < p->quantizers + p->count; q++) {
        if (plan_missing_gradient(pass, q->own.parameter))
            continue;
        double moved = value_of(&q->own);
        double corrected = moved + (q->bias.parameter ? value_of(&q->bias) : 0);
        if (isfinite(corrected)) {
            q->squares += moved * moved;
            q->corrected_squares += corrected * corrected;
            q->draws++;
        }
    }
    return refinement_report_pass(p->r, samples);
}

static tn_status run_probe(probe *p, const outputs *judged, const bias_corrector *corrector) {
    size_t corrected;
    TRY(tn_model_clone(&p->model, p->map->model));
    TRY(corrector ? bias_corrector_apply(corrector, p->model, &corrected) : TN_OK);
    TRY(probe_quantizers(p, corrector));
    TRY(tap_outputs(p, judged));
    TRY(tn_batch_new(&p->results));
    sample_pass samples = refinement_pass(p->r, p->r->model);
    samples.most_at_once = 1;
    tn_status status = p->output_count ? pass_run(&samples, add_sample, p) : TN_OK;
    /* A model that only runs forward still gets an order, by cost alone. */
    return status == TN_ERROR_UNSUPPORTED ? TN_OK : status;
}

static double distortion_corrected(const probe *p) {
    double distortion = 0;
    for (const probed_quantizer *q = p->quantizers; q < p->quantizers + p->count; q++)
        distortion += q->draws ? (q->squares - q->corrected_squares) / (double)q->draws : 0;
    return fmax(distortion, 0);
}

static void conclude(double *distortions, const probe *p, bool corrects) {
    double sum = 0, measured = 0;
    for (const probed_quantizer *q = p->quantizers; q < p->quantizers + p->count; q++)
        if (q->draws) {
            sum += distortions[q->edge] =
                (corrects ? q->corrected_squares : q->squares) / (double)q->draws;
            measured++;
        }
    for (const probed_quantizer *q = p->quantizers; q < p->quantizers + p->count; q++)
        if (!q->draws || sum == 0)
            distortions[q->edge] = sum > 0 ? sum / measured : 1;
}

tn_status distortions_measure(double *distortions, double *corrected, const graph_map *map,
                              const outputs *judged, const bias_corrector *corrector,
                              const refinement *r) {
    probe p = {map, r};
    tn_status status = run_probe(&p, judged, corrector);
    *corrected = distortion_corrected(&p);
    conclude(distortions, &p, *corrected > 0);
    tn_batch_free(p.results);
    collector_free(p.collector);
    tn_model_free(p.model);
    region_release(&p.memory);
    return status;
}
