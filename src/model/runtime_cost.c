#include "model/runtime_cost.h"

#include <math.h>

#include "base/memory.h"
#include "model/runtime_inputs.h"
#include "ops/recurrent/operators.h"
#include "plan/shapes.h"
#include "query/grids.h"

static double elements_of(const runtime_cost *c, const edge *e) {
    const tn_shape *shape = e ? &c->tensors[e->index].shape : NULL;
    return shape && shape_is_valid(shape) ? (double)tn_shape_count(shape) : 0;
}

static bool from_data(const runtime_cost *c, const edge *e) {
    return e && c->usage[e->index].from_data;
}

static const tn_quantizer *grid_of(const runtime_cost *c, const edge *e) {
    const edge *source = e && c->knows_sources ? c->sources[e->index] : grid_source(e);
    return source ? &source->quantizer->settings : NULL;
}

static bool holds_bytes(const tn_quantizer *q) {
    return q && q->bits <= 8 && q->channels == 1;
}

/* Sizes */

bool runtime_sizes_of(runtime_sizes *out, const runtime_cost *c, const node *n) {
    weight_layer l;
    if (!layer_of(&l, n, NULL, c->tensors) || !l.columns || !l.outputs)
        return false;
    runtime_layer_kind kind = RUNTIME_DENSE;
    double stack = 1;
    if (layer_is_convolution(&l)) {
        bool is_image = l.kind == PRODUCT_CONVOLUTION && l.view.shape.rank == 4;
        kind = is_image ? RUNTIME_IMAGE_CONVOLUTION : RUNTIME_OTHER_CONVOLUTION;
    } else {
        kind = c->usage[l.weight->index].varies ? RUNTIME_DATA_PRODUCT : RUNTIME_DENSE;
        stack = fmax(elements_of(c, l.weight) / (double)l.inputs / (double)l.outputs, 1);
    }
    double inputs = stack * (double)l.inputs, outputs = stack * (double)l.outputs;
    *out = (runtime_sizes){kind,
                           (double)c->macs[l.product->index] / (double)l.columns / outputs,
                           elements_of(c, l.input) / inputs,
                           inputs,
                           outputs,
                           (double)l.taps,
                           stack * (double)l.groups,
                           grid_of(c, l.weight) ? (double)grid_of(c, l.weight)->block_size : 0};
    return true;
}

/* Forms */

/* The runtime folds these into the layer before them, and so the Add of a bias. */
static bool joins_layer(const runtime_cost *c, const node *n) {
    const edge *e = n ? node_input(n, 0) : NULL;
    if (!e || edge_is_quantized(e) || sole_reader(c->usage, e) != n)
        return false;
    return node_is_any(n, "Relu Clip BatchNormalization") || node_copies_floats(n);
}

/* Where the node's result is rounded, if that can be part of its kernel; else NULL. */
static const edge *rounded_result(const runtime_cost *c, const node *n) {
    const edge *e = n->outputs[0];
    weight_layer l;
    if (!edge_is_quantized(e) && node_is_product(n) && layer_of(&l, n, c->usage, c->tensors))
        e = l.result;
    while (joins_layer(c, sole_reader(c->usage, e)))
        e = sole_reader(c->usage, e)->outputs[0];
    return edge_is_quantized(e) && holds_bytes(grid_of(c, e)) ? e : NULL;
}

static runtime_form layer_form(const runtime_cost *c, const node *n) {
    if (node_is_dynamic_layer(n))
        return RUNTIME_DYNAMIC_INT8;
    int side = product_weight_input(n);
    const tn_quantizer *input = grid_of(c, n->inputs[1 - side]),
                       *weight = grid_of(c, n->inputs[side]);
    if (weight && node_is_narrow_layer(n))
        return weight->bits > 4   ? RUNTIME_WEIGHTS_8
               : weight->bits > 2 ? RUNTIME_WEIGHTS_4
                                  : RUNTIME_WEIGHTS_2;
    /* Other weights beside floats are expanded when the file is loaded. */
    if (!weight || !input)
        return RUNTIME_FLOAT;
    if (node_is_integer_layer(n) && weight->bits <= 8 && !weight->block_size &&
        holds_bytes(input) && (!node_is_convolution(n) || rounded_result(c, n)))
        return RUNTIME_STATIC_INT8;
    return from_data(c, n->inputs[side]) ? RUNTIME_FLOAT : RUNTIME_UNFUSED;
}

static bool comes_rounded(const runtime_cost *c, const edge *e);

/* Only an integer convolution puts the channels last, and other integer kernels leave them so. */
static bool has_channels_last(const runtime_cost *c, const edge *e) {
    while ((e = grid_source(e)) && comes_rounded(c, e)) {
        const node *n = e->producer;
        while (joins_layer(c, n))
            n = n->inputs[0]->producer;
        if (node_is_product(n))
            return true;
        e = n->inputs[0];
    }
    return false;
}

/* A MaxPool of bytes is quick only with the channels last. */
static runtime_form moving_form(const runtime_cost *c, const node *n) {
    if (!holds_bytes(grid_of(c, n->inputs[0])))
        return RUNTIME_FLOAT;
    bool is_slow = node_is(n, "MaxPool") && !has_channels_last(c, n->inputs[0]);
    return is_slow ? RUNTIME_UNFUSED : RUNTIME_STATIC_INT8;
}

/* The form that the node's quantizers give it now. */
static runtime_form present_form(const runtime_cost *c, const node *n) {
    if (node_is_product(n))
        return layer_form(c, n);
    if (node_keeps_grid(n))
        return moving_form(c, n);
    bool is_integer = node_has_integer_form(n);
    for (int i = 0; is_integer && i < n->input_count; i++)
        is_integer = holds_bytes(grid_of(c, n->inputs[i]));
    return is_integer && rounded_result(c, n) ? RUNTIME_STATIC_INT8 : RUNTIME_FLOAT;
}

/* Nodes that are no layers */

static double window_of(const node *n) {
    const attribute *sides = node_attribute(n, "kernel_shape", ATTRIBUTE_INTS);
    double taps = 1;
    for (size_t i = 0; sides && i < sides->count; i++)
        taps *= (double)sides->ints[i];
    return taps;
}

/* Channels that do not fill their blocks are pooled one by one. */
static void count_pool(runtime_work *sum, const runtime_cost *c, const node *n, bool is_integer) {
    const tn_shape *shape = &c->tensors[n->inputs[0]->index].shape;
    bool is_blocked =
        shape->rank == 4 && fmod((double)shape->dims[1], runtime_channel_block(&c->machine)) == 0;
    sum->of[is_integer   ? UNIT_INTEGER_POOLED
            : is_blocked ? UNIT_POOLED
                         : UNIT_UNBLOCKED_POOLED] += window_of(n) * elements_of(c, n->outputs[0]);
}

static bool moves_last_axis(const node *n) {
    const attribute *order = node_attribute(n, "perm", ATTRIBUTE_INTS);
    if (!node_is(n, "Transpose"))
        return node_is_any(n, "DepthToSpace SpaceToDepth");
    return !order || !order->count || order->ints[order->count - 1] != (int64_t)order->count - 1;
}

/* Whether a Transpose moves only the last two axes. */
static bool keeps_stack(const node *n) {
    const attribute *order = node_attribute(n, "perm", ATTRIBUTE_INTS);
    for (size_t i = 0; order && i + 2 < order->count; i++)
        if (order->ints[i] != (int64_t)i)
            return false;
    return order != NULL;
}

/* How well the runtime's kernel for the operator is vectorized. */
static runtime_unit unit_of(const node *n) {
    if (node_is_any(n, "Erf Exp Gelu Sigmoid Softmax LogSoftmax Swish Tanh"))
        return UNIT_CURVED;
    if (node_is_any(n, "LayerNormalization RMSNormalization GroupNormalization "
                       "InstanceNormalization LpNormalization"))
        return UNIT_NORMALIZED;
    if (node_is_any(n, "Where IsNaN IsInf Cos Sin Log Mish Softplus Elu Selu Celu Resize LRN "
                       "CumSum GatherElements GatherND ScatterElements ScatterND"))
        return UNIT_UNVECTORIZED;
    return moves_last_axis(n) ? UNIT_TRANSPOSED : UNIT_PLAIN;
}

/* A node that selects touches only what it gives; a reduction, all that it reads. */
static double touched_by(const runtime_cost *c, const node *n) {
    double given = 0;
    for (int i = 0; i < n->output_count; i++)
        given += elements_of(c, n->outputs[i]);
    bool selects = node_has_flag(n, OPERATOR_SELECTS) || node_input_role(n, 0) == ROLE_EMBEDDING;
    return selects ? given : fmax(given, elements_of(c, node_input(n, 0)));
}

/* A float convolution adds the residual as it writes. */
static bool adds_residual(const runtime_cost *c, const node *n) {
    for (int i = 0; node_is(n, "Add") && i < n->input_count; i++)
        if (from_data(c, n->inputs[i]) && node_is_convolution(n->inputs[i]->producer) &&
            !edge_is_quantized(n->inputs[i]) && sole_reader(c->usage, n->inputs[i]))
            return true;
    return false;
}

static bool vanishes(const runtime_cost *c, const node *n) {
    if (adds_residual(c, n))
        return true;
    if (node_copies_floats(n) && c->tensors[n->inputs[0]->index].dtype == TN_FLOAT32)
        return true;
    /* A product reads a transposed operand as it lies. */
    if (moves_last_axis(n) && node_is(sole_reader(c->usage, n->outputs[0]), "MatMul") &&
        node_is(n, "Transpose") && !grid_of(c, n->outputs[0]) && keeps_stack(n))
        return true;
    const node *before = joins_layer(c, n) ? n->inputs[0]->producer : NULL;
    return before && (node_is_convolution(before) || node_is_any(before, "Add BatchNormalization"));
}

static void count_other(runtime_work *sum, const runtime_cost *c, const node *n, bool is_integer) {
    if (vanishes(c, n))
        return;
    sum->of[is_integer && node_has_integer_form(n) ? UNIT_INTEGER_NODE : UNIT_NODE]++;
    sum->of[UNIT_DENSE_PRODUCT] += (double)c->macs[n->outputs[0]->index];
    if (node_has_flag(n, OPERATOR_RESHAPES))
        return;
    if (node_is_any(n, "MaxPool AveragePool"))
        count_pool(sum, c, n, is_integer);
    else
        sum->of[is_integer ? UNIT_INTEGER_PLAIN : unit_of(n)] += touched_by(c, n);
}

/* One product for the inputs of all steps, and one that reads R again in each. The weights are
 * floats by then, whatever the file has. */
static void count_recurrent(runtime_work *sum, const runtime_cost *c, const node *n) {
    const int64_t *x = c->tensors[n->inputs[RECURRENT_X]->index].shape.dims;
    const int64_t *r = c->tensors[n->inputs[RECURRENT_R]->index].shape.dims;
    double steps = (double)x[node_int(n, "layout", 0) != 0], rows = (double)x[0] * (double)x[1];
    double gates = (double)r[0] * (double)r[1], weights = elements_of(c, n->inputs[RECURRENT_R]);
    runtime_sizes of_inputs = {RUNTIME_DENSE, rows, rows, (double)x[2], gates, 1, 1};
    runtime_count_layer(sum, &c->machine, &of_inputs, RUNTIME_FLOAT);
    sum->of[UNIT_MATRIX] += steps * (double)r[0];
    sum->of[UNIT_DENSE_WEIGHT] += steps * weights;
    sum->of[UNIT_DENSE_PRODUCT] += rows * weights;
    sum->of[UNIT_CURVED] += rows * gates;
}

/* The runtime computes all that is constant when it loads the file. */
static bool runs(const runtime_cost *c, const node *n) {
    const edge *output = node_first_output(n);
    return output && c->usage[output->index].varies;
}

static void count_node(runtime_work *sum, const runtime_cost *c, const node *n, runtime_form form) {
    runtime_sizes sizes;
    if (!runs(c, n))
        return;
    if (runtime_sizes_of(&sizes, c, n))
        runtime_count_layer(sum, &c->machine, &sizes, form);
    else if (!from_data(c, n->outputs[0]))
        sum->of[UNIT_SHAPE_NODE] += c->has_open_sizes;
    else if (node_is_recurrent(n))
        count_recurrent(sum, c, n);
    else if (form == RUNTIME_UNFUSED && node_is(n, "MaxPool"))
        sum->of[UNIT_UNFUSED_POOLED] += window_of(n) * elements_of(c, n->outputs[0]);
    else
        count_other(sum, c, n,
                    form == RUNTIME_STATIC_INT8 &&
                        (node_has_integer_form(n) || node_keeps_grid(n)));
}

/* Conversions */

/* Whether `e` is an image that a convolution made, or that the caller gives. */
static bool is_feature_map(const runtime_cost *c, const edge *e) {
    const tn_shape *shape = &c->tensors[e->index].shape;
    if (shape->rank != 4 || shape->dims[1] == 1 || shape->dims[2] * shape->dims[3] == 1)
        return false;
    for (int i = 0; i < MOST_REARRANGEMENTS && e && e->producer; i++) {
        if (node_is_product(e->producer))
            return node_is_convolution(e->producer);
        e = node_input(e->producer, 0);
    }
    return true;
}

/* Integer convolutions keep the channels last and float ones in blocks, so an image is laid out
 * anew where it passes between them. */
static void count_conversion(runtime_work *sum, const runtime_cost *c, const edge *e,
                             runtime_conversion kind) {
    static const runtime_unit units[] = {[RUNTIME_QUANTIZE] = UNIT_CONVERTED,
                                         [RUNTIME_DEQUANTIZE] = UNIT_CONVERTED,
                                         [RUNTIME_QUANTIZE_DYNAMICALLY] =
                                             UNIT_DYNAMICALLY_QUANTIZED,
                                         [RUNTIME_SCALE] = UNIT_PLAIN};
    bool is_transposed = units[kind] == UNIT_CONVERTED && is_feature_map(c, e);
    sum->of[UNIT_NODE] += 1 + is_transposed;
    sum->of[units[kind]] += elements_of(c, e);
    sum->of[UNIT_TRANSPOSED] += is_transposed ? elements_of(c, e) : 0;
}

static void count_dequantizing(runtime_work *sum, const runtime_cost *c, const edge *e) {
    if (from_data(c, e) && grid_of(c, e))
        count_conversion(sum, c, e, RUNTIME_DEQUANTIZE);
}

static bool is_integer_form(runtime_form form) {
    return form == RUNTIME_STATIC_INT8 || form == RUNTIME_DYNAMIC_INT8;
}

/* Whether an integer kernel gives `e` already rounded. */
static bool comes_rounded(const runtime_cost *c, const edge *e) {
    const node *n = e->producer;
    while (joins_layer(c, n))
        n = n->inputs[0]->producer;
    weight_layer l;
    if (n && node_is(n, "Add") && layer_with_result(&l, n->outputs[0], c->tensors))
        n = l.node;
    return n && !node_keeps_grid(n) && present_form(c, n) == RUNTIME_STATIC_INT8 &&
           rounded_result(c, n) == e;
}

static void count_quantizing(runtime_work *sum, const runtime_cost *c, const edge *e) {
    if (!edge_is_quantized(e) || !from_data(c, e) || comes_rounded(c, e))
        return;
    count_conversion(sum, c, e,
                     edge_is_dynamic(e) ? RUNTIME_QUANTIZE_DYNAMICALLY : RUNTIME_QUANTIZE);
}

/* The whole */

static double weight_bytes_of(const runtime_cost *c) {
    double bytes = 0;
    runtime_sizes sizes;
    FOR_EACH_NODE (n, c->graph)
        if (runs(c, n) && runtime_sizes_of(&sizes, c, n))
            bytes += runtime_weight_bytes(&sizes, present_form(c, n));
    return bytes;
}

static runtime_work count_model(const runtime_cost *c) {
    const graph *g = c->graph;
    runtime_work sum = {
        .of = {[UNIT_CALL] = 1, [UNIT_PORT] = (double)(g->inputs.count + g->outputs.count)}};
    FOR_EACH_NODE (n, g) {
        runtime_form form = runs(c, n) ? present_form(c, n) : RUNTIME_FLOAT;
        count_node(&sum, c, n, form);
        for (int i = 0; i < n->input_count && !is_integer_form(form); i++)
            if (node_reads_values(n, i))
                count_dequantizing(&sum, c, n->inputs[i]);
    }
    for (size_t i = 0; i < g->edges.count; i++)
        count_quantizing(&sum, c, g->edges.items[i]);
    for (size_t i = 0; i < g->outputs.count; i++)
        count_dequantizing(&sum, c, g->outputs.items[i]);
    sum.of[UNIT_COLD_NODE] = c->machine.streamed * (sum.of[UNIT_NODE] + sum.of[UNIT_SHAPE_NODE] +
                                                    sum.of[UNIT_INTEGER_NODE]);
    return sum;
}

/* In one pass, as asking each tensor of a long chain would take quadratic time. */
static void find_sources(runtime_cost *c) {
    for (size_t i = 0; i < c->graph->edges.count; i++)
        if (!c->graph->edges.items[i]->producer)
            c->sources[i] = grid_source(c->graph->edges.items[i]);
    FOR_EACH_NODE (n, c->graph) {
        for (int i = 0; i < n->output_count; i++) {
            const edge *e = n->outputs[i];
            const edge *above =
                e && !edge_is_quantized(e) && !node_is_lookup(n) ? kept_from(e) : NULL;
            if (e)
                c->sources[e->index] = above ? c->sources[above->index] : grid_source(e);
        }
    }
    c->knows_sources = true;
}

/* Narrower weights may fit into a cache that the ones at the start did not. */
runtime_work runtime_model_work(const runtime_cost *c) {
    runtime_cost now = *c;
    find_sources(&now);
    now.machine = runtime_host(weight_bytes_of(&now));
    return count_model(&now);
}

double runtime_model_time(const runtime_cost *c) {
    runtime_work work = runtime_model_work(c);
    return runtime_seconds(&c->machine, &work);
}

void runtime_node_times(const runtime_cost *c, double *seconds) {
    runtime_cost now = *c;
    find_sources(&now);
    FOR_EACH_NODE (n, c->graph)
        if (runs(c, n))
            seconds[n->outputs[0]->index] = runtime_node_time(&now, n, present_form(&now, n));
}

double runtime_node_time(const runtime_cost *c, const node *n, runtime_form form) {
    runtime_work work = {0};
    count_node(&work, c, n, form);
    return runtime_seconds(&c->machine, &work);
}

double runtime_conversion_time(const runtime_cost *c, const edge *e, runtime_conversion kind) {
    runtime_work work = {0};
    count_conversion(&work, c, e, kind);
    return runtime_seconds(&c->machine, &work);
}

static tn_status find_shapes(runtime_cost *c, const tn_batch *example, int64_t tokens) {
    runtime_call call;
    tn_status status = runtime_sketch_call(&call, c->graph, example, tokens);
    if (status == TN_OK)
        status = plan_count_work(c->graph, call.inputs, c->tensors, c->macs);
    c->batch = call.batch ? call.batch : 1;
    c->tokens = call.tokens;
    c->decodes = call.decodes;
    tn_batch_free(call.inputs);
    return status;
}

static tn_status allocate(runtime_cost *out, const graph *g) {
    *out = (runtime_cost){g, .tensors = mem_alloc(g->edges.count, sizeof *out->tensors),
                          .macs = mem_alloc(g->edges.count, sizeof *out->macs),
                          .usage = graph_usage(g),
                          .sources = mem_alloc(g->edges.count, sizeof(edge *))};
    return out->tensors && out->macs && out->usage && out->sources ? TN_OK : TN_ERROR_MEMORY;
}

static void find_machine(runtime_cost *c) {
    const graph *g = c->graph;
    for (size_t i = 0; i < g->inputs.count; i++)
        c->has_open_sizes |= !shape_is_valid(&g->inputs.items[i]->shape);
    find_sources(c);
    c->machine = runtime_host(weight_bytes_of(c));
    c->knows_sources = false; /* The caller may go on to change quantizers. */
}

tn_status runtime_cost_open(runtime_cost *out, const tn_model *model, const tn_batch *example) {
    TRY(allocate(out, model->graph));
    tn_status status = find_shapes(out, example, USUAL_TOKENS);
    /* A model may have fewer positions than that. */
    if (status != TN_OK && status != TN_ERROR_MEMORY && out->tokens && example)
        status = find_shapes(out, example, 0);
    TRY(status);
    find_machine(out);
    return TN_OK;
}

tn_status runtime_cost_open_at(runtime_cost *out, const tn_model *model, const tn_batch *inputs) {
    TRY(allocate(out, model->graph));
    TRY(plan_count_work(model->graph, inputs, out->tensors, out->macs));
    out->batch = (int64_t)batch_samples(model, inputs);
    find_machine(out);
    return TN_OK;
}

void runtime_cost_release(runtime_cost *c) {
    mem_free(c->tensors);
    mem_free(c->macs);
    mem_free(c->usage);
    mem_free(c->sources);
    *c = (runtime_cost){0};
}

tn_status runtime_time_of(double *out, const tn_model *model, const tn_batch *example) {
    runtime_cost c;
    tn_status status = runtime_cost_open(&c, model, example);
    *out = status == TN_OK ? runtime_model_time(&c) : 0;
    runtime_cost_release(&c);
    return status;
}
