/* What a graph is compiled to: a list of primitives on tensors of known shape.
 *
 * ONNX has many operators and many ways to say one thing. Each is lowered to a few primitives, and
 * only primitives have gradients, take part in passes and have kernels. */
#ifndef IR_PROGRAM_H
#define IR_PROGRAM_H

#include "base/memory.h"
#include "graph/graph.h"
#include "ir/prepared.h"

enum {
    MOST_OUTPUTS = 4,
    /* Input and output arrays are padded to this length, so optional ones need no count check. */
    PADDED_OPERANDS = 8
};

typedef struct builder builder;
typedef struct instruction instruction;

typedef struct value {
    tn_dtype dtype;
    tn_shape shape;
    size_t id; /* Below program->value_count: passes keep their notes in arrays. */
    instruction *producer;
    /* The elements, if they are the same for the whole life of the plan. A kernel may pack them
     * once. While lowering, a parameter never has them. */
    const void *data;
    uint64_t identity; /* Of `data`, or 0 until value_identity() has hashed it. */
    bool lasts;        /* Whether `data` outlives the program: the model's, or prepared weights. */
    struct parameter *parameter; /* If the value is a parameter's storage. */
    bool learns;                 /* Whether it depends on a parameter that trains. */
} value;

typedef enum stage {
    STAGE_FORWARD,
    STAGE_BACKWARD,
    STAGE_STATISTICS, /* Moves running statistics, once a step is known to be sound. */
    STAGE_COUNT
} stage;

struct instruction {
    struct program *program;
    instruction *previous, *next;
    const struct primitive *primitive;
    void *params;
    int input_count, output_count;
    value **inputs; /* NULL for an optional one that is left out. */
    value *outputs[MOST_OUTPUTS];
    const node *origin; /* For messages and profiles; may be NULL. */
    stage stage;
};

typedef struct program {
    region memory;
    /* What must outlive it, if it is to run: tables that `params` point to, and prepared weights.
     */
    region *lasting;
    held_weights *weights;
    instruction *first, *last;
    size_t value_count;
    double work, most_work; /* See build_spend(). */
    /* See ir/elements.h. Without a source, elements that the data decides are guessed. */
    struct element_source *source;
    size_t guesses;
} program;

/* One execution of a kernel. An operand that is left out has no data. A kernel is not called when
 * it has outputs and all of them are empty. */
typedef struct kernel_call {
    const void *params;
    const tn_tensor *in, *out;
    int input_count, output_count;
    const void *state;   /* A tuned kernel's own, which calls on other threads share. */
    void *scratch;       /* As many bytes as the kernel asked for, on a cache line, not kept. */
    size_t scratch_room; /* All of its bytes, which may be more. */
    uint64_t random_key; /* Differs by seed and step. */
} kernel_call;

/* For a kernel that asked for `shared` bytes and then some whole cache lines for each worker. They
 * divide all the room, so that from kernel to kernel a thread finds its scratch in its own cache,
 * and not in its neighbour's. */
static inline void *worker_scratch(const kernel_call *call, size_t shared, int worker,
                                   int workers) {
    size_t lines = (call->scratch_room - shared) / CACHE_LINE / (size_t)workers;
    return (char *)call->scratch + shared + (size_t)worker * lines * CACHE_LINE;
}

typedef struct gradient_call {
    const instruction *forward;
    value *const *dy;   /* For each output; NULL where the loss does not depend on it. */
    const bool *wanted; /* For each input. */
    value **dx;         /* To fill where wanted, in the input's shape. NULL stands for zero. */
} gradient_call;

typedef enum primitive_flag {
    /* Inputs and outputs have one rank, and the result does not depend on the order of the axes. */
    PRIMITIVE_ELEMENTWISE = 1 << 0,
    /* The output is input 0's memory under another shape. There is no kernel. */
    PRIMITIVE_VIEW = 1 << 1,
    /* It draws on `random_key`, so it is never folded to a constant. */
    PRIMITIVE_RANDOM = 1 << 2,
    /* It has no outputs and writes to input 0, a parameter, in STAGE_STATISTICS. */
    PRIMITIVE_UPDATES_STATISTIC = 1 << 3,
    /* Its `params` point to tables of one program's, so their bytes do not say what it computes. */
    PRIMITIVE_HAS_TABLES = 1 << 4,
    /* It rounds the floats of its input 0, which a weight that was rounded before does not change.
     */
    PRIMITIVE_ROUNDS = 1 << 5
} primitive_flag;

typedef struct primitive {
    const char *name;
    size_t params_size;
    /* Checks the inputs and declares each output with build_output(). */
    void (*infer)(builder *b, instruction *self);
    /* Plain, single-threaded C: the definition that tuned kernels are tested against. */
    tn_status (*reference)(const kernel_call *call);
    /* NULL if there is none. */
    void (*gradient)(builder *b, const gradient_call *call);
    /* Rewrites `params` for inputs and outputs, all of one rank, whose axis i is what was axis
     * order[i]. A primitive that has this lets transposes pass through it. */
    void (*permute)(void *params, const int *order, int rank);
    /* NULL where they are too few to count. */
    uint64_t (*multiply_adds)(const instruction *self);
    /* Says what `params` say, beyond the operands' shapes, so that plans can share a folded result.
     * Without it their bytes count, and any padding among those may hide that two are equal. */
    void (*add_to_key)(weight_key *key, const void *params);
    unsigned flags;
    /* Bit i: output 0 may be given input i's memory when their shapes and types are the same.
     * Every kernel of the primitive must allow that. */
    unsigned overwrites;
    unsigned last_overwrites; /* The same for output MOST_OUTPUTS - 1. */
    /* The elements that the reference visits. NULL where that follows from the multiply-adds, or is
     * about the size of the operands. */
    double (*reference_work)(const instruction *self);
} primitive;

/* NOLINTBEGIN(bugprone-macro-parentheses): the first argument is declared. */
#define FOR_EACH_INSTRUCTION(i, p) for (instruction *i = (p)->first; (i); (i) = (i)->next)
#define FOR_EACH_INSTRUCTION_REVERSED(i, p)                                                        \
    for (instruction *i = (p)->last; (i); (i) = (i)->previous)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline size_t value_count(const value *v) {
    return tn_shape_count(&v->shape);
}

static inline size_t value_bytes(const value *v) {
    return value_count(v) * tn_dtype_size(v->dtype);
}

/* Of a constant, for the keys of prepared weights. An operand that is left out has 0. */
static inline uint64_t value_identity(value *v) {
    if (v && !v->identity)
        v->identity = identity_of_bytes(v->data, value_bytes(v));
    return v ? v->identity : 0;
}

/* The `reference_work` of a primitive that reads only what it picks. */
static inline double work_of_picking(const instruction *self) {
    return (double)value_count(self->outputs[0]);
}

static inline bool instruction_may_overwrite(const instruction *self, int output, int input) {
    const value *x = self->inputs[input], *y = self->outputs[output];
    unsigned inputs = output == 0                  ? self->primitive->overwrites
                      : output == MOST_OUTPUTS - 1 ? self->primitive->last_overwrites
                                                   : 0;
    return input < PADDED_OPERANDS && (inputs >> input & 1) && x && y && x->dtype == y->dtype &&
           shape_equal(&x->shape, &y->shape);
}

/* The producer of `v` if that is a `wanted`, else NULL. */
static inline instruction *produced_by(const value *v, const primitive *wanted) {
    return v && v->producer && v->producer->primitive == wanted ? v->producer : NULL;
}

#endif
