/* Where a model's bytes are, and where its time goes in ONNX Runtime. */
#include <math.h>

#include "base/memory.h"
#include "data/shape_match.h"
#include "graph/dtype.h"
#include "jobs/inspect/inspection.h"
#include "model/runtime_cost.h"
#include "model/runtime_inputs.h"
#include "model/survey.h"
#include "onnx/sizes.h"
#include "ops/recurrent/operators.h"
#include "query/inputs.h"
#include "query/layers.h"

/* For open sizes that nobody gave: of images, and of sound or other sequences. */
static const int64_t USUAL_SIDES[] = {224, 256}, USUAL_LENGTHS[] = {16000, 576}, USUAL_STEPS = 100;

static layer_kind kind_of(const node *n, const edge_usage *usage) {
    const parameter *weight = node_has_flag(n, OPERATOR_REARRANGES) ? NULL : node_weight(n, usage);
    weight_layer l;
    if (node_unsupported_reason(n))
        return KIND_UNSUPPORTED;
    if (node_is_recurrent(n))
        return KIND_RECURRENT;
    if (node_is_convolution(n))
        return layer_of(&l, n, NULL, NULL) && layer_is_depthwise(&l) ? KIND_DEPTHWISE
                                                                     : KIND_CONVOLUTION;
    if (node_is_product(n)) {
        int operands_of_data =
            usage[n->inputs[0]->index].from_data + usage[n->inputs[1]->index].from_data;
        return operands_of_data == 2 ? KIND_ATTENTION : weight ? KIND_DENSE : KIND_OTHER;
    }
    if (node_is(n, "Attention"))
        return KIND_ATTENTION;
    return weight && node_input_role(n, 0) == ROLE_EMBEDDING ? KIND_EMBEDDING : KIND_OTHER;
}

/* Bytes */

static uint64_t stored_bytes(const edge *e, bool packed) {
    tn_tensor contents;
    if (!edge_is_initializer(e))
        return edge_constant(e, &contents) ? tensor_bytes(&contents) : 0;
    weight_size size = weight_size_of(e);
    if (packed && e->parameter && e->parameter->info.clusters > 1)
        size.bits = MIN(size.bits, (int)ceil(log2((double)e->parameter->info.clusters)));
    return (uint64_t)weight_file_bytes(&size, packed && e->parameter);
}

static uint64_t all_stored_bytes(const graph *g, bool packed) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < g->edges.count; i++)
        bytes += stored_bytes(g->edges.items[i], packed);
    return bytes;
}

/* A tensor counts with the one layer that its usage names. */
static void add_tensors(listed_layer *layer, const edge_usage *usage, bool packed) {
    const node *n = layer->node;
    for (int i = 0; i < n->input_count; i++) {
        const edge *e = n->inputs[i] ? usage[n->inputs[i]->index].origin : NULL;
        const parameter *p = e ? e->parameter : NULL;
        if (p && parameter_is_prunable(p))
            layer->stored_bits =
                layer->info.weight_bits ? layer->info.weight_bits : weight_size_of(e).bits;
        if (!e || usage[e->index].consumer != n || usage[e->index].input != i)
            continue;
        layer->info.bytes += stored_bytes(e, packed);
        layer->own_parameters += p && p->info.kind != TN_PARAMETER_STATISTIC ? p->info.count : 0;
    }
}

static void find_bytes(inspection *in) {
    const graph *g = in->model->graph;
    bool packed = g->file_bytes && all_stored_bytes(g, false) > g->file_bytes;
    in->bytes = MAX(all_stored_bytes(g, packed), g->file_bytes);
    for (size_t i = 0; i < in->layers.count; i++)
        add_tensors(layer_at(in, i), in->usage, packed);
}

/* Time */

static tn_status read_times(inspection *in, const runtime_cost *c) {
    double *seconds = mem_alloc(c->graph->edges.count, sizeof *seconds);
    if (!seconds)
        return TN_ERROR_MEMORY;
    runtime_node_times(c, seconds);
    in->result.seconds = runtime_model_time(c);
    for (size_t i = 0; i < in->layers.count; i++) {
        const edge *output = node_first_output(layer_at(in, i)->node);
        layer_at(in, i)->info.seconds = output ? seconds[output->index] : 0;
        in->call_macs += output ? c->macs[output->index] : 0;
    }
    mem_free(seconds);
    return TN_OK;
}

static tn_status price(inspection *in, const tn_batch *inputs, phrase call) {
    runtime_cost c;
    tn_status status = runtime_cost_open_at(&c, in->model, inputs);
    if (status == TN_OK)
        status = read_times(in, &c);
    runtime_cost_release(&c);
    TRY(status);
    in->result.call = region_copy_text(&in->memory, call.text);
    return in->result.call ? TN_OK : TN_ERROR_MEMORY;
}

/* Whether the file gives the axis the name of some input's first. */
static bool counts_samples(const graph *g, const edge *input, int axis) {
    for (size_t i = 0; axis && input->dim_names[axis] && i < g->inputs.count; i++) {
        const char *first = g->inputs.items[i]->dim_names[0];
        if (first && strcmp(first, input->dim_names[axis]) == 0)
            return true;
    }
    return !axis;
}

/* For inputs that the sample's shape is not of, such as a recurrent state or an encoder's
 * output. */
static tn_status sketch_rest(tn_batch **out, const tn_model *model, const tn_shape *sample) {
    const graph *g = model->graph;
    TRY(tn_batch_new(out));
    for (size_t i = 0; i < g->inputs.count; i++) {
        const edge *input = g->inputs.items[i];
        tn_shape shape = input->shape;
        if (shape.rank < 0)
            return TN_END;
        for (int axis = 0; axis < shape.rank; axis++)
            if (shape.dims[axis] < 0)
                shape.dims[axis] =
                    counts_samples(g, input, axis) || (axis == 1 && shape.dims[0] > 1) ? 1
                    : shape.rank == sample->rank + 1 ? sample->dims[axis - 1]
                                                     : USUAL_STEPS;
        if (input_is_cache_position(input) && input->shape.dims[0] < 0 && sample->rank == 1)
            shape.dims[0] = sample->dims[0];
        /* The data is never read, but a batch takes no NULL. */
        TRY(tn_batch_set(*out, input->name, &(tn_tensor){input->dtype, .shape = shape, *out}));
    }
    return TN_OK;
}

static tn_status price_sample(inspection *in, const tn_shape *sample) {
    tn_batch *inputs = NULL;
    tn_status status = model_sketch_inputs(&inputs, in->model, 0, sample);
    if (status == TN_END && sample)
        status = sketch_rest(&inputs, in->model, sample);
    const tn_port *shaped = tn_model_shaped_input(in->model);
    if (status == TN_OK && tn_port_is_open(shaped))
        status = price(
            in, inputs,
            phrase_format("on %s", as_shape(&tn_batch_get(inputs, shaped->name)->shape).text));
    else if (status == TN_OK)
        status = price(
            in, inputs,
            phrase_format("at batch %zu", MAX(graph_fixed_batch(in->model->graph), (size_t)1)));
    tn_batch_free(inputs);
    return status;
}

static tn_status price_text(inspection *in) {
    runtime_call call;
    tn_status status = runtime_sketch_call(&call, in->model->graph, NULL, USUAL_TOKENS);
    if (status == TN_OK)
        status = price(in, call.inputs,
                       call.decodes ? phrase_format("for a token after %d", USUAL_TOKENS)
                                    : phrase_format("on %d tokens", USUAL_TOKENS));
    tn_batch_free(call.inputs);
    return status;
}

/* One sample of the port, at the usual size number `attempt`. */
static tn_shape usual_sample(const tn_port *port, size_t attempt) {
    tn_shape sample = {.rank = MAX(port->shape.rank - 1, 0)};
    bool has_features = false;
    for (int axis = 1; axis < port->shape.rank; axis++)
        has_features |= port->shape.dims[axis] > MOST_COLOURS;
    int64_t size = port->dtype == TN_INT64 || port->dtype == TN_INT32 ? USUAL_TOKENS
                   : has_features && sample.rank < 3                  ? USUAL_STEPS << attempt
                   : sample.rank < 3                                  ? USUAL_LENGTHS[attempt]
                                                                      : USUAL_SIDES[attempt];
    for (int axis = 0; axis < sample.rank; axis++)
        sample.dims[axis] = port->shape.dims[axis + 1] < 0 ? size : port->shape.dims[axis + 1];
    if (sample.rank == 3 && port->shape.dims[1] < 0 && port->shape.dims[3] < 0)
        sample.dims[0] = 3; /* The colours are open too. */
    return sample;
}

static bool is_settled(tn_status status) {
    return status == TN_OK || status == TN_ERROR_MEMORY;
}

/* A model that runs at none of the usual sizes goes without times. */
static tn_status find_times(inspection *in) {
    tn_status status = price_sample(in, in->options.input_shape);
    const tn_port *shaped = tn_model_shaped_input(in->model);
    in->has_open_sizes = status == TN_END && tn_port_is_open(shaped) && shaped->shape.rank > 0;
    if (in->has_open_sizes)
        status = price_text(in);
    for (size_t i = 0; in->has_open_sizes && !is_settled(status) && i < COUNT_OF(USUAL_SIDES);
         i++) {
        tn_shape sample = usual_sample(shaped, i);
        status = price_sample(in, &sample);
    }
    return status == TN_ERROR_MEMORY ? status : TN_OK;
}

tn_status find_costs(inspection *in) {
    find_bytes(in);
    TRY(in->unsupported.count ? TN_OK : find_times(in));
    for (size_t i = 0; i < in->layers.count; i++) {
        listed_layer *layer = layer_at(in, i);
        layer->kind = kind_of(layer->node, in->usage);
        kind_total *total = &in->kinds[layer->kind];
        total->layers++;
        total->bytes += layer->info.bytes;
        total->seconds += layer->info.seconds;
    }
    return TN_OK;
}
