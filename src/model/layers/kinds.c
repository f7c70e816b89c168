/* What each item of a list of layers adds to the graph. */
#include <inttypes.h>
#include <stdio.h>

#include "base/checked.h"
#include "model/layers/network.h"
#include "query/facts.h"

enum {
    MOST_SPATIAL_AXES = 2
};

typedef struct layer_kind {
    const char *name;
    const char *stem; /* Of the names that such layers get. */
    tn_status (*add)(network *net, layer_item *item, const char *op_type);
    const char *op_type;
} layer_kind;

typedef struct square_window {
    int64_t size, stride, dilation, before, after;
} square_window;

static tn_status put_channels_first(network *net) {
    tail *t = &net->tail;
    if (!t->channels_last || t->shape.rank < 3)
        return TN_OK;
    int64_t order[TN_MAX_RANK] = {0, t->shape.rank - 1};
    tn_shape old = t->shape;
    for (int axis = 2; axis < old.rank; axis++)
        order[axis] = axis - 1;
    for (int axis = 1; axis < old.rank; axis++)
        t->shape.dims[axis] = old.dims[order[axis]];
    t->channels_last = false;
    TRY(network_append(net, "Transpose", NULL, 0));
    return node_set_ints(net->graph, network_last_node(net), "perm", order, (size_t)old.rank);
}

static tn_status unfit(const network *net, const char *need) {
    return FAIL(TN_ERROR_ARGUMENT, "needs %s, but its input is %s", need,
                shape_text(&net->tail.shape).text);
}

static tn_status require_channels(network *net) {
    TRY(put_channels_first(net));
    return net->tail.shape.dims[1] > 0 ? TN_OK : unfit(net, "a fixed number of channels");
}

static tn_status require_image(network *net) {
    int spatial = net->tail.shape.rank - 2;
    if (spatial < 1 || spatial > MOST_SPATIAL_AXES)
        return unfit(net, "channels and one or two spatial axes");
    return require_channels(net);
}

static tn_status add_flatten(network *net, layer_item *item, const char *op_type) {
    (void)item;
    tn_shape *shape = &net->tail.shape;
    if (shape->rank == 2)
        return TN_OK;
    bool open = false;
    for (int axis = 1; axis < shape->rank; axis++)
        open = open || shape->dims[axis] < 0;
    if (open)
        return unfit(net, "fixed sizes to flatten (put gap before it)");
    *shape = SHAPE(shape->dims[0], shape_product(shape, 1, shape->rank));
    return network_append(net, op_type, NULL, 0);
}

/* Appends the node with a weight and, unless bias=false, a bias. */
static tn_status add_weighted(network *net, layer_item *item, const char *op_type,
                              const tn_shape *weight_shape) {
    const char *method = item_option(item, "init"), *bias = item_option(item, "bias");
    const initializer *chosen = net->initializer;
    if (method)
        TRY(initializer_find(&chosen, method));
    bool biased = !bias || strcmp(bias, "true") == 0;
    if (!biased && strcmp(bias, "false") != 0)
        return FAIL(TN_ERROR_ARGUMENT, "bias must be true or false, not \"%s\"", bias);
    penalty p = {.next = net->penalties};
    TRY(item_real_option(&p.l1, item, "l1"));
    TRY(item_real_option(&p.l2, item, "l2"));
    TRY(item_finish(item));

    edge *operands[2] = {NULL};
    TRY(network_add_tensor(&operands[0], net, "weight", weight_shape, 0));
    if (biased)
        TRY(network_add_tensor(&operands[1], net, "bias", &SHAPE(weight_shape->dims[0]), 0));
    initializer_fill(chosen, operands[0], operands[1], net->seed);
    p.weight = operands[0];
    net->penalties = region_copy(&net->scratch, &p, 1, sizeof p);
    net->tail.shape.dims[1] = weight_shape->dims[0];
    return net->penalties ? network_append(net, op_type, operands, 1 + biased) : TN_ERROR_MEMORY;
}

static tn_status add_dense(network *net, layer_item *item, const char *op_type) {
    int64_t units;
    TRY(item_count_argument(&units, item, "units"));
    TRY(add_flatten(net, item, "Flatten"));
    TRY(require_channels(net));
    TRY(add_weighted(net, item, op_type, &SHAPE(units, net->tail.shape.dims[1])));
    return node_set_int(net->graph, network_last_node(net), "transB", 1);
}

static int64_t span_of(const square_window *w) {
    return w->dilation * (w->size - 1) + 1;
}

/* Reads the stride and the padding, and applies the window to the tail's spatial sizes. */
static tn_status slide_window(square_window *w, network *net, layer_item *item,
                              const char *padding) {
    TRY(item_count_option(&w->stride, item, "stride"));
    const char *given = item_option(item, "padding");
    padding = given ? given : padding;
    if (strcmp(padding, "same") == 0) {
        w->before = (span_of(w) - 1) / 2;
        w->after = span_of(w) - 1 - w->before;
    } else if (strcmp(padding, "valid") != 0) {
        TRY(item_parse_count(&w->before, "padding, unless same or valid,", padding, 0));
        w->after = w->before;
    }
    tn_shape shape = net->tail.shape;
    for (int axis = 2; axis < shape.rank; axis++) {
        int64_t room = shape.dims[axis] + w->before + w->after - span_of(w);
        if (shape.dims[axis] >= 0 && room < 0)
            return unfit(net, "an input at least as large as its window");
        shape.dims[axis] = shape.dims[axis] < 0 ? -1 : room / w->stride + 1;
    }
    net->tail.shape = shape;
    return TN_OK;
}

static tn_status describe_window(network *net, const square_window *w) {
    node *n = network_last_node(net);
    size_t axes = (size_t)net->tail.shape.rank - 2;
    int64_t pads[] = {w->before, axes == 1 ? w->after : w->before, w->after, w->after};
    TRY(node_set_ints(net->graph, n, "kernel_shape", (int64_t[]){w->size, w->size}, axes));
    TRY(node_set_ints(net->graph, n, "strides", (int64_t[]){w->stride, w->stride}, axes));
    TRY(node_set_ints(net->graph, n, "dilations", (int64_t[]){w->dilation, w->dilation}, axes));
    return node_set_ints(net->graph, n, "pads", pads, 2 * axes);
}

static tn_status add_conv(network *net, layer_item *item, const char *op_type) {
    int64_t filters, groups = 1;
    square_window w = {.stride = 1, .dilation = 1};
    TRY(item_count_argument(&filters, item, "filters"));
    TRY(item_count_argument(&w.size, item, "kernel"));
    TRY(item_count_option(&w.dilation, item, "dilation"));
    TRY(item_count_option(&groups, item, "groups"));
    TRY(require_image(net));
    int64_t channels = net->tail.shape.dims[1];
    if (channels % groups || filters % groups)
        return FAIL(TN_ERROR_ARGUMENT,
                    "groups must divide both the %" PRId64 " input channels and the filters",
                    channels);
    TRY(slide_window(&w, net, item, "same"));
    tn_shape kernel_shape = {net->tail.shape.rank, {filters, channels / groups, w.size, w.size}};
    TRY(add_weighted(net, item, op_type, &kernel_shape));
    TRY(node_set_int(net->graph, network_last_node(net), "group", groups));
    return describe_window(net, &w);
}

static tn_status add_pool(network *net, layer_item *item, const char *op_type) {
    square_window w = {.dilation = 1};
    TRY(item_count_argument(&w.size, item, "size"));
    w.stride = w.size;
    TRY(require_image(net));
    TRY(slide_window(&w, net, item, "valid"));
    if (w.after >= w.size)
        return FAIL(TN_ERROR_ARGUMENT, "its padding must be less than its size");
    TRY(network_append(net, op_type, NULL, 0));
    return describe_window(net, &w);
}

/* A cut before the classifier leaves the network's own pooling, so gap may have nothing to do. */
static tn_status add_global_pool(network *net, layer_item *item, const char *op_type) {
    if (net->tail.shape.rank == 2 && strcmp(op_type, "GlobalAveragePool") == 0)
        return TN_OK;
    TRY(require_image(net));
    TRY(network_append(net, op_type, NULL, 0));
    for (int axis = 2; axis < net->tail.shape.rank; axis++)
        net->tail.shape.dims[axis] = 1;
    return add_flatten(net, item, "Flatten");
}

static tn_status add_batch_norm(network *net, layer_item *item, const char *op_type) {
    (void)item;
    static const char *const names[] = {"weight", "bias", "running_mean", "running_var"};
    static const float fills[] = {1, 0, 0, 1};
    TRY(require_channels(net));
    edge *operands[COUNT_OF(names)];
    for (size_t i = 0; i < COUNT_OF(names); i++)
        TRY(network_add_tensor(&operands[i], net, names[i], &SHAPE(net->tail.shape.dims[1]),
                               fills[i]));
    return network_append(net, op_type, operands, COUNT_OF(names));
}

static tn_status add_dropout(network *net, layer_item *item, const char *op_type) {
    float rate = 0.5f;
    TRY(item_real_argument(&rate, item, "rate"));
    if (rate >= 1)
        return FAIL(TN_ERROR_ARGUMENT, "its rate must be below 1");
    edge *ratio;
    TRY(network_add_tensor(&ratio, net, "rate", &(tn_shape){0}, rate));
    return network_append(net, op_type, &ratio, 1);
}

static tn_status add_plain(network *net, layer_item *item, const char *op_type) {
    (void)item;
    return network_append(net, op_type, NULL, 0);
}

static tn_status add_relu6(network *net, layer_item *item, const char *op_type) {
    (void)item;
    edge *bounds[2];
    TRY(network_add_tensor(&bounds[0], net, "min", &(tn_shape){0}, 0));
    TRY(network_add_tensor(&bounds[1], net, "max", &(tn_shape){0}, 6));
    return network_append(net, op_type, bounds, 2);
}

static tn_status add_leaky_relu(network *net, layer_item *item, const char *op_type) {
    float slope = 0.01f;
    TRY(item_real_argument(&slope, item, "slope"));
    TRY(add_plain(net, item, op_type));
    return node_set_float(net->graph, network_last_node(net), "alpha", slope);
}

static tn_status add_silu(network *net, layer_item *item, const char *op_type) {
    edge *x = net->tail.edge;
    TRY(add_plain(net, item, "Sigmoid"));
    return network_append(net, op_type, &x, 1);
}

static tn_status add_softmax(network *net, layer_item *item, const char *op_type) {
    TRY(add_plain(net, item, op_type));
    return node_set_int(net->graph, network_last_node(net), "axis",
                        net->tail.channels_last ? -1 : 1);
}

static const layer_kind kinds[] = {
    {"conv", "conv", add_conv, "Conv"},
    {"dense", "fc", add_dense, "Gemm"},
    {"bn", "bn", add_batch_norm, "BatchNormalization"},
    {"maxpool", "pool", add_pool, "MaxPool"},
    {"avgpool", "pool", add_pool, "AveragePool"},
    {"gap", "gap", add_global_pool, "GlobalAveragePool"},
    {"gmp", "gmp", add_global_pool, "GlobalMaxPool"},
    {"flatten", "flatten", add_flatten, "Flatten"},
    {"dropout", "dropout", add_dropout, "Dropout"},
    {"relu", "relu", add_plain, "Relu"},
    {"relu6", "relu", add_relu6, "Clip"},
    {"leakyrelu", "relu", add_leaky_relu, "LeakyRelu"},
    {"elu", "elu", add_plain, "Elu"},
    {"gelu", "gelu", add_plain, "Gelu"},
    {"silu", "silu", add_silu, "Mul"},
    {"hardswish", "hardswish", add_plain, "HardSwish"},
    {"softplus", "softplus", add_plain, "Softplus"},
    {"sigmoid", "sigmoid", add_plain, "Sigmoid"},
    {"tanh", "tanh", add_plain, "Tanh"},
    {"softmax", "softmax", add_softmax, "Softmax"},
    {"logsoftmax", "logsoftmax", add_softmax, "LogSoftmax"},
};

tn_status network_add_item(network *net, layer_item *item) {
    char known[ITEM_CAPACITY] = "";
    for (const layer_kind *kind = kinds; kind < kinds + COUNT_OF(kinds); kind++) {
        if (strcmp(item->kind, kind->name) == 0) {
            TRY(network_name_layer(net, item_option(item, "name"), kind->stem));
            return kind->add(net, item, kind->op_type);
        }
        size_t length = strlen(known);
        snprintf(known + length, sizeof known - length, "%s%s", length ? ", " : "", kind->name);
    }
    return FAIL(TN_ERROR_ARGUMENT, "there is no such layer; choose from %s", known);
}
