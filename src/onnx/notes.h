/* Writes and reads a note for each quantizer in a file's metadata: what its Q/DQ pair cannot say,
 * such as the number of bits and whether the range is learned. */
#ifndef ONNX_NOTES_H
#define ONNX_NOTES_H

#include "constrain/quantizer.h"

typedef struct note {
    tn_quantizer settings; /* The bits, symmetry, kind of range and integers. */
    float *zero_points;    /* Those of a learned range, unrounded; or NULL. */
    size_t zero_point_count;
} note;

/* Sets the graph's entry, with a note for each edge that has a quantizer. */
tn_status notes_write(graph *g);
/* Fills a map from tensors' names to notes. Both live in `memory`. */
tn_status notes_read(name_map *notes, region *memory, const graph *g);

#endif
