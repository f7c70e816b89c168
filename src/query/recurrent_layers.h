/* The two matrices of an LSTM, GRU or RNN, as entries in the table of layers.
 *
 * Each is a dense layer with a row for each gate and unit of each direction. W reads the node's
 * input. R reads the hidden states, for which the node's output stands, and has a group for each
 * direction. Their products never leave the node, so `product` and `result` are only that output,
 * and they have no bias. */
#ifndef QUERY_RECURRENT_LAYERS_H
#define QUERY_RECURRENT_LAYERS_H

#include "ops/recurrent/operators.h"
#include "query/layers.h"

/* The axes of W and R. */
enum {
    RECURRENT_DIRECTION_AXIS,
    RECURRENT_OUTPUT_AXIS,
    RECURRENT_INPUT_AXIS
};

/* Whether that input of the node is its W or R, and an initializer. */
bool is_recurrent_weight(const node *n, int input);

/* The input of a recurrent node that a tensor with this use ends in, after exporters have cut,
 * joined or repeated it; else -1. */
int recurrent_input_of(const edge_usage *use, const edge_usage *usage);

/* Whether that input is an initial state of constant zeros, and so says no more than leaving it
 * out.
 */
bool recurrent_starts_from_zeros(const node *n, int input);
/* Leaves out all such inputs of the node, and removes what only they needed. */
tn_status recurrent_drop_zero_states(graph *g, node *n);

/* False unless is_recurrent_weight(), and the weight is a parameter that nothing else reads. */
bool recurrent_layer_of(weight_layer *out, const node *n, int input, const edge_usage *usage);

static inline bool layer_is_recurrent(const weight_layer *l) {
    return node_is_recurrent(l->node);
}

/* layer_copy_row() for R: one sample's states in all directions. */
void recurrent_copy_states(const weight_layer *l, const tn_tensor *y, int64_t row, float *to);

#endif
