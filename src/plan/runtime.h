/* Where ONNX Runtime, with its default settings, computes something else than a file says.
 * docs/formats.md lists the cases. They were found by experiment with version 1.32, and
 * tests/python/engine/test_as_runtime.py holds them against the installed one. */
#ifndef PLAN_RUNTIME_H
#define PLAN_RUNTIME_H

#include "ops/operator.h"

typedef struct runtime_graph runtime_graph;

const runtime_graph *runtime_survey(builder *b, const graph *g);

/* Changes the operands as the runtime does, and gives what to lower in place of `def`. */
const op_def *runtime_adapt(builder *b, const runtime_graph *r, const op_def *def, lowering *op);

/* Rounds the value of a float16 input or output; else gives it as it is. */
value *runtime_round_port(builder *b, const edge *e, value *v);

#endif
