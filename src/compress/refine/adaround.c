/* AdaRound (Nagel et al., 2020): learns for each weight whether it rounds up or down. Each layer
 * learns from patches drawn evenly from all samples and pixels, so its steps cost the same whatever
 * the size of the images.
 *
 * A layer reads what the quantized model gives it, and so makes up for the errors before it. That
 * takes a pass over the data for each layer. Where those would cost more than the learning, a pass
 * also serves the next few layers, which read the float model's activations. */
#include "base/memory.h"
#include "base/random.h"
#include "compress/refine/layer_pair.h"
#include "compress/refine/rounding.h"
#include "model/quantizers.h"
#include "query/recurrent_layers.h"

enum {
    FEWEST_PATCHES = 16384, /* If the data has as many, and the memory allows. */
    PATCHES_PER_COLUMN = 4,
    /* An iteration's time, in multiply-adds for each weight: two products and the update. */
    ITERATION_WORK = 4 * PATCH_BATCH
};

typedef struct layer_job {
    rounding_problem problem;
    size_t capacity, drawn;   /* In patches. */
    uint64_t available, seen; /* Output pixels in all the samples, and in those so far. */
    uint64_t key;
    double pass_work; /* Multiply-adds, for all samples, up to and with this layer. */
    bool is_reached;
} layer_job;

typedef struct rounder {
    refinement *r;
    tn_model *model, *twin;
    graph_map map;
    layer_job *jobs;
    size_t count, done;
    /* The jobs of the current pass are [done, end). */
    size_t end;
    collector *quantized_inputs, *float_inputs;
    activation_cache quantized_cache, float_cache;
} rounder;

/* Of a patch, with its float twin if it has one, and its targets. */
static size_t patch_bytes(const weight_layer *l, bool with_twin) {
    return ((with_twin ? 2 : 1) * patch_size(l) + (size_t)l->outputs) * sizeof(float);
}

static tn_status find_jobs(rounder *a) {
    const graph_map *map = &a->map;
    const tn_refine_options *options = &a->r->options;
    a->jobs = mem_alloc(map->layer_count, sizeof *a->jobs);
    if (!a->jobs)
        return TN_ERROR_MEMORY;
    double work = 0;
    for (const weight_layer *l = map->layers; l < map->layers + map->layer_count; l++) {
        uint64_t pixels = (uint64_t)l->rows * options->samples;
        work += (double)pixels * (double)l->weights->info.count;
        if (!matrix_quantizer(a->model, l) || matrix_is_clustered(l) || layer_is_recurrent(l))
            continue;
        size_t wanted = MAX(FEWEST_PATCHES, PATCHES_PER_COLUMN * (size_t)l->columns);
        size_t fitting = MAX(options->memory_bytes / patch_bytes(l, true), PATCH_BATCH);
        a->jobs[a->count] = (layer_job){.problem = {l, layer_activation(map, l)},
                                        .capacity = MIN(MIN(wanted, fitting), pixels),
                                        .available = pixels,
                                        .key = random_bits(options->seed, a->count),
                                        .pass_work = work};
        a->count++;
    }
    return TN_OK;
}

static double learning_work(const rounder *a, const layer_job *job) {
    return (double)a->r->options.iterations * ITERATION_WORK *
           (double)job->problem.layer->weights->info.count;
}

static double pass_work(const rounder *a, size_t first, size_t end) {
    return a->jobs[first].pass_work + a->jobs[end - 1].pass_work;
}

static size_t layers_per_pass(const rounder *a) {
    double passes = 0, learning = 0;
    for (size_t i = 0; i < a->count; i++) {
        passes += pass_work(a, i, i + 1);
        learning += learning_work(a, &a->jobs[i]);
    }
    return (size_t)fmin(ceil(passes / learning), (double)a->count);
}

static size_t pass_bytes(const rounder *a, size_t first, size_t end) {
    size_t bytes = 0;
    for (size_t i = first; i < end; i++)
        bytes += a->jobs[i].capacity * patch_bytes(a->jobs[i].problem.layer, i == first);
    return bytes;
}

static size_t end_of_pass(const rounder *a, size_t first, size_t most) {
    size_t end = first + 1;
    while (end < MIN(a->count, first + most) &&
           pass_bytes(a, first, end + 1) <= a->r->options.memory_bytes)
        end++;
    return end;
}

/* One output pixel from each of `capacity` equal stretches. */
static uint64_t pixel_to_take(const layer_job *job, size_t patch) {
    uint64_t length = job->available / job->capacity, longer = job->available % job->capacity;
    uint64_t first = patch * length + MIN(patch, longer);
    return first + random_below(~job->key, patch, length + (patch < longer));
}

/* `quantized` may be NULL. Samples that have another number of rows than the layer's table, as
 * sentences do, keep their share of the patches, but give no row twice. */
static void take_patches(layer_job *job, size_t samples, const tn_tensor *exact,
                         const tn_tensor *quantized) {
    rounding_problem *p = &job->problem;
    window room;
    const weight_layer sized = layer_for_input(p->layer, &exact->shape, &room), *l = &sized;
    uint64_t rows = layer_row_count(l, &exact->shape), expected = samples * (uint64_t)l->rows;
    uint64_t first = job->seen;
    job->seen += expected;
    job->is_reached |= rows > 0;
    int64_t last = -1;
    for (; job->drawn < job->capacity && pixel_to_take(job, job->drawn) < job->seen; job->drawn++) {
        int64_t row = (int64_t)((pixel_to_take(job, job->drawn) - first) * rows / expected);
        if (row == last || !rows)
            continue;
        layer_copy_row(l, exact, last = row, p->float_patches + p->count * patch_size(l));
        if (quantized)
            layer_copy_row(l, quantized, row, p->patches + p->count * patch_size(l));
        p->count++;
    }
}

static tn_status take_batch(sample_pass *pass, void *payload) {
    rounder *a = payload;
    const tn_tensor *exact, *quantized;
    TRY(collector_run(&exact, a->float_inputs, pass->batch));
    TRY(collector_run(&quantized, a->quantized_inputs, pass->batch));
    for (size_t i = 0; i < a->end - a->done; i++)
        take_patches(&a->jobs[a->done + i], batch_samples(a->model, pass->batch), &exact[i],
                     i ? NULL : quantized);
    return refinement_report_pass(a->r, pass);
}

static tn_status make_room(layer_job *job, bool with_twin) {
    rounding_problem *p = &job->problem;
    size_t count = job->capacity * patch_size(p->layer);
    p->float_patches = mem_alloc_aligned(count, (with_twin ? 2 : 1) * sizeof(float));
    if (!p->float_patches)
        return TN_ERROR_MEMORY;
    p->patches = p->float_patches + (with_twin ? count : 0);
    return TN_OK;
}

/* The next pass can start at the first layer of this one, as nothing ahead of that will change. */
static tn_status watch_from(collector **out, activation_cache *cache, const tn_model *model,
                            const weight_layer *first, const tap *taps, size_t count) {
    const edge *weight = graph_find_edge(model->graph, first->weights->info.name);
    TRY(activation_cache_begin_pass(cache, model->graph, &weight, 1));
    return collector_new_cached(out, model, taps, count, cache);
}

static tn_status watch_inputs(rounder *a, tap *taps) {
    for (size_t i = a->done; i < a->end; i++) {
        taps[i - a->done].edge = a->jobs[i].problem.layer->input;
        TRY(make_room(&a->jobs[i], i == a->done));
    }
    const weight_layer *l = a->jobs[a->done].problem.layer;
    TRY(watch_from(&a->float_inputs, &a->float_cache, a->twin, l, taps, a->end - a->done));
    tap first = {.edge = graph_find_edge(a->model->graph, taps[0].edge->name)};
    return watch_from(&a->quantized_inputs, &a->quantized_cache, a->model, l, &first, 1);
}

static tn_status collect(rounder *a) {
    tap *taps = mem_alloc(a->end - a->done, sizeof *taps);
    tn_status status = taps ? watch_inputs(a, taps) : TN_ERROR_MEMORY;
    sample_pass pass = refinement_pass(a->r, a->model);
    if (status == TN_OK)
        status = pass_run(&pass, take_batch, a);
    mem_free(taps);
    collector_free(a->float_inputs);
    collector_free(a->quantized_inputs);
    a->float_inputs = a->quantized_inputs = NULL;
    return status;
}

static tn_status round_layer(rounder *a, layer_job *job) {
    const weight_layer *l = job->problem.layer;
    if (!job->is_reached) /* In a branch that no sample takes. */
        return TN_OK;
    if (!job->problem.count)
        return FAIL(TN_ERROR_MISMATCH, "too few samples could be read for \"%s\"", l->node->name);
    edge *e = graph_find_edge(a->model->graph, l->weights->info.name);
    tn_quantizer q = *quantizer_of(e);
    TRY(rounding_solve(&job->problem, &q, a->r, job->key, e->parameter));
    mem_free(job->problem.float_patches);
    job->problem.float_patches = NULL;
    if (q.range != TN_RANGE_TRACKED)
        return TN_OK;
    q.range = TN_RANGE_FIXED;
    return model_set_quantizer(a->model, e, &q);
}

static tn_status round_all(rounder *a) {
    size_t most = layers_per_pass(a);
    double total = 0;
    size_t memory = a->r->options.memory_bytes, spare = memory;
    for (size_t first = 0, end; first < a->count; first = end) {
        end = end_of_pass(a, first, most);
        total += pass_work(a, first, end);
        spare = MIN(spare, memory - MIN(pass_bytes(a, first, end), memory));
    }
    a->float_cache.batches.most_bytes = a->quantized_cache.batches.most_bytes = spare / 2;
    for (size_t i = 0; i < a->count; i++)
        total += learning_work(a, &a->jobs[i]);
    for (; a->done < a->count; a->done++) {
        layer_job *job = &a->jobs[a->done];
        const char *name = job->problem.layer->node->name;
        if (a->done == a->end) {
            a->end = end_of_pass(a, a->done, most);
            refinement_stage(a->r, pass_work(a, a->done, a->end) / total, name);
            TRY(collect(a));
        }
        refinement_stage(a->r, learning_work(a, job) / total, name);
        TRY(round_layer(a, job));
    }
    return TN_OK;
}

static void tell_of_the_rest(const rounder *a) {
    size_t quantized = 0;
    const edge_list *edges = &a->model->graph->edges;
    for (size_t i = 0; i < edges->count; i++) {
        const edge *e = edges->items[i];
        quantized += edge_is_quantized(e) && e->parameter && parameter_is_prunable(e->parameter);
    }
    if (!quantized)
        context_log(a->model->context, TN_LOG_WARNING, "%s has no quantized weights to round",
                    a->model->label);
    else if (quantized > a->count)
        context_log(a->model->context, TN_LOG_NOTE,
                    "%s: %zu of %zu quantized weight tensors are clustered, shared or not a "
                    "layer's matrix, and round to nearest",
                    a->model->label, quantized - a->count, quantized);
}

static tn_status adaround(rounder *a) {
    TRY(float_twin_new(&a->twin, a->model));
    TRY(map_open(&a->map, a->twin, a->r->loader));
    TRY(find_jobs(a));
    tell_of_the_rest(a);
    if (a->count)
        TRY(round_all(a));
    refinement_stage(a->r, 1, NULL);
    return refinement_report(a->r, 1);
}

tn_status tn_model_adaround(tn_model *model, tn_loader *loader, const tn_refine_options *options,
                            size_t *layers) {
    REQUIRE_ARGUMENT(model);
    REQUIRE_ARGUMENT(loader);
    refinement r;
    TRY(refinement_begin(&r, model, loader, options));
    rounder a = {.r = &r, .model = model};
    tn_status status = adaround(&a);
    for (size_t i = 0; i < a.count; i++)
        mem_free(a.jobs[i].problem.float_patches);
    mem_free(a.jobs);
    activation_cache_release(&a.float_cache);
    activation_cache_release(&a.quantized_cache);
    map_close(&a.map);
    tn_model_free(a.twin);
    if (layers)
        *layers = a.done;
    return status;
}
