/* Splits CSV text into rows of cells. */
#ifndef DATA_TABLE_ROWS_H
#define DATA_TABLE_ROWS_H

#include "data/file_bytes.h"

typedef struct table_row {
    size_t line;  /* From 1. */
    size_t width; /* Up to the last cell that is not empty. */
    const char *const *cells;
    size_t empty_rows; /* Just above it, such as ",,,". Blank lines do not count. */
} table_row;

static inline const char *row_cell(const table_row *row, size_t column) {
    return column < row->width ? row->cells[column] : "";
}

/* Anything but TN_OK ends the walk, and is its result. */
typedef tn_status row_visitor(const table_row *row, void *payload);

typedef struct table_dialect {
    char delimiter;
    size_t width; /* Of most rows that hold numbers; 0 if there are none. */
    bool has_no_quoting;
} table_dialect;

/* Passes over blank and empty rows. With a space as the delimiter, a run of them counts as one. */
tn_status rows_walk(byte_span text, const table_dialect *dialect, row_visitor *visit,
                    void *payload);

/* Chooses the delimiter that makes the most numbers out of the first rows. */
tn_status rows_guess_dialect(byte_span text, table_dialect *dialect);

#endif
