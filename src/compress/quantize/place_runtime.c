/* Places quantizers in the default way: where an integer kernel needs one, and nowhere else. */
#include "backend/codebook.h"
#include "compress/quantize/site.h"

typedef struct placer {
    site *sites;
    const graph_map *map;
    const tn_quantize_options *options;
} placer;

static void place_activation(const placer *p, const edge *e) {
    p->sites[e->index].settings =
        (tn_quantizer){.enabled = true, .bits = p->options->activation_bits, .channels = 1};
}

/* Quantizing early lets the nodes between work on integers. Not so above those that drop values,
 * which would widen the range. */
static void require_input(const placer *p, const edge *e) {
    if (site_source(p->sites, e))
        return;
    for (const node *n = e->producer;
         node_keeps_grid(n) && !node_has_flag(n, OPERATOR_SELECTS) &&
         map_is_float(p->map, n->inputs[0]) && map_sole_reader(p->map, n->inputs[0]) == n;
         n = e->producer)
        e = n->inputs[0];
    place_activation(p, e);
}

/* One step for a whole clustered tensor keeps its few distinct values. */
static tn_status wants_channels(bool *out, const placer *p, const parameter *weight) {
    codebook *book = NULL;
    if (weight && weight->info.clusters)
        TRY(codebook_read(&book, weight, WHOLE_TENSOR, weight->info.clusters));
    *out = !p->options->per_tensor && !book;
    codebook_free(book);
    return TN_OK;
}

static tn_status place_operand(const placer *p, node *n, int input) {
    if (map_from_data(p->map, n->inputs[input])) {
        if (node_is_integer_layer(n))
            require_input(p, n->inputs[input]);
        return TN_OK;
    }
    bool per_channel;
    TRY(wants_channels(&per_channel, p, n->inputs[input]->parameter));
    site *s = place_weight(p->sites, p->map, n, input, per_channel);
    s->settings.bits = p->options->weight_bits;
    /* Kernels take their first operand unsigned. A batch norm that is folded later may mirror the
     * integers. */
    s->settings.symmetry = input == 0 && node_is_integer_layer(n)     ? TN_ASYMMETRIC
                           : layer_result(p->map, n) != n->outputs[0] ? TN_SYMMETRIC_STRICT
                                                                      : TN_SYMMETRIC;
    return TN_OK;
}

static bool computes_floats(const placer *p, const node *n) {
    const edge *output = node_first_output(n);
    return map_from_data(p->map, output) && map_is_float(p->map, output);
}

/* A spectrum or a box's coordinates span far more than 8 bits hold. */
static bool is_excluded(const placer *p, node *n) {
    int bits = bits_of_node(p->map, p->options, n).weight_bits;
    return bits ? bits == TN_STAY_FLOAT : map_is_fixed_layer(p->map, n);
}

/* The rows may be fixed ones, as in a table of positions. */
static bool is_embedding(const node *n) {
    const parameter *table =
        node_input_role(n, 0) == ROLE_EMBEDDING ? n->inputs[0]->parameter : NULL;
    return table && table->info.kind == TN_PARAMETER_EMBEDDING;
}

static tn_status place_layers(const placer *p) {
    FOR_EACH_NODE (n, p->map->model->graph) {
        if (is_embedding(n) && !is_excluded(p, n))
            TRY(place_operand(p, n, 0));
        if (!node_is_runtime_layer(n) || !computes_floats(p, n) || is_excluded(p, n))
            continue;
        TRY(place_operand(p, n, 0));
        TRY(place_operand(p, n, 1));
        if (layer_needs_integer_result(p->map, n))
            place_activation(p, skip_clamps(p->map, layer_result(p->map, n)));
    }
    return TN_OK;
}

static bool reads_only_integers(const placer *p, const node *n) {
    for (int i = 0; i < n->input_count; i++)
        if (!site_source(p->sites, n->inputs[i]))
            return false;
    return true;
}

static void place_between_layers(const placer *p) {
    FOR_EACH_NODE (n, p->map->model->graph)
        if (node_has_integer_form(n) && computes_floats(p, n) && reads_only_integers(p, n) &&
            p->map->usage[n->outputs[0]->index].before_layer && !is_excluded(p, n))
            place_activation(p, skip_clamps(p->map, n->outputs[0]));
}

static bool could_saturate(const placer *p, node *n) {
    const edge *input = layer_adds_pairs(p->map, n) ? site_source(p->sites, n->inputs[0]) : NULL;
    return input && p->sites[input->index].settings.bits == BYTE;
}

static void narrow_weights(const placer *p) {
    FOR_EACH_NODE (n, p->map->model->graph) {
        if (!could_saturate(p, n))
            continue;
        site *s = &p->sites[p->map->usage[n->inputs[1]->index].origin->index];
        if (s->is_weight && s->settings.bits == BYTE && s->settings.symmetry != TN_ASYMMETRIC) {
            s->settings.lowest = -NARROW_WEIGHT;
            s->settings.highest = NARROW_WEIGHT;
        }
    }
}

tn_status place_for_runtime(site *sites, const graph_map *map, const tn_quantize_options *options) {
    placer p = {sites, map, options};
    TRY(place_layers(&p));
    place_between_layers(&p);
    apply_overrides(sites, map, options);
    if (!options->full_range)
        narrow_weights(&p);
    return TN_OK;
}
