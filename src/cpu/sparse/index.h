/* A pattern's survivors, in the order in which one pass of a sparse kernel meets them. */
#ifndef CPU_SPARSE_INDEX_H
#define CPU_SPARSE_INDEX_H

#include "base/region.h"
#include "cpu/sparse/layout.h"

/* It ends where the next begins. */
typedef struct sparse_block {
    uint32_t first_row, first_entry;
} sparse_block;

/* What ties the entries to the flat array of survivors. */
typedef struct sparse_links {
    /* Each has room for the pattern's count, or is NULL if it is not wanted. The last two are for
     * passes without padding. */
    uint32_t *entry_of_survivor;
    uint32_t *survivor_of_entry, *output_of_entry;
} sparse_links;

typedef struct sparse_index {
    region memory;
    sparse_block *blocks; /* [groups][strips][pieces][blocks], and one to end the last. */
    /* Within a block they are sorted by count, which makes the inner loop's exit predictable. Empty
     * ones are left out, except from the first block of a strip whose sums it has to clear. */
    sparse_row *rows;
    uint16_t *offsets; /* For each entry: a survivor, or padding. */
    size_t entries;
    uint32_t *survivors; /* For each entry of PASS_GRADS; 0 for padding. */

    /* The kernel that makes the index fills in the rest. */
    void *weights;      /* For each entry, if they never change: a float, or a word of integers. */
    sparse_links links; /* Kept only if each run needs them. */
    /* For each row of integers: how many of its first entries may be taken two at a time. */
    uint16_t *coupled;
} sparse_index;

/* For a weight_maker: an empty index. The maker adds the bytes of its memory when it is whole. */
tn_status sparse_index_new(prepared *out);
/* Takes time in proportion to the survivors. */
tn_status sparse_index_build(sparse_index *out, const sparse_links *links, const conv_params *conv,
                             const sparse_layout *layout);

#endif
