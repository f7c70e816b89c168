/* An ONNX operator. All that the rest of the library needs to know of one is in its descriptor. */
#ifndef OPS_OPERATOR_H
#define OPS_OPERATOR_H

#include "graph/attribute.h"
#include "ir/builder.h"

/* One node on its way to primitives. The arrays are padded to PADDED_OPERANDS. */
typedef struct lowering {
    const node *node;
    value **in;         /* NULL where left out; never so below `fewest_inputs`. */
    value **out;        /* To fill. */
    const bool *needed; /* For each output; the others may be left unfilled. */
    int input_count, output_count;
    int64_t batch; /* For `rebatch`: the size that this lowering is for. */
} lowering;

/* What a float initializer is when it is this input. It decides what trains and what is pruned. */
typedef enum input_role {
    ROLE_DATA,      /* Nothing in particular: it trains. */
    ROLE_WEIGHT,    /* A kernel or matrix. */
    ROLE_EMBEDDING, /* A table. */
    ROLE_BIAS,
    ROLE_SCALE,
    ROLE_STATISTIC,
    ROLE_SETTING /* It configures the operator and never trains. */
} input_role;

typedef enum operator_flag {
    /* Output 0 has the elements of input 0, perhaps in another shape, order or type. A role
     * passes back through it. */
    OPERATOR_REARRANGES = 1 << 0,
    /* Only the shape of input 0 is read. */
    OPERATOR_READS_SHAPE = 1 << 1,
    /* It rearranges, and the elements stay in their order. */
    OPERATOR_KEEPS_ORDER = 1 << 2,
    /* Its outputs hold only elements of input 0, or zeros, and so stay on a quantizer's grid. */
    OPERATOR_KEEPS_GRID = 1 << 3,
    /* It keeps the grid but leaves values out, so its output may have a narrower range. */
    OPERATOR_SELECTS = 1 << 4,
    /* Integer runtimes have a kernel for it. */
    OPERATOR_INTEGER_KERNEL = 1 << 5,
    /* Output 0 is input 0, perhaps in another type, unless it is being trained. */
    OPERATOR_COPIES = 1 << 6,
    /* It only changes the shape. */
    OPERATOR_RESHAPES = OPERATOR_REARRANGES | OPERATOR_KEEPS_ORDER | OPERATOR_KEEPS_GRID
} operator_flag;

typedef enum product_kind {
    PRODUCT_DENSE,
    PRODUCT_CONVOLUTION,
    PRODUCT_TRANSPOSED_CONVOLUTION
} product_kind;

/* How an operator multiplies its first two inputs. The table of layers, query/layers.h, is derived
 * from this. */
typedef struct product_def {
    product_kind kind;
    /* In Einsum's notation; in a convolution, "..." stands for the axes of the window. A rank is -1
     * where it is not known. */
    const char *(*equation)(const node *n, const int ranks[2]);
} product_def;

/* A term of such an equation. A label is a letter, or a digit for an axis that "..." stands for.
 * The digits count from the right, so that those axes broadcast. */
typedef struct einsum_term {
    char labels[TN_MAX_RANK + 1];
    int rank; /* If it is above TN_MAX_RANK, `labels` has only the first ones. */
    bool has_dots;
    const char *end; /* The first character that is no part of it. */
} einsum_term;

/* The term that starts at `text`, with `dots` axes in the place of any "...". */
einsum_term einsum_read_term(const char *text, int dots);
/* The term after a whole equation's "->". Without that, "..." and then the letters that occur once,
 * in order. */
einsum_term einsum_read_output(const char *text, int dots);

typedef struct op_def {
    const char *name;
    int fewest_inputs, most_inputs;
    void (*lower)(builder *b, lowering *op);
    int variant; /* Tells apart the operators that share a `lower`: see lower_variant(). */
    /* See ops/rebatch.h; NULL stands for rebatch_broadcast(). */
    void (*rebatch)(builder *b, lowering *op, const lowering *declared);
    input_role roles[PADDED_OPERANDS]; /* Further inputs are ROLE_DATA. */
    unsigned flags;
    /* Where it depends on the node whether OPERATOR_KEEPS_GRID holds; else NULL. */
    bool (*keeps_grid)(const node *n);
    const product_def *product; /* NULL unless it is a layer. */
    const char *limits; /* For the manual: what of ONNX's definition is left out, or NULL. */
} op_def;

/* NULL if thinnet does not have the node's operator. */
const op_def *operator_find(const node *n);

/* False too for NULL, and for a node without its first input or output. */
static inline bool node_has_flag(const node *n, operator_flag flag) {
    const op_def *op = n ? operator_find(n) : NULL;
    return op && (op->flags & flag) == flag && n->input_count && n->inputs[0] && n->output_count &&
           n->outputs[0];
}

/* Whether the node's outputs hold only elements of its input 0, or zeros. They then need no
 * quantizer of their own, and a saved file repeats the input's encoding on them. */
bool node_keeps_grid(const node *n);

/* Whether output 0 of the node is its input 0, if that is float and nothing is being trained. */
static inline bool node_copies_floats(const node *n) {
    return node_has_flag(n, OPERATOR_COPIES) && node_keeps_grid(n);
}

/* No search follows a tensor through more nodes than this. */
enum {
    MOST_REARRANGEMENTS = 32
};

/* Which input of a product is its weight: 1, unless only input 0 comes from an initializer. */
int product_weight_input(const node *n);

/* Helpers for lower(). `what` names the operand in errors. */

static inline int lower_variant(const lowering *op) {
    return operator_find(op->node)->variant;
}

/* Counts a negative axis from the end, and fails if it is not below `rank`. */
int lower_axis(builder *b, int64_t axis, int rank);
/* The elements of an operand that must be known while planning, such as a shape or axes. */
size_t lower_integers(builder *b, const value *v, const char *what, int64_t *out, size_t capacity);
/* The same for one number; `fallback` if `v` is NULL. */
double lower_number(builder *b, const value *v, const char *what, double fallback);
/* Fails unless `v` is NULL or float32. */
void lower_require_float(builder *b, const value *v);

#endif
