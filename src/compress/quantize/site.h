/* Quantizers that have a place and a grid, but no range yet. */
#ifndef COMPRESS_QUANTIZE_SITE_H
#define COMPRESS_QUANTIZE_SITE_H

#include <jansson.h>

#include <thinnet/quantize.h>

#include "compress/quantize/tail.h"
#include "compress/refine/refinement.h"

/* They come in arrays by edge index, which start zeroed. */
typedef struct site {
    tn_quantizer settings; /* Unless it is enabled, the edge gets no quantizer. */
    bool is_weight;
    bool may_be_unsigned; /* If it is symmetric, and no value is negative. */
    const edge *tied_to;  /* An activation whose range it shares, or NULL. */
    bool has_least, has_most;
    float least, most; /* Ends of the range that are given rather than measured. */
    /* For place_by_config(): it is within a tail, or the output of a node in a supergroup. */
    bool in_tail, is_grouped;
} site;

/* The widths that the options give a node. */
tn_layer_bits bits_of_node(const graph_map *map, const tn_quantize_options *options, node *n);

/* As grid_source(), among the sites of activations. */
const edge *site_source(const site *sites, const edge *e);

/* Enables the site behind one of the node's constant operands. With `per_channel`, a weight that
 * the node's layer reads directly gets a scale for each output channel. */
site *place_weight(site *sites, const graph_map *map, node *n, int input, bool per_channel);

/* Both fill the sites, with the options' widths. */
tn_status place_for_runtime(site *sites, const graph_map *map, const tn_quantize_options *options);
void place_by_config(site *sites, const graph_map *map, const tn_quantize_options *options,
                     const json_t *config);

/* A model input's range does not learn: its data never changes, and its gradient would cost the
 * first layer a backward pass that nothing else needs. */
tn_range range_for(const graph_map *map, const edge *e, bool learn_ranges);

/* Fails if an override matches no node. */
tn_status check_overrides(const graph_map *map, const tn_quantize_options *options);
/* Gives outputs the widths of the overrides, and disables the sites that are to stay float. */
void apply_overrides(site *sites, const graph_map *map, const tn_quantize_options *options);

/* Finds the range of each site and hangs its quantizer. For `before_rounding`, see
 * model_quantize(). */
tn_status calibrate_sites(const site *sites, const graph_map *map, tn_loader *loader,
                          const tn_calibration_options *options, const refinement *before_rounding);
/* Part of that: raises the scales of weights whose bias would not fit into its integers. */
tn_status make_room_for_biases(const graph_map *map);

#endif
