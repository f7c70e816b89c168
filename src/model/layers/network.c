#include "model/layers/network.h"

#include <string.h>

#include "base/checked.h"
#include "base/options.h"
#include "query/facts.h"

enum {
    MOST_OPERANDS = 5,
    MOST_QUOTED = 80
};

#define MOST_NEW_WEIGHTS ((int64_t)1 << 31)

static const tn_layers_options default_options = {.size = sizeof default_options};

void tn_layers_options_init(tn_layers_options *options, size_t size) {
    options_write_defaults(options, size, &default_options, sizeof default_options);
}

tn_status network_begin(network *net, const tn_layers_options *options) {
    *net = (network){.file_dtype = TN_FLOAT32, .prefix = ""};
    tn_layers_options chosen = default_options;
    TRY(options_read(&chosen, sizeof chosen, options, "tn_layers_options"));
    net->seed = chosen.seed;
    return initializer_find(&net->initializer, chosen.initializer);
}

void network_release(network *net) {
    name_map_release(&net->counters);
    region_release(&net->scratch);
}

static tn_status check_name(bool *taken, network *net) {
    const char *weight = net->name ? region_format(&net->scratch, "%s.weight", net->name) : NULL;
    if (!weight)
        return TN_ERROR_MEMORY;
    *taken = graph_find_edge(net->graph, net->name) || graph_find_edge(net->graph, weight);
    return TN_OK;
}

tn_status network_name_layer(network *net, const char *given, const char *stem) {
    bool taken = true;
    if (given) {
        net->name = region_copy_text(&net->scratch, given);
        TRY(check_name(&taken, net));
        static const char allowed[] =
            "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./";
        if (!*given || given[strspn(given, allowed)])
            return FAIL(TN_ERROR_ARGUMENT, "a name is made of ASCII letters, digits and _-./");
        return taken ? FAIL(TN_ERROR_ARGUMENT, "the name \"%s\" is taken", given) : TN_OK;
    }
    size_t *counter = name_map_get(&net->counters, stem);
    if (!counter) {
        counter = region_alloc(&net->scratch, 1, sizeof *counter);
        TRY(counter ? name_map_put(&net->counters, stem, counter) : TN_ERROR_MEMORY);
    }
    while (taken) {
        net->name = region_format(&net->scratch, "%s%s%zu", net->prefix, stem, ++*counter);
        TRY(check_name(&taken, net));
    }
    return TN_OK;
}

tn_status network_append(network *net, const char *op_type, edge *const *operands, int count) {
    edge *inputs[MOST_OPERANDS] = {net->tail.edge};
    for (int i = 0; i < count; i++)
        inputs[i + 1] = operands[i];
    const char *name = region_format(&net->scratch, "%s/%s", net->name, op_type);
    TRY(name ? graph_add_edge(&net->tail.edge, net->graph, name) : TN_ERROR_MEMORY);
    node *added;
    return graph_add_node(&added, net->graph, NULL, op_type, NULL, inputs, count + 1,
                          &net->tail.edge, 1);
}

tn_status network_add_tensor(edge **out, network *net, const char *what, const tn_shape *shape,
                             float fill) {
    if (!shape_is_valid(shape) || (int64_t)tn_shape_count(shape) > MOST_NEW_WEIGHTS)
        return FAIL(TN_ERROR_ARGUMENT, "its %s would be %s, which is over 2^31 numbers", what,
                    shape_text(shape).text);
    const char *name = region_format(&net->scratch, "%s.%s", net->name, what);
    if (!name)
        return TN_ERROR_MEMORY;
    TRY(graph_add_initializer(out, net->graph, name, &(tn_tensor){TN_FLOAT32, .shape = *shape}));
    edge_set_file_dtype(*out, net->file_dtype);
    float *values = (*out)->data;
    for (size_t i = 0, count = tn_shape_count(shape); fill != 0 && i < count; i++)
        values[i] = fill;
    return TN_OK;
}

static tn_status add_item(network *net, const char *text, size_t length) {
    layer_item item;
    const edge *before = net->tail.edge;
    TRY(item_parse(&item, text, length));
    TRY(network_add_item(net, &item));
    TRY(item_finish(&item));
    tn_shape smallest = net->tail.shape;
    for (int axis = 0; axis < smallest.rank; axis++)
        smallest.dims[axis] = MAX(smallest.dims[axis], 1);
    if (!shape_is_valid(&smallest))
        return FAIL(TN_ERROR_ARGUMENT, "its output %s is too large",
                    shape_text(&net->tail.shape).text);
    if (net->tail.edge == before)
        return TN_OK;
    TRY(graph_rename_edge(net->graph, net->tail.edge, net->name));
    network_last_node(net)->name = net->tail.edge->name;
    return TN_OK;
}

tn_status network_add_layers(network *net, const char *layers) {
    for (size_t number = 1;; number++) {
        size_t length = strcspn(layers, ",");
        tn_status status = add_item(net, layers, length);
        if (status != TN_OK)
            return FAIL_WITHIN(status, "layer %zu, \"%.*s\"", number, (int)MIN(length, MOST_QUOTED),
                               layers);
        if (!layers[length])
            return TN_OK;
        layers += length + 1;
    }
}

tn_status network_end(network *net) {
    graph *g = net->graph;
    if (!net->tail.edge->producer) {
        TRY(network_name_layer(net, NULL, "identity"));
        TRY(network_append(net, "Identity", NULL, 0));
    }
    edge *output = net->tail.edge, *namesake = graph_find_edge(g, "output");
    if (namesake && namesake != output && namesake->producer) {
        TRY(network_name_layer(net, NULL, "input"));
        TRY(graph_rename_edge(g, namesake, net->name));
    }
    TRY(graph_rename_edge(g, output, "output"));
    edge_set_file_dtype(output, net->file_dtype);
    output->shape = net->tail.shape;
    output->dim_names[0] = net->batch_name;
    g->outputs.count = 0;
    return edge_list_append(&g->outputs, output);
}

void network_apply_penalties(const network *net) {
    for (const penalty *p = net->penalties; p; p = p->next)
        if (p->weight->parameter) {
            p->weight->parameter->info.l1 = p->l1;
            p->weight->parameter->info.l2 = p->l2;
        }
}
