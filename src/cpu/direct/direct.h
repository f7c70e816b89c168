/* Our own dense convolutions, channels last: see docs/dense-kernels.md. */
#ifndef CPU_DIRECT_DIRECT_H
#define CPU_DIRECT_DIRECT_H

#include "backend/backend.h"
#include "cpu/isa.h"

/* Leaves out->run NULL unless `what` is a pass of a dense convolution whose weights are constant or
 * have their taps in raster order. */
tn_status direct_prepare(kernel *out, const instruction *what, cpu_isa isa, int threads);
/* The same for a product of stacks of matrices whose left ones are not transposed. */
tn_status direct_prepare_stack(kernel *out, const instruction *what, cpu_isa isa, int threads);

bool direct_beats_onednn(const instruction *what, int threads);

#endif
