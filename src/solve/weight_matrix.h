/* A layer's weight as a dense matrix of [output][column], whatever its layout in the file. */
#ifndef SOLVE_WEIGHT_MATRIX_H
#define SOLVE_WEIGHT_MATRIX_H

#include "backend/store.h"
#include "query/layers.h"
#include "solve/matrix.h"

/* An element's position in the file's layout is the sum of its row's and its column's. */
typedef struct weight_places {
    size_t *of_row, *of_column;
} weight_places;

/* For a layer that layer_has_matrix(). Release them whatever the outcome. */
tn_status weight_places_init(weight_places *p, const weight_layer *l);
void weight_places_release(weight_places *p);

typedef struct weight_matrix {
    const weight_layer *layer;
    weight_places places;
    matrix weights; /* The rows of all groups. Pruned elements are zero. */
    bool *kept;     /* Likewise: whether the mask keeps each. */
} weight_matrix;

/* Release it whatever the outcome. */
tn_status weight_matrix_read(weight_matrix *w, const weight_layer *l);
/* Sets the layer's values, and its mask if `kept` has changed. */
tn_status weight_matrix_write(const weight_matrix *w, store *s);
void weight_matrix_release(weight_matrix *w);

/* The rows of one group, from a matrix that has those of all. */
static inline matrix group_rows(const weight_layer *l, matrix all, size_t group) {
    size_t rows = (size_t)(l->outputs / l->groups);
    return matrix_block(all, group * rows, 0, rows, all.columns);
}

#endif
