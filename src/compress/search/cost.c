#include "compress/search/cost.h"

#include <math.h>

#include "base/memory.h"
#include "constrain/quantizer.h"
#include "plan/shapes.h"
#include "query/layers.h"

/* Nanoseconds for each unit of work in ONNX Runtime, fitted by bench/runtime_costs.py. They are
 * those of AVX2, where integers gain least, so that a choice of int8 holds on any x86 machine. */
typedef struct rates {
    double blocked, stem, depthwise, dense; /* Multiply-adds, with channels padded to blocks. */
    double gathered;                        /* What a convolution fetches for its taps. */
    double output, passed; /* Elements that a layer writes, or another node reads. */
    double layer;          /* For each node in a call, whatever the batch. */
} rates;

static const rates FLOAT_RATES = {0.0223, 0.0345, 0.0226, 0.0341, 0.1652, 0.2659, 0.0153, 550};
/* Integers multiply twice as fast, but each tap and each output costs far more. */
static const rates INT8_RATES = {0.0103, 0.0103, 0.0062, 0.0141, 2.1504, 0.5051, 0.0659, 1300};
static const double BLOCK = 8, WIDE_BLOCK = 16;
/* No model runs faster than a call with no work in it, which the samples of a batch share. */
static const double PER_CALL = 7000, USUAL_BATCH = 64;

/* Nanoseconds of thinnet's own training. */
static const double PER_MAC = 0.075, PER_ELEMENT = 0.8, PER_UPDATE = 3, PER_NODE = 2e3;
static const double SPARSE_OVERHEAD = 2.5, FORWARD_SHARE = 0.3;
static const double COMPILE_PER_WEIGHT = 20, COMPILE_PER_NODE = 3e5;
/* A large input is taken for a photo, which has to be decoded. */
static const double PER_INPUT = 1, PER_PHOTO_ELEMENT = 20, PHOTO_ELEMENTS = 1e4;

/* A convolution or a matrix product, for one sample. */
typedef struct product {
    double macs, outputs, channels, taps, groups;
    bool is_convolution;
} product;

static double padded(double count, double block) {
    return ceil(count / block) * block;
}

static double time_of(const product *p, const rates *r, double block) {
    double pixels = p->outputs / p->channels, inputs = p->macs / p->outputs / p->taps;
    double width = p->channels / p->groups, fetches = pixels * p->taps * p->groups;
    double written = r->output * p->outputs;
    /* Requantizing its outputs is most of what a narrow dense layer costs in integers. */
    if (!p->is_convolution)
        return (r == &INT8_RATES ? written : 0) +
               r->dense * fetches * inputs * padded(width, WIDE_BLOCK);
    if (p->groups > 1 && inputs <= 1)
        return written + r->depthwise * p->macs;
    if (r == &INT8_RATES)
        return written + fetches * (r->blocked * inputs * padded(width, block) +
                                    (p->taps > 1 ? r->gathered : 0));
    if (inputs < block)
        return written + r->stem * fetches * inputs * padded(width, block);
    return written +
           fetches * padded(inputs, block) * (r->blocked * padded(width, block) + r->gathered);
}

/* Channels that do not fill their blocks are copied out of them, and pooled one by one. */
static double time_of_pool(double read, double channels, double block) {
    double filled = padded(channels, block);
    return filled == channels ? FLOAT_RATES.passed * read
                              : FLOAT_RATES.output * read * filled / channels;
}

static double elements_of(const edge *e, const tn_tensor *edges) {
    return e && edges[e->index].shape.rank >= 0 ? (double)tn_shape_count(&edges[e->index].shape)
                                                : 0;
}

static double density_of(const node *n, const edge_usage *usage) {
    const parameter *p = node_is_product(n) ? node_weight(n, usage) : NULL;
    return p ? (double)p->info.survivors / (double)p->info.count : 1;
}

static double runtime_batch(const graph *g) {
    const tn_shape *input = g->inputs.count ? &g->inputs.items[0]->shape : NULL;
    return input && input->rank > 0 && input->dims[0] > 0 ? (double)input->dims[0] : USUAL_BATCH;
}

static void count_layer(cost *c, const graph *g, double in_float, double in_wide_float,
                        double in_int8) {
    c->in_float += in_float + FLOAT_RATES.layer / runtime_batch(g);
    c->in_wide_float += in_wide_float + FLOAT_RATES.layer / runtime_batch(g);
    c->in_int8 += in_int8 + INT8_RATES.layer / runtime_batch(g);
}

static void count_nodes(cost *c, const graph *g, const tn_tensor *edges, const uint64_t *macs,
                        const edge_usage *usage, double samples) {
    FOR_EACH_NODE (n, g) {
        const edge *output = n->output_count ? n->outputs[0] : NULL;
        if (!output || !usage[output->index].from_data || node_has_flag(n, OPERATOR_REARRANGES))
            continue;
        double work = (double)macs[output->index] / samples;
        c->backward += PER_ELEMENT * elements_of(output, edges) / samples +
                       PER_MAC * work * fmin(SPARSE_OVERHEAD * density_of(n, usage), 1);
        c->update += PER_NODE;
        c->compile += COMPILE_PER_NODE;
        const edge *input = node_input(n, 0);
        double read = fmax(elements_of(input, edges), elements_of(output, edges)) / samples;
        weight_layer l;
        if (work > 0 && layer_of(&l, n, NULL, edges)) {
            product p = {work,
                         elements_of(output, edges) / samples,
                         (double)l.outputs,
                         (double)l.taps,
                         (double)l.groups,
                         layer_is_convolution(&l)};
            count_layer(c, g, time_of(&p, &FLOAT_RATES, BLOCK),
                        time_of(&p, &FLOAT_RATES, WIDE_BLOCK),
                        time_of(&p, &INT8_RATES, WIDE_BLOCK));
        } else if (input && node_is_any(n, "MaxPool AveragePool GlobalAveragePool")) {
            double channels = (double)edges[input->index].shape.dims[1];
            count_layer(c, g, time_of_pool(read, channels, BLOCK),
                        time_of_pool(read, channels, WIDE_BLOCK), read * INT8_RATES.passed);
        } else if (input && !node_is_any(n, "Relu Clip BatchNormalization")) {
            /* Those three vanish into the layer before them. */
            count_layer(c, g, read * FLOAT_RATES.output, read * FLOAT_RATES.output,
                        read * INT8_RATES.output);
        }
    }
}

static void count_weights(cost *c, const graph *g) {
    for (size_t i = 0; i < g->edges.count; i++) {
        const edge *e = g->edges.items[i];
        c->is_integer |= edge_is_quantized(e) && !edge_is_initializer(e);
        if (!e->parameter || !parameter_is_prunable(e->parameter))
            continue;
        double survivors = (double)e->parameter->info.survivors;
        c->weights += (double)e->parameter->info.count;
        c->survivors += survivors;
        c->bits += survivors * (edge_is_quantized(e) ? e->quantizer->settings.bits : 32);
    }
    c->bits = c->survivors > 0 ? c->bits / c->survivors : 32;
    c->update += PER_UPDATE * c->survivors;
    c->compile += COMPILE_PER_WEIGHT * c->weights;
}

static void finish(cost *c, const graph *g, const tn_tensor *edges, double samples) {
    double read = 0;
    for (size_t i = 0; i < g->inputs.count; i++)
        read += elements_of(g->inputs.items[i], edges) / samples;
    double loading = read * (read > PHOTO_ELEMENTS ? PER_PHOTO_ELEMENT : PER_INPUT) + 1;
    c->forward = 1e-9 * (FORWARD_SHARE * c->backward + loading);
    c->backward = 1e-9 * (c->backward + loading);
    c->update *= 1e-9;
    c->compile *= 1e-9;
    double call = PER_CALL / runtime_batch(g);
    c->in_float = 1e-9 * (c->in_float + call);
    c->in_wide_float = 1e-9 * (c->in_wide_float + call);
    c->in_int8 = 1e-9 * (c->in_int8 + call + INT8_RATES.output * read);
}

tn_status cost_of(cost *out, const tn_model *model, const tn_batch *inputs) {
    const graph *g = model->graph;
    tn_tensor *edges = mem_alloc(g->edges.count, sizeof *edges);
    uint64_t *macs = mem_alloc(g->edges.count, sizeof *macs);
    edge_usage *usage = graph_usage(g);
    tn_status status =
        edges && macs && usage ? plan_count_work(g, inputs, edges, macs) : TN_ERROR_MEMORY;
    *out = (cost){0};
    if (status == TN_OK) {
        double samples = (double)batch_samples(model, inputs);
        count_nodes(out, g, edges, macs, usage, samples);
        count_weights(out, g);
        finish(out, g, edges, samples);
    }
    mem_free(edges);
    mem_free(macs);
    mem_free(usage);
    return status;
}
