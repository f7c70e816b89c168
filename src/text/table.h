/* Aligned tables for people. All text is made printable here. */
#ifndef TEXT_TABLE_H
#define TEXT_TABLE_H

#include <thinnet/inspect.h>

#include "text/buffer.h"

enum {
    MOST_TABLE_COLUMNS = 12
};

/* Start with only `columns` set: a letter for each, 'l' or 'r' for its alignment. */
typedef struct text_table {
    const char *columns;
    text_buffer cells; /* Each ends in a NUL. */
    size_t widths[MOST_TABLE_COLUMNS];
} text_table;

/* Takes a string for each column, and ignores any more. */
#define TABLE_ROW(rows, ...) table_row(rows, (const char *const[MOST_TABLE_COLUMNS]){__VA_ARGS__})
void table_row(text_table *rows, const char *const *cells);
/* Adds the rows, and frees them. */
void buffer_add_table(text_buffer *b, text_table *rows);

/* After a gap, and grouped by reason; nothing if there are none. */
void buffer_add_findings(text_buffer *b, const char *heading, const tn_finding *const *findings,
                         size_t count);

#endif
