/* A table with all its columns. Which are inputs and which is the label depends on the model, so
 * that is left to each loader. */
#ifndef DATA_COLUMNS_TABLE_H
#define DATA_COLUMNS_TABLE_H

#include <stdatomic.h>

#include "data/source.h"

#define NO_COLUMN SIZE_MAX

typedef struct table_column {
    const char *heading; /* May be empty. */
    /* If there are any, the cells are indices into them. For truth values, those are 0 and 1. */
    tn_classes words;
    const char *flaw; /* Why it cannot be read as numbers, with the place; or NULL. */
    bool is_text;     /* Most cells are words, and not numbers with a unit or the like. */
    bool is_blank;    /* It has no heading and no cells. */
    bool has_gaps;
} table_column;

typedef struct data_table {
    size_t row_count, width;
    table_column *columns;
    double *cells;        /* Row by row. NaN where there is no value. */
    size_t *lines;        /* Of each row in the file; NULL for a table from memory. */
    bool has_names;       /* It has a header, and not one that only numbers the columns. */
    bool has_own_targets; /* They came as arrays, so no column is the label. */
    /* What the user said, as in tn_dataset_options. */
    const char *label;
    tn_classes ignored;
    atomic_bool has_warned; /* Of incomplete rows, which each of its loaders finds again. */
} data_table;

/* Makes `s` a table of this size, for the caller to fill. NULL if memory runs out. */
data_table *table_new(const reading *r, source *s, const char *path, size_t row_count,
                      size_t width);
tn_status table_copy(const reading *r, source *s, const char *path, const tn_table *given);

static inline double table_cell(const data_table *t, size_t row, size_t column) {
    return t->cells[row * t->width + column];
}

/* Such as `column "age"`, or `column 3 (from 0)`. */
message_part column_title(const data_table *t, size_t column);
/* Such as `line 7, column "age"`. */
message_part cell_place(const data_table *t, size_t row, size_t column);
/* Whether a word may stand for a value that is not known, as "NA" does. */
bool means_missing(const char *word);
/* Whether it is one of a spreadsheet's errors, such as "#DIV/0!". */
bool means_error(const char *word);
/* Whether a heading says that its column is the label. */
bool means_label(const char *heading);

#endif
