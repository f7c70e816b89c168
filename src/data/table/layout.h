/* Where a table's header is, and where its data starts. */
#ifndef DATA_TABLE_LAYOUT_H
#define DATA_TABLE_LAYOUT_H

#include "data/source.h"
#include "data/table/rows.h"

typedef struct table_layout {
    table_dialect dialect;
    size_t first_line; /* Of the data. */
    table_row header;  /* Its width is 0 if there is none. */
    bool has_names;    /* The header does more than number the columns. */
} table_layout;

tn_status table_find_layout(const reading *r, const char *path, byte_span text,
                            table_layout *layout);
/* For cells that may be prose. Gives TN_END where table_read() does. */
tn_status text_find_layout(const reading *r, const char *path, byte_span text,
                           table_layout *layout);

#endif
