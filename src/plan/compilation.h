/* From a graph to an optimized program: what the passes share, and the passes in the order that
 * they run. Each edits the program in place, inside builder_run(). */
#ifndef PLAN_COMPILATION_H
#define PLAN_COMPILATION_H

#include "ir/builder.h"
#include "plan/plan.h"

typedef struct bound_input {
    const edge *edge; /* NULL for a tensor that is carried from an earlier segment. */
    value *value;     /* NULL if this segment does not read it. */
    size_t carried_at;
} bound_input;

/* A parameter that the program reads, and the state that it was compiled for. */
typedef struct bound_parameter {
    parameter *parameter;
    value *value; /* Its survivors alone, if it is pruned. */
    value *gradient;
    const node *blocker; /* What stands between it and the loss, if it gets no gradient. */
    bool trains;
} bound_parameter;

typedef struct bound_tap {
    value *value, *gradient;
} bound_tap;

typedef struct compilation {
    const plan_spec *spec;
    const program_target *target;
    uint64_t graph_identity; /* Of the graph as it is now, for its constants; 0 to hash them. */
    const tn_batch *given;   /* The inputs; only while compiling. */
    bool whole_graph;        /* Lower every node, not only those that the taps need. */
    value **edge_values;     /* By edge index, as lowering left them. */
    bound_input *inputs;
    bound_parameter *parameters;
    bound_tap *taps;
    size_t input_count, parameter_count;
    const instruction **weight_quantizers; /* By the id of a layer's weights; NULL without one. */
    size_t weight_quantizer_count;
} compilation;

/* All the passes. Start with the fields down to `given`. The program can then be read by anyone:
 * it has no kernels or addresses yet. */
void compile_program(builder *b, compilation *c);
/* All that come after pass_lower(). */
void optimize_program(builder *b, compilation *c);

/* Turns nodes into primitives. Shape arithmetic folds away here. */
void pass_lower(builder *b, compilation *c);
/* Drops what no tap, gradient or statistic depends on. */
void pass_remove_unused(builder *b, compilation *c);
/* Hands pruned weights to their convolutions as survivors, where the cost model agrees. */
void pass_choose_sparse(builder *b, compilation *c);
/* Notes the quantizers that weights come from, which folding would hide. */
void pass_find_integer_weights(builder *b, compilation *c);
/* Takes the parameters that this plan never changes for constants, and folds what follows. */
void pass_fold(builder *b, compilation *c);
/* Pushes transposes through the program until they cancel or reach its edges. */
void pass_lay_out(builder *b, compilation *c);
/* Finds activations that an exporter spelled out in arithmetic. */
void pass_recognize_activations(builder *b, compilation *c);
/* Moves biases, scales, residuals and clamps into the layer before them. */
void pass_fuse(builder *b, compilation *c);
/* For inference: runs the layers whose input and weights are quantized on bytes. */
void pass_use_integers(builder *b, compilation *c);
/* For inference: makes one instruction of each attention. */
void pass_recognize_attention(builder *b, compilation *c);
/* Appends the backward pass. */
void pass_differentiate(builder *b, compilation *c);
/* Makes one instruction of a layer's two gradients, where the back end gains by that. */
void pass_join_gradients(builder *b, compilation *c);
/* Has sparse layers take the sums of the batch norms next to them, in both directions. */
void pass_fuse_sums(builder *b, compilation *c);
/* Has the backward pass compute again what is cheaper to make than to keep. */
void pass_recompute(builder *b, compilation *c);

/* For each value as of now: how often it is read, by an instruction or as a result of the plan.
 * Updates of statistics do not count: they run last, wherever their inputs are computed. */
typedef struct use_counts {
    int *of;
    size_t size;
} use_counts;

use_counts count_uses(builder *b, const compilation *c);

static inline bool used_once(const use_counts *uses, const value *v) {
    return v->id < uses->size && uses->of[v->id] == 1;
}

/* The producer of `v`, if it is a `wanted` that nothing else needs. */
static inline const instruction *sole_source(const use_counts *uses, const value *v,
                                             const primitive *wanted) {
    return used_once(uses, v) ? produced_by(v, wanted) : NULL;
}

/* Whether it is a constant of one float. */
static inline bool is_float_scalar(const value *v) {
    return v->data && v->dtype == TN_FLOAT32 && value_count(v) == 1;
}

/* `slot` is below PADDED_OPERANDS. */
static inline void set_input(instruction *self, int slot, value *v) {
    self->inputs[slot] = v;
    self->input_count = MAX(self->input_count, slot + 1);
}

/* The value whose memory `v` is a view of, or `v` itself. */
static inline value *viewed_value(value *v) {
    while (v->producer && (v->producer->primitive->flags & PRIMITIVE_VIEW))
        v = v->producer->inputs[0];
    return v;
}

#endif
