/* Post-training quantization: folds batch norm, places the quantizers and calibrates them. */
#include "compress/quantize/quantize.h"

#include "base/memory.h"
#include "base/options.h"
#include "compress/quantize/config.h"
#include "compress/quantize/encodings.h"
#include "compress/quantize/fold.h"
#include "compress/quantize/simplify.h"
#include "compress/quantize/site.h"
#include "model/quantizers.h"

enum {
    FEWEST_BITS = 2,
    USUAL_BITS = 8,
    MOST_BITS = 16
};

static const tn_calibration_options calibration_defaults = {
    .size = sizeof calibration_defaults, .percentile = 99.99, .samples = USUAL_CALIBRATION_SAMPLES};
static const tn_quantize_options defaults = {.size = sizeof defaults};

void tn_calibration_options_init(tn_calibration_options *options, size_t size) {
    options_write_defaults(options, size, &calibration_defaults, sizeof calibration_defaults);
}

void tn_quantize_options_init(tn_quantize_options *options, size_t size) {
    options_write_defaults(options, size, &defaults, sizeof defaults);
}

static tn_status read_calibration(tn_calibration_options *out,
                                  const tn_calibration_options *given) {
    *out = calibration_defaults;
    TRY(options_read(out, sizeof *out, given, "tn_calibration_options"));
    if ((unsigned)out->scheme > TN_SCHEME_PERCENTILE)
        return FAIL(TN_ERROR_ARGUMENT, "the scheme %d is unknown", (int)out->scheme);
    if (!(out->percentile > 50 && out->percentile <= 100))
        return FAIL(TN_ERROR_ARGUMENT, "the percentile must be above 50 and at most 100, not %g",
                    out->percentile);
    return TN_OK;
}

static tn_status check_bits(int bits, const char *what) {
    if (!bits || bits == TN_STAY_FLOAT || (bits >= FEWEST_BITS && bits <= MOST_BITS))
        return TN_OK;
    return FAIL(TN_ERROR_ARGUMENT, "%s take %d to %d bits, or %d to stay float, not %d", what,
                FEWEST_BITS, MOST_BITS, TN_STAY_FLOAT, bits);
}

static bool overrides_activations(const tn_quantize_options *options) {
    for (size_t i = 0; i < options->override_count; i++)
        if (options->overrides[i].activation_bits)
            return true;
    return false;
}

static tn_status check_forms(const tn_quantize_options *o) {
    if ((unsigned)o->activations > TN_ACTIVATIONS_FLOAT)
        return FAIL(TN_ERROR_ARGUMENT, "the kind of activations %d is unknown",
                    (int)o->activations);
    bool is_dynamic = o->activations == TN_ACTIVATIONS_DYNAMIC;
    if (o->config && (is_dynamic || o->block_size))
        return FAIL(TN_ERROR_ARGUMENT,
                    "a configuration has no dynamic activations and no blocks: leave one out");
    if (o->block_size && (is_dynamic || o->per_tensor))
        return FAIL(TN_ERROR_ARGUMENT, "weights in blocks do not go with %s: leave one out",
                    is_dynamic ? "dynamic activations" : "one scale for each tensor");
    if (!is_dynamic && o->activations != TN_ACTIVATIONS_FLOAT)
        return TN_OK;
    if (overrides_activations(o) ||
        (o->activation_bits && o->activation_bits != (is_dynamic ? USUAL_BITS : TN_STAY_FLOAT)))
        return FAIL(TN_ERROR_ARGUMENT, "%s activations take no other bits: only static ones do",
                    is_dynamic ? "dynamic" : "float");
    if (is_dynamic && o->weight_bits > USUAL_BITS)
        return FAIL(TN_ERROR_ARGUMENT, "dynamic activations need weights of at most 8 bits, not %d",
                    o->weight_bits);
    return TN_OK;
}

/* A width, a way to find ranges and AIMET's files all speak of static activations. */
static tn_activations activations_asked_for(const tn_quantize_options *o) {
    if (o->activations != TN_ACTIVATIONS_AUTO)
        return o->activations;
    if (o->config || o->keep_batch_norm || overrides_activations(o))
        return TN_ACTIVATIONS_STATIC;
    if (o->activation_bits == TN_STAY_FLOAT)
        return TN_ACTIVATIONS_FLOAT;
    return o->activation_bits || o->learn_ranges || o->calibration->scheme != TN_SCHEME_AUTO
               ? TN_ACTIVATIONS_STATIC
               : TN_ACTIVATIONS_AUTO;
}

static tn_status check_options(const tn_quantize_options *options) {
    TRY(check_bits(options->weight_bits, "weights"));
    TRY(check_bits(options->activation_bits, "activations"));
    if (options->config && (options->per_tensor || options->full_range))
        return FAIL(TN_ERROR_ARGUMENT, "`per_tensor` and `full_range` do not go with a `config`");
    for (size_t i = 0; i < options->override_count; i++) {
        REQUIRE_ARGUMENT(options->overrides && options->overrides[i].glob);
        TRY(check_bits(options->overrides[i].weight_bits, "weights"));
        TRY(check_bits(options->overrides[i].activation_bits, "activations"));
    }
    return check_forms(options);
}

tn_status quantize_options_read(tn_quantize_options *out, tn_calibration_options *calibration,
                                const tn_quantize_options *given) {
    *out = defaults;
    TRY(options_read(out, sizeof *out, given, "tn_quantize_options"));
    TRY(read_calibration(calibration, out->calibration));
    out->calibration = calibration;
    if (out->load_encodings) {
        out->activations = TN_ACTIVATIONS_STATIC;
        return TN_OK;
    }
    TRY(check_options(out));
    out->activations = activations_asked_for(out);
    out->weight_bits = out->weight_bits ? out->weight_bits : USUAL_BITS;
    if (out->activations == TN_ACTIVATIONS_FLOAT)
        out->activation_bits = TN_STAY_FLOAT;
    if (out->activations == TN_ACTIVATIONS_STATIC && !out->activation_bits)
        out->activation_bits = USUAL_BITS;
    return TN_OK;
}

static tn_status calibrate(const site *sites, const graph_map *map, tn_loader *loader,
                           const tn_calibration_options *options,
                           const refinement *before_rounding) {
    static const char *const names[] = {[TN_SCHEME_AUTO] = "post_training_tf_enhanced",
                                        [TN_SCHEME_MIN_MAX] = "min_max",
                                        [TN_SCHEME_TF_ENHANCED] = "post_training_tf_enhanced",
                                        [TN_SCHEME_PERCENTILE] = "post_training_percentile"};
    TRY(calibrate_sites(sites, map, loader, options, before_rounding));
    return graph_set_metadata(map->model->graph, SCHEME_KEY, names[options->scheme]);
}

/* A configuration speaks of the user's own graph, which therefore stays unless it has to change. */
static tn_status prepare_graph(graph_map *map, const json_t *config, bool keep_batch_norm) {
    TRY(settle_weights(map));
    bool folds = !config || config_has_pass(config, "MatmulAdd") || has_batch_norm_to_fold(map);
    return folds ? fold_layers(map, keep_batch_norm) : TN_OK;
}

static bool has_clusters(const tn_model *model) {
    for (size_t i = 0; i < model->store.count; i++)
        if (model->store.items[i]->info.clusters)
            return true;
    return false;
}

/* Clustered weights are quantized before folding, which leaves all channels the same integers. */
static tn_status place_and_calibrate(graph_map *map, tn_loader *loader, const json_t *config,
                                     const tn_quantize_options *options,
                                     const refinement *before_rounding) {
    bool folds_last =
        !config && !options->per_tensor && !options->keep_batch_norm && has_clusters(map->model);
    TRY(prepare_graph(map, config, options->keep_batch_norm || folds_last));
    if (!config)
        TRY(respell_operators(map));
    TRY(check_overrides(map, options));
    site *sites = region_alloc(&map->memory, map->edge_count, sizeof *sites);
    if (!sites)
        return TN_ERROR_MEMORY;
    if (config)
        place_by_config(sites, map, options, config);
    else
        TRY(place_for_runtime(sites, map, options));
    TRY(calibrate(sites, map, loader, options->calibration, before_rounding));
    return folds_last ? fold_layers(map, false) : TN_OK;
}

tn_status model_quantize(tn_model *model, tn_loader *loader, const tn_quantize_options *options,
                         const refinement *before_rounding) {
    json_t *config = NULL;
    TRY(options->config && !options->load_encodings ? config_load(&config, options->config)
                                                    : TN_OK);
    graph_map map;
    tn_status status = map_open(&map, model, loader);
    if (status == TN_OK) {
        model_remove_quantizers(model);
        status = options->load_encodings
                     ? encodings_apply(&map, loader, options)
                     : place_and_calibrate(&map, loader, config, options, before_rounding);
    }
    map_close(&map);
    json_decref(config);
    return status;
}

tn_status tn_model_quantize(tn_model *model, tn_loader *loader,
                            const tn_quantize_options *options) {
    REQUIRE_ARGUMENT(model);
    tn_quantize_options asked = defaults, chosen;
    tn_calibration_options calibration;
    TRY(options_read(&asked, sizeof asked, options, "tn_quantize_options"));
    if (asked.activations == TN_ACTIVATIONS_AUTO && !asked.block_size)
        asked.activations = TN_ACTIVATIONS_STATIC;
    TRY(quantize_options_read(&chosen, &calibration, &asked));
    return model_quantize(model, loader, &chosen, NULL);
}

static tn_status recalibrate(graph_map *map, tn_loader *loader,
                             const tn_calibration_options *options) {
    site *sites = region_alloc(&map->memory, map->edge_count, sizeof *sites);
    if (!sites)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < map->edge_count; i++) {
        const edge *e = map->model->graph->edges.items[i];
        const tn_quantizer *q = edge_is_quantized(e) ? quantizer_of(e) : NULL;
        bool measurable = q && (edge_is_initializer(e) || (loader && q->channels == 1));
        if (measurable && q->range != TN_RANGE_TRACKED && q->range != TN_RANGE_DYNAMIC)
            sites[i].settings = *q;
    }
    return calibrate(sites, map, loader, options, NULL);
}

tn_status tn_model_calibrate(tn_model *model, tn_loader *loader,
                             const tn_calibration_options *options) {
    REQUIRE_ARGUMENT(model);
    tn_calibration_options chosen;
    TRY(read_calibration(&chosen, options));
    graph_map map;
    tn_status status = map_open(&map, model, loader);
    if (status == TN_OK)
        status = recalibrate(&map, loader, &chosen);
    map_close(&map);
    return status;
}
