/* Takes some samples through all the steps of one direction. The cells' formulas are written once,
 * and whoever runs them lends the two routines that take the time: the product and the activation.
 */
#ifndef OPS_RECURRENT_SWEEP_H
#define OPS_RECURRENT_SWEEP_H

#include <string.h>

#include "ops/recurrent/recurrence.h"

/* A plain GRU multiplies twice in a step: by its first two gates' rows of R, and then by the rest.
 */
typedef enum step_product {
    PRODUCT_OF_GATES,
    PRODUCT_OF_CANDIDATE
} step_product;

static inline int step_products(cell_kind cell) {
    return cell == CELL_GRU ? 2 : 1;
}

/* Some rows of R as the right factor of a product. The forward pass sees them transposed. */
typedef struct step_matrix {
    int64_t start; /* In R. */
    int64_t depth, columns, depth_stride, column_stride;
} step_matrix;

step_matrix step_matrix_of(const recurrence_params *p, int direction, step_product which,
                           bool backward);

typedef struct sweep {
    const kernel_call *call;
    bool backward; /* Whether the call is prim_recurrence_grad's. */
    int direction;
    int64_t first, rows; /* The samples. */
    float *room;         /* sweep_room() floats. */
    /* out [rows, columns] = left [rows, depth] times the step's matrix. */
    void (*multiply)(struct sweep *self, step_product which, const float *left, float *out);
    gate_activation *activate;
} sweep;

size_t sweep_room(const recurrence_params *p, int64_t rows);
/* Must succeed before any sweep of the call. */
tn_status sweep_check_lengths(const kernel_call *call);
void sweep_run(sweep *s);

/* The rest is for the cells. */

/* What a sweep keeps between steps, or the gradients of that. Each has a row for each sample. */
typedef struct sweep_state {
    sweep *sweep;
    const recurrence_params *params;
    const cell_functions *functions;
    const float *peepholes; /* This direction's, or NULL. */
    int64_t step;
    float *hidden, *cell;
    float *sums; /* As wide as the gates of PRODUCT_OF_GATES. */
    int64_t sums_width;
    float *reset, *candidate; /* The two ends of PRODUCT_OF_CANDIDATE. */
    float *gates, *slopes;    /* One row, with room for one more function than there are gates. */
} sweep_state;

/* Each does one step for all the rows. */
void step_forward(const sweep_state *s);
void step_backward(const sweep_state *s);

static inline float *sweep_row(const sweep *s, const tn_tensor *t, int64_t step, int64_t row) {
    const int64_t *dims = t->shape.dims;
    return (float *)t->data +
           ((step * dims[1] + s->first + row) * dims[2] + s->direction) * dims[3];
}

/* NULL for an input that is left out. */
static inline const float *optional_row(const sweep *s, int input, int64_t step, int64_t row) {
    return s->call->in[input].data ? sweep_row(s, &s->call->in[input], step, row) : NULL;
}

static inline int64_t sweep_length(const sweep *s, int64_t row) {
    const int32_t *lengths = s->call->in[RECURRENCE_LENGTHS].data;
    return lengths ? lengths[s->first + row] : s->call->in[RECURRENCE_X].shape.dims[0];
}

/* A sample keeps its state through the steps beyond its length, so in reverse it starts late. */
static inline bool row_is_active(const sweep_state *s, int64_t row) {
    return s->step < sweep_length(s->sweep, row);
}

/* NULL stands for zeros. */
static inline void copy_units(float *to, const float *from, int64_t count) {
    if (from)
        memcpy(to, from, (size_t)count * sizeof *to);
    else
        memset(to, 0, (size_t)count * sizeof *to);
}

/* Its iterations must not depend on one another. */
/* NOLINTNEXTLINE(bugprone-macro-parentheses): the first argument is declared. */
#define FOR_EACH_UNIT(j, count) _Pragma("omp simd") for (int64_t j = 0; j < (count); j++)

/* NULL stands for zeros. */
static inline void add_units(float *to, const float *from, int64_t count) {
    if (!from)
        return;
    FOR_EACH_UNIT (j, count)
        to[j] += from[j];
}

/* to += the peephole weights of that gate, if there are any, times `from`. */
static inline void add_peephole(const sweep_state *s, float *to, int gate, const float *from) {
    if (!s->peepholes)
        return;
    const int64_t units = s->params->units;
    const float *weights = s->peepholes + gate * units;
    FOR_EACH_UNIT (j, units)
        to[j] += weights[j] * from[j];
}

#endif
