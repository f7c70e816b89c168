/* The vector routines that a sweep borrows. */
#ifndef CPU_RECURRENT_ROUTINES_H
#define CPU_RECURRENT_ROUTINES_H

#include "cpu/direct/panels.h"
#include "ops/recurrent/gate_function.h"

/* Some columns of: out [rows, columns] = left [rows, depth] times a matrix in panels. These are
 * wide with AVX-512, and else narrow. */
typedef struct panel_product {
    float *out;
    const float *left, *panels;
    int64_t rows, depth, columns;
    bool descends; /* Whether it starts at the last columns. */
} panel_product;

enum {
    COLUMN_GRAIN = 2 * WIDE_PANEL_LANES /* `first` is a multiple of it. */
};

typedef void panel_multiplier(const panel_product *p, int64_t first, int64_t end);
ISA_DECLARE_WIDE(panel_multiplier, recurrent_multiply);

ISA_DECLARE_WIDE(gate_activation, recurrent_activate);

#endif
