/* An integer layer's weights in words of four input channels, less the words that are zero. */
#ifndef CPU_INTEGER_WORDS_H
#define CPU_INTEGER_WORDS_H

#include "base/region.h"
#include "cpu/integer/kernels.h"

/* The same layer for the sparse kernels: each input channel is a word, and each group's channels
 * are padded to whole words, those of a float result aside. It has no pattern yet. */
conv_params word_shape(const integer_conv_params *p);

/* The weights as whole numbers, four to a word, and what becomes of their sums. Start with the
 * first three fields, and release the memory. They are read only if something must be prepared. */
typedef struct word_filters {
    const instruction *layer;
    const word_routines *routines;
    conv_params shape; /* From word_shape(). */
    region memory;
    int16_t *weights;
    channel_terms *terms; /* For the padded output channels. */
} word_filters;

tn_status word_filters_read(word_filters *filters);
/* For anything that is prepared from them. */
weight_key word_filters_key(const word_filters *filters);

/* What the choice of a kernel needs to know of the weights. */
typedef struct word_census {
    size_t used;    /* The words that are not zero. */
    size_t entries; /* The same, but one counts several times if the instruction needs that. */
    bool fit_bytes;
} word_census;

tn_status word_census_get(const word_census **out, word_filters *filters);

/* Fills the census's number of entries. A position repeats where one word could not hold all of
 * its weights. Given no arrays, it only counts. */
size_t word_filters_list(uint32_t *positions, uint32_t *words, const word_filters *filters);

/* Reorders a row's entries so that couples which together keep to the limit come first, and returns
 * how many entries those are. */
size_t words_couple(uint32_t *words, uint16_t *offsets, size_t count, int pair_limit);

#endif
