/* Makes samples of tables: arrays of the columns that a model takes, and of the label. */
#ifndef DATA_COLUMNS_SELECTION_H
#define DATA_COLUMNS_SELECTION_H

#include "data/preprocess.h"
#include "data/source.h"

typedef struct selection {
    const tn_model *model; /* May be NULL. */
    const tn_classes *stored_classes;
    int64_t class_room; /* As class_room() gives it. */
    bool is_for_prediction;
    bool needs_labels;
    storage *store;

    /* Results. */
    const source *sources; /* A copy, in which tables have arrays. */
    column_names names;    /* Its `uses` is NULL if there is no table. */
} selection;

/* The first table decides on the columns, and the others go by its names. */
tn_status select_columns(selection *s, const source *sources, size_t count);
/* Says, once for each table, which rows are left out. */
void warn_of_incomplete_rows(const tn_context *context, const source *s);

#endif
