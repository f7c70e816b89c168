/* Places quantizers in the default way: where an integer kernel needs one, and nowhere else. */
#include "backend/codebook.h"
#include "compress/quantize/site.h"
#include "query/recurrent_layers.h"
#include "solve/round_form.h"

typedef struct placer {
    site *sites;
    const graph_map *map;
    const tn_quantize_options *options;
    bool has_tokens;
} placer;

static int weight_bits_of(const placer *p, node *n) {
    int bits = bits_of_node(p->map, p->options, n).weight_bits;
    return bits ? bits : p->options->weight_bits;
}

/* A transformer's activations have outliers that no fixed range holds, and the operators between
 * its layers have no integer kernels to gain from one. */
static tn_activations activations_of(const placer *p, node *n) {
    tn_activations asked = p->options->activations;
    weight_layer l;
    bool is_dense = map_runtime_layer(&l, p->map, n) && stored_input_axis(&l) >= 0;
    if (asked == TN_ACTIVATIONS_STATIC || asked == TN_ACTIVATIONS_FLOAT)
        return asked;
    int bits = weight_bits_of(p, n);
    if (asked == TN_ACTIVATIONS_DYNAMIC)
        return is_dense && bits <= BYTE ? asked : TN_ACTIVATIONS_FLOAT;
    if (is_dense && p->options->block_size)
        return TN_ACTIVATIONS_FLOAT;
    if (!p->has_tokens || node_is_convolution(n))
        return TN_ACTIVATIONS_STATIC;
    return is_dense && bits > MOST_BITS_IN_BLOCKS && bits <= BYTE ? TN_ACTIVATIONS_DYNAMIC
                                                                  : TN_ACTIVATIONS_FLOAT;
}

static void place_activation(const placer *p, const edge *e) {
    int bits = p->options->activation_bits ? p->options->activation_bits : BYTE;
    p->sites[e->index].settings = (tn_quantizer){.enabled = true, .bits = bits, .channels = 1};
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

/* The axis of a table's rows, or that a dense layer sums over; else -1. */
static int matrix_axis(const placer *p, node *n, int input) {
    weight_layer l;
    if (node_reads_table(n))
        return table_input_axis(n);
    return input == 1 && map_runtime_layer(&l, p->map, n) && l.view.stored &&
                   l.view.stored->parameter
               ? stored_input_axis(&l)
               : -1;
}

/* A table that a layer shares, as a language model's last does, keeps the form that it has. */
static void place_matrix(const placer *p, node *n, const edge *matrix, int axis) {
    site *s = &p->sites[matrix->index];
    int bits = weight_bits_of(p, n);
    size_t block_size = p->options->block_size;
    if (!block_size &&
        (node_reads_table(n) ? p->options->activations != TN_ACTIVATIONS_DYNAMIC
                             : p->has_tokens && activations_of(p, n) == TN_ACTIVATIONS_FLOAT))
        block_size = usual_block_size(matrix, axis, bits);
    tn_quantizer form = matrix_form(matrix, axis, bits, block_size);
    if (!s->is_weight)
        s->settings = form;
    else if (s->settings.axis != form.axis || s->settings.block_size != form.block_size)
        s->settings =
            (tn_quantizer){.enabled = true, .bits = bits, .symmetry = TN_SYMMETRIC, .channels = 1};
    s->is_weight = true;
}

static tn_status place_operand(const placer *p, node *n, int input) {
    if (map_from_data(p->map, n->inputs[input])) {
        if (node_is_integer_layer(n) && activations_of(p, n) == TN_ACTIVATIONS_STATIC)
            require_input(p, n->inputs[input]);
        return TN_OK;
    }
    bool per_channel;
    TRY(wants_channels(&per_channel, p, n->inputs[input]->parameter));
    tn_activations kind = node_reads_table(n) ? p->options->activations : activations_of(p, n);
    int axis = matrix_axis(p, n, input);
    if (per_channel && axis >= 0 && layer_result(p->map, n) == n->outputs[0] &&
        (kind != TN_ACTIVATIONS_STATIC || p->options->block_size)) {
        place_matrix(p, n, view_of(n->inputs[input]).stored, axis);
        return TN_OK;
    }
    site *s = place_weight(p->sites, p->map, n, input, per_channel);
    s->settings.bits = p->options->weight_bits;
    /* Kernels take their first operand unsigned. A batch norm that is folded later may mirror the
     * integers. */
    s->settings.symmetry = input == 0 && node_is_integer_layer(n)     ? TN_ASYMMETRIC
                           : layer_result(p->map, n) != n->outputs[0] ? TN_SYMMETRIC_STRICT
                                                                      : TN_SYMMETRIC;
    return TN_OK;
}

/* ONNX has no recurrent operator for integers, so only the weights become such. */
static tn_status place_recurrent(const placer *p, node *n, int input) {
    const edge *weight = n->inputs[input];
    if (!is_recurrent_weight(n, input))
        return TN_OK;
    bool per_channel;
    TRY(wants_channels(&per_channel, p, weight->parameter));
    int bits = weight_bits_of(p, n);
    size_t asked = p->options->block_size;
    site *s = &p->sites[weight->index];
    s->settings =
        per_channel
            ? recurrent_form(weight, bits,
                             asked ? asked : usual_block_size(weight, RECURRENT_INPUT_AXIS, bits))
            : (tn_quantizer){
                  .enabled = true, .bits = bits, .symmetry = TN_SYMMETRIC, .channels = 1};
    s->is_weight = true;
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

static tn_status place_layers(const placer *p) {
    FOR_EACH_NODE (n, p->map->model->graph) {
        if (node_reads_table(n) && !is_excluded(p, n))
            TRY(place_operand(p, n, 0));
        if (node_is_recurrent(n) && !is_excluded(p, n)) {
            TRY(place_recurrent(p, n, RECURRENT_W));
            TRY(place_recurrent(p, n, RECURRENT_R));
        }
        if (!node_is_runtime_layer(n) || !computes_floats(p, n) || is_excluded(p, n))
            continue;
        TRY(place_operand(p, n, 0));
        TRY(place_operand(p, n, 1));
        if (activations_of(p, n) == TN_ACTIVATIONS_STATIC && layer_needs_integer_result(p->map, n))
            place_activation(p, skip_clamps(p->map, layer_result(p->map, n)));
    }
    return TN_OK;
}

/* A layer in a branch that does not fit the map's inputs gets what needs no shapes. */
static void place_lone_weights(const placer *p) {
    for (size_t i = 0; i < p->map->edge_count; i++) {
        const edge *weight = p->map->model->graph->edges.items[i];
        node *n = (node *)p->map->usage[i].consumer;
        if (!weight->parameter || !parameter_is_prunable(weight->parameter) ||
            p->sites[i].is_weight || !n || map_has_shape(p->map, node_first_output(n)) ||
            is_excluded(p, n))
            continue;
        int bits = weight_bits_of(p, n);
        p->sites[i].is_weight =
            weight_form(&p->sites[i].settings, p->map, weight, bits, bits <= MOST_BITS_IN_BLOCKS);
    }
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

/* A layer that gets integers anyway, as from a convolution, needs no range of its own. */
static void place_dynamic(const placer *p) {
    FOR_EACH_NODE (n, p->map->model->graph)
        if (node_is_integer_layer(n) && computes_floats(p, n) && !is_excluded(p, n) &&
            activations_of(p, n) == TN_ACTIVATIONS_DYNAMIC && !site_source(p->sites, n->inputs[0]))
            p->sites[n->inputs[0]->index].settings = (tn_quantizer){
                .enabled = true, .bits = BYTE, .range = TN_RANGE_DYNAMIC, .channels = 1};
}

static bool could_saturate(const placer *p, node *n) {
    if (!layer_adds_pairs(p->map, n))
        return false;
    const edge *input = site_source(p->sites, n->inputs[0]);
    return input ? p->sites[input->index].settings.bits == BYTE
                 : p->sites[n->inputs[0]->index].settings.range == TN_RANGE_DYNAMIC;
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
    placer p = {sites, map, options, map_has_token_layers(map)};
    TRY(place_layers(&p));
    place_lone_weights(&p);
    place_between_layers(&p);
    apply_overrides(sites, map, options);
    place_dynamic(&p);
    if (!options->full_range)
        narrow_weights(&p);
    return TN_OK;
}
