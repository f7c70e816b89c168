/* Cuts a program into segments where its lowering asks for elements (ir/elements.h). Each question
 * gets a probe: a program of the instructions that the answer depends on. Besides the answer, a
 * probe hands on the tensors that later segments are likely to read, so that little runs twice. */
#ifndef PLAN_SEGMENTS_H
#define PLAN_SEGMENTS_H

#include "plan/compilation.h"

/* A tensor that a run carries from one segment to later ones. */
typedef struct carried_tensor {
    size_t id;     /* Of its value, which is the same in each lowering with the same answers. */
    size_t offset; /* In the run's memory for such tensors. */
} carried_tensor;

/* Starts zeroed, but for `whole`. */
typedef struct segmenter {
    compilation *whole;       /* The lowering in progress. */
    struct value_note *notes; /* By value id. */
    size_t capacity;
    size_t cuts;          /* So far. */
    size_t first_new_id;  /* Of the values that were made since the last. */
    size_t carried_bytes; /* Of all that the probes so far carry. */
} segmenter;

/* Makes room for notes on all values so far. The next two need that. */
void segments_cover(builder *whole, segmenter *s);

/* Copies what `asked` depends on from `whole` to the program of `b`, and fills in `probe`
 * as lowering would. Its taps are the answer and then the tensors to carry. Gives where each goes,
 * in lasting memory. */
const carried_tensor *segments_cut_probe(builder *b, compilation *probe, segmenter *s,
                                         const program *whole, const value *asked);

/* Takes note of a probe that has run, which may come from an earlier lowering. */
void segments_pass_probe(segmenter *s, const program *whole, const carried_tensor *taps,
                         size_t count, size_t carried_bytes);

/* Once all is lowered: makes the whole program the last segment. */
void segments_cut_rest(builder *whole, segmenter *s);

#endif
