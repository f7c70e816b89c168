/* What follows oneDNN's sums. Its own activations would turn NaN into a bound, and its backward
 * passes cannot add a residual. */
#ifndef CPU_DNNL_EPILOGUE_H
#define CPU_DNNL_EPILOGUE_H

#include <stdint.h>

#include "cpu/isa.h"
#include "ops/layers/clamp.h"

/* y = clamp(sums + bias + residual), where y may be `sums` or `residual`. */
typedef struct epilogue {
    const float *sums, *bias, *residual; /* The last two may be NULL. */
    float *y;
    int64_t rows, channels, row_stride;
    clamp clamp;
} epilogue;

typedef void epilogue_function(const epilogue *e);
ISA_DECLARE(epilogue_function, epilogue_apply);

#endif
