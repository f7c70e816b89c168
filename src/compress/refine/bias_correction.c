/* Empirical bias correction (Nagel et al., 2019). Rounding turns W into W + D, which moves a
 * layer's mean output by D * mean(x). The mean of what each weight multiplies is measured on the
 * float model, padding included, in one pass. */
#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "base/memory.h"
#include "compress/refine/matrix.h"

typedef struct input_sums {
    const weight_layer *layer;
    double *of; /* By tap and channel. */
    size_t rows;
} input_sums;

typedef struct bias_corrector {
    tn_model *twin;
    graph_map map;
    const refinement *r;
    tap *taps; /* This and the next have `count` items, in the map's memory. */
    input_sums *sums;
    size_t count;
} bias_corrector;

/* `l` fits the input. `pixels` is by channel and pixel, and arrives zeroed. */
static void add_input(input_sums *sums, const weight_layer *l, const tn_tensor *input,
                      double *pixels) {
    /* A dense layer has `run` rows side by side if other axes follow its channels. */
    size_t run = (size_t)(channel_run(&input->shape, l->input_trailing) / l->pixels_in);
    size_t size = (size_t)(l->inputs * l->pixels_in), images = tn_shape_count(&input->shape) / size;
    for (size_t image = 0; image < images; image++) {
        const float *first = (const float *)input->data + image / run * size * run + image % run;
        for (size_t k = 0; k < size; k++)
            pixels[k] += first[k * run];
    }
    for (int64_t offset = 0; offset < l->taps; offset++)
        for (int64_t pixel = 0; pixel < l->pixels_out; pixel++) {
            int64_t source = layer_source(l, pixel, offset);
            for (int64_t c = 0; source >= 0 && c < l->inputs; c++)
                sums->of[offset * l->inputs + c] += pixels[c * l->pixels_in + source];
        }
    sums->rows += layer_row_count(l, &input->shape);
}

static tn_status add_batch(sample_pass *pass, const tn_tensor *inputs, void *payload) {
    bias_corrector *c = payload;
    for (size_t i = 0; i < c->count; i++) {
        window room;
        weight_layer l = layer_for_input(c->sums[i].layer, &inputs[i].shape, &room);
        if (!layer_row_count(&l, &inputs[i].shape))
            continue;
        double *pixels = mem_alloc((size_t)(l.inputs * l.pixels_in), sizeof *pixels);
        if (!pixels)
            return TN_ERROR_MEMORY;
        add_input(&c->sums[i], &l, &inputs[i], pixels);
        mem_free(pixels);
    }
    return refinement_report_pass(c->r, pass);
}

static tn_status choose_layers(bias_corrector *c, const tn_model *model) {
    graph_map *map = &c->map;
    c->taps = region_alloc(&map->memory, map->layer_count, sizeof *c->taps);
    c->sums = region_alloc(&map->memory, map->layer_count, sizeof *c->sums);
    if (!c->taps || !c->sums)
        return TN_ERROR_MEMORY;
    for (const weight_layer *l = map->layers; l < map->layers + map->layer_count; l++) {
        if (!matrix_quantizer(model, l) || !matrix_can_shift(l))
            continue;
        double *of = region_alloc(&map->memory, (size_t)(l->taps * l->inputs), sizeof *of);
        if (!of)
            return TN_ERROR_MEMORY;
        c->taps[c->count].edge = l->input;
        c->sums[c->count++] = (input_sums){l, of};
    }
    return TN_OK;
}

static tn_status correct_layer(tn_model *model, const input_sums *sums, region *scratch) {
    const weight_layer *l = sums->layer;
    double *amounts = region_alloc(scratch, (size_t)l->outputs, sizeof *amounts);
    if (!amounts)
        return TN_ERROR_MEMORY;
    double share = 1 / (double)MAX(sums->rows, 1);
    const tn_quantizer *q = matrix_quantizer(model, l);
    grid g = quantizer_grid(q);
    for (size_t i = 0; i < l->weights->info.survivors; i++) {
        matrix_place at = layer_place(l, i);
        encoding e = matrix_encoding(l, q, i);
        float w = l->weights->values[i];
        amounts[at.output] +=
            (w - decode(e, encode(&g, e, w))) * share * sums->of[at.tap * l->inputs + at.input];
    }
    for (int64_t output = 0; output < l->outputs; output++)
        if (!isfinite(amounts[output]))
            return FAIL(TN_ERROR_NUMERIC, "%s: the input or weights of \"%s\" are not finite",
                        model->label, l->node->name);
    return matrix_shift(model, l, amounts);
}

static tn_status measure(bias_corrector *c, const refinement *r) {
    TRY(float_twin_new(&c->twin, r->model));
    TRY(map_open(&c->map, c->twin, r->loader));
    TRY(choose_layers(c, r->model));
    c->r = r;
    sample_pass pass = refinement_pass(r, c->twin);
    return c->count ? collect_tensors(&pass, c->taps, c->count, add_batch, c) : TN_OK;
}

/* All at once, since each edit of the graph takes time in proportion to the whole. */
static tn_status add_missing_biases(const bias_corrector *c, tn_model *model) {
    bool any = false;
    for (const input_sums *sums = c->sums; sums < c->sums + c->count; sums++)
        if (!matrix_bias(model, sums->layer)) {
            TRY(matrix_add_bias(model, sums->layer));
            any = true;
        }
    return any ? model_graph_changed(model) : TN_OK;
}

static tn_status correct_all(const bias_corrector *c, tn_model *model, size_t *changed) {
    TRY(add_missing_biases(c, model));
    for (const input_sums *sums = c->sums; sums < c->sums + c->count; sums++) {
        region scratch = {0};
        tn_status status = correct_layer(model, sums, &scratch);
        region_release(&scratch);
        TRY(status);
        ++*changed;
    }
    return TN_OK;
}

tn_status tn_model_correct_biases(tn_model *model, tn_loader *loader,
                                  const tn_refine_options *options, size_t *layers) {
    REQUIRE_ARGUMENT(model);
    REQUIRE_ARGUMENT(loader);
    refinement r;
    TRY(refinement_begin(&r, model, loader, options));
    refinement_stage(&r, 1, NULL);
    bias_corrector c = {0};
    size_t changed = 0;
    tn_status status = measure(&c, &r);
    if (status == TN_OK)
        status = correct_all(&c, model, &changed);
    map_close(&c.map);
    tn_model_free(c.twin);
    if (status == TN_OK && !changed)
        context_log(
            model->context, TN_LOG_WARNING,
            "%s has no bias to correct: no layer has quantized weights and a bias of its own",
            model->label);
    if (layers)
        *layers = changed;
    return status;
}
