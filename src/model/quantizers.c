#include "model/quantizers.h"

#include "base/options.h"

static const tn_quantizer DEFAULTS = {
    .size = sizeof DEFAULTS, .enabled = true, .bits = 8, .channels = 1};

void tn_quantizer_init(tn_quantizer *settings, size_t size) {
    options_write_defaults(settings, size, &DEFAULTS, sizeof DEFAULTS);
}

size_t tn_model_quantizer_count(const tn_model *model) {
    size_t count = 0;
    for (size_t i = 0; model && i < model->graph->edges.count; i++)
        count += model->graph->edges.items[i]->quantizer != NULL;
    return count;
}

const tn_quantizer *tn_model_quantizer(const tn_model *model, size_t index) {
    for (size_t i = 0; model && i < model->graph->edges.count; i++)
        if (model->graph->edges.items[i]->quantizer && index-- == 0)
            return quantizer_of(model->graph->edges.items[i]);
    return NULL;
}

const tn_quantizer *tn_model_find_quantizer(const tn_model *model, const char *tensor) {
    return model && tensor ? quantizer_of(graph_find_edge(model->graph, tensor)) : NULL;
}

/* Plans and trainers hold pointers to parameters. */
static void parameters_changed(tn_model *model) {
    model->revision++;
    model->graph->quantizer_version++;
}

static void drop_range(tn_model *model, parameter **p) {
    if (!*p)
        return;
    store_remove(&model->store, *p);
    *p = NULL;
    parameters_changed(model);
}

void model_drop_ranges(tn_model *model, edge *e) {
    if (!e->quantizer)
        return;
    drop_range(model, &e->quantizer->width);
    drop_range(model, &e->quantizer->zero);
}

static const char *unused_name(tn_model *model, const edge *e, const char *suffix) {
    region *memory = &model->graph->memory;
    const char *name = region_format(memory, "%s.%s", e->name, suffix);
    while (name && (store_find(&model->store, name) || graph_find_edge(model->graph, name)))
        name = region_format(memory, "%s_", name);
    return name;
}

/* Gives `*p` the values times `factor`, or drops it if they are NULL. */
static tn_status set_range(tn_model *model, const edge *e, parameter **p, const char *suffix,
                           const float *values, float factor) {
    size_t channels = e->quantizer->settings.channels;
    if (*p && (!values || (*p)->info.count != channels))
        drop_range(model, p);
    if (!values)
        return TN_OK;
    if (!*p) {
        const char *layer = e->producer ? e->producer->name : e->name;
        tn_parameter_info info = {.name = unused_name(model, e, suffix),
                                  .layer = e->parameter ? e->parameter->info.layer : layer,
                                  .module = e->parameter ? e->parameter->info.module : NULL,
                                  .kind = TN_PARAMETER_RANGE,
                                  .shape = SHAPE((int64_t)channels)};
        if (!info.name)
            return TN_ERROR_MEMORY;
        TRY(store_add(p, &model->store, &info, values));
        parameters_changed(model);
    }
    float *range = parameter_edit(*p);
    for (size_t c = 0; c < channels; c++)
        range[c] = values[c] * factor;
    return TN_OK;
}

/* A range that ends at zero, as after a Relu, keeps doing so. */
static bool spans_zero(const quantizer *own) {
    const tn_quantizer *q = &own->settings;
    for (size_t c = 0; q->symmetry == TN_ASYMMETRIC && c < q->channels; c++)
        if ((q->zero_point[c] > q->lowest && q->zero_point[c] < q->highest) ||
            own->real_zero_point[c] != (float)q->zero_point[c])
            return true;
    return false;
}

static tn_status renew_ranges(tn_model *model, const edge *e) {
    quantizer *own = e->quantizer;
    bool learned = own->settings.range == TN_RANGE_LEARNED;
    float levels = ldexpf(1, own->settings.bits);
    TRY(set_range(model, e, &own->width, "range_width", learned ? own->scale : NULL, levels));
    return set_range(model, e, &own->zero, "range_zero",
                     learned && spans_zero(own) ? own->real_zero_point : NULL, 1 / levels);
}

tn_status model_set_quantizer(tn_model *model, edge *e, const tn_quantizer *q) {
    if (!q) {
        model_drop_ranges(model, e);
        e->quantizer = NULL;
        model->graph->quantizer_version++;
        return TN_OK;
    }
    TRY(quantizer_check(e, q));
    TRY(quantizer_attach(model->graph, e, q));
    return renew_ranges(model, e);
}

void model_remove_quantizers(tn_model *model) {
    const edge_list *edges = &model->graph->edges;
    for (size_t i = 0; i < edges->count; i++)
        if (edges->items[i]->quantizer)
            (void)model_set_quantizer(model, edges->items[i], NULL); /* Removing cannot fail. */
}

tn_status model_adopt_ranges(tn_model *model) {
    for (size_t i = 0; i < model->graph->edges.count; i++) {
        const edge *e = model->graph->edges.items[i];
        if (!e->quantizer)
            continue;
        if (e->quantizer->settings.range == TN_RANGE_TRACKED && !e->parameter)
            e->quantizer->settings.range = TN_RANGE_FIXED;
        TRY(renew_ranges(model, e));
    }
    return TN_OK;
}

bool zeros_come_from_rounding(const tn_model *model, const parameter *p) {
    const edge *e = graph_find_edge(model->graph, p->info.name);
    if (!edge_is_quantized(e) || p->positions)
        return false;
    const tn_quantizer *q = quantizer_of(e);
    channel_indexer map = quantizer_channels(q, &e->shape);
    channel_walk walk = {0, map.run};
    size_t at_distance[3] = {0};
    for (size_t i = 0; i < p->info.count; i++) {
        float steps = rintf(fabsf(p->values[i]) / q->scale[channel_walk_next(&walk, &map, i)]);
        if (p->values[i] == 0 || (steps >= 1 && steps <= 2))
            at_distance[(int)steps]++;
    }
    /* Each other distance has two sides, and a few weights say nothing about a slope. */
    return at_distance[0] <= 2 * at_distance[1] || at_distance[1] > 2 * at_distance[2] + 8;
}

tn_status tn_model_set_quantizer(tn_model *model, const char *tensor,
                                 const tn_quantizer *settings) {
    REQUIRE_ARGUMENT(model);
    REQUIRE_ARGUMENT(tensor);
    edge *e = graph_find_edge(model->graph, tensor);
    if (!e)
        return FAIL(TN_ERROR_MISMATCH, "%s has no tensor \"%s\"", model->label, tensor);
    tn_quantizer whole = DEFAULTS;
    TRY(options_read(&whole, sizeof whole, settings, "tn_quantizer"));
    return model_set_quantizer(model, e, settings ? &whole : NULL);
}

static tn_status copy_range(tn_model *model, const edge *e, parameter **to, const char *suffix,
                            const parameter *from) {
    TRY(set_range(model, e, to, suffix, from ? from->values : NULL, 1));
    if (from && *to)
        (*to)->info.frozen = from->info.frozen;
    return TN_OK;
}

tn_status model_copy_quantizers(tn_model *to, const tn_model *from) {
    for (size_t i = 0; i < from->graph->edges.count; i++) {
        const edge *source = from->graph->edges.items[i];
        edge *e = source->quantizer ? graph_find_edge(to->graph, source->name) : NULL;
        if (!e)
            continue;
        const quantizer *q = source->quantizer;
        TRY(quantizer_attach(to->graph, e, &q->settings));
        TRY(copy_range(to, e, &e->quantizer->width, "range_width", q->width));
        TRY(copy_range(to, e, &e->quantizer->zero, "range_zero", q->zero));
    }
    return TN_OK;
}
