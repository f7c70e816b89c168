#include "model/layers/probe.h"

#include "base/checked.h"
#include "base/memory.h"
#include "model/survey.h"
#include "plan/shapes.h"
#include "query/layers.h"

/* Open sizes are tried at two values, and what differs then is open too. Strided networks want
 * multiples of 32; the second pair is for those with a short table of positions. */
static const int64_t trial_sizes[][2] = {{224, 448}, {16, 32}};
static const int64_t trial_batches[2] = {2, 3};

static tn_status infer_at(tn_tensor *edges, const graph *g, int64_t batch, int64_t size) {
    tn_batch *inputs;
    tn_status status = tn_batch_new(&inputs);
    for (size_t i = 0; status == TN_OK && i < g->inputs.count; i++) {
        const edge *e = g->inputs.items[i];
        tn_tensor sketch = {.dtype = e->dtype, .shape = e->shape, .data = edges};
        for (int axis = 0; axis < e->shape.rank; axis++)
            if (e->shape.dims[axis] < 0)
                sketch.shape.dims[axis] = axis == 0 ? batch : size;
        status = e->shape.rank >= 0
                     ? tn_batch_set(inputs, e->name, &sketch)
                     : FAIL(TN_ERROR_UNSUPPORTED, "input \"%s\" has no shape", e->name);
    }
    if (status == TN_OK)
        status = plan_infer_shapes(g, inputs, edges);
    tn_batch_free(inputs);
    return status;
}

static tn_status describe_edge(edge *e, tn_tensor *edges, const graph *g, const int64_t sizes[2]) {
    TRY(infer_at(edges, g, trial_batches[0], sizes[0]));
    tn_shape first = edges[e->index].shape;
    TRY(infer_at(edges, g, trial_batches[1], sizes[1]));
    e->shape = edges[e->index].shape;
    for (int axis = 0; axis < e->shape.rank; axis++) {
        if (first.dims[axis] == trial_batches[0] && e->shape.dims[axis] == trial_batches[1])
            e->dim_names[axis] = g->inputs.items[0]->dim_names[0];
        if (first.dims[axis] != e->shape.dims[axis])
            e->shape.dims[axis] = -1;
    }
    tn_dtype *dtypes = graph_file_dtypes(g);
    if (!dtypes)
        return TN_ERROR_MEMORY;
    edge_set_file_dtype(e, dtypes[e->index] == TN_FLOAT16 ? TN_FLOAT16 : edges[e->index].dtype);
    mem_free(dtypes);
    return TN_OK;
}

/* The input that carries the node's data at the same rank, or NULL. */
static const edge *same_rank_input(const node *n, const tn_tensor *edges, int rank) {
    const edge *best = NULL;
    for (int i = 0; i < n->input_count; i++) {
        const edge *e = n->inputs[i];
        if (e && !edge_is_initializer(e) && edges[e->index].shape.rank == rank &&
            (!best ||
             tn_shape_count(&edges[e->index].shape) > tn_shape_count(&edges[best->index].shape)))
            best = e;
    }
    return best;
}

/* Follows the last axis back to a layer that shows where the channels are. */
static bool has_channels_last(const edge *e, const tn_tensor *edges) {
    int rank = e->shape.rank;
    int axis = rank - 1;
    for (const edge *at = e; rank > 2 && at;) {
        const node *n = at->producer;
        if (!n)
            return axis == (looks_channels_last(&at->shape) ? rank - 1 : 1);
        weight_layer l;
        if (layer_of(&l, n, NULL, edges) && l.product_trailing >= 0)
            return axis == rank - 1 - l.product_trailing;
        if (node_is_any(n, "MaxPool AveragePool GlobalAveragePool GlobalMaxPool "
                           "BatchNormalization InstanceNormalization GroupNormalization"))
            return axis == 1;
        if (node_is_any(n, "LayerNormalization RMSNormalization Gather"))
            return axis == rank - 1;
        if (node_is(n, "Transpose"))
            axis = transposed_from(n, rank, axis);
        at = same_rank_input(n, edges, rank);
    }
    return rank == 3 || (rank > 3 && e->shape.dims[1] < 0);
}

tn_status probe_tensor(tail *out, const tn_model *model, edge *e) {
    TRY(model_check_operators(model));
    const graph *g = model->graph;
    tn_tensor *edges = mem_alloc(g->edges.count, sizeof *edges);
    if (!edges)
        return TN_ERROR_MEMORY;
    tn_status status = describe_edge(e, edges, g, trial_sizes[0]);
    for (size_t i = 1; i < COUNT_OF(trial_sizes) && status != TN_OK && status != TN_ERROR_MEMORY;
         i++)
        status = describe_edge(e, edges, g, trial_sizes[i]);
    if (status == TN_OK)
        *out = (tail){e, e->shape, has_channels_last(e, edges)};
    mem_free(edges);
    return status == TN_OK ? TN_OK : FAIL_WITHIN(status, "%s", model->label);
}

/* NULL unless exactly one input depends on the data. */
static edge *only_data_input(const node *n, const edge_usage *usage) {
    edge *found = NULL;
    for (int i = 0; n && i < n->input_count; i++) {
        if (!n->inputs[i] || !usage[n->inputs[i]->index].from_data)
            continue;
        if (found)
            return NULL;
        found = n->inputs[i];
    }
    return found;
}

static edge *skip_back(edge *e, const edge_usage *usage, const char *op_types) {
    while (node_is_any(e->producer, op_types) && only_data_input(e->producer, usage))
        e = only_data_input(e->producer, usage);
    return e;
}

#define RESHAPING "Identity Cast Reshape Flatten Squeeze Unsqueeze Transpose "
#define POOLING "GlobalAveragePool AveragePool ReduceMean "

/* A classifier is a dense layer, or a convolution that gives one score a class: after the global
 * pooling as in MobileNet, or before it as in SqueezeNet. Features that were merely pooled look
 * like the latter, so there it takes a Softmax or a Dropout to tell. */
static edge *classifier_input(edge *output, const edge_usage *usage) {
    edge *logits = skip_back(output, usage, RESHAPING "Softmax LogSoftmax Sigmoid");
    edge *scores = skip_back(logits, usage, RESHAPING "Add Sub Mul Div BatchNormalization");
    edge *features = only_data_input(scores->producer, usage);
    if (features && node_is_kind(scores->producer, PRODUCT_DENSE))
        return features;
    if (features && node_is_kind(scores->producer, PRODUCT_CONVOLUTION))
        return node_is_any(skip_back(features, usage, RESHAPING "Dropout")->producer, POOLING)
                   ? features
                   : output;
    scores = skip_back(scores, usage, RESHAPING POOLING "Relu Add");
    features = only_data_input(scores->producer, usage);
    bool told = skip_back(output, usage, RESHAPING) != logits ||
                (features && node_is(features->producer, "Dropout"));
    return features && told && node_is_kind(scores->producer, PRODUCT_CONVOLUTION) ? features
                                                                                   : output;
}

tn_status probe_classifier(edge **out, const graph *g, edge *output) {
    edge_usage *usage = graph_usage(g);
    if (!usage)
        return TN_ERROR_MEMORY;
    *out = classifier_input(output, usage);
    mem_free(usage);
    return TN_OK;
}
