/* Reads a file's nodes and their attributes, and inlines the calls of its functions. */
#include <string.h>

#include "base/memory.h"
#include "graph/attribute.h"
#include "onnx/reader.h"

enum {
    MOST_NODES = 500 * 1000,
    MOST_OPERANDS = 8 * MOST_NODES,
    MOST_ATTRIBUTES = 128, /* Of one node or function. */
    MOST_CALL_DEPTH = 64
};

/* One call of a function. The main graph's scope is NULL. */
typedef struct scope {
    const struct scope *caller;
    const Onnx__NodeProto *call;
    const Onnx__FunctionProto *function;
    const char *prefix;
    name_map edges;   /* An optional input that was left out maps to the scope itself. */
    name_map results; /* The caller's edges, by the function's names for its outputs. */
    int depth;
} scope;

static tn_status read_node_list(reader *r, scope *s, Onnx__NodeProto *const *nodes, size_t count);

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
    return s ? region_format(&r->scratch, "%s/%s", s->prefix, name) : name;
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
    if (!s)
        return NULL;
    const Onnx__AttributeProto *given = resolve_attribute(
        s->caller, find_attribute(s->call->attribute, s->call->n_attribute, a->ref_attr_name));
    return given ? given
                 : find_attribute(s->function->attribute_proto, s->function->n_attribute_proto,
                                  a->ref_attr_name);
}

static bool names_a_dtype(const char *name) {
    return !strcmp(name, "to") || !strcmp(name, "dtype") || !strcmp(name, "output_dtype");
}

static const char *attribute_obstacle(const char *name, const Onnx__AttributeProto *a) {
    switch ((int)a->type) {
    case ATTRIBUTE_INT: return a->i && names_a_dtype(name) ? dtype_obstacle(a->i) : NULL;
    case ATTRIBUTE_TENSOR: return a->t ? tensor_obstacle(a->t) : "a tensor that is missing";
    case ATTRIBUTE_FLOAT:
    case ATTRIBUTE_STRING:
    case ATTRIBUTE_FLOATS:
    case ATTRIBUTE_INTS: return NULL;
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__GRAPH:
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__GRAPHS: return "a subgraph";
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRINGS: return "a list of strings";
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__SPARSE_TENSOR: return "a sparse tensor";
    default: return "an attribute of a kind that thinnet does not read";
    }
}

static tn_status read_attribute(reader *r, node *n, const char *name,
                                const Onnx__AttributeProto *source) {
    attribute a = {.name = name, .kind = (attribute_kind)source->type, .count = 1};
    switch (a.kind) {
    case ATTRIBUTE_INT: a.ints = &source->i; break;
    case ATTRIBUTE_FLOAT: a.floats = &source->f; break;
    case ATTRIBUTE_INTS:
        a.ints = source->ints;
        a.count = source->n_ints;
        break;
    case ATTRIBUTE_FLOATS:
        a.floats = source->floats;
        a.count = source->n_floats;
        break;
    case ATTRIBUTE_STRING:
        a.text = region_format(&r->scratch, "%.*s", (int)source->s.len,
                               text_or_empty((const char *)source->s.data));
        if (!a.text)
            return TN_ERROR_MEMORY;
        break;
    case ATTRIBUTE_TENSOR: TRY(read_tensor(&a.tensor, r, source->t)); break;
    }
    tn_status status = node_set_attribute(r->graph, n, &a);
    mem_free(a.tensor.data);
    return status;
}

static tn_status read_attributes(reader *r, const scope *s, node *n,
                                 const Onnx__NodeProto *source) {
    for (size_t i = 0; i < source->n_attribute; i++) {
        const char *name = text_or_empty(source->attribute[i]->name);
        const Onnx__AttributeProto *a = resolve_attribute(s, source->attribute[i]);
        if (!a)
            continue;
        const char *obstacle = attribute_obstacle(name, a);
        if (!obstacle) {
            TRY(read_attribute(r, n, name, a));
            continue;
        }
        n->unsupported_reason = region_format(&r->graph->memory, "uses %s", obstacle);
        if (!n->unsupported_reason)
            return TN_ERROR_MEMORY;
    }
    return TN_OK;
}

static tn_status find_edges(edge ***out, reader *r, const scope *s, char *const *names,
                            size_t count) {
    edge **edges = *out = region_alloc(&r->scratch, count, sizeof *edges);
    if (!edges)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < count; i++) {
        if (!*names[i])
            continue;
        void *found = name_map_get(s ? &s->edges : &r->graph->edges_by_name, names[i]);
        if (!found)
            return FAIL(TN_ERROR_FORMAT, "reads \"%s\", which nothing defines", names[i]);
        edges[i] = found == s ? NULL : found;
    }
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
    call.depth = call.caller ? call.caller->depth + 1 : 1;
    if (call.depth > MOST_CALL_DEPTH)
        return FAIL(TN_ERROR_UNSUPPORTED, "functions call each other more than %d levels deep",
                    MOST_CALL_DEPTH);
    r->operands += call.function->n_input + call.function->n_output;
    tn_status status = bind_and_read(r, &call, inputs, outputs);
    name_map_release(&call.edges);
    name_map_release(&call.results);
    return status;
}

static tn_status add_node(reader *r, const scope *s, const Onnx__NodeProto *source,
                          const char *name, edge *const *inputs, edge *const *outputs) {
    if (!*text_or_empty(source->op_type))
        return FAIL(TN_ERROR_FORMAT, "has no operator type");
    node *n;
    TRY(graph_add_node(&n, r->graph, NULL, source->op_type, name, inputs, (int)source->n_input,
                       outputs, (int)source->n_output));
    n->domain = region_copy_text(&r->graph->memory, canonical_domain(source->domain));
    return n->domain ? read_attributes(r, s, n, source) : TN_ERROR_MEMORY;
}

static tn_status read_node(reader *r, const scope *s, const Onnx__NodeProto *source) {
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

static tn_status define_output(reader *r, scope *s, const char *name) {
    edge *e;
    if (!s)
        return define_edge(&e, r, name);
    if (name_map_get(&s->edges, name))
        return FAIL(TN_ERROR_FORMAT, "\"%s\" is defined twice", name);
    e = name_map_get(&s->results, name);
    if (e)
        return name_map_put(&s->edges, name, e);
    const char *full = scoped_name(r, s, name);
    if (full && graph_find_edge(r->graph, full))
        full = region_format(&r->scratch, "%s_%zu", full, r->graph->edges.count);
    if (!full)
        return TN_ERROR_MEMORY;
    TRY(check_name_length(full));
    TRY(graph_add_edge(&e, r->graph, full));
    return name_map_put(&s->edges, name, e);
}

static tn_status check_limits(const reader *r) {
    if (r->nodes > MOST_NODES)
        return FAIL(TN_ERROR_UNSUPPORTED, "the graph has more than %d nodes", MOST_NODES);
    if (r->operands > MOST_OPERANDS ||
        r->graph->memory.bytes + r->scratch.bytes > r->most_graph_bytes)
        return FAIL(TN_ERROR_UNSUPPORTED, "the graph's names and attributes are too many to hold");
    return TN_OK;
}

/* All outputs are defined first, because the nodes may come in any order. */
static tn_status read_node_list(reader *r, scope *s, Onnx__NodeProto *const *nodes, size_t count) {
    r->nodes += count;
    for (size_t i = 0; i < count; i++) {
        r->operands += nodes[i]->n_input + nodes[i]->n_output + nodes[i]->n_attribute;
        TRY(check_limits(r));
        for (size_t j = 0; j < nodes[i]->n_output; j++)
            if (*nodes[i]->output[j])
                TRY(define_output(r, s, nodes[i]->output[j]));
    }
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
