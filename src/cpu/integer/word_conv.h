/* Integer layers, dense or not, on the sparse kernels' sweep. To that, a tensor of bytes is one of
 * floats with a quarter of the channels. */
#ifndef CPU_INTEGER_WORD_CONV_H
#define CPU_INTEGER_WORD_CONV_H

#include "cpu/integer/words.h"

bool word_conv_takes(const integer_conv_params *p, cpu_isa isa);
tn_status word_conv_prepare(kernel *out, word_filters *filters, const word_census *census,
                            cpu_isa isa, int threads);

#endif
