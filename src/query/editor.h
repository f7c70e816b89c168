/* Adds nodes and constants to a graph. The first failure stays in `status`, and from then on every
 * call does nothing and gives NULL, so that a rewrite reads as a formula. */
#ifndef QUERY_EDITOR_H
#define QUERY_EDITOR_H

#include "query/facts.h"

typedef struct editor {
    graph *graph;
    node *before;     /* Where new nodes go; NULL is the end. */
    const char *stem; /* New tensors are named after it. If NULL, they get PACKED_MARK's names. */
    tn_status status;
    size_t serial;
    name_map constants; /* By their contents. */
    region scratch;
} editor;

/* Starts the names of the tensors that only serve to rebuild a packed one. */
#define PACKED_MARK '^'

/* Gives its status. */
tn_status editor_finish(editor *e);

/* Notes a status, and says whether all is well so far. */
bool edit_ok(editor *e, tn_status status);
/* Zeroed, and kept until editor_finish(). */
void *edit_alloc(editor *e, size_t count, size_t size);

edge *edit_edge(editor *e, const char *suffix);
/* Either may be NULL after a failure. */
void edit_swap_names(editor *e, edge *a, edge *b);
/* An initializer. A small one is shared with any equal one that this editor made. */
edge *edit_constant(editor *e, const char *suffix, const tn_tensor *contents);
/* The same, with the numbers converted to `dtype`, which may have 2 or 4 bits. */
edge *edit_integers(editor *e, const char *suffix, tn_dtype dtype, const tn_shape *shape,
                    const int32_t *numbers);
edge *edit_scalar(editor *e, tn_dtype dtype, int64_t number);
/* Of int64, as shapes are. */
edge *edit_list(editor *e, const int64_t *numbers, int count);

/* Adds a nameless node and gives its output: `output`, which ceases to be an initializer, or a new
 * edge if that is NULL. */
edge *edit_node(editor *e, edge *output, const char *op_type, edge *const *inputs, int count);
#define EDIT(e, output, op_type, ...)                                                              \
    edit_node(e, output, op_type, (edge *[]){__VA_ARGS__},                                         \
              (int)(sizeof((edge *[]){__VA_ARGS__}) / sizeof(edge *)))
/* Sets an attribute of the node that makes `output`, and gives that. */
edge *edit_attribute(editor *e, edge *output, const char *name, int64_t number);
edge *edit_cast(editor *e, edge *x, tn_dtype dtype);

/* The shortest names there are: 62 of one character, then those of two, and so on. */
typedef struct short_name {
    char text[16];
} short_name;
short_name short_name_of(size_t serial);

static inline void node_become_identity(node *n, edge *input) {
    n->op_type = "Identity";
    n->inputs[0] = input;
    n->input_count = n->output_count = 1;
    n->attributes = NULL;
}

/* Has a convolution do the padding of a Pad with zeros ahead of it, which becomes an Identity. Does
 * nothing where it cannot. `axes` has the Pad's axis for each of the convolution's `rank`. */
tn_status conv_absorb_pad(graph *g, node *conv, node *pad, const int *axes, int rank);

/* Takes out the nodes that `is_copy` picks, each of which gives its input 0 unchanged. A quantizer
 * on the output moves to the input; where it cannot, the node stays. */
tn_status graph_drop_copies(graph *g, bool (*is_copy)(const node *n, const tn_dtype *file_dtypes));

#endif
