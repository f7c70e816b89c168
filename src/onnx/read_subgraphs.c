/* Lays the graphs that nodes have for attributes flat, in the form that graph/subgraph.h shows. */
#include "base/memory.h"
#include "graph/attribute.h"
#include "onnx/name_scope.h"
#include "query/facts.h"

tn_status scope_capture(edge **out, reader *r, scope *s, const char *name, edge *outer) {
    if (is_known_constant(r, outer))
        return name_map_put(&s->edges, name, *out = outer);
    const char *label = region_format(&r->scratch, "%s/captured", name);
    TRY(label ? scope_define(out, r, s, name, label) : TN_ERROR_MEMORY);
    (*out)->obstacle = outer->obstacle;
    r->operands += 2;
    TRY(edge_list_append(&s->entry_inputs, outer));
    return edge_list_append(&s->entry_outputs, *out);
}

static tn_status define_named(edge **out, reader *r, scope *s, const char *name) {
    if (!name || !*name)
        return FAIL(TN_ERROR_FORMAT, "an input or initializer of its subgraph has no name");
    return scope_define(out, r, s, name, name);
}

static tn_status read_initializers(reader *r, scope *s, const Onnx__GraphProto *source) {
    edge *e;
    for (size_t i = 0; i < source->n_initializer; i++) {
        TRY(define_named(&e, r, s, source->initializer[i]->name));
        TRY(read_initializer(r, e, source->initializer[i]));
        r->subgraph_bytes += e->data ? edge_file_bytes(e) : 0;
    }
    for (size_t i = 0; i < source->n_sparse_initializer; i++) {
        const Onnx__TensorProto *values = source->sparse_initializer[i]->values;
        TRY(define_named(&e, r, s, values ? values->name : NULL));
        TRY(read_sparse_initializer(r, e, source->sparse_initializer[i]));
    }
    return TN_OK;
}

static tn_status read_port(reader *r, node *owner, edge *port, const Onnx__ValueInfoProto *source) {
    TRY(check_name_length(text_or_empty(source->name)));
    *port =
        (edge){region_copy_text(&r->graph->memory, text_or_empty(source->name)), .shape.rank = -1};
    TRY(port->name ? read_port_type(r, port, source->type) : TN_ERROR_MEMORY);
    return blame_node(r->graph, owner, port->obstacle);
}

static tn_status read_arguments(reader *r, scope *s, node *owner, subgraph *into,
                                const Onnx__GraphProto *source) {
    size_t first_argument = r->graph->edges.count;
    for (size_t i = 0; i < source->n_input; i++) {
        edge *e = name_map_get(&s->edges, text_or_empty(source->input[i]->name));
        if (e && e->index < first_argument) /* Old files list initializers as inputs. */
            continue;
        edge *port = &into->ports[into->argument_count++];
        TRY(read_port(r, owner, port, source->input[i]));
        TRY(define_named(&e, r, s, source->input[i]->name));
        e->obstacle = port->obstacle;
        TRY(edge_list_append(&s->entry_outputs, e));
    }
    return TN_OK;
}

/* `results` has room for them all. */
static tn_status read_results(reader *r, scope *s, node *owner, subgraph *into, edge **results,
                              const Onnx__GraphProto *source) {
    for (size_t i = 0; i < source->n_output; i++) {
        edge *port = &into->ports[into->argument_count + into->result_count++];
        TRY(read_port(r, owner, port, source->output[i]));
        if (*port->name) /* The handle has the empty name. */
            TRY(scope_find(&results[i], r, s, port->name));
        if (!results[i])
            return FAIL(TN_ERROR_FORMAT, "its subgraph gives \"%s\", which was left out",
                        port->name);
    }
    return TN_OK;
}

/* An operator that thinnet does not know may go by the names of the ports. The writer gives them
 * back, for which no other tensor inside may have one. */
static tn_status free_port_names(reader *r, const subgraph *from, size_t first_edge) {
    for (int i = 0; i < from->argument_count + from->result_count; i++) {
        edge *e = graph_find_edge(r->graph, from->ports[i].name);
        if (!e || e->index < first_edge)
            continue;
        const char *name = region_format(&r->scratch, "%s/%zu", e->name, e->index);
        TRY(name ? graph_rename_edge(r->graph, e, name) : TN_ERROR_MEMORY);
    }
    return TN_OK;
}

/* The owner's inputs gain the handle and the results. */
static tn_status read_subgraph(reader *r, scope *s, node *owner, const char *name,
                               const Onnx__GraphProto *source) {
    graph *g = r->graph;
    size_t first_edge = g->edges.count, ports = source->n_input + source->n_output;
    r->operands += ports + source->n_initializer + (size_t)owner->input_count;
    subgraph *into = region_alloc(&g->memory, 1, sizeof *into);
    edge **operands = region_alloc(&g->memory, (size_t)owner->input_count + 1 + source->n_output,
                                   sizeof *operands);
    const char *label = region_format(&r->scratch, "%s/%s", owner->name, name);
    if (!into || !operands || !label)
        return TN_ERROR_MEMORY;
    into->name = region_copy_text(&g->memory, text_or_empty(source->name));
    into->ports = region_alloc(&g->memory, ports, sizeof *into->ports);
    if (!into->name || !into->ports)
        return TN_ERROR_MEMORY;
    memcpy(operands, owner->inputs, (size_t)owner->input_count * sizeof *operands);
    edge **handle = operands + owner->input_count;
    TRY(scope_define(handle, r, s, "", label));
    TRY(edge_list_append(&s->entry_outputs, *handle));
    for (int i = 0, own = node_own_inputs(owner); i < own; i++)
        TRY(edge_list_append(&s->entry_inputs, owner->inputs[i]));
    TRY(read_initializers(r, s, source));
    TRY(read_arguments(r, s, owner, into, source));
    TRY(read_node_list(r, s, source->node, source->n_node));
    TRY(read_results(r, s, owner, into, handle + 1, source));
    node *entry;
    TRY(graph_add_node(&entry, g, NULL, ENTRY_OP_TYPE, NULL, s->entry_inputs.items,
                       (int)s->entry_inputs.count, s->entry_outputs.items,
                       (int)s->entry_outputs.count));
    entry->subgraph = into;
    owner->inputs = operands;
    owner->input_count += 1 + into->result_count;
    return node_is_any(owner, FLOW_OP_TYPES) ? TN_OK : free_port_names(r, into, first_edge);
}

static tn_status read_in_own_scope(reader *r, scope *parent, node *owner, const char *name,
                                   const Onnx__GraphProto *source) {
    if (!source)
        return FAIL(TN_ERROR_FORMAT, "its attribute \"%s\" has no graph", name);
    scope s = {parent, .prefix = parent ? parent->prefix : NULL,
               .call_depth = parent ? parent->call_depth : 0,
               .subgraph_depth = parent ? parent->subgraph_depth + 1 : 1};
    if (s.subgraph_depth > MOST_SUBGRAPH_DEPTH)
        return FAIL(TN_ERROR_UNSUPPORTED, "nests subgraphs more than %d levels deep",
                    MOST_SUBGRAPH_DEPTH);
    r->nodes++;
    TRY(check_limits(r));
    tn_status status = read_subgraph(r, &s, owner, name, source);
    name_map_release(&s.edges);
    mem_free(s.entry_inputs.items);
    mem_free(s.entry_outputs.items);
    return status;
}

tn_status read_subgraphs(reader *r, scope *s, node *owner, const char *name,
                         const Onnx__AttributeProto *source) {
    /* No rewrite of another operator expects more inputs than its file has. */
    if (!*owner->domain && !node_is_any(owner, FLOW_OP_TYPES " SequenceMap"))
        return FAIL(TN_ERROR_FORMAT, "has a graph for its attribute \"%s\", and takes none", name);
    TRY(node_is_any(owner, FLOW_OP_TYPES) ? TN_OK : blame_node(r->graph, owner, "a subgraph"));
    attribute a = {.name = name, .kind = (attribute_kind)source->type};
    a.count = a.kind == ATTRIBUTE_GRAPH ? 1 : source->n_graphs;
    int64_t *handles = region_alloc(&r->scratch, a.count, sizeof *handles);
    if (!handles)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < a.count; i++) {
        handles[i] = owner->input_count;
        TRY(read_in_own_scope(r, s, owner, name,
                              a.kind == ATTRIBUTE_GRAPH ? source->g : source->graphs[i]));
    }
    a.ints = handles;
    return node_set_attribute(r->graph, owner, &a);
}
