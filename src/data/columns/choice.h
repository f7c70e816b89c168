/* Which of a table's columns are a model's inputs, and which is the label. */
#ifndef DATA_COLUMNS_CHOICE_H
#define DATA_COLUMNS_CHOICE_H

#include "data/columns/table.h"
#include "data/preprocess.h"

typedef struct column_question {
    const source *source;  /* Has a table. */
    const tn_model *model; /* May be NULL. */
    column_names known;    /* From the model, or from the first table of the set. */
    bool is_first;         /* So what the user said is about this table. */
    bool is_for_prediction;
    bool needs_label;
    region *memory;
} column_question;

typedef struct column_choice {
    size_t *inputs; /* In the model's order. */
    size_t input_count;
    size_t label;       /* May be NO_COLUMN. */
    bool label_is_last; /* Nothing else speaks for it. */
    column_names names; /* With these known, the same choice is made again. */
} column_choice;

tn_status choose_columns(const column_question *question, column_choice *choice);

#endif
