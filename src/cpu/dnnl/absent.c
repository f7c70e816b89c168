/* The inference core has no oneDNN, and leaves everything to our own kernels. */
#include "cpu/dnnl/onednn.h"

tn_status onednn_prepare(kernel *out, const instruction *what, cpu_isa isa, int threads) {
    (void)out, (void)what, (void)isa, (void)threads;
    return TN_OK;
}
