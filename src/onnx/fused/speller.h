/* Spells out a node as a small graph, which reads as a formula:
 *
 *     edge *scores = OP(s, "MatMul", q, OP(s, "Transpose perm=0,1,3,2", k));
 *
 * Equal nodes are made once, so layers share the arithmetic on their masks and positions. A failure
 * unwinds to speller_run(), and an expansion must hold nothing that needs release.
 *
 * An expansion has to ask for every input and attribute that its node has, and to give every output
 * that is used. Otherwise the node stays, so what a later runtime adds is never dropped. */
#ifndef ONNX_FUSED_SPELLER_H
#define ONNX_FUSED_SPELLER_H

#include "base/checked.h"
#include "graph/attribute.h"
#include "onnx/fused/partial_shapes.h"
#include "query/editor.h"

typedef struct speller speller;

typedef struct expansion {
    const char *domain, *op_types; /* With a space between names. */
    void (*expand)(speller *s);
    bool (*applies)(const node *n); /* NULL if it does to every such node. */
} expansion;

/* Replaces each node that a row of the table names. */
tn_status speller_run(graph *g, const expansion *table, size_t count);

/* Failing. A message continues `Attention "name" `, so it starts with a verb. */

/* For a node that breaks its operator's rules: the file is refused. */
PRINTF_LIKE(2) _Noreturn void spell_refuse(speller *s, const char *format, ...);
/* For a variant that is not covered: the node stays, with this reason. */
PRINTF_LIKE(2) _Noreturn void spell_decline(speller *s, const char *format, ...);
#define DEMAND(s, condition, ...) ((condition) ? (void)0 : spell_refuse(s, __VA_ARGS__))
#define COVER(s, condition, ...) ((condition) ? (void)0 : spell_decline(s, __VA_ARGS__))

/* The node that is being expanded */

const node *spell_subject(const speller *s);
bool spell_is(const speller *s, const char *op_types);

/* Refuses the node if that is left out. */
edge *take_input(speller *s, int position);
edge *take_optional(speller *s, int position);

/* NULL if there is none. Refuses one of another kind. */
const attribute *take_attribute(speller *s, const char *name, attribute_kind kind);
int64_t take_int(speller *s, const char *name, int64_t fallback);
float take_float(speller *s, const char *name, float fallback);
const char *take_text(speller *s, const char *name, const char *fallback);
/* Refuses a number that is not positive, or is too large for a product of two. */
int64_t take_count(speller *s, const char *name, int64_t fallback);
/* Declines the node unless the attribute is absent or has this value. */
void take_only(speller *s, const char *name, int64_t covered);
/* Copies those of the named attributes that the node has to the producer of `y`, and gives `y`. */
edge *pass_attributes(speller *s, edge *y, const char *names);

bool is_wanted(const speller *s, int output);
void give_output(speller *s, int output, edge *result);

/* What is known of any tensor so far */

tn_dtype known_dtype(const speller *s, const edge *e);
partial_shape known_shape(const speller *s, const edge *e);
/* Declines the node if the rank is not known. */
int needed_rank(speller *s, const edge *e);
/* Whether it is known to be a scalar, or a list of one. */
bool is_single(const speller *s, const edge *e);
/* Adds what inference cannot see, and gives `e`. */
edge *note_shape(speller *s, edge *e, partial_shape shape);

/* New nodes. `spelling` is an operator and any attributes of integers or words, as in "Softmax
 * axis=-1"; a list has a comma. A NULL input is one that is left out. */

#define EDGES(...) (edge *[]){__VA_ARGS__}, (int)COUNT_OF(((edge *[]){__VA_ARGS__}))

edge *spell_shared(speller *s, const char *spelling, edge *const *inputs, int count);
#define OP(s, spelling, ...) spell_shared(s, spelling, EDGES(__VA_ARGS__))

/* A node that nothing else shares, so it may get more attributes. */
node *spell_node(speller *s, const char *spelling, int outputs, edge *const *inputs, int count);
#define OWN_OP(s, spelling, ...) (spell_node(s, spelling, 1, EDGES(__VA_ARGS__))->outputs[0])

/* The same for the main one, which takes the name of the node that is being expanded. */
edge *spell_layer(speller *s, const char *spelling, edge *const *inputs, int count);
#define LAYER(s, spelling, ...) spell_layer(s, spelling, EDGES(__VA_ARGS__))

/* Sets an attribute of the producer of `y`, and gives `y`. */
edge *with_float(speller *s, edge *y, const char *name, float number);
/* `y` and `namesake` trade names, unless the latter is an output of the graph. */
edge *with_name_of(speller *s, edge *y, edge *namesake);

/* Constants */

edge *spell_number(speller *s, tn_dtype dtype, double number);
/* A list of int64. */
edge *spell_list(speller *s, const int64_t *numbers, int count);
#define LIST(s, ...)                                                                               \
    spell_list(s, (int64_t[]){__VA_ARGS__}, (int)COUNT_OF(((int64_t[]){__VA_ARGS__})))
/* A new initializer of zeros, to fill. `dtype` is that in the file. */
edge *spell_stored(speller *s, const char *suffix, tn_dtype dtype, const tn_shape *shape);

/* Both last as long as the speller. */
void *spell_alloc(speller *s, size_t count, size_t size);
PRINTF_LIKE(2) const char *spell_text(speller *s, const char *format, ...);
/* For larger parts that later nodes may use again. NULL if there is none. */
edge *spell_recall(const speller *s, const char *key);
edge *spell_remember(speller *s, const char *key, edge *e);

#endif
