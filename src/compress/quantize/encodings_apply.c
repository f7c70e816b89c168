/* Gives a model the quantizers of an AIMET .encodings file. Folding batch norm keeps a weight's
 * name, so the file does not say whether it describes the model before or after. It is tried on
 * both, and the weights' ranges tell. */
#include <limits.h>

#include "base/memory.h"
#include "compress/quantize/encodings.h"
#include "compress/quantize/fold.h"
#include "compress/quantize/simplify.h"
#include "compress/quantize/site.h"
#include "model/quantizers.h"

/* Of a mean logarithm: less than this is no evidence. */
static const double CLEAR_DIFFERENCE = 1e-3;

typedef struct trial {
    const graph_map *map;
    bool learn_ranges;
    double misfit; /* Between the weights' ranges and their encodings. */
} trial;

/* Along which a layer's output channels lie in its weight, or -1. */
static int layer_axis(const graph_map *map, const edge *weight) {
    weight_layer l;
    int axis = map_layer(&l, map, map->usage[weight->index].consumer) && l.output_axis >= 0
                   ? map_shape(map, weight)->rank - 1
                   : -1;
    while (axis >= 0 && axis_below(weight, axis, l.weight) != l.output_axis)
        axis--;
    return axis;
}

static tn_status find_axis(const graph_map *map, const edge *e, tn_quantizer *q) {
    const tn_shape *shape = map_shape(map, e);
    int axis = q->axis == INT_MIN ? layer_axis(map, e) : q->axis + (q->axis < 0 ? shape->rank : 0);
    for (int other = 0; q->axis == INT_MIN && axis < 0 && other < shape->rank; other++)
        axis = (size_t)shape->dims[other] == q->channels ? other : axis;
    if (axis < 0 || axis >= shape->rank || (size_t)shape->dims[axis] != q->channels)
        return FAIL(TN_ERROR_MISMATCH,
                    "has %zu scales, which do not fit the channels of \"%s\", %s", q->channels,
                    e->name, shape_text(shape).text);
    q->axis = axis;
    return TN_OK;
}

static tn_status add_misfit(trial *t, const parameter *p, const tn_quantizer *q) {
    float *spanning = mem_alloc(q->channels, 2 * sizeof *spanning);
    if (!spanning)
        return TN_ERROR_MEMORY;
    grid g = quantizer_grid(q);
    channel_indexer map = map_channels(&p->info.shape, q->axis, q->channels);
    map.positions = p->positions;
    span_channels(&g, &map, p->values, p->info.survivors, spanning, spanning + q->channels);
    for (size_t c = 0; c < q->channels; c++)
        t->misfit += fabs(log((double)spanning[c] / q->scale[c])) / (double)q->channels;
    mem_free(spanning);
    return TN_OK;
}

static tn_status hang(const char *tensor, const tn_quantizer *given, void *payload) {
    trial *t = payload;
    tn_model *model = t->map->model;
    edge *e = graph_find_edge(model->graph, tensor);
    if (!e)
        return FAIL(TN_ERROR_MISMATCH, "%s has no tensor \"%s\"", model->label, tensor);
    if (!given)
        return TN_OK;
    if (!map_is_float(t->map, e))
        return FAIL(TN_ERROR_MISMATCH, "\"%s\" is not a float tensor", tensor);
    tn_quantizer q = *given;
    q.range = range_for(t->map, e, t->learn_ranges);
    if (q.channels > 1)
        TRY(find_axis(t->map, e, &q));
    TRY(model_set_quantizer(model, e, &q));
    bool is_weight = e->parameter && e->parameter->info.kind == TN_PARAMETER_WEIGHT;
    return is_weight ? add_misfit(t, e->parameter, &q) : TN_OK;
}

/* An infinite misfit, with the reason as the last error, if the file does not apply. */
static tn_status try_on_copy(double *misfit, const tn_model *model, tn_loader *loader, json_t *file,
                             bool folded) {
    tn_model *copy;
    TRY(tn_model_clone(&copy, model));
    graph_map map;
    trial t = {&map};
    tn_status status = map_open(&map, copy, loader);
    if (status == TN_OK && folded)
        status = fold_layers(&map, false);
    if (status == TN_OK)
        status = encodings_visit(file, hang, &t);
    *misfit = status == TN_OK ? t.misfit : INFINITY;
    map_close(&map);
    tn_model_free(copy);
    return status == TN_ERROR_MISMATCH ? TN_OK : status;
}

static tn_status apply(graph_map *map, tn_loader *loader, json_t *file,
                       const tn_quantize_options *options) {
    double before, after;
    TRY(try_on_copy(&after, map->model, loader, file, true));
    TRY(try_on_copy(&before, map->model, loader, file, false));
    if (isinf(before) && isinf(after))
        return TN_ERROR_MISMATCH;
    trial t = {map, options->learn_ranges};
    if (before < after - CLEAR_DIFFERENCE) {
        TRY(encodings_visit(file, hang, &t));
        bool folds = !options->keep_batch_norm && has_batch_norm_to_fold(map);
        return folds ? fold_layers(map, false) : TN_OK;
    }
    if (options->keep_batch_norm && has_batch_norm_to_fold(map))
        context_log(map->model->context, TN_LOG_WARNING,
                    "%s describes folded weights, so batch norm is folded",
                    options->load_encodings);
    TRY(fold_layers(map, false));
    return encodings_visit(file, hang, &t);
}

tn_status encodings_apply(graph_map *map, tn_loader *loader, const tn_quantize_options *options) {
    json_t *file;
    TRY(cursor_load(&file, options->load_encodings));
    tn_status status = apply(map, loader, file, options);
    json_decref(file);
    return status == TN_OK ? respell_operators(map)
                           : FAIL_WITHIN(status, "%s", options->load_encodings);
}
