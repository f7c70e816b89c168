/* Appends to a program, inferring shapes and folding constants as it goes.
 *
 * A failure unwinds to builder_run(), so lowerings, gradients and passes read as plain formulas.
 * Such code must take its memory from build_alloc() and hold nothing else that needs release. */
#ifndef IR_BUILDER_H
#define IR_BUILDER_H

#include <setjmp.h>

#include "base/checked.h"
#include "ir/program.h"

struct builder {
    program *program;
    bool training; /* Whether batch norm may use the batch's statistics. */
    bool dropout;  /* Whether dropout drops. */
    /* Given to new instructions. A failure's message starts with the origin's type and name. */
    const node *origin;
    stage stage;
    instruction *before; /* Where new instructions go; NULL is the end. */
    tn_status failure;
    jmp_buf unwind;
};

/* The fields above `failure` are the caller's to set. */
tn_status builder_run(builder *b, void (*body)(builder *b, void *payload), void *payload);

/* The message continues `Conv "name" `, so it starts with a verb: "has 3 channels but ...". */
PRINTF_LIKE(3) _Noreturn void build_fail(builder *b, tn_status status, const char *format, ...);
/* Unwinds with the current message unless `status` is TN_OK. */
void build_try(builder *b, tn_status status);

/* For a rule of ONNX that the model breaks, and for a limit of ours. */
#define REQUIRE(b, condition, ...)                                                                 \
    ((condition) ? (void)0 : build_fail(b, TN_ERROR_MISMATCH, __VA_ARGS__))
#define SUPPORT(b, condition, ...)                                                                 \
    ((condition) ? (void)0 : build_fail(b, TN_ERROR_UNSUPPORTED, __VA_ARGS__))

/* Zeroed, and kept as long as the program. */
__attribute__((returns_nonnull)) void *build_alloc(builder *b, size_t count, size_t size);
/* The same, but kept for as long as the program can run. */
__attribute__((returns_nonnull)) void *build_lasting(builder *b, size_t count, size_t size);

enum {
    /* Quantizing, transposing and scaling weights that do not train each go over them once. */
    WORK_PER_WEIGHT = 64
};

/* A few bytes of a file can ask for constants of any size. This limits the work on them to a fixed
 * amount, and `growth` elements for each that the graph stores. Without it there is no limit. */
void program_limit_work(program *p, const graph *g, double growth);
/* Call it before work that a file's numbers, not its size, decide. Folding does so by itself. */
void build_spend(builder *b, double elements);

/* A value with no producer. Fails if the shape is out of range. */
value *build_value(builder *b, tn_dtype dtype, const tn_shape *shape);
/* For infer(): declares the next output. */
void build_output(builder *b, instruction *self, tn_dtype dtype, const tn_shape *shape);

/* Copies `params` and `inputs`. If every input is constant, the outputs get their data at once and
 * the instruction is not added to the program. */
instruction *build_instruction(builder *b, const primitive *what, const void *params,
                               value *const *inputs, int input_count);

/* EMIT(b, &prim_softmax, &params, x) gives the first output; EMIT_ALL gives the instruction. */
#define EMIT_ALL(b, what, params, ...)                                                             \
    build_instruction(b, what, params, (value *[]){__VA_ARGS__},                                   \
                      (int)(sizeof((value *[]){__VA_ARGS__}) / sizeof(value *)))
#define EMIT(b, what, params, ...) (EMIT_ALL(b, what, params, __VA_ARGS__)->outputs[0])

/* Constants. build_constant() copies `data`; NULL gives zeros. */
value *build_constant(builder *b, tn_dtype dtype, const tn_shape *shape, const void *data);
value *build_scalar(builder *b, tn_dtype dtype, double number);

/* Runs the reference on constant inputs, gives the outputs their data, and removes the
 * instruction from the program. Returns false, doing nothing, if it cannot be folded. */
bool build_fold(builder *b, instruction *self);
/* Its `next` and `previous` stay as they were, so a loop may remove its current instruction. */
void program_remove(program *p, instruction *self);

/* Puts it ahead of `before`, or last if that is NULL. */
void program_move(program *p, instruction *self, instruction *before);
/* `with` takes the place of `self` and, from now on, computes its first output. */
void program_replace(program *p, instruction *self, instruction *with);

/* New instructions go ahead of `next`, and share its stage and origin. */
void builder_insert_before(builder *b, instruction *next);
/* New instructions go to the end of a stage. */
void builder_insert_in_stage(builder *b, stage wanted);

#endif
