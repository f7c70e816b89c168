/* Which pixels of its source and its target a tile touches. Unlike the index, this depends on the
 * size of the input. */
#ifndef CPU_SPARSE_VIEWS_H
#define CPU_SPARSE_VIEWS_H

#include "base/region.h"
#include "cpu/sparse/layout.h"

typedef struct sparse_views {
    tensor_view source, target; /* The target's pieces are its phases. */
    tensor_view fresh;          /* For prefetching: the source, less what other tiles bring in. */
} sparse_views;

tn_status sparse_views_build(sparse_views *out, region *memory, const sparse_layout *layout);

#endif
