/* Placing quantizers as aimet-onnx does for a runtime configuration. */
#include "base/checked.h"
#include "compress/quantize/config.h"
#include "compress/quantize/site.h"

/* Whatever the configuration says, the outputs of these get no quantizer. */
#define NEVER_QUANTIZED                                                                            \
    "Compress Flatten Gather Identity Reshape Split Squeeze Tile Transpose Unsqueeze"
/* And of these only if it has a section for them. */
#define MOVE_DATA                                                                                  \
    "Col2Im DepthToSpace Dropout Expand GatherElements GatherND MaxPool Pad ReduceMax ReduceMin "  \
    "Slice SpaceToDepth TopK"
#define FOLLOW_OUTPUT "GroupNormalization InstanceNormalization RMSNormalization"
#define NORMALIZE "BatchNormalization LayerNormalization " FOLLOW_OUTPUT
#define JOIN "Concat ScatterElements ScatterND"

enum {
    FEWEST_NORM_BITS = 8,
    SYMMETRIC_NORM_BITS = 16
};

typedef struct placer {
    site *sites;
    const graph_map *map;
    const tn_quantize_options *options;
    const json_t *config, *defaults;
} placer;

static const json_t *section_of(const placer *p, const node *n) {
    return json_object_get(json_object_get(p->config, "op_type"), n->op_type);
}

static void set_symmetry(const placer *p, site *s, bool symmetric) {
    bool strict = config_flag(p->defaults, "strict_symmetric", false);
    s->settings.symmetry = !symmetric ? TN_ASYMMETRIC : strict ? TN_SYMMETRIC_STRICT : TN_SYMMETRIC;
}

static bool is_symmetric(const site *s) {
    return s->settings.symmetry != TN_ASYMMETRIC;
}

/* AIMET's name for what this input is, or NULL if it is no parameter. */
static const char *parameter_kind(const placer *p, const node *n, int input) {
    static const char *const kinds[] = {NULL, "weight", "bias", "running_mean", "running_var"};
    const edge *e = n->inputs[input];
    if (!map_is_float(p->map, e) || map_from_data(p->map, e) || (size_t)input >= COUNT_OF(kinds))
        return NULL;
    return node_is_runtime_layer(n) || node_is_any(n, NORMALIZE) ? kinds[input] : NULL;
}

/* NULL if the edge cannot have an activation's quantizer. */
static site *activation_site(const placer *p, const edge *e) {
    if (!map_is_float(p->map, e) || p->sites[e->index].is_weight || p->sites[e->index].in_tail)
        return NULL;
    const edge_usage *use = &p->map->usage[e->index];
    if (use->is_output && e->file_type.bytes) /* It is no tensor in the file. */
        return NULL;
    bool is_setting = !use->from_data && (use->role == ROLE_SETTING || !use->consumer);
    bool is_moved = node_is_any(e->producer, NEVER_QUANTIZED);
    return is_setting || is_moved || !tn_shape_count(map_shape(p->map, e)) ? NULL
                                                                           : &p->sites[e->index];
}

/* A batch norm that waits to be folded counts as part of its layer. */
static void mark_tails(const placer *p) {
    FOR_EACH_NODE (n, p->map->model->graph) {
        const edge *end = layer_result(p->map, n);
        for (const edge *e = node_first_output(n); e != end;) {
            const node *step = map_sole_reader(p->map, e);
            for (int i = 0; i < step->input_count; i++)
                if (step->inputs[i])
                    p->sites[step->inputs[i]->index].in_tail = true;
            e = step->outputs[0];
        }
    }
    FOR_EACH_NODE_REVERSED (n, p->map->model->graph) {
        const edge *output = node_first_output(n);
        bool hidden = output && p->sites[output->index].in_tail && !map_from_data(p->map, output);
        for (int i = 0; hidden && i < n->input_count; i++)
            if (n->inputs[i] && !map_from_data(p->map, n->inputs[i]))
                p->sites[n->inputs[i]->index].in_tail = true;
    }
}

static bool is_in_tail(const placer *p, const node *n) {
    return node_input(n, 0) && p->sites[n->inputs[0]->index].in_tail;
}

static bool parameter_flag(const placer *p, const node *n, const char *kind, const char *key) {
    bool flag = config_flag(json_object_get(p->defaults, "params"), key, false);
    flag = config_flag(json_object_get(json_object_get(p->config, "params"), kind), key, flag);
    return config_flag(json_object_get(json_object_get(section_of(p, n), "params"), kind), key,
                       flag);
}

static void place_parameters(const placer *p, node *n) {
    bool per_channel = config_flag(section_of(p, n), "per_channel_quantization",
                                   config_flag(p->defaults, "per_channel_quantization", false));
    for (int i = 0; i < n->input_count; i++) {
        const char *kind = parameter_kind(p, n, i);
        if (!kind)
            continue;
        site *s = place_weight(p->sites, p->map, n, i, per_channel);
        s->settings.enabled = parameter_flag(p, n, kind, "is_quantized");
        s->settings.bits = p->options->weight_bits;
        set_symmetry(p, s, parameter_flag(p, n, kind, "is_symmetric"));
    }
}

static void constrain(const placer *p, site *s, const json_t *limits) {
    if (!limits)
        return;
    s->has_least = true;
    s->has_most = json_object_get(limits, "max") != NULL;
    s->least = (float)json_number_value(json_object_get(limits, "min"));
    s->most = (float)json_number_value(json_object_get(limits, "max"));
    if (s->has_most && s->least == -s->most)
        set_symmetry(p, s, true);
}

static void apply_operator(const placer *p, node *n) {
    const json_t *own = section_of(p, n), *ops = json_object_get(p->defaults, "ops");
    for (int i = 0; i < n->input_count; i++) {
        site *s = activation_site(p, n->inputs[i]);
        if (!s)
            continue;
        s->settings.enabled = config_flag(own, "is_input_quantized", s->settings.enabled);
        set_symmetry(p, s, config_flag(own, "is_symmetric", is_symmetric(s)));
    }
    bool usual =
        config_flag(ops, "is_output_quantized", false) && (own || !node_is_any(n, MOVE_DATA));
    for (int i = 0; i < n->output_count; i++) {
        const edge *e = i == 0 ? layer_result(p->map, n) : n->outputs[i];
        site *s = activation_site(p, e);
        if (!s || node_is_any(n, "Constant ConstantOfShape"))
            continue;
        s->settings.enabled = config_flag(own, "is_output_quantized", usual);
        set_symmetry(p, s, config_flag(own, "is_symmetric", is_symmetric(s)));
        constrain(p, s, json_object_get(own, "encoding_constraints"));
    }
}

static bool may_join_group(const placer *p, node *n) {
    weight_layer l;
    if (!n || !node_first_output(n) || p->sites[n->outputs[0]->index].is_grouped)
        return false;
    return !map_runtime_layer(&l, p->map, n) || !(layer_is_depthwise(&l) || l.view.shape.rank == 5);
}

/* How many nodes from `n` on the list matches; 0 unless all of it does. A batch norm in the list
 * may have been folded. */
static size_t match_group(const placer *p, node *n, const json_t *operators) {
    size_t length = 0;
    const node *previous = NULL;
    for (size_t i = 0; i < json_array_size(operators); i++) {
        const char *wanted = json_string_value(json_array_get(operators, i));
        bool matches = may_join_group(p, n) && node_is(n, wanted);
        if (!matches && node_is_runtime_layer(previous) &&
            strcmp(wanted, "BatchNormalization") == 0)
            continue;
        if (!matches)
            return 0;
        length++;
        previous = n;
        n = map_sole_reader(p->map, layer_result(p->map, n));
    }
    return length;
}

static void apply_supergroups(const placer *p, node *n) {
    const json_t *groups = json_object_get(p->config, "supergroups");
    size_t longest = 0;
    for (size_t i = 0; i < json_array_size(groups); i++) {
        size_t length = match_group(p, n, json_object_get(json_array_get(groups, i), "op_list"));
        longest = MAX(longest, length);
    }
    for (size_t i = 0; i < longest; i++) {
        const edge *result = layer_result(p->map, n);
        p->sites[n->outputs[0]->index].is_grouped = true;
        if (i + 1 < longest)
            p->sites[result->index].settings.enabled = false;
        n = map_sole_reader(p->map, result);
    }
}

static void apply_model_sections(const placer *p) {
    const graph *g = p->map->model->graph;
    bool inputs =
        config_flag(json_object_get(p->config, "model_input"), "is_input_quantized", false);
    bool outputs =
        config_flag(json_object_get(p->config, "model_output"), "is_output_quantized", false);
    for (size_t i = 0; i < g->edges.count; i++) {
        const edge *e = g->edges.items[i];
        site *s = activation_site(p, e);
        bool is_source = !e->producer || node_is_any(e->producer, "Constant ConstantOfShape");
        if (s && ((inputs && is_source) || (outputs && p->map->usage[i].is_output)))
            s->settings.enabled = true;
    }
}

/* Leaves the node's output unquantized, with its constants unless they scale. */
static void fuse_onward(const placer *p, const node *n) {
    p->sites[n->outputs[0]->index].settings.enabled = false;
    for (int i = 0; i < n->input_count; i++)
        if (n->inputs[i] && !map_from_data(p->map, n->inputs[i]) && !node_is_runtime_layer(n))
            p->sites[n->inputs[i]->index].settings.enabled = false;
}

/* The arithmetic of this type that alone reads the node's output, with a constant; else NULL. */
static const node *constant_step(const placer *p, const node *n, const char *op_type) {
    const node *next = map_sole_reader(p->map, n->outputs[0]);
    bool found =
        node_is(next, op_type) && node_is_arithmetic(next) &&
        !(map_from_data(p->map, next->inputs[0]) && map_from_data(p->map, next->inputs[1]));
    return found ? next : NULL;
}

static void fuse_bias(const placer *p, const node *n) {
    const node *add = constant_step(p, n, "Add");
    if (!add)
        return;
    p->sites[add->inputs[0]->index].settings.enabled = false;
    p->sites[add->inputs[1]->index].settings.enabled = false;
}

static const node *data_producer(const placer *p, const node *n, const char *op_types) {
    for (int i = 0; n && i < n->input_count; i++)
        if (map_from_data(p->map, n->inputs[i]) && node_is_any(n->inputs[i]->producer, op_types))
            return n->inputs[i]->producer;
    return NULL;
}

/* x / sqrt(mean(x^2) + epsilon) * weight + bias, where x may have had its mean taken away. */
static void fuse_normalization(const placer *p, const node *division) {
    const node *root = data_producer(p, division, "Sqrt"), *sum = data_producer(p, root, "Add");
    const node *mean = data_producer(p, sum, "ReduceMean");
    const node *square = data_producer(p, mean, "Mul Pow");
    const node *centred = data_producer(p, square, "Sub");
    const node *centre = data_producer(p, centred, "ReduceMean");
    if (!square || !config_has_pass(p->config, centre ? "LayerNormalization" : "RMSNormalization"))
        return;
    const node *inner[] = {root, sum, mean, square, centre, centre ? centred : NULL};
    for (size_t i = 0; i < COUNT_OF(inner) && inner[i]; i++)
        fuse_onward(p, inner[i]);
    const node *scaling = constant_step(p, division, "Mul");
    if (scaling) {
        fuse_onward(p, division);
        fuse_bias(p, scaling);
    }
}

static void apply_passes(const placer *p, const node *n) {
    if (node_is(n, "MatMul") && !map_from_data(p->map, n->inputs[1]) &&
        config_has_pass(p->config, "MatmulAdd"))
        fuse_bias(p, n);
    if (node_is(n, "Div"))
        fuse_normalization(p, n);
}

static void apply_norm_rules(const placer *p, const node *n) {
    const site *output = &p->sites[n->outputs[0]->index];
    for (int i = 0; i < n->input_count; i++) {
        if (!parameter_kind(p, n, i))
            continue;
        site *s = &p->sites[p->map->usage[n->inputs[i]->index].origin->index];
        bool follows = node_is_any(n, FOLLOW_OUTPUT);
        s->settings.bits = follows && output->settings.enabled
                               ? output->settings.bits
                               : MAX(s->settings.bits, FEWEST_NORM_BITS);
        set_symmetry(p, s,
                     follows ? is_symmetric(output) : s->settings.bits >= SYMMETRIC_NORM_BITS);
    }
}

/* An activation that stands in a weight's place takes a weight's symmetry. */
static void apply_operand_rule(const placer *p, const node *n) {
    const edge *second = map_from_data(p->map, n->inputs[1]) ? n->inputs[1] : NULL;
    const edge *source = site_source(p->sites, second);
    if (source)
        set_symmetry(p, &p->sites[source->index], parameter_flag(p, n, "weight", "is_symmetric"));
}

static const edge *leader_of(const placer *p, const edge *e) {
    while (p->sites[e->index].tied_to)
        e = p->sites[e->index].tied_to;
    return e;
}

static void tie(const placer *p, const edge *follower, const edge *to) {
    const edge *from = leader_of(p, follower), *leader = leader_of(p, to);
    site *a = &p->sites[from->index], *b = &p->sites[leader->index];
    if (a == b || (a->has_least && b->has_least && (a->least != b->least || a->most != b->most)))
        return;
    if (a->has_least) {
        b->has_least = true;
        b->has_most = a->has_most;
        b->least = a->least;
        b->most = a->most;
    }
    set_symmetry(p, b, is_symmetric(a) || is_symmetric(b));
    a->tied_to = leader;
}

/* Whether nothing else reads `source` on its way to `e`, nor `e` itself. */
static bool runs_straight(const placer *p, const edge *source, const edge *e) {
    while (map_sole_reader(p->map, e) && e != source)
        e = e->producer->inputs[0];
    return e == source && map_sole_reader(p->map, e);
}

/* Some targets' kernels have one encoding for their input and output. */
static void tie_ranges(const placer *p, const node *n) {
    const edge *output = node_first_output(n);
    if (!output || !p->sites[output->index].settings.enabled)
        return;
    const site *result = &p->sites[output->index];
    int inputs = node_is_any(n, JOIN) ? n->input_count : node_is_any(n, "AveragePool Relu Resize");
    for (int i = 0; i < inputs; i++) {
        const edge *source = site_source(p->sites, n->inputs[i]);
        if (!map_from_data(p->map, source))
            continue;
        bool straight = runs_straight(p, source, n->inputs[i]);
        if (!node_is_any(n, JOIN) && (straight || !result->has_least))
            tie(p, output, source);
        else if (straight && !p->sites[leader_of(p, source)->index].has_least)
            tie(p, source, output);
    }
}

static bool is_supported(const json_t *pair, const char *key, int bits) {
    const json_t *precision = json_object_get(pair, key);
    return !precision || json_number_value(json_object_get(precision, "bitwidth")) == bits;
}

static void warn_of_kernels(const placer *p) {
    const tn_quantize_options *o = p->options;
    FOR_EACH_NODE (n, p->map->model->graph) {
        const json_t *kernels = json_object_get(section_of(p, n), "supported_kernels");
        kernels = kernels ? kernels : json_object_get(p->defaults, "supported_kernels");
        bool found = !kernels || !map_from_data(p->map, node_first_output(n));
        for (size_t i = 0; i < json_array_size(kernels); i++)
            found = found ||
                    (is_supported(json_array_get(kernels, i), "activation", o->activation_bits) &&
                     is_supported(json_array_get(kernels, i), "param", o->weight_bits));
        if (found)
            continue;
        context_log(p->map->model->context, TN_LOG_WARNING,
                    "%s: supported_kernels has no %s for %d-bit activations and %d-bit weights",
                    o->config, n->op_type, o->activation_bits, o->weight_bits);
        return;
    }
}

static void place(const placer *p) {
    const graph *g = p->map->model->graph;
    for (site *s = p->sites; s < p->sites + g->edges.count; s++) {
        s->settings = (tn_quantizer){.bits = p->options->activation_bits, .channels = 1};
        s->may_be_unsigned = config_flag(p->defaults, "unsigned_symmetric", false);
        set_symmetry(p, s, config_flag(json_object_get(p->defaults, "ops"), "is_symmetric", false));
    }
    mark_tails(p);
    FOR_EACH_NODE (n, g)
        if (!is_in_tail(p, n))
            place_parameters(p, n);
    FOR_EACH_NODE (n, g)
        if (!is_in_tail(p, n))
            apply_operator(p, n);
    FOR_EACH_NODE (n, g)
        if (!is_in_tail(p, n))
            apply_supergroups(p, n);
    apply_model_sections(p);
    FOR_EACH_NODE (n, g) {
        apply_passes(p, n);
        if (node_is_any(n, NORMALIZE) && node_first_output(n))
            apply_norm_rules(p, n);
        if (node_is_runtime_layer(n))
            apply_operand_rule(p, n);
    }
    FOR_EACH_NODE (n, g)
        tie_ranges(p, n);
    for (site *s = p->sites; s < p->sites + g->edges.count; s++)
        s->tied_to = s->tied_to ? leader_of(p, s->tied_to) : NULL;
}

void place_by_config(site *sites, const graph_map *map, const tn_quantize_options *options,
                     const json_t *config) {
    placer p = {sites, map, options, config, json_object_get(config, "defaults")};
    place(&p);
    warn_of_kernels(&p);
    if (config_has_pass(config, "MaskedSoftmax"))
        context_log(map->model->context, TN_LOG_WARNING,
                    "%s: the pass MaskedSoftmax is not applied", options->config);
    apply_overrides(sites, map, options);
}
