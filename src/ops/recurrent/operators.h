/* What others need to know of LSTM, GRU and RNN. */
#ifndef OPS_RECURRENT_OPERATORS_H
#define OPS_RECURRENT_OPERATORS_H

#include "ops/operator.h"

/* Their inputs. Only an LSTM has the last two. */
enum {
    RECURRENT_X,
    RECURRENT_W, /* [directions, gates * units, inputs] */
    RECURRENT_R, /* [directions, gates * units, units] */
    RECURRENT_B, /* [directions, 2 * gates * units]: W's biases, and then R's. */
    RECURRENT_LENGTHS,
    RECURRENT_HIDDEN,
    RECURRENT_CELL,
    RECURRENT_PEEPHOLES
};

/* Whether it is one of the three, and has X, W and R. Any of its outputs may be left out. */
bool node_is_recurrent(const node *n);

#endif
