#include "compress/quantize/quantized_path.h"

#include "base/group.h"
#include "compress/quantize/distortion.h"
#include "compress/quantize/quantize.h"
#include "compress/quantize/rescale.h"
#include "compress/quantize/site.h"
#include "compress/quantize/smooth.h"
#include "data/loader.h"
#include "model/runtime_cost.h"
#include "solve/round_form.h"

enum {
    PROBED_SAMPLES = 128,
    FEWEST_SAMPLES = 8,
    PROBE_EFFORT = 3,      /* Forward and backward. */
    SENSITIVITY_EFFORT = 5 /* Those, and a pass each for the variances and the extremes. */
};
/* In multiply-adds: under half a minute on two cores. */
static const double AFFORDABLE_PASS = 1.5e12;
/* Of the progress that is left, since the number of passes is not known. */
static const double PASS_SHARE = 0.2;
/* A distortion of 0.01 loses about a point, and a budget is worth a tenth of the time or bytes. */
static const double PRICE_OF_DISTORTION = 10;
/* In seconds without VNNI, whatever the host has. A model that is quicker in floats is one for a
 * microcontroller, whose kernels want integers throughout, and on a desktop the call itself costs
 * about as much. */
static const double SMALL_MODEL_TIME = 5e-4;

/* `effort` counts the forward passes that each sample takes. */
static size_t probed_samples(const quantized_path *p, size_t effort) {
    size_t most = MIN(p->progress.options.samples, PROBED_SAMPLES);
    double affordable = AFFORDABLE_PASS / fmax(multiply_adds_of(&p->map), 1);
    if (tn_loader_mean_length(p->request.samples))
        affordable = (double)loader_affordable_samples(p->request.samples, SIZE_MAX);
    return (size_t)fmin(fmax(affordable / (double)effort, FEWEST_SAMPLES), (double)most);
}

void quantized_path_begin_pass(quantized_path *p) {
    refinement *r = &p->progress;
    refinement_stage(r, PASS_SHARE * (1 - r->done - r->share), NULL);
    p->reported = 0;
}

/* A solver's share starts anew with each of its passes. */
static tn_status follow_solver(double done, double work, void *payload) {
    (void)work;
    quantized_path *p = payload;
    if (done < p->reported)
        quantized_path_begin_pass(p);
    p->reported = done;
    return p->progress.options.callback ? refinement_report(&p->progress, done)
                                        : context_poll(p->map.model->context);
}

static double price_of(const quantized_path *p) {
    return PRICE_OF_DISTORTION / (isfinite(p->request.max_drop) ? fmax(p->request.max_drop, 1) : 1);
}

static void enable_quantizers(const quantized_path *p, bool enabled) {
    graph *g = p->map.model->graph;
    for (size_t i = 0; i < g->edges.count; i++)
        if (g->edges.items[i]->quantizer)
            g->edges.items[i]->quantizer->settings.enabled = enabled;
    g->quantizer_version++;
    model_rest(p->map.model);
}

/* Has `work` measure the float model. Where some activation is not finite, it is left undone. */
typedef tn_status float_work(quantized_path *p, statistics *measured);

static tn_status on_float_model(quantized_path *p, float_work *work, statistics_extent extent,
                                size_t samples, layer_filter *wants) {
    sampling from = {p->request.samples, samples, p->request.seed, follow_solver, p};
    statistics *measured;
    quantized_path_begin_pass(p);
    enable_quantizers(p, false);
    tn_status status = statistics_new(&measured, p->map.model, &from, extent, wants, p);
    if (status == TN_OK)
        status = work(p, measured);
    statistics_free(measured);
    enable_quantizers(p, true);
    if (status != TN_ERROR_NUMERIC)
        return status;
    context_log(p->map.model->context, TN_LOG_WARNING, "%s, so weights go to the nearest integer",
                tn_last_error());
    p->request.rounds_to_nearest = true;
    p->rounded_layers = 0;
    memset(p->rounded, 0, p->map.layer_count * sizeof *p->rounded);
    return TN_OK;
}

static tn_status measure_sensitivity(quantized_path *p, statistics *measured) {
    TRY(sensitivity_measure(&p->measured_sensitivity, measured, p->request.judged));
    for (size_t i = 0; i < p->map.layer_count; i++) {
        const weight_layer *l = &p->map.layers[i];
        p->sensitivities[i] =
            region_copy(&p->map.memory, sensitivity_of_layer(&p->measured_sensitivity, l),
                        (size_t)l->outputs, sizeof(float));
        if (!p->sensitivities[i])
            return TN_ERROR_MEMORY;
    }
    p->has_sensitivity = true;
    return TN_OK;
}

static tn_status with_sensitivity(quantized_path *p, float_work *work) {
    return on_float_model(p, work, VARIANCES, probed_samples(p, SENSITIVITY_EFFORT), NULL);
}

/* Static ranges that are not thinnet's to choose may be meant for the weights as they are. */
static bool smooths_static(const quantized_path *p) {
    return p->chooses && !p->request.rounds_to_nearest;
}

static tn_status smooth_measured(quantized_path *p, statistics *measured) {
    TRY(measure_sensitivity(p, measured));
    smoothing task = {measured, p->sensitivities, price_of(p) * p->time, p->input_distortions,
                      p->rescaled};
    tn_status status = smooth_activations(&task, &p->map);
    p->smoothed_layers = task.smoothed_layers;
    return status;
}

/* `edges` is how many there were before smoothing. */
static tn_status calibrate_smoothed(quantized_path *p, size_t edges) {
    site *sites = region_alloc(&p->map.memory, p->map.edge_count, sizeof *sites);
    if (!sites)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < edges; i++) {
        const edge *e = p->map.model->graph->edges.items[i];
        if (edge_is_quantized(e) && quantizer_of(e)->range != TN_RANGE_TRACKED &&
            (edge_is_initializer(e) || (p->rescaled && p->rescaled[i])))
            sites[i].settings = *quantizer_of(e);
    }
    return calibrate_sites(sites, &p->map, p->request.samples, &p->calibration, NULL);
}

static tn_status smooth(quantized_path *p) {
    bool has_work = false;
    for (size_t i = 0; !has_work && i < p->map.layer_count; i++)
        has_work = layer_can_be_smoothed(&p->map, &p->map.layers[i], smooths_static(p));
    if (!has_work)
        return TN_OK;
    size_t edges = p->map.edge_count;
    if (smooths_static(p) && !(p->rescaled = region_alloc(&p->map.memory, edges, sizeof(bool))))
        return TN_ERROR_MEMORY;
    TRY(runtime_time_of(&p->time, p->map.model, p->map.inputs));
    TRY(with_sensitivity(p, smooth_measured));
    return p->smoothed_layers ? calibrate_smoothed(p, edges) : TN_OK;
}

static tn_status add_width(quantized_path *p, rounded_weight **end, const weight_layer *l,
                           const tn_quantizer *q) {
    while (*end)
        end = &(*end)->next;
    if (!(*end = region_alloc(&p->map.memory, 1, sizeof **end)))
        return TN_ERROR_MEMORY;
    **end = (rounded_weight){l, *q};
    return TN_OK;
}

/* A scheme that was asked for has found the first scales. Transformers are the largest models, so
 * to save memory a dynamic layer that comes to use all 8 bits goes to the nearest of them. */
static tn_status list_widths(quantized_path *p, rounded_weight **chain, const weight_layer *l) {
    tn_quantizer q = *quantizer_of(l->view.stored);
    bool is_byte = q.bits == BYTE, is_whole = is_byte && q.highest != NARROW_WEIGHT;
    q.scale = p->calibration.scheme == TN_SCHEME_AUTO ? NULL : q.scale;
    if (q.scale &&
        (!(q.scale = region_copy(&p->map.memory, q.scale, q.channels, sizeof *q.scale)) ||
         !(q.zero_point = region_copy(&p->map.memory, q.zero_point, q.channels, sizeof(int32_t)))))
        return TN_ERROR_MEMORY;
    TRY(add_width(p, chain, l, &q));
    if (is_whole || (is_byte && edge_is_dynamic(l->input)) || !isfinite(p->request.max_drop))
        return TN_OK;
    q.scale = NULL;
    q.bits = BYTE;
    q.lowest = q.highest = 0;
    TRY(add_width(p, chain, l, &q));
    if (is_byte || q.symmetry == TN_ASYMMETRIC || !layer_adds_pairs(&p->map, l->node) ||
        !(grid_source(l->input) || edge_is_dynamic(l->input)))
        return TN_OK;
    q.lowest = -NARROW_WEIGHT;
    q.highest = NARROW_WEIGHT;
    return add_width(p, chain, l, &q);
}

static bool is_rounded(const weight_layer *l, void *payload) {
    (void)payload;
    const quantizer *q = l->view.stored->quantizer;
    return q && layer_can_feed_back(l, q->settings.bits);
}

static tn_status round_measured(quantized_path *p, statistics *measured) {
    rounded_weight **chains = region_alloc(&p->map.memory, p->rounded_layers, sizeof *chains);
    if (!chains)
        return TN_ERROR_MEMORY;
    for (size_t i = 0, count = 0; i < p->map.layer_count; i++)
        if (p->rounded[i])
            chains[count++] = p->rounded[i];
    return round_weights(chains, p->rounded_layers, measured, &p->map.memory);
}

/* More samples than the default's are read even where that takes long. */
static tn_status round_all(quantized_path *p) {
    for (size_t i = 0; i < p->map.layer_count; i++)
        if (is_rounded(&p->map.layers[i], p)) {
            TRY(list_widths(p, &p->rounded[i], &p->map.layers[i]));
            p->rounded_layers++;
        }
    size_t samples = p->progress.options.samples;
    if (samples <= USUAL_CALIBRATION_SAMPLES && !tn_loader_mean_length(p->request.samples))
        samples = MIN(samples, usual_samples(&p->map, p->request.samples));
    return p->rounded_layers ? on_float_model(p, round_measured, COVARIANCES, samples, is_rounded)
                             : TN_OK;
}

static tn_status begin_progress(quantized_path *p, const tn_model *model) {
    tn_refine_options passes;
    tn_refine_options_init(&passes, sizeof passes);
    passes.samples = p->calibration.samples ? p->calibration.samples : SIZE_MAX;
    if (p->request.samples && passes.samples <= USUAL_CALIBRATION_SAMPLES)
        passes.samples = p->calibration.samples =
            loader_affordable_samples(p->request.samples, passes.samples);
    passes.seed = p->request.seed;
    passes.callback = p->request.callback;
    passes.payload = p->request.payload;
    return refinement_begin(&p->progress, model, p->request.samples, &passes);
}

static tn_status decide_to_choose(quantized_path *p) {
    if (p->options.activations != TN_ACTIVATIONS_AUTO || !isfinite(p->request.max_drop))
        return TN_OK;
    enable_quantizers(p, false);
    runtime_cost cost;
    tn_status status = runtime_cost_open(&cost, p->map.model, p->map.inputs);
    if (status == TN_OK) {
        runtime_work work = runtime_model_work(&cost);
        p->chooses =
            runtime_seconds(&(runtime_machine){.has_vnni = false}, &work) > SMALL_MODEL_TIME;
    }
    runtime_cost_release(&cost);
    enable_quantizers(p, true);
    return status;
}

tn_status quantized_path_open(quantized_path *p, tn_model *model, const quantize_request *request) {
    *p = (quantized_path){*request};
    p->request.rounds_to_nearest |= !request->judged;
    TRY(quantize_options_read(&p->options, &p->calibration, request->options));
    TRY(begin_progress(p, model));
    quantized_path_begin_pass(p);
    TRY(model_quantize(model, request->samples, &p->options,
                       p->request.rounds_to_nearest ? NULL : &p->progress));
    TRY(map_open(&p->map, model, request->samples));
    size_t layers = p->map.layer_count;
    p->rounded = region_alloc(&p->map.memory, layers, sizeof *p->rounded);
    p->sensitivities = region_alloc(&p->map.memory, layers, sizeof *p->sensitivities);
    p->input_distortions = region_alloc(&p->map.memory, layers, sizeof *p->input_distortions);
    if (!p->rounded || !p->sensitivities || !p->input_distortions)
        return TN_ERROR_MEMORY;
    TRY(decide_to_choose(p));
    TRY(request->judged ? smooth(p) : TN_OK);
    return p->request.rounds_to_nearest ? TN_OK : round_all(p);
}

void quantized_path_close(quantized_path *p) {
    sensitivity_release(&p->measured_sensitivity);
    map_close(&p->map);
}

/* An error is uniform over a step, so its variance is a twelfth of that step's square. Large rows
 * tend to have small gradients, so the steps' mean is the geometric one. */
static double table_distortion(const quantized_path *p, const edge *table) {
    const tn_quantizer *q = quantizer_of(table);
    double logarithms = 0;
    for (size_t i = 0; i < q->channels; i++)
        logarithms += logf(q->scale[i]);
    return sensitivity_of_table(&p->measured_sensitivity, table->parameter) *
           exp(2 * logarithms / (double)q->channels) / 12;
}

/* What the solvers know. The rest is NaN, for the probe to measure. */
static void estimate_distortions(double *distortions, const quantized_path *p) {
    for (size_t i = 0; i < p->map.edge_count; i++) {
        const edge *e = p->map.model->graph->edges.items[i];
        bool is_known = p->has_sensitivity && edge_is_quantized(e) && e->parameter;
        distortions[i] = is_known ? table_distortion(p, e) : NAN;
    }
    for (size_t i = 0; p->has_sensitivity && i < p->map.layer_count; i++) {
        const weight_layer *l = &p->map.layers[i];
        double sum = 0;
        for (int64_t k = 0; p->rounded[i] && k < l->outputs; k++)
            sum += (double)p->sensitivities[i][k] * p->rounded[i]->losses[k];
        if (p->rounded[i])
            distortions[l->view.stored->index] = sum;
        if (p->input_distortions[i] > 0)
            distortions[l->input->index] = p->input_distortions[i];
    }
}

tn_status quantized_path_order(quantized_path *p) {
    const tn_context *context = p->map.model->context;
    if (p->rounded_layers && !p->has_sensitivity)
        TRY(with_sensitivity(p, measure_sensitivity));
    double *distortions = region_alloc(&p->map.memory, p->map.edge_count, sizeof *distortions);
    tn_status status = distortions ? TN_OK : TN_ERROR_MEMORY;
    quantized_path_begin_pass(p);
    if (distortions) {
        refinement probing = p->progress;
        probing.options.samples = probed_samples(p, PROBE_EFFORT);
        estimate_distortions(distortions, p);
        status = distortions_measure(distortions, &p->map, p->request.judged, &probing);
    }
    TRY(group_agree(context, TOPIC_SCORE, status));
    TRY(group_broadcast(context, distortions, p->map.edge_count * sizeof *distortions));
    return path_new(&p->steps, &p->map, &p->options, distortions, p->chooses);
}

size_t quantized_path_best(const quantized_path *p, size_t fewest) {
    return p->chooses ? path_best(p->steps, fewest, price_of(p)) : fewest;
}

/* A plan keeps a rounded copy of any weight that is not on its grid. */
static void round_to_nearest(const edge *weight) {
    const tn_quantizer *q = quantizer_of(weight);
    parameter *p = weight->parameter;
    grid g = quantizer_grid(q);
    channel_indexer channels = quantizer_channels(q, &weight->shape);
    channels.positions = p->positions;
    channel_walk walk = {0, channels.run};
    float *values = parameter_edit(p);
    for (size_t i = 0; i < p->info.survivors; i++) {
        encoding e = quantizer_encoding(q, channel_walk_next(&walk, &channels, i));
        values[i] = decode(e, encode(&g, e, values[i]));
    }
}

static void round_tables(const tn_model *model) {
    FOR_EACH_NODE (n, model->graph)
        if (node_reads_table(n) && edge_is_quantized(n->inputs[0]) &&
            parameter_may_change(n->inputs[0]->parameter))
            round_to_nearest(n->inputs[0]);
}

static tn_status round_layer(const rounded_weight *r, tn_model *model) {
    const edge *weight = model->graph->edges.items[r->layer->view.stored->index];
    const tn_quantizer *q = quantizer_of(weight);
    for (; q && r; r = r->next)
        if (r->quantizer.bits == q->bits && quantizer_grid(&r->quantizer).highest == q->highest)
            return rounded_weight_apply(r, model);
    if (q)
        round_to_nearest(weight);
    return TN_OK;
}

tn_status quantized_path_apply(const quantized_path *p, size_t steps, tn_model *model) {
    TRY(steps ? path_apply(p->steps, steps, model) : TN_OK);
    for (size_t i = 0; i < p->map.layer_count; i++)
        TRY(p->rounded[i] ? round_layer(p->rounded[i], model) : TN_OK);
    if (!p->request.rounds_to_nearest)
        round_tables(model);
    /* A clone's edges have the same indices, which is all that a map's arrays go by. */
    graph_map map = p->map;
    map.model = model;
    return p->rounded_layers ? make_room_for_biases(&map) : TN_OK;
}
