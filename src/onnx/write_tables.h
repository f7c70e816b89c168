/* Embedding tables, written so that a runtime dequantizes only the rows that it looks up. */
#ifndef ONNX_WRITE_TABLES_H
#define ONNX_WRITE_TABLES_H

#include "onnx/write_weights.h"

/* What the lookups of one table gather from. */
typedef struct stored_table {
    weight_parts parts;
    /* How many numbers share a byte, in the codes and in the zero points. A byte of column j holds
     * the columns j, j + width and so on, the first in its lowest bits. */
    int codes_per_byte, zero_points_per_byte;
} stored_table;

/* For a table that is only looked up. Gather takes no type below a byte, so narrower integers
 * share bytes. */
stored_table write_table(editor *e, const edge *table, bool packed);

/* For one that a layer reads too, and whose `parts` are stored as that needs them. */
stored_table write_shared_table(editor *e, const edge *table, weight_parts parts, bool packed);

/* Adds the nodes that take the place of a Gather. */
void write_lookup(editor *e, const node *lookup, const stored_table *stored);

/* Makes a layer's weight a view of the table, if both round to the same matrix. Exporters store a
 * tied output layer a second time. */
bool tie_to_table(editor *e, const matrix_layer *layer, edge *table);

#endif
