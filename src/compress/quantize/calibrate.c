/* Calibration: finds the range of each quantizer, from the weights or from the activations of some
 * samples. Weights that go to the nearest integer are quantized first, so that activations are
 * measured as they will be. */
#include "base/checked.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "collect/collector.h"
#include "compress/quantize/site.h"
#include "compress/quantize/tf_enhanced.h"
#include "graph/dtype.h"
#include "solve/round_scales.h"

enum {
    MOST_CLIPPED_WEIGHT_BITS = 6,
    /* All measured tensors of a pass exist at once, so a batch is cut to about this much. */
    TAP_BYTES = 16 << 20
};

/* What has been seen of the activations that share one range. */
typedef struct observer {
    const site *site;
    tn_scheme scheme;
    size_t first_tap, tap_count;
    bool is_reached; /* Not so in a branch that no sample takes, which then stays float. */
    histogram seen;  /* Only its extremes for TN_SCHEME_MIN_MAX. */
} observer;

typedef struct calibrator {
    const site *sites;
    const graph_map *map;
    tn_model *model;
    const tn_calibration_options *options;
    const refinement *before_rounding;
    region memory;
    tap *taps;
    observer *observers;
    size_t tap_count, observer_count;
    const tn_tensor *tensors; /* For each tap, of the last batch. */
} calibrator;

static tn_scheme scheme_of(const calibrator *c, const edge *e) {
    const site *s = &c->sites[e->index];
    tn_scheme scheme = c->options->scheme;
    if (scheme == TN_SCHEME_AUTO) {
        bool clips = map_from_data(c->map, e) ? c->map->usage[e->index].before_layer
                                              : s->settings.bits <= MOST_CLIPPED_WEIGHT_BITS;
        scheme = clips ? TN_SCHEME_TF_ENHANCED : TN_SCHEME_MIN_MAX;
    }
    bool is_weight = !map_from_data(c->map, e);
    return s->has_most || (is_weight && scheme == TN_SCHEME_PERCENTILE) ? TN_SCHEME_MIN_MAX
                                                                        : scheme;
}

static tn_quantizer settings_for(const site *s, float least) {
    tn_quantizer q = s->settings;
    if (s->may_be_unsigned && q.symmetry == TN_SYMMETRIC && least >= 0)
        q.symmetry = TN_SYMMETRIC_UNSIGNED;
    return q;
}

static encoding encode_values(const calibrator *c, const grid *g, tn_scheme scheme, const float *x,
                              size_t count) {
    if (scheme == TN_SCHEME_TF_ENHANCED)
        return search_values(g, x, count, c->options->scheme == scheme);
    extremes span = {0};
    extremes_add(&span, x, count);
    return encoding_of_range(g, span.least, span.most);
}

/* Puts each channel's elements together, leaving out pruned ones. `ends` starts zeroed. */
static void sort_by_channel(const channel_indexer *map, const float *x, size_t count, float *sorted,
                            size_t *ends, size_t room) {
    for (size_t i = 0, run_end = 0, channel = 0; i < count; i++) {
        size_t at = map->positions ? map->positions[i] : i;
        if (at >= run_end) {
            bool is_next = at == run_end && at > 0;
            channel =
                is_next ? (channel + 1 < map->channels ? channel + 1 : 0) : channel_of(map, i);
            run_end = is_next ? at + map->run : (at / map->run + 1) * map->run;
        }
        sorted[channel * room + ends[channel]++] = x[i];
    }
}

typedef struct channel_search {
    const calibrator *calibrator;
    grid grid;
    tn_scheme scheme;
    const float *sorted;
    const size_t *ends;
    size_t room;
    float *scale;
    int32_t *zero_point;
} channel_search;

static void encode_channel(void *payload, size_t channel, int part) {
    (void)part;
    const channel_search *s = payload;
    encoding found = encode_values(s->calibrator, &s->grid, s->scheme,
                                   s->sorted + channel * s->room, s->ends[channel]);
    s->scale[channel] = found.scale;
    s->zero_point[channel] = found.zero_point;
}

static tn_status encode_initializer(calibrator *c, edge *e, region *scratch) {
    const parameter *p = e->parameter;
    const float *values = p ? p->values : e->data;
    size_t all = tn_shape_count(&e->shape), count = p ? p->info.survivors : all;
    extremes span = {0};
    if (c->sites[e->index].may_be_unsigned)
        extremes_add(&span, values, count);
    tn_quantizer q = settings_for(&c->sites[e->index], span.least);
    float *sorted = region_alloc(scratch, all, sizeof *sorted);
    size_t *ends = region_alloc(scratch, q.channels, sizeof *ends), room = all / q.channels;
    float *scale = region_alloc(scratch, q.channels, sizeof *scale);
    int32_t *zero_point = region_alloc(scratch, q.channels, sizeof *zero_point);
    if (!sorted || !ends || !scale || !zero_point)
        return TN_ERROR_MEMORY;
    channel_indexer map = map_channels(&e->shape, q.axis, q.channels);
    map.positions = p ? p->positions : NULL;
    sort_by_channel(&map, values, count, sorted, ends, room);
    channel_search search = {c,     quantizer_grid(&q), scheme_of(c, e), sorted, ends, room,
                             scale, zero_point};
    parallel_for_each(c->model->context->threads, q.channels, encode_channel, &search);
    q.scale = scale;
    q.zero_point = zero_point;
    return model_set_quantizer(c->model, e, &q);
}

/* AIMET's schemes know no blocks, and would be slow on the many short rows of a table. */
static bool gets_clip_search(const calibrator *c, const edge *e) {
    const tn_quantizer *q = &c->sites[e->index].settings;
    return q->block_size || (c->options->scheme == TN_SCHEME_AUTO && q->channels > 1 &&
                             e->parameter && e->parameter->info.kind == TN_PARAMETER_EMBEDDING);
}

static tn_status encode_initializers(calibrator *c) {
    for (size_t i = 0; i < c->map->edge_count; i++) {
        edge *e = c->model->graph->edges.items[i];
        if (!c->sites[i].settings.enabled || !edge_is_initializer(e))
            continue;
        if (gets_clip_search(c, e)) {
            TRY(hang_with_searched_scales(c->model, e, &c->sites[i].settings,
                                          scheme_of(c, e) == TN_SCHEME_TF_ENHANCED));
            continue;
        }
        region scratch = {0};
        tn_status status = encode_initializer(c, e, &scratch);
        region_release(&scratch);
        TRY(status);
    }
    return TN_OK;
}

static bool is_observed(const calibrator *c, const edge *e) {
    const tn_quantizer *q = &c->sites[e->index].settings;
    return q->enabled && q->range != TN_RANGE_DYNAMIC && !edge_is_initializer(e);
}

static tn_status list_observers(calibrator *c) {
    const edge_list *edges = &c->model->graph->edges;
    size_t count = 0;
    bool any_tied = false;
    for (size_t i = 0; i < edges->count; i++) {
        count += is_observed(c, edges->items[i]);
        any_tied = any_tied || c->sites[i].tied_to;
    }
    c->taps = region_alloc(&c->memory, count, sizeof *c->taps);
    c->observers = region_alloc(&c->memory, count, sizeof *c->observers);
    if (!c->taps || !c->observers)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < edges->count; i++) {
        const edge *leader = edges->items[i];
        if (!is_observed(c, leader) || c->sites[i].tied_to)
            continue;
        observer *o = &c->observers[c->observer_count++];
        o->site = &c->sites[i];
        o->scheme = scheme_of(c, leader);
        o->seen.samples = c->options->scheme == TN_SCHEME_AUTO;
        o->first_tap = c->tap_count;
        c->taps[c->tap_count++] = (tap){.edge = leader, .any_order = true};
        for (size_t k = 0; any_tied && k < edges->count; k++)
            if (c->sites[k].tied_to == leader && is_observed(c, edges->items[k]))
                c->taps[c->tap_count++] = (tap){.edge = edges->items[k], .any_order = true};
        o->tap_count = c->tap_count - o->first_tap;
    }
    return TN_OK;
}

static void observe_one(void *payload, size_t index, int part) {
    (void)part;
    const calibrator *c = payload;
    observer *o = &c->observers[index];
    for (size_t k = 0; k < o->tap_count; k++) {
        const tn_tensor *x = &c->tensors[o->first_tap + k];
        o->is_reached |= tn_shape_count(&x->shape) > 0;
        if (o->scheme == TN_SCHEME_MIN_MAX)
            extremes_add(&o->seen.span, x->data, tn_shape_count(&x->shape));
        else
            histogram_add(&o->seen, x->data, tn_shape_count(&x->shape));
    }
}

static tn_status observe(sample_pass *pass, const tn_tensor *tensors, void *payload) {
    calibrator *c = payload;
    c->tensors = tensors;
    parallel_for_each(c->model->context->threads, c->observer_count, observe_one, c);
    if (!pass || !c->before_rounding)
        return TN_OK;
    size_t all = MIN(pass->most_samples ? pass->most_samples : SIZE_MAX,
                     tn_loader_sample_count(pass->loader));
    return refinement_report(c->before_rounding, fmin((double)pass->seen / (double)all, 1));
}

/* A power of two, which divides the usual batches evenly. */
static size_t samples_at_once(const calibrator *c) {
    size_t bytes = 1, samples = 1;
    for (size_t i = 0; i < c->tap_count; i++)
        bytes += tensor_bytes(&c->map->tensors[c->taps[i].edge->index]);
    bytes = bytes / MAX(batch_samples(c->model, c->map->inputs), 1) + 1;
    while (2 * samples * bytes <= TAP_BYTES)
        samples *= 2;
    return samples;
}

/* Weights that the graph computes are seen without data. */
static tn_status observe_constants(calibrator *c) {
    collector *run;
    const tn_tensor *tensors;
    TRY(collector_new(&run, c->model, c->taps, c->tap_count));
    tn_status status = collector_run(&tensors, run, c->map->inputs);
    if (status == TN_OK)
        status = observe(NULL, tensors, c);
    collector_free(run);
    return status;
}

static tn_status observe_all(calibrator *c, tn_loader *loader) {
    sample_pass pass = {c->model, loader, c->options->samples, samples_at_once(c)};
    for (size_t i = 0; i < c->tap_count; i++)
        if (map_from_data(c->map, c->taps[i].edge))
            return loader ? collect_tensors(&pass, c->taps, c->tap_count, observe, c)
                          : FAIL(TN_ERROR_ARGUMENT, "calibrating activations needs data");
    return observe_constants(c);
}

/* A term of a sum that a ReLU reads makes no difference below minus the other term's most. */
static float least_that_counts(const calibrator *c, const observer *o) {
    const edge *e = c->taps[o->first_tap].edge;
    const node *sum = map_sole_reader(c->map, e);
    if (c->options->scheme != TN_SCHEME_AUTO || o->tap_count > 1 || !node_is(sum, "Add") ||
        !node_is(map_sole_reader(c->map, sum->outputs[0]), "Relu"))
        return -INFINITY;
    const edge *term = site_source(c->sites, sum->inputs[sum->inputs[0] == e]);
    for (const observer *other = c->observers; other < c->observers + c->observer_count; other++)
        if (term && other != o && other->site == &c->sites[term->index])
            return -other->seen.span.most;
    return -INFINITY;
}

static tn_status encode_observer(calibrator *c, observer *o) {
    extremes *span = &o->seen.span;
    if (o->scheme == TN_SCHEME_PERCENTILE)
        *span = histogram_trim(&o->seen, 1 - c->options->percentile / 100);
    span->least =
        o->site->has_least ? fminf(o->site->least, 0) : fmaxf(span->least, least_that_counts(c, o));
    span->most = o->site->has_most ? fmaxf(o->site->most, 0) : span->most;
    tn_quantizer q = settings_for(o->site, span->least);
    grid g = quantizer_grid(&q);
    encoding found = o->scheme == TN_SCHEME_TF_ENHANCED
                         ? search_histogram(&g, &o->seen, c->options->scheme == o->scheme)
                         : encoding_of_range(&g, span->least, span->most);
    q.scale = &found.scale;
    q.zero_point = &found.zero_point;
    for (size_t k = 0; k < o->tap_count; k++) {
        edge *e = c->model->graph->edges.items[c->taps[o->first_tap + k].edge->index];
        TRY(model_set_quantizer(c->model, e, &q));
    }
    return TN_OK;
}

static tn_status calibrate_activations(calibrator *c, tn_loader *loader) {
    TRY(list_observers(c));
    if (!c->tap_count)
        return TN_OK;
    for (size_t i = 0; i < c->tap_count; i++)
        if (c->taps[i].edge->quantizer)
            c->taps[i].edge->quantizer->settings.enabled = false;
    tn_status status = observe_all(c, loader);
    for (size_t i = 0; i < c->tap_count; i++)
        if (c->taps[i].edge->quantizer)
            c->taps[i].edge->quantizer->settings.enabled = true;
    TRY(status);
    for (size_t i = 0; i < c->observer_count; i++)
        if (c->observers[i].is_reached)
            TRY(encode_observer(c, &c->observers[i]));
    return TN_OK;
}

/* A channel of tiny weights needs a coarser step, or its bias would overflow. */
static tn_status make_room_for_bias(tn_model *model, const weight_layer *l, region *scratch) {
    const edge *bias = node_input(l->node, 2), *input = grid_source(l->node->inputs[0]);
    if (!bias || !bias->parameter || bias->parameter->info.survivors != (size_t)l->outputs ||
        !input || !edge_is_quantized(l->weight))
        return TN_OK;
    tn_quantizer q = *quantizer_of(l->weight);
    if (q.block_size || q.range == TN_RANGE_TRACKED)
        return TN_OK;
    float *scale = region_copy(scratch, q.scale, q.channels, sizeof *scale);
    if (!scale)
        return TN_ERROR_MEMORY;
    double input_scale = quantizer_of(input)->scale[0];
    bool raised = false;
    for (size_t k = 0; k < (size_t)l->outputs; k++) {
        float least = (float)(fabsf(bias->parameter->values[k]) / input_scale / LARGEST_BIAS);
        float *own = &scale[q.channels == (size_t)l->outputs ? k : 0];
        if (least > *own && isfinite(least)) {
            *own = least;
            raised = true;
        }
    }
    q.scale = scale;
    return raised ? model_set_quantizer(model, l->weight, &q) : TN_OK;
}

tn_status make_room_for_biases(const graph_map *map) {
    region scratch = {0};
    tn_status status = TN_OK;
    FOR_EACH_NODE (n, map->model->graph) {
        weight_layer l;
        if (status == TN_OK && map_runtime_layer(&l, map, n))
            status = make_room_for_bias(map->model, &l, &scratch);
    }
    region_release(&scratch);
    return status;
}

static tn_status calibrate(calibrator *c, tn_loader *loader) {
    TRY(c->before_rounding ? TN_OK : encode_initializers(c));
    TRY(calibrate_activations(c, loader));
    TRY(c->before_rounding ? encode_initializers(c) : TN_OK);
    for (size_t i = 0; i < c->map->edge_count; i++)
        if (c->sites[i].settings.enabled && c->sites[i].settings.range == TN_RANGE_DYNAMIC)
            TRY(model_set_quantizer(c->model, c->model->graph->edges.items[i],
                                    &c->sites[i].settings));
    return make_room_for_biases(c->map);
}

tn_status calibrate_sites(const site *sites, const graph_map *map, tn_loader *loader,
                          const tn_calibration_options *options,
                          const refinement *before_rounding) {
    calibrator c = {sites, map, map->model, options, before_rounding};
    tn_status status = calibrate(&c, loader);
    region_release(&c.memory);
    return status == TN_OK ? TN_OK : FAIL_WITHIN(status, "%s", map->model->label);
}
