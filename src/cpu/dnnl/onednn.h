/* Dense convolutions and matrix products through oneDNN, for training. */
#ifndef CPU_DNNL_ONEDNN_H
#define CPU_DNNL_ONEDNN_H

#include "backend/backend.h"
#include "cpu/isa.h"

/* Leaves out->run NULL to decline, also where oneDNN has only its own reference. */
tn_status onednn_prepare(kernel *out, const instruction *what, cpu_isa isa, int threads);

#endif
