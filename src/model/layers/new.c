/* Makes a new network from an input's shape and a list of layers. */
#include <string.h>

#include "base/checked.h"
#include "model/layers/network.h"

enum {
    DEFAULT_CLASSES = 10
};

/* As in torchvision: two convolutions, and a shortcut that is projected where the shape changes. */
static tn_status add_basic_block(network *net, const char *name, int width, int stride) {
    const char *path = region_format(
        &net->scratch,
        "conv:%d:3:stride=%d:bias=false:name=%s.conv1,bn:name=%s.bn1,relu:name=%s.relu1,"
        "conv:%d:3:bias=false:name=%s.conv2,bn:name=%s.bn2",
        width, stride, name, name, name, width, name, name);
    const char *projection =
        region_format(&net->scratch,
                      "conv:%d:1:stride=%d:bias=false:name=%s.downsample.0,bn:name=%s.downsample.1",
                      width, stride, name, name);
    const char *activation = region_format(&net->scratch, "relu:name=%s", name);
    if (!path || !projection || !activation)
        return TN_ERROR_MEMORY;
    tail shortcut = net->tail;
    TRY(network_add_layers(net, path));
    tail residual = net->tail;
    if (stride > 1) {
        net->tail = shortcut;
        TRY(network_add_layers(net, projection));
        shortcut = net->tail;
    }
    net->tail = residual;
    net->name = name;
    TRY(network_append(net, "Add", &shortcut.edge, 1));
    return network_add_layers(net, activation);
}

static tn_status add_resnet_stages(network *net) {
    for (int level = 0; level < 4; level++)
        for (int block = 0; block < 2; block++) {
            const char *name = region_format(&net->scratch, "layer%d.%d", level + 1, block);
            TRY(name ? add_basic_block(net, name, 64 << level, level > 0 && block == 0 ? 2 : 1)
                     : TN_ERROR_MEMORY);
        }
    return network_add_layers(net, "gap:name=avgpool");
}

typedef struct architecture {
    const char *name;
    tn_shape input;
    const char *layers;
    tn_status (*add_more)(network *net); /* May be NULL. */
    const char *classifier;              /* Its name, or NULL for a network without one. */
} architecture;

static const architecture architectures[] = {
    {"lenet-300-100", {3, {1, 28, 28}}, "flatten,dense:300,relu,dense:100,relu", NULL, "fc3"},
    {"small-cnn",
     {3, {1, 28, 28}},
     "conv:32:3,bn,relu,maxpool:2,conv:64:3,bn,relu,maxpool:2,flatten,dense:128,relu",
     NULL,
     "fc2"},
    {"resnet-18", {3, {3, 32, 32}}, "conv:64:3:bias=false,bn,relu", add_resnet_stages, "fc"},
};

bool model_was_built_here(const tn_model *model) {
    const graph *g = model->graph;
    bool has_own_name = !g->name || strcmp(g->name, UNNAMED_GRAPH) == 0;
    for (size_t i = 0; !has_own_name && i < COUNT_OF(architectures); i++)
        has_own_name = strcmp(g->name, architectures[i].name) == 0;
    return !g->file_opset || (g->is_own_file && has_own_name);
}

static tn_status add_input(network *net, const tn_shape *sample) {
    if (sample->rank < 1 || sample->rank >= TN_MAX_RANK || !shape_is_valid(sample) ||
        !tn_shape_count(sample))
        return FAIL(TN_ERROR_ARGUMENT,
                    "the input shape %s must have 1 to %d sizes, each at least 1, and not be huge",
                    shape_text(sample).text, TN_MAX_RANK - 1);
    edge *input;
    TRY(graph_add_edge(&input, net->graph, "input"));
    input->dtype = TN_FLOAT32;
    input->shape = (tn_shape){sample->rank + 1, {-1}};
    memcpy(input->shape.dims + 1, sample->dims, (size_t)sample->rank * sizeof *sample->dims);
    input->dim_names[0] = net->batch_name = "batch";
    net->tail = (tail){input, input->shape, looks_channels_last(&input->shape)};
    return edge_list_append(&net->graph->inputs, input);
}

static tn_status build(network *net, const architecture *design, int classes) {
    TRY(graph_new(&net->graph));
    net->graph->name = design->name;
    TRY(add_input(net, &design->input));
    TRY(network_add_layers(net, design->layers));
    if (design->add_more)
        TRY(design->add_more(net));
    if (design->classifier) {
        const char *last =
            region_format(&net->scratch, "dense:%d:name=%s", classes, design->classifier);
        TRY(last ? network_add_layers(net, last) : TN_ERROR_MEMORY);
    }
    return network_end(net);
}

static tn_status new_model(tn_model **out, tn_context *context, const architecture *design,
                           int classes, const tn_layers_options *options) {
    network net;
    tn_status status = network_begin(&net, options);
    if (status == TN_OK)
        status = build(&net, design, classes);
    if (status == TN_OK)
        status = model_from_graph(out, context, net.graph, "the model");
    else
        graph_free(net.graph);
    if (status == TN_OK)
        network_apply_penalties(&net);
    network_release(&net);
    return status;
}

tn_status tn_model_new(tn_model **out, tn_context *context, const tn_shape *input_shape,
                       const char *layers, const tn_layers_options *options) {
    REQUIRE_ARGUMENT(out);
    *out = NULL;
    REQUIRE_ARGUMENT(context);
    REQUIRE_ARGUMENT(input_shape);
    REQUIRE_ARGUMENT(layers);
    return new_model(out, context, &(architecture){.input = *input_shape, .layers = layers}, 0,
                     options);
}

tn_status tn_model_new_architecture(tn_model **out, tn_context *context, const char *name,
                                    const tn_shape *input_shape, int classes,
                                    const tn_layers_options *options) {
    REQUIRE_ARGUMENT(out);
    *out = NULL;
    REQUIRE_ARGUMENT(context);
    REQUIRE_ARGUMENT(name);
    if (classes < 0)
        return FAIL(TN_ERROR_ARGUMENT, "a network cannot have %d classes", classes);
    for (size_t i = 0; i < COUNT_OF(architectures); i++) {
        architecture design = architectures[i];
        if (strcmp(name, design.name) != 0)
            continue;
        design.input = input_shape ? *input_shape : design.input;
        tn_status status =
            new_model(out, context, &design, classes ? classes : DEFAULT_CLASSES, options);
        return status == TN_OK ? TN_OK : FAIL_WITHIN(status, "%s", name);
    }
    return FAIL(TN_ERROR_ARGUMENT,
                "there is no architecture \"%s\"; choose lenet-300-100, small-cnn or resnet-18",
                name);
}
