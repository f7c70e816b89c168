/* Cross-layer equalization and high-bias absorption (Nagel et al., 2019). A channel's scale moves
 * between two layers until its weights have like ranges in both, and the outputs stay the same. */
#include "compress/quantize/fold.h"
#include "compress/refine/layer_pair.h"

enum {
    FEWEST_SAMPLES = 32 /* Fewer say too little of the ranges that other data will have. */
};

typedef struct equalizer {
    tn_model *model;
    graph_map map;
    refinement r;
    layer_pair *pairs;
    size_t count, changed;
} equalizer;

static tn_status add_pair(equalizer *e, layer_pair c, bool measured) {
    size_t channels = (size_t)c.channels;
    c.factor = region_alloc(&e->map.memory, 3 * channels, sizeof *c.factor);
    if (!c.factor)
        return TN_ERROR_MEMORY;
    if (measured) {
        c.least = c.factor + channels;
        c.most = c.least + channels;
        for (size_t i = 0; i < channels; i++) {
            c.least[i] = INFINITY;
            c.most[i] = -INFINITY;
        }
    }
    e->pairs[e->count++] = c;
    return TN_OK;
}

static tn_status find_pairs(equalizer *e, bool measured) {
    const graph_map *map = &e->map;
    e->pairs = region_alloc(&e->map.memory, map->layer_count, sizeof *e->pairs);
    if (!e->pairs)
        return TN_ERROR_MEMORY;
    size_t capped = 0;
    for (size_t i = 0; i < map->layer_count; i++) {
        layer_pair c;
        if (!pair_find(map, &map->layers[i], &c) || matrix_is_clustered(c.from) ||
            matrix_is_clustered(c.to))
            continue;
        if (measured || c.ceiling == INFINITY)
            TRY(add_pair(e, c, measured));
        else
            capped++;
    }
    if (capped)
        context_log(e->model->context, TN_LOG_WARNING,
                    "%s: %zu of its layers end in ReLU6 or another Clip, and equalizing those "
                    "takes at least %d samples of data",
                    e->model->label, capped, FEWEST_SAMPLES);
    else if (!e->count)
        context_log(e->model->context, TN_LOG_WARNING,
                    "%s has nothing to equalize: no unclustered layer leads to just one other "
                    "through nothing but ReLU, pooling or padding",
                    e->model->label);
    return TN_OK;
}

static tn_status widen_ranges(sample_pass *pass, const tn_tensor *watched, void *payload) {
    const equalizer *e = payload;
    for (size_t i = 0; i < e->count; i++) {
        const layer_pair *c = &e->pairs[i];
        const float *x = watched[i].data, *end = x + tn_shape_count(&watched[i].shape);
        int64_t run = channel_run(&watched[i].shape, c->from->result_trailing);
        for (int64_t channel = 0; end - x >= run; x += run) {
            float least = c->least[channel], most = c->most[channel], poison = 0;
#pragma omp simd reduction(min : least) reduction(max : most) reduction(+ : poison)
            for (int64_t k = 0; k < run; k++) {
                least = MIN(least, x[k]);
                most = MAX(most, x[k]);
                poison += x[k] * 0;
            }
            if (isnan(poison))
                return FAIL(TN_ERROR_NUMERIC, "%s: the output of \"%s\" is not finite",
                            e->model->label, c->from->node->name);
            c->least[channel] = least;
            c->most[channel] = most;
            channel = channel + 1 < c->channels ? channel + 1 : 0;
        }
    }
    return refinement_report_pass(&e->r, pass);
}

static tn_status measure(equalizer *e) {
    tap *taps = region_alloc(&e->map.memory, e->count, sizeof *taps);
    if (!taps)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < e->count; i++)
        taps[i].edge = e->pairs[i].from->result;
    sample_pass pass = refinement_pass(&e->r, e->model);
    return collect_tensors(&pass, taps, e->count, widen_ranges, e);
}

/* In a branch that no sample takes, there is no range to go by. */
static void drop_unreached_pairs(equalizer *e) {
    size_t kept = 0;
    for (size_t i = 0; i < e->count; i++)
        if (e->pairs[i].least[0] <= e->pairs[i].most[0])
            e->pairs[kept++] = e->pairs[i];
    e->count = kept;
}

static void rescale(const layer_pair *c) {
    float *first = parameter_edit(c->from->weights), *second = parameter_edit(c->to->weights);
    float *bias = c->from->bias ? parameter_edit(c->from->bias) : NULL;
    for (size_t i = 0; i < c->from->weights->info.survivors; i++)
        first[i] /= c->factor[layer_place(c->from, i).output];
    for (size_t i = 0; i < c->to->weights->info.survivors; i++)
        second[i] *= c->factor[pair_channel(c, layer_place(c->to, i).input)];
    for (int64_t i = 0; bias && i < c->channels; i++)
        bias[i] /= c->factor[i];
}

/* What can be taken from a channel without bringing it near a kink. */
static float surplus(const layer_pair *c, int64_t channel) {
    if (!c->rectified)
        return (c->least[channel] + c->most[channel]) / 2;
    float margin = pair_margin(c, channel);
    return c->most[channel] + margin < c->ceiling ? fmaxf(c->least[channel] - margin, 0) : 0;
}

/* High-bias absorption: `to` adds what its weights would have made of the surplus. */
static tn_status absorb(equalizer *e, const layer_pair *c) {
    if (c->sees_zeros || !c->from->bias || !matrix_can_shift(c->to))
        return TN_OK;
    double *taken = region_alloc(&e->map.memory, (size_t)c->channels, sizeof *taken);
    double *given = region_alloc(&e->map.memory, (size_t)c->to->outputs, sizeof *given);
    if (!taken || !given)
        return TN_ERROR_MEMORY;
    bool any = false;
    for (int64_t i = 0; i < c->channels; i++) {
        float amount = surplus(c, i);
        c->least[i] -= amount;
        c->most[i] -= amount;
        taken[i] = -amount;
        any |= amount != 0;
    }
    if (!any)
        return TN_OK;
    const parameter *w = c->to->weights;
    for (size_t i = 0; i < w->info.survivors; i++) {
        matrix_place at = layer_place(c->to, i);
        given[at.output] -= w->values[i] * taken[pair_channel(c, at.input)];
    }
    TRY(matrix_shift(e->model, c->to, given));
    if (!c->to->bias) /* It has one now, which the next pair must rescale. */
        e->map.layers[c->to - e->map.layers].bias = c->to->node->inputs[2]->parameter;
    return matrix_shift(e->model, c->from, taken);
}

static size_t count_layers(const equalizer *e) {
    size_t layers = 2 * e->count;
    for (size_t i = 0; i < e->count; i++)
        for (size_t earlier = 0; earlier < i; earlier++)
            layers -= e->pairs[earlier].to == e->pairs[i].from;
    return layers;
}

static tn_status require_float(const tn_model *model) {
    const edge_list *edges = &model->graph->edges;
    for (size_t i = 0; i < edges->count; i++)
        if (edge_is_quantized(edges->items[i]))
            return FAIL(TN_ERROR_MISMATCH,
                        "%s: \"%s\" is quantized already, and its range would no longer fit: "
                        "equalize the float model",
                        model->label, edges->items[i]->name);
    return TN_OK;
}

static tn_status equalize(equalizer *e) {
    refinement *r = &e->r;
    bool measured = r->options.samples >= FEWEST_SAMPLES;
    TRY(require_float(e->model));
    TRY(map_open(&e->map, e->model, r->loader));
    TRY(fold_layers(&e->map, false));
    TRY(find_pairs(e, measured));
    refinement_stage(r, 0.9, NULL);
    if (measured && e->count) {
        TRY(measure(e));
        drop_unreached_pairs(e);
    }
    for (size_t i = 0; measured && i < e->count; i++)
        TRY(absorb(e, &e->pairs[i]));
    TRY(balance_pairs(e->pairs, e->count, &e->map.memory));
    for (size_t i = 0; i < e->count; i++)
        rescale(&e->pairs[i]);
    e->changed = count_layers(e);
    refinement_stage(r, 1, NULL);
    return refinement_report(r, 1);
}

tn_status tn_model_equalize(tn_model *model, tn_loader *loader, const tn_refine_options *options,
                            size_t *layers) {
    REQUIRE_ARGUMENT(model);
    equalizer e = {.model = model};
    TRY(refinement_begin(&e.r, model, loader, options));
    tn_status status = equalize(&e);
    if (layers)
        *layers = e.changed;
    map_close(&e.map);
    return status;
}
