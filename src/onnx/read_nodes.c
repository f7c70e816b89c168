/* Reads a file's nodes and their attributes, and inlines the calls of its functions. */
#include <string.h>

#include "graph/attribute.h"
#include "onnx/name_scope.h"
#include "ops/math/random.h"
#include "query/facts.h"

enum {
    MOST_NODES = 500 * 1000,
    MOST_OPERANDS = 8 * MOST_NODES,
    MOST_ATTRIBUTES = 128, /* Of one node or function. */
    MOST_CALL_DEPTH = 64,
    LONGEST_MODULE = 256
};

const char *canonical_domain(const char *domain) {
    return !domain || strcmp(domain, "ai.onnx") == 0 ? "" : domain;
}

static const char *function_key(reader *r, const char *domain, const char *name,
                                const char *overload) {
    return region_format(&r->scratch, "%s\n%s\n%s", canonical_domain(domain), text_or_empty(name),
                         text_or_empty(overload));
}

static const char *own_name(const Onnx__NodeProto *source) {
    if (source->name && *source->name)
        return source->name;
    return source->n_output && *source->output[0] ? source->output[0]
                                                  : text_or_empty(source->op_type);
}

/* NULL if memory runs out. */
static const char *scoped_name(reader *r, const scope *s, const char *name) {
    return s && s->prefix ? region_format(&r->scratch, "%s/%s", s->prefix, name) : name;
}

static const Onnx__AttributeProto *find_attribute(Onnx__AttributeProto *const *list, size_t count,
                                                  const char *name) {
    for (size_t i = 0; i < count; i++)
        if (strcmp(text_or_empty(list[i]->name), name) == 0)
            return list[i];
    return NULL;
}

/* Follows references to the attributes of calls. NULL if none of them gives a value. */
static const Onnx__AttributeProto *resolve_attribute(const scope *s,
                                                     const Onnx__AttributeProto *a) {
    if (!a || !*text_or_empty(a->ref_attr_name))
        return a;
    while (s && !s->call)
        s = s->parent;
    if (!s)
        return NULL;
    const Onnx__AttributeProto *given = resolve_attribute(
        s->parent, find_attribute(s->call->attribute, s->call->n_attribute, a->ref_attr_name));
    return given ? given
                 : find_attribute(s->function->attribute_proto, s->function->n_attribute_proto,
                                  a->ref_attr_name);
}

static tn_status read_attributes(reader *r, scope *s, node *n, const Onnx__NodeProto *source) {
    for (size_t i = 0; i < source->n_attribute; i++) {
        const char *name = text_or_empty(source->attribute[i]->name);
        const Onnx__AttributeProto *a = resolve_attribute(s, source->attribute[i]);
        if (!a)
            continue;
        if (node_attribute(n, name, ATTRIBUTE_GRAPH) || node_attribute(n, name, ATTRIBUTE_GRAPHS))
            return FAIL(TN_ERROR_FORMAT, "has the attribute \"%s\" twice", name);
        bool has_graphs = (int)a->type == ATTRIBUTE_GRAPH || (int)a->type == ATTRIBUTE_GRAPHS;
        TRY(has_graphs ? read_subgraphs(r, s, n, name, a) : read_attribute(r, n, name, a));
    }
    return TN_OK;
}

tn_status scope_find(edge **out, reader *r, scope *s, const char *name) {
    void *found = name_map_get(s ? &s->edges : &r->graph->edges_by_name, name);
    *out = found == s ? NULL : found;
    if (found && (s || (*out)->index < r->main_edges))
        return TN_OK;
    if (!s || s->call)
        return FAIL(TN_ERROR_FORMAT, "reads \"%s\", which nothing defines", name);
    TRY(scope_find(out, r, s->parent, name));
    return *out ? scope_capture(out, r, s, name, *out) : TN_OK;
}

static tn_status find_edges(edge ***out, reader *r, scope *s, char *const *names, size_t count) {
    edge **edges = *out = region_alloc(&r->scratch, count, sizeof *edges);
    if (!edges)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < count; i++)
        if (*names[i])
            TRY(scope_find(&edges[i], r, s, names[i]));
    return TN_OK;
}

static tn_status bind_and_read(reader *r, scope *s, edge *const *inputs, edge *const *outputs) {
    const Onnx__FunctionProto *f = s->function;
    for (size_t i = 0; i < f->n_output && i < s->call->n_output; i++)
        if (outputs[i])
            TRY(name_map_put(&s->results, f->output[i], outputs[i]));
    for (size_t i = 0; i < f->n_input; i++) {
        edge *given = i < s->call->n_input ? inputs[i] : NULL;
        TRY(name_map_put(&s->edges, f->input[i], given ? (void *)given : s));
    }
    TRY(read_node_list(r, s, f->node, f->n_node));
    for (size_t i = 0; i < s->call->n_output; i++)
        if (outputs[i] && !outputs[i]->producer)
            return FAIL(TN_ERROR_FORMAT, "its function does not compute \"%s\"", outputs[i]->name);
    return TN_OK;
}

static tn_status inline_call(reader *r, scope call, edge *const *inputs, edge *const *outputs) {
    call.call_depth = call.parent ? call.parent->call_depth + 1 : 1;
    call.subgraph_depth = call.parent ? call.parent->subgraph_depth : 0;
    if (call.call_depth > MOST_CALL_DEPTH)
        return FAIL(TN_ERROR_UNSUPPORTED, "functions call each other more than %d levels deep",
                    MOST_CALL_DEPTH);
    r->operands += call.function->n_input + call.function->n_output;
    tn_status status = bind_and_read(r, &call, inputs, outputs);
    name_map_release(&call.edges);
    name_map_release(&call.results);
    return status;
}

static bool computes_constants(const reader *r, const node *n) {
    for (int i = 0; i < n->input_count; i++)
        if (n->inputs[i] && !is_known_constant(r, n->inputs[i]))
            return false;
    return operator_find(n) && !node_is_random(n) && !node_is(n, "Dropout");
}

/* PyTorch's dynamo exporter lists the modules that a node lies in, and then its own name:
 * ['', 'encoder', 'encoder.fc', 'linear_2']. */
static tn_status read_module(graph *g, node *n, const Onnx__NodeProto *source) {
    for (size_t i = 0; i < source->n_metadata_props; i++) {
        const Onnx__StringStringEntryProto *entry = source->metadata_props[i];
        if (strcmp(text_or_empty(entry->key), "pkg.torch.onnx.name_scopes") != 0)
            continue;
        const char *start = NULL, *end = NULL;
        for (const char *at = text_or_empty(entry->value); (at = strstr(at, "', '")); at++) {
            start = end ? end + strlen("', '") : NULL;
            end = at;
        }
        if (!start || end <= start || end - start > LONGEST_MODULE)
            return TN_OK;
        n->module = region_format(&g->memory, "%.*s", (int)(end - start), start);
        return n->module ? TN_OK : TN_ERROR_MEMORY;
    }
    return TN_OK;
}

static tn_status add_node(reader *r, scope *s, const Onnx__NodeProto *source, const char *name,
                          edge *const *inputs, edge *const *outputs) {
    if (!*text_or_empty(source->op_type))
        return FAIL(TN_ERROR_FORMAT, "has no operator type");
    node *n;
    TRY(graph_add_node(&n, r->graph, NULL, source->op_type, name, inputs, (int)source->n_input,
                       outputs, (int)source->n_output));
    TRY(read_module(r->graph, n, source));
    n->domain = region_copy_text(&r->graph->memory, canonical_domain(source->domain));
    TRY(n->domain ? read_attributes(r, s, n, source) : TN_ERROR_MEMORY);
    for (int i = 0, count = computes_constants(r, n) ? n->output_count : 0; i < count; i++)
        if (n->outputs[i])
            TRY(name_map_put(&r->constants, n->outputs[i]->name, n));
    return TN_OK;
}

static tn_status read_node(reader *r, scope *s, const Onnx__NodeProto *source) {
    if (source->n_attribute > MOST_ATTRIBUTES)
        return FAIL(TN_ERROR_UNSUPPORTED, "has more than %d attributes", MOST_ATTRIBUTES);
    edge **inputs, **outputs;
    TRY(find_edges(&inputs, r, s, source->input, source->n_input));
    TRY(find_edges(&outputs, r, s, source->output, source->n_output));
    const char *name = scoped_name(r, s, own_name(source));
    const char *key = function_key(r, source->domain, source->op_type, source->overload);
    if (!name || !key)
        return TN_ERROR_MEMORY;
    TRY(check_name_length(name));
    const Onnx__FunctionProto *function = name_map_get(&r->functions, key);
    if (function)
        return inline_call(r, (scope){s, source, function, name}, inputs, outputs);
    return add_node(r, s, source, name, inputs, outputs);
}

tn_status scope_define(edge **out, reader *r, scope *s, const char *name, const char *label) {
    if (name_map_get(&s->edges, name))
        return FAIL(TN_ERROR_FORMAT, "\"%s\" is defined twice", name);
    const char *full = scoped_name(r, s, label);
    if (full && graph_find_edge(r->graph, full))
        full = region_format(&r->scratch, "%s_%zu", full, r->graph->edges.count);
    if (!full)
        return TN_ERROR_MEMORY;
    TRY(check_name_length(full));
    TRY(graph_add_edge(out, r->graph, full));
    return name_map_put(&s->edges, name, *out);
}

static tn_status define_output(reader *r, scope *s, const char *name) {
    edge *e = s && !name_map_get(&s->edges, name) ? name_map_get(&s->results, name) : NULL;
    if (e)
        return name_map_put(&s->edges, name, e);
    return s ? scope_define(&e, r, s, name, name) : define_edge(&e, r, name);
}

tn_status check_limits(const reader *r) {
    if (r->nodes > MOST_NODES)
        return FAIL(TN_ERROR_UNSUPPORTED, "the graph has more than %d nodes", MOST_NODES);
    if (r->operands > MOST_OPERANDS ||
        r->graph->memory.bytes + r->scratch.bytes + r->subgraph_bytes >
            r->most_graph_bytes + r->external.file_bytes)
        return FAIL(TN_ERROR_UNSUPPORTED, "the graph's names and attributes are too many to hold");
    return TN_OK;
}

/* All outputs are defined first, because the nodes may come in any order. */
tn_status read_node_list(reader *r, scope *s, Onnx__NodeProto *const *nodes, size_t count) {
    r->nodes += count;
    for (size_t i = 0; i < count; i++) {
        r->operands += nodes[i]->n_input + nodes[i]->n_output + nodes[i]->n_attribute;
        TRY(check_limits(r));
        for (size_t j = 0; j < nodes[i]->n_output; j++)
            if (*nodes[i]->output[j])
                TRY(define_output(r, s, nodes[i]->output[j]));
    }
    r->main_edges = s ? r->main_edges : r->graph->edges.count;
    for (size_t i = 0; i < count; i++) {
        TRY(check_limits(r));
        tn_status status = read_node(r, s, nodes[i]);
        if (status != TN_OK && !s)
            error_prefix("%.200s \"%.1000s\"", text_or_empty(nodes[i]->op_type),
                         own_name(nodes[i]));
        TRY(status);
    }
    return TN_OK;
}

tn_status read_nodes(reader *r, const Onnx__ModelProto *model) {
    for (size_t i = 0; i < model->n_functions; i++) {
        Onnx__FunctionProto *f = model->functions[i];
        if (f->n_attribute_proto > MOST_ATTRIBUTES)
            return FAIL(TN_ERROR_UNSUPPORTED, "function \"%s\" has more than %d attributes",
                        text_or_empty(f->name), MOST_ATTRIBUTES);
        const char *key = function_key(r, f->domain, f->name, f->overload);
        TRY(key ? name_map_put(&r->functions, key, f) : TN_ERROR_MEMORY);
    }
    return read_node_list(r, NULL, model->graph->node, model->graph->n_node);
}
