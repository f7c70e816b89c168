/* What the names in a list of nodes stand for while it is read. */
#ifndef ONNX_NAME_SCOPE_H
#define ONNX_NAME_SCOPE_H

#include "onnx/reader.h"

/* One call of a function, or one subgraph. The main graph's scope is NULL. */
typedef struct scope {
    struct scope *parent;        /* Where the call or the subgraph's owner is. */
    const Onnx__NodeProto *call; /* NULL for a subgraph, as is `function`. */
    const Onnx__FunctionProto *function;
    const char *prefix; /* Of the names that it defines; may be NULL. */
    name_map edges;     /* An optional input that was left out maps to the scope itself. */
    name_map results;   /* A call's: the caller's edges, by the function's names for its outputs. */
    int call_depth, subgraph_depth;
    edge_list entry_inputs, entry_outputs; /* A subgraph's, which grow with each capture. */
} scope;

/* Refuses a graph that has grown past what a reader holds. */
tn_status check_limits(const reader *r);
tn_status read_node_list(reader *r, scope *s, Onnx__NodeProto *const *nodes, size_t count);

/* Makes `name` stand for a new edge in a scope that is not NULL. The edge gets a name like
 * `label`. */
tn_status scope_define(edge **out, reader *r, scope *s, const char *name, const char *label);
/* Gives NULL for an optional input that was left out. */
tn_status scope_find(edge **out, reader *r, scope *s, const char *name);
/* Lets a subgraph read an edge of the scope around it, by that name. */
tn_status scope_capture(edge **out, reader *r, scope *s, const char *name, edge *outer);

/* Adds the nodes of a graph attribute ahead of their owner, and gives the owner the attribute. */
tn_status read_subgraphs(reader *r, scope *s, node *owner, const char *name,
                         const Onnx__AttributeProto *source);

#endif
