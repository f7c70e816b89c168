/* How long stock ONNX Runtime takes for a model, from its shapes and quantizers. The cost model is
 * linear: the work of each kernel is counted in a few units, and each unit has a fitted rate.
 * Nothing is timed, so whatever chooses by it repeats exactly.
 *
 * Times are seconds of one core for one call: a batch of 1 unless the file fixes another, and 32
 * tokens where the length is open. A decoder with a cache gets one token, after 32 in the cache.
 * Only their ratios carry over to another machine. */
#ifndef MODEL_RUNTIME_COST_H
#define MODEL_RUNTIME_COST_H

#include "model/model.h"
#include "model/runtime_layers.h"
#include "query/usage.h"

/* A model's shapes in that call. It lasts until the graph is edited; quantizers may change. */
typedef struct runtime_cost {
    const graph *graph;
    runtime_machine machine;
    int64_t batch, tokens; /* Of the call. The second is 0 unless it was chosen here. */
    bool decodes, has_open_sizes;
    tn_tensor *tensors; /* These go by edge index. */
    uint64_t *macs;
    edge_usage *usage;
    const edge **sources; /* Room for each grid_source(), while the whole model is counted. */
    bool knows_sources;
} runtime_cost;

/* `example` is any batch for the model, or NULL. It gives the open sizes that are no tokens, such
 * as an image's; without it those end in TN_END. Release the result whatever the outcome. */
tn_status runtime_cost_open(runtime_cost *out, const tn_model *model, const tn_batch *example);
/* The same for a call with just these inputs, whose data is not read. */
tn_status runtime_cost_open_at(runtime_cost *out, const tn_model *model, const tn_batch *inputs);
void runtime_cost_release(runtime_cost *c);

/* Of the whole model as it would be written, with the quantizers that it has now. */
double runtime_model_time(const runtime_cost *c);
runtime_work runtime_model_work(const runtime_cost *c);
/* Each node's part of that, without the conversions, by the index of its first output. */
void runtime_node_times(const runtime_cost *c, double *seconds);
/* Opens, asks and releases. */
tn_status runtime_time_of(double *out, const tn_model *model, const tn_batch *example);

/* Of any node in that form, without the conversions around it. One that is no layer has an integer
 * kernel in RUNTIME_STATIC_INT8 if the runtime has such, and is otherwise float. */
double runtime_node_time(const runtime_cost *c, const node *n, runtime_form form);

double runtime_conversion_time(const runtime_cost *c, const edge *e, runtime_conversion kind);

/* False unless the node is a convolution or a product. To price fewer channels or heads, change the
 * sizes and give them to runtime_layer_time() with `&c->machine`. */
bool runtime_sizes_of(runtime_sizes *out, const runtime_cost *c, const node *n);

#endif
