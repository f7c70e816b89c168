/* The tf_enhanced scheme: of a fixed set of encodings, the one with the least squared error. */
#ifndef COMPRESS_QUANTIZE_TF_ENHANCED_H
#define COMPRESS_QUANTIZE_TF_ENHANCED_H

#include "compress/quantize/histogram.h"
#include "ops/layers/encoding.h"

/* With `coarse`, the numbers are first put into AIMET's 512 bins. Its choices depend on them, as a
 * bin is about half as wide as an 8-bit step. */
encoding search_histogram(const grid *g, const histogram *h, bool coarse);
encoding search_values(const grid *g, const float *x, size_t count, bool coarse);

#endif
