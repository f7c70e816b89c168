/* Post-training quantization: folds batch norm, places the quantizers and calibrates them. */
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
    .size = sizeof calibration_defaults, .percentile = 99.99, .samples = 512};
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
    if (bits == TN_STAY_FLOAT || (bits >= FEWEST_BITS && bits <= MOST_BITS))
        return TN_OK;
    return FAIL(TN_ERROR_ARGUMENT, "%s take %d to %d bits, or %d to stay float, not %d", what,
                FEWEST_BITS, MOST_BITS, TN_STAY_FLOAT, bits);
}

static tn_status check_options(const tn_quantize_options *options) {
    TRY(check_bits(options->weight_bits, "weights"));
    TRY(check_bits(options->activation_bits, "activations"));
    if (options->config && (options->per_tensor || options->full_range))
        return FAIL(TN_ERROR_ARGUMENT, "`per_tensor` and `full_range` do not go with a `config`");
    for (size_t i = 0; i < options->override_count; i++) {
        REQUIRE_ARGUMENT(options->overrides && options->overrides[i].glob);
        if (options->overrides[i].weight_bits)
            TRY(check_bits(options->overrides[i].weight_bits, "weights"));
        if (options->overrides[i].activation_bits)
            TRY(check_bits(options->overrides[i].activation_bits, "activations"));
    }
    return TN_OK;
}

static tn_status calibrate(const site *sites, const graph_map *map, tn_loader *loader,
                           const tn_calibration_options *options) {
    static const char *const names[] = {[TN_SCHEME_AUTO] = "post_training_tf_enhanced",
                                        [TN_SCHEME_MIN_MAX] = "min_max",
                                        [TN_SCHEME_TF_ENHANCED] = "post_training_tf_enhanced",
                                        [TN_SCHEME_PERCENTILE] = "post_training_percentile"};
    TRY(calibrate_sites(sites, map, loader, options));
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
                                     const tn_quantize_options *options) {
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
    TRY(calibrate(sites, map, loader, options->calibration));
    return folds_last ? fold_layers(map, false) : TN_OK;
}

static tn_status quantize(tn_model *model, tn_loader *loader, const json_t *config,
                          const tn_quantize_options *options) {
    graph_map map;
    tn_status status = map_open(&map, model, loader);
    if (status == TN_OK) {
        model_remove_quantizers(model);
        status = options->load_encodings ? encodings_apply(&map, loader, options)
                                         : place_and_calibrate(&map, loader, config, options);
    }
    map_close(&map);
    return status;
}

tn_status tn_model_quantize(tn_model *model, tn_loader *loader,
                            const tn_quantize_options *options) {
    REQUIRE_ARGUMENT(model);
    tn_quantize_options chosen = defaults;
    tn_calibration_options calibration;
    TRY(options_read(&chosen, sizeof chosen, options, "tn_quantize_options"));
    TRY(read_calibration(&calibration, chosen.calibration));
    chosen.calibration = &calibration;
    if (chosen.load_encodings)
        return quantize(model, loader, NULL, &chosen);
    chosen.weight_bits = chosen.weight_bits ? chosen.weight_bits : USUAL_BITS;
    chosen.activation_bits = chosen.activation_bits ? chosen.activation_bits : USUAL_BITS;
    TRY(check_options(&chosen));
    json_t *config = NULL;
    tn_status status = chosen.config ? config_load(&config, chosen.config) : TN_OK;
    if (status == TN_OK)
        status = quantize(model, loader, config, &chosen);
    json_decref(config);
    return status;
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
        if (measurable && q->range != TN_RANGE_TRACKED)
            sites[i].settings = *q;
    }
    return calibrate(sites, map, loader, options);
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
