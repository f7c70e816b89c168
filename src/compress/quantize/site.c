#include "compress/quantize/site.h"

#include "base/plain_text.h"
#include "model/modules.h"

static bool node_matches(const graph_map *map, const node *n, const char *glob) {
    bool matches = glob_matches(glob, n->name) || glob_matches(glob, n->op_type) ||
                   (node_first_output(n) && glob_matches(glob, n->outputs[0]->name));
    for (int i = 0; i < n->input_count && !matches; i++) {
        const edge *origin = n->inputs[i] ? map->usage[n->inputs[i]->index].origin : NULL;
        const tn_parameter_info *p = origin && origin->parameter ? &origin->parameter->info : NULL;
        matches =
            p && (glob_matches(glob, p->name) || (p->module && glob_matches(glob, p->module)));
    }
    return matches;
}

tn_layer_bits bits_of_node(const graph_map *map, const tn_quantize_options *options, node *n) {
    tn_layer_bits bits = {0};
    for (size_t i = 0; i < options->override_count; i++) {
        const tn_layer_bits *override = &options->overrides[i];
        if (!node_matches(map, n, override->glob))
            continue;
        if (override->weight_bits)
            bits.weight_bits = override->weight_bits;
        if (override->activation_bits)
            bits.activation_bits = override->activation_bits;
    }
    return bits;
}

tn_status check_overrides(const graph_map *map, const tn_quantize_options *options) {
    for (size_t i = 0; i < options->override_count; i++) {
        const char *glob = options->overrides[i].glob, *example = "Conv";
        bool found = false;
        FOR_EACH_NODE_REVERSED (n, map->model->graph) {
            found = found || node_matches(map, n, glob);
            example = node_is_product(n) ? n->name : example;
        }
        if (!found)
            return FAIL(TN_ERROR_ARGUMENT,
                        "\"%s\" matches no layer, weight or operator of %s, whose layers have "
                        "names like \"%s\"",
                        glob, map->model->label, readable_name(map->model, example));
    }
    return TN_OK;
}

const edge *site_source(const site *sites, const edge *e) {
    while (e && !sites[e->index].settings.enabled)
        e = kept_from(e);
    const site *s = e ? &sites[e->index] : NULL;
    return s && !s->is_weight && s->settings.range != TN_RANGE_DYNAMIC ? e : NULL;
}

site *place_weight(site *sites, const graph_map *map, node *n, int input, bool per_channel) {
    const edge *weight = map->usage[n->inputs[input]->index].origin;
    if (!map_is_float(map, weight))
        weight = n->inputs[input];
    site *s = &sites[weight->index];
    weight_layer l = {0};
    per_channel = per_channel && input == 1 && edge_is_initializer(weight) &&
                  map_runtime_layer(&l, map, n) && l.weight == weight &&
                  layer_channel_axis(&l) >= 0;
    int axis = MAX(l.output_axis, 0);
    bool disagrees = s->is_weight && (s->settings.channels == 1 || s->settings.axis != axis ||
                                      s->settings.block_size);
    s->settings.block_size = 0;
    s->settings.channels = per_channel && !disagrees ? (size_t)l.outputs : 1;
    s->settings.axis = axis;
    s->settings.enabled = s->is_weight = true;
    return s;
}

/* The site that a node's result reaches before any other arithmetic, or NULL. */
static site *output_site(site *sites, const graph_map *map, node *n) {
    for (const edge *e = layer_result(map, n); e; e = passed_on(map, e))
        if (sites[e->index].settings.enabled)
            return &sites[e->index];
    return NULL;
}

tn_range range_for(const graph_map *map, const edge *e, bool learn_ranges) {
    bool is_input = !e->producer && map_from_data(map, e);
    return learn_ranges && !is_input ? TN_RANGE_LEARNED : TN_RANGE_FIXED;
}

void apply_overrides(site *sites, const graph_map *map, const tn_quantize_options *options) {
    FOR_EACH_NODE (n, map->model->graph) {
        tn_layer_bits bits = bits_of_node(map, options, n);
        site *output = bits.activation_bits ? output_site(sites, map, n) : NULL;
        if (output && !output->is_weight) {
            output->settings.bits = bits.activation_bits;
            output->tied_to = NULL;
        }
        for (int i = 0; bits.weight_bits && i < n->input_count; i++) {
            site *s = n->inputs[i] ? &sites[map->usage[n->inputs[i]->index].origin->index] : NULL;
            if (s && s->is_weight)
                s->settings.bits = bits.weight_bits;
        }
    }
    for (site *s = sites; s < sites + map->edge_count; s++) {
        s->settings.enabled = s->settings.enabled && s->settings.bits != TN_STAY_FLOAT;
        if (!s->settings.block_size)
            s->settings.range =
                range_for(map, map->model->graph->edges.items[s - sites], options->learn_ranges);
        if (s->tied_to && sites[s->tied_to->index].settings.bits != s->settings.bits)
            s->tied_to = NULL;
    }
}
