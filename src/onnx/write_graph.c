/* Turns a graph's nodes and initializers into ONNX's messages, and nests its subgraphs again. */
#include "base/checked.h"
#include "onnx/opset.h"
#include "onnx/writer.h"
#include "query/facts.h"

typedef struct open_graph {
    Onnx__GraphProto *message;
    size_t initializers; /* That it is to get. */
} open_graph;

static tn_status add_nodes(writer *w, const graph_scope *scope, Onnx__GraphProto *message,
                           size_t spare);

static char *name_of(writer *w, const edge *e) {
    if (!e)
        return "";
    w->needed[e->index] = true;
    return (char *)w->names[e->index];
}

static char **name_list(writer *w, edge *const *edges, int count) {
    char **names = new_list(w, (size_t)count);
    for (int i = 0; names && i < count; i++)
        names[i] = name_of(w, edges[i]);
    return names;
}

/* A name that no tensor of the graph has. */
static char *new_name(writer *w) {
    return noted(w, region_format(&w->memory, "%s%zu", w->unused_prefix, w->new_names++));
}

static Onnx__NodeProto *copy_message(writer *w, char *from, char *to) {
    Onnx__NodeProto message = ONNX__NODE_PROTO__INIT;
    message.op_type = "Identity";
    message.n_input = message.n_output = 1;
    message.input = KEEP(w, from);
    message.output = KEEP(w, to);
    return KEEP(w, message);
}

/* Runtimes want each result from a node of the subgraph, and only once. A copy makes it so. */
static bool can_be_result(const writer *w, const edge *e, const graph_scope *scope) {
    return e->producer && !e->producer->subgraph && w->scopes.of_edge[e->index] == scope &&
           !w->needed[e->index];
}

/* `operands` are the owner's, from the handle on. */
static tn_status describe_subgraph(Onnx__GraphProto **out, writer *w, const node *owner,
                                   edge *const *operands) {
    const node *entry = handle_entry(operands[0]);
    const subgraph *s = entry->subgraph;
    const graph_scope *scope = w->scopes.of_edge[operands[0]->index];
    bool names_matter = !node_is_any(owner, FLOW_OP_TYPES);
    Onnx__GraphProto empty = ONNX__GRAPH_PROTO__INIT, *message = *out = KEEP(w, empty);
    Onnx__ValueInfoProto **ports = new_list(w, (size_t)s->argument_count + (size_t)s->result_count);
    Onnx__NodeProto **copies = new_list(w, (size_t)s->result_count);
    if (!message || !ports || !copies)
        return TN_ERROR_MEMORY;
    message->name = (char *)(*s->name ? s->name : UNNAMED_GRAPH);
    message->input = ports;
    message->output = ports + s->argument_count;
    for (int i = 1; i < entry->output_count; i++) {
        const char **name = &w->names[entry->outputs[i]->index];
        if (i >= entry_first_capture(entry)) {
            *name = name_of(w, entry->inputs[entry_captured_input(entry, i)]);
            continue;
        }
        *name = names_matter ? s->ports[i - 1].name : *name;
        message->input[message->n_input++] = port_message(w, *name, &s->ports[i - 1]);
    }
    size_t copy_count = 0;
    for (int i = 0; i < s->result_count; i++) {
        const edge *e = operands[1 + i], *port = &s->ports[s->argument_count + i];
        bool is_direct = can_be_result(w, e, scope);
        if (is_direct && names_matter)
            w->names[e->index] = port->name;
        char *name = name_of(w, e);
        if (!is_direct && !(names_matter && strcmp(name, port->name) == 0)) {
            char *from = name;
            name = names_matter ? (char *)port->name : new_name(w);
            copies[copy_count++] = copy_message(w, from, name);
        }
        message->output[message->n_output++] = port_message(w, name, port);
    }
    TRY(add_nodes(w, scope, message, copy_count));
    for (size_t i = 0; i < copy_count; i++)
        message->node[message->n_node++] = copies[i];
    return TN_OK;
}

static tn_status add_attribute(writer *w, Onnx__NodeProto *message, const node *n,
                               const attribute *a) {
    Onnx__AttributeProto *added = attribute_message(w, a);
    if (!added)
        return TN_ERROR_MEMORY;
    message->attribute[message->n_attribute++] = added;
    if (a->kind == ATTRIBUTE_GRAPH)
        return describe_subgraph(&added->g, w, n, n->inputs + a->ints[0]);
    if (a->kind == ATTRIBUTE_GRAPHS && !(added->graphs = new_list(w, a->count)))
        return TN_ERROR_MEMORY;
    for (size_t i = 0; a->kind == ATTRIBUTE_GRAPHS && i < a->count; i++)
        TRY(describe_subgraph(&added->graphs[added->n_graphs++], w, n, n->inputs + a->ints[i]));
    return TN_OK;
}

static tn_status describe_node(Onnx__NodeProto **out, writer *w, const node *source) {
    node n = *source;
    if (*n.domain)
        TRY(name_map_put(&w->domains, n.domain, w));
    else if (node_own_inputs(source) == n.input_count)
        TRY(opset_downgrade(&n, &w->memory, source, w->opset));
    size_t attributes = 0;
    for (const attribute *a = n.attributes; a; a = a->next)
        attributes++;
    Onnx__NodeProto message = ONNX__NODE_PROTO__INIT;
    /* ONNX Runtime refuses two nodes of one name. */
    message.name = *n.name && !name_map_get(&w->node_names, n.name) ? (char *)n.name : NULL;
    TRY(name_map_put(&w->node_names, n.name, w));
    message.op_type = (char *)n.op_type;
    message.domain = *n.domain ? (char *)n.domain : NULL;
    message.n_input = (size_t)node_own_inputs(&n);
    message.input = name_list(w, n.inputs, (int)message.n_input);
    message.n_output = (size_t)n.output_count;
    message.output = name_list(w, n.outputs, n.output_count);
    if (!(message.attribute = new_list(w, attributes)))
        return TN_ERROR_MEMORY;
    for (const attribute *a = n.attributes; a; a = a->next)
        TRY(add_attribute(w, &message, &n, a));
    *out = KEEP(w, message);
    return TN_OK;
}

static void add_foreign_types(writer *w, Onnx__GraphProto *message, const node *n) {
    for (int i = 0; *n->domain && i < n->output_count; i++) {
        const edge *e = n->outputs[i];
        if (e && e->file_type.bytes && !graph_has_output(w->graph, e))
            message->value_info[message->n_value_info++] = port_message(w, name_of(w, e), e);
    }
}

/* Last to first, so that a Constant that a downgrade made into an attribute can be left out. The
 * list gets room for `spare` more. */
static tn_status add_nodes(writer *w, const graph_scope *scope, Onnx__GraphProto *message,
                           size_t spare) {
    const node **nodes = new_list(w, scope->node_count);
    size_t count = 0, outputs = 0;
    for (const scoped_node *item = scope->first; nodes && item; item = item->next) {
        nodes[count++] = item->node;
        outputs += *item->node->domain ? (size_t)item->node->output_count : 0;
    }
    message->node = new_list(w, count + spare);
    message->value_info = new_list(w, outputs);
    if (!nodes || !message->node || !message->value_info)
        return TN_ERROR_MEMORY;
    w->graphs[scope->index].message = message;
    message->node += count;
    while (count--) {
        const node *n = nodes[count];
        if (node_is(n, "Constant") && node_first_output(n) && !w->needed[n->outputs[0]->index])
            continue;
        TRY(describe_node(--message->node, w, n));
        message->n_node++;
        add_foreign_types(w, message, n);
    }
    return TN_OK;
}

/* NULL unless the edge is an initializer of any kind that is written. */
static open_graph *home_of_initializer(const writer *w, const edge *e) {
    bool is_stored = edge_is_initializer(e) || e->file_tensor.bytes || e->file_sparse_tensor.bytes;
    return is_stored && w->needed[e->index] ? &w->graphs[w->scopes.of_edge[e->index]->index] : NULL;
}

static void add_initializer(writer *w, Onnx__GraphProto *message, const edge *e) {
    if (e->file_sparse_tensor.bytes) {
        Onnx__SparseTensorProto *sparse =
            opaque_message(w, &onnx__sparse_tensor_proto__descriptor, e->file_sparse_tensor);
        if (sparse)
            sparse->values->name = name_of(w, e);
        message->sparse_initializer[message->n_sparse_initializer++] = sparse;
        return;
    }
    Onnx__TensorProto *tensor =
        e->file_tensor.bytes ? opaque_message(w, &onnx__tensor_proto__descriptor, e->file_tensor)
                             : tensor_message(w, NULL, edge_file_dtype(e), &e->shape);
    if (tensor)
        tensor->name = name_of(w, e);
    message->initializer[message->n_initializer++] = tensor;
    if (!e->file_tensor.bytes)
        w->tensors[w->tensor_count++] = (pending_tensor){e, tensor};
}

static tn_status add_initializers(writer *w) {
    const edge_list *edges = &w->graph->edges;
    for (size_t i = 0; i < edges->count; i++) {
        open_graph *home = home_of_initializer(w, edges->items[i]);
        if (home)
            home->initializers++;
    }
    for (size_t i = 0; i < edges->count; i++) {
        open_graph *home = home_of_initializer(w, edges->items[i]);
        if (!home)
            continue;
        Onnx__GraphProto *message = home->message;
        if (!message->initializer) {
            message->initializer = new_list(w, home->initializers);
            message->sparse_initializer = new_list(w, home->initializers);
        }
        if (w->out_of_memory)
            return TN_ERROR_MEMORY;
        add_initializer(w, message, edges->items[i]);
    }
    return TN_OK;
}

static Onnx__ValueInfoProto **port_list(writer *w, const edge_list *ports) {
    Onnx__ValueInfoProto **list = new_list(w, ports->count);
    for (size_t i = 0; list && i < ports->count; i++)
        list[i] = port_message(w, name_of(w, ports->items[i]), ports->items[i]);
    return list;
}

/* One more underscore than any tensor's name starts with. */
static const char *find_unused_prefix(writer *w) {
    size_t longest = 0;
    for (size_t i = 0; i < w->graph->edges.count; i++)
        longest = MAX(longest, strspn(w->graph->edges.items[i]->name, "_"));
    char *prefix = region_alloc(&w->memory, longest + 2, 1);
    return prefix ? memset(prefix, '_', longest + 1) : NULL;
}

tn_status describe_graph(writer *w, Onnx__GraphProto *message) {
    const graph *g = w->graph;
    TRY(graph_find_scopes(&w->scopes, &w->memory, g));
    w->graphs = region_alloc(&w->memory, w->scopes.count, sizeof *w->graphs);
    w->needed = region_alloc(&w->memory, g->edges.count, sizeof *w->needed);
    w->tensors = region_alloc(&w->memory, g->edges.count, sizeof *w->tensors);
    w->names = new_list(w, g->edges.count);
    w->unused_prefix = find_unused_prefix(w);
    if (!w->graphs || !w->needed || !w->tensors || !w->names || !w->unused_prefix)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < g->edges.count; i++)
        w->names[i] = g->edges.items[i]->name;
    message->name = (char *)(g->name ? g->name : UNNAMED_GRAPH);
    message->doc_string = (char *)g->doc;
    message->n_input = g->inputs.count;
    message->input = port_list(w, &g->inputs);
    message->n_output = g->outputs.count;
    message->output = port_list(w, &g->outputs);
    TRY(add_nodes(w, w->scopes.main, message, 0));
    return add_initializers(w);
}
