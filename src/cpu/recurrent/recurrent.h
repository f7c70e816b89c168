/* The tuned recurrence of LSTM, GRU and RNN, and its gradient: see docs/recurrent.md. */
#ifndef CPU_RECURRENT_RECURRENT_H
#define CPU_RECURRENT_RECURRENT_H

#include "backend/backend.h"
#include "cpu/isa.h"

/* Leaves out->run NULL for any other primitive. */
tn_status recurrent_prepare(kernel *out, const instruction *what, cpu_isa isa, int threads);

#endif
