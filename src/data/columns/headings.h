/* Finds columns by name. Case, Unicode forms, and spaces or punctuation between words only matter
 * where they tell two headings apart. */
#ifndef DATA_COLUMNS_HEADINGS_H
#define DATA_COLUMNS_HEADINGS_H

#include "data/columns/table.h"

/* Gives each name a column of its own, or NO_COLUMN. Equal names go in their order. */
tn_status find_headings(const data_table *t, const tn_classes *names, size_t *columns);
/* For a name from the user, which may also be a number from 0. */
tn_status find_column(const data_table *t, const char *name, size_t *column);
/* Whether it is one of those at the left that only number the rows. */
bool is_index_column(const data_table *t, size_t column);
/* The headings of these columns, or their numbers where they have none. */
tn_status name_columns(tn_classes *names, region *memory, const data_table *t,
                       const size_t *columns, size_t count);

#endif
