/* The part of LSTM, GRU and RNN that must go step by step. The product of W with the inputs of all
 * steps is an ordinary dense layer ahead of it.
 *
 * Whatever belongs to a sample is [steps, samples, directions, width]; a state has one step. */
#ifndef OPS_RECURRENT_RECURRENCE_H
#define OPS_RECURRENT_RECURRENCE_H

#include "ir/builder.h"
#include "ops/recurrent/gate_function.h"

typedef enum cell_kind {
    CELL_RNN,
    CELL_GRU,        /* Resets the state, and then multiplies it by R. */
    CELL_LINEAR_GRU, /* Resets the product: ONNX's linear_before_reset. */
    CELL_LSTM
} cell_kind;

/* The gates, in ONNX's order. The peepholes are those of the first three. */
enum {
    LSTM_INPUT,
    LSTM_OUTPUT,
    LSTM_FORGET,
    LSTM_CANDIDATE,
    LSTM_GATES,
    LSTM_PEEPHOLES = LSTM_CANDIDATE
};

enum {
    GRU_UPDATE,
    GRU_RESET,
    GRU_CANDIDATE,
    GRU_GATES
};

/* ONNX's f, g and h. An RNN has only the first. */
typedef struct cell_functions {
    gate_function gate, candidate, output;
} cell_functions;

typedef struct recurrence_params {
    int64_t units;
    cell_kind cell;
    int directions;
    int first_reversed; /* The first direction that runs from the last step to the first. */
    int input_forget;   /* Whether an LSTM's forget gate is 1 minus its input gate. */
    cell_functions functions[2];
} recurrence_params;

/* All but X and R are optional. */
enum {
    RECURRENCE_X,         /* W x + biases, for each gate. */
    RECURRENCE_LENGTHS,   /* int32, [1, samples, 1, 1] */
    RECURRENCE_HIDDEN,    /* The initial states. */
    RECURRENCE_CELL,      /* An LSTM's. */
    RECURRENCE_R,         /* [directions, gates * units, units] */
    RECURRENCE_PEEPHOLES, /* [directions, 3 * units] */
    RECURRENCE_BIAS       /* [directions, units]: of the product that a linear GRU resets. */
};

enum {
    RECURRENCE_Y, /* Zeros beyond a sample's length. */
    /* The final states. As in ONNX Runtime, those of a sample without steps are zeros. The cell has
     * no width unless it is an LSTM's. */
    RECURRENCE_LAST_HIDDEN,
    RECURRENCE_LAST_CELL,
    RECURRENCE_TRACE /* What the gradient needs; only if something learns. */
};
extern const primitive prim_recurrence;

/* Backpropagation through time. The operands are in the same places, with the trace for X, the
 * final states' gradients for the initial states, and Y's for the bias. It gives the gradients of X
 * and of the initial states. */
enum {
    RECURRENCE_GRAD_TRACE = RECURRENCE_X,
    RECURRENCE_GRAD_DY = RECURRENCE_BIAS
};
extern const primitive prim_recurrence_grad;

static inline int cell_gates(cell_kind cell) {
    return cell == CELL_LSTM ? LSTM_GATES : cell == CELL_RNN ? 1 : GRU_GATES;
}

/* The trace of a step has `units` numbers in each slot: first each gate's sum, then the hidden
 * state before the step, and then these. */
enum {
    TRACE_OLD_CELL = LSTM_GATES + 1,
    TRACE_NEW_CELL,
    TRACE_RESET = GRU_GATES + 1, /* The gate's value. */
    TRACE_RESET_PRODUCT          /* What it multiplies in a linear GRU. */
};

static inline int trace_hidden_slot(cell_kind cell) {
    return cell_gates(cell);
}

static inline int trace_slots(cell_kind cell) {
    return cell_gates(cell) + (cell == CELL_RNN ? 1 : cell == CELL_GRU ? 2 : 3);
}

#endif
