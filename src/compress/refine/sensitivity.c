/* Sensitivity analysis: scores a model with the quantizers of one layer at a time, as AIMET's
 * QuantAnalyzer does. */
#include "base/memory.h"
#include "compress/refine/refinement.h"
#include "metrics/sqnr.h"
#include "model/quantizers.h"
#include "query/usage.h"
#include "train/objective.h"

enum {
    TOTALS = 4
};

typedef struct study {
    tn_sensitivity result; /* First, so that the study can be freed through it. */
    region memory;
} study;

typedef struct analyzer {
    study *study;
    refinement *r;
    tn_model *model; /* A clone, whose quantizers are turned on and off. */
    edge **edges;    /* Those whose quantizers were enabled. */
    const char **owners;
    bool *chosen;
    size_t count;
    objective goal;
    bool labelled;
    sqnr noise;
    activation_cache cache; /* Of what is ahead of the current layer. */
    /* Of the current pass. */
    collector *collector;
    bool recording, is_of_layer;
    tally total;
} analyzer;

/* NULL if there are several. */
static const edge *data_input(const node *n, const edge_usage *usage) {
    const edge *found = NULL;
    for (int i = 0; i < n->input_count; i++) {
        if (!n->inputs[i] || n->inputs[i] == found || !usage[n->inputs[i]->index].from_data)
            continue;
        if (found)
            return NULL;
        found = n->inputs[i];
    }
    return found;
}

/* Going back from a tensor: the first node with weights, or where branches join, or the input. */
static const char *owner_of(const edge *e, const edge_usage *usage) {
    const edge_usage *use = &usage[e->index];
    if (!use->from_data && use->consumer && use->consumer->outputs[0])
        e = use->consumer->outputs[0];
    for (; e->producer; e = data_input(e->producer, usage))
        if (node_weight(e->producer, usage) || !data_input(e->producer, usage))
            return e->producer->name;
    return e->name;
}

static void note_edge(analyzer *a, edge *e, const edge_usage *usage, bool *noted) {
    if (!edge_is_quantized(e) || noted[e->index])
        return;
    noted[e->index] = true;
    a->owners[a->count] = owner_of(e, usage);
    a->edges[a->count++] = e;
}

static tn_status find_quantizers(analyzer *a) {
    const graph *g = a->model->graph;
    region *memory = &a->study->memory;
    a->edges = region_alloc(memory, g->edges.count, sizeof *a->edges);
    a->owners = region_alloc(memory, g->edges.count, sizeof *a->owners);
    a->chosen = region_alloc(memory, g->edges.count, sizeof *a->chosen);
    edge_usage *usage = a->edges && a->owners && a->chosen ? graph_usage(g) : NULL;
    if (!usage)
        return TN_ERROR_MEMORY;
    FOR_EACH_NODE (n, g) {
        for (int i = 0; i < n->input_count; i++)
            note_edge(a, n->inputs[i], usage, a->chosen);
        for (int i = 0; i < n->output_count; i++)
            note_edge(a, n->outputs[i], usage, a->chosen);
    }
    mem_free(usage);
    return a->count ? TN_OK
                    : FAIL(TN_ERROR_MISMATCH, "%s has no quantizers to measure", a->model->label);
}

static tn_status compare(analyzer *a, const tn_tensor *scores, size_t samples) {
    if (scores->dtype != TN_FLOAT32)
        return FAIL(TN_ERROR_UNSUPPORTED, "%s: sensitivity needs a main output of floats, not %s",
                    a->model->label, tn_dtype_name(scores->dtype));
    if (a->recording)
        return sqnr_record(&a->noise, scores, samples);
    sqnr_compare(&a->noise, scores, samples);
    return TN_OK;
}

static tn_status begin_pass(analyzer *a, const tn_batch *batch) {
    a->labelled =
        tn_batch_get(batch, TN_TARGET) || tn_batch_get(batch, a->goal.terms[0].tensor->name);
    TRY(objective_settle(&a->goal, batch));
    size_t count;
    tap *taps = objective_taps(&a->goal, false, &count);
    activation_cache *cache = a->is_of_layer ? &a->cache : NULL;
    tn_status status =
        taps ? collector_new_cached(&a->collector, a->model, taps, count, cache) : TN_ERROR_MEMORY;
    mem_free(taps);
    return status;
}

static tn_status score_batch(sample_pass *pass, void *payload) {
    analyzer *a = payload;
    const tn_batch *batch = pass->batch;
    const tn_tensor *scores;
    TRY(a->collector ? TN_OK : begin_pass(a, batch));
    TRY(collector_run(&scores, a->collector, batch));
    TRY(compare(a, scores, batch_samples(a->model, batch)));
    if (a->labelled) {
        tally part;
        TRY(objective_compute(&a->goal, collector_plan(a->collector), batch, false, &part));
        tally_add(&a->total, &part);
    }
    return refinement_report_pass(a->r, pass);
}

static tn_status run_chosen(analyzer *a, bool inverted) {
    for (size_t i = 0; i < a->count; i++) {
        tn_quantizer q = *quantizer_of(a->edges[i]);
        q.enabled = a->chosen[i] != inverted;
        TRY(model_set_quantizer(a->model, a->edges[i], &q));
    }
    a->total = (tally){0};
    sample_pass pass = refinement_pass(a->r, a->model);
    tn_status status = pass_run(&pass, score_batch, a);
    collector_free(a->collector);
    a->collector = NULL;
    return status;
}

static tn_status measure(const tn_sensitivity_score **out, analyzer *a, const char *name,
                         bool inverted) {
    region *memory = &a->study->memory;
    tn_sensitivity_score *score = region_alloc(memory, 1, sizeof *score);
    const char **tensors = region_alloc(memory, a->count, sizeof *tensors);
    tn_metrics *metrics = region_alloc(memory, 1, sizeof *metrics);
    if (!score || !tensors || !metrics || !(score->name = region_copy_text(memory, name)))
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < a->count; i++)
        if (a->chosen[i] &&
            !(tensors[score->tensor_count++] = region_copy_text(memory, a->edges[i]->name)))
            return TN_ERROR_MEMORY;
    refinement_stage(a->r, 1 / (double)(a->study->result.layer_count + TOTALS), name);
    TRY(run_chosen(a, inverted));
    *metrics = tally_metrics(&a->total);
    score->tensors = tensors;
    score->metrics = a->labelled ? metrics : NULL;
    score->sqnr = sqnr_conclude(&a->noise);
    *out = score;
    return TN_OK;
}

static void choose_kinds(analyzer *a, bool weights, bool activations) {
    for (size_t i = 0; i < a->count; i++)
        a->chosen[i] = edge_is_initializer(a->edges[i]) ? weights : activations;
}

static bool begins_layer(const analyzer *a, size_t index) {
    for (size_t i = 0; i < index; i++)
        if (a->owners[i] == a->owners[index])
            return false;
    return true;
}

static void warn_of_rounded_weights(const analyzer *a) {
    bool has_weights = false;
    for (size_t i = 0; i < a->count; i++)
        has_weights |= edge_is_initializer(a->edges[i]);
    if (has_weights && isinf(a->study->result.weights->sqnr))
        context_log(a->model->context, TN_LOG_WARNING,
                    "the weights of %s lie on their grids already, so what rounding them lost "
                    "cannot be measured: quantize the float model with `round_to_nearest` first",
                    a->model->label);
}

static tn_status analyze(analyzer *a) {
    TRY(tn_model_clone(&a->model, a->r->model));
    TRY(objective_init(&a->goal, a->model, NULL));
    TRY(find_quantizers(a));
    tn_sensitivity *result = &a->study->result;
    for (size_t i = 0; i < a->count; i++)
        result->layer_count += begins_layer(a, i);
    const tn_sensitivity_score **layers =
        region_alloc(&a->study->memory, result->layer_count, sizeof *layers);
    const edge **changing = region_alloc(&a->study->memory, a->count, sizeof *changing);
    if (!layers || !changing)
        return TN_ERROR_MEMORY;
    result->layers = layers;

    const char *names[TOTALS] = {"float", "weights", "activations", "all"};
    const tn_sensitivity_score **totals[TOTALS] = {&result->none, &result->weights,
                                                   &result->activations, &result->all};
    for (int kinds = 0; kinds < TOTALS; kinds++) {
        a->recording = kinds == 0;
        choose_kinds(a, kinds & 1, kinds & 2);
        TRY(measure(totals[kinds], a, names[kinds], false));
    }
    warn_of_rounded_weights(a);
    a->is_of_layer = true;
    for (size_t first = 0; first < a->count; first++) {
        if (!begins_layer(a, first))
            continue;
        size_t count = 0;
        for (size_t i = 0; i < a->count; i++)
            if ((a->chosen[i] = a->owners[i] == a->owners[first]))
                changing[count++] = a->edges[i];
        TRY(activation_cache_begin_pass(&a->cache, a->model->graph, changing, count));
        TRY(measure(layers++, a, a->owners[first], a->r->options.leave_out));
    }
    return TN_OK;
}

void tn_sensitivity_free(tn_sensitivity *sensitivity) {
    if (!sensitivity)
        return;
    region_release(&((study *)sensitivity)->memory);
    mem_free(sensitivity);
}

tn_status tn_sensitivity_new(tn_sensitivity **out, const tn_model *model, tn_loader *loader,
                             const tn_refine_options *options) {
    REQUIRE_ARGUMENT(out);
    *out = NULL;
    REQUIRE_ARGUMENT(model);
    REQUIRE_ARGUMENT(loader);
    refinement r;
    TRY(refinement_begin(&r, model, loader, options));
    analyzer a = {.study = mem_alloc(1, sizeof *a.study),
                  .r = &r,
                  .cache.batches.most_bytes = r.options.memory_bytes};
    if (!a.study)
        return TN_ERROR_MEMORY;
    tn_status status = analyze(&a);
    objective_release(&a.goal);
    tn_model_free(a.model);
    sqnr_release(&a.noise);
    activation_cache_release(&a.cache);
    if (status == TN_OK)
        *out = &a.study->result;
    else
        tn_sensitivity_free(&a.study->result);
    return status;
}
