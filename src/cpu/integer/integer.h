/* The kernels for ops/layers/integer.h, and for max pooling on bytes: see
 * docs/integer-inference.md. */
#ifndef CPU_INTEGER_INTEGER_H
#define CPU_INTEGER_INTEGER_H

#include "backend/backend.h"
#include "cpu/isa.h"

/* Whether there is a kernel for it. */
bool integer_takes(const integer_conv_params *p, bool residual, cpu_isa isa);

/* Leaves out->run NULL unless `what` is one of those primitives, with such a kernel. */
tn_status integer_prepare(kernel *out, const instruction *what, cpu_isa isa, int threads);

#endif
