/* What a model's metadata says about its data. */
#ifndef DATA_PREPROCESS_H
#define DATA_PREPROCESS_H

#include <thinnet/preprocess.h>

#include "base/region.h"

/* What is wrong with it, or NULL. */
const char *preprocess_fault(const tn_preprocess *preprocess);
/* Whether the model stores a scale, a mean or a std. Settings for resizing alone do not count. */
bool model_has_preprocess(const tn_model *model);
/* Whether a job stored it without being sure. A preset or a formula of the caller's clears that. */
bool model_preprocess_is_guess(const tn_model *model);
tn_status model_store_preprocess(tn_model *model, tn_preprocess p, bool is_guess);
bool model_has_classes(const tn_model *model);
/* Whether it stores class names, or the name of a table's label column. */
bool model_has_labels(const tn_model *model);
/* Only such inputs are scaled. */
bool model_takes_floats(const tn_model *model);

/* Whether a job trained it on values that were not pixels, and went in as they were. */
bool model_was_trained_on_values(const tn_model *model);
tn_status model_note_training_on_values(tn_model *model);

/* The value for white in the 16-bit grey photos that it was trained on; 0 if there were none. */
tn_status model_white(const tn_model *model, int *white);
tn_status model_set_white(tn_model *model, int white);

enum {
    USE_INPUT = 'x',
    USE_LABEL = 'y',
    USE_NONE = '-'
};

/* Of the table that a model was trained on. Any part may be empty or NULL. */
typedef struct column_names {
    tn_classes inputs, ignored;
    const char *label;
    const char *uses; /* A letter for each column, in order, for a table without a header. */
} column_names;

tn_status model_columns(const tn_model *model, region *memory, column_names *names);
tn_status model_set_columns(tn_model *model, const column_names *names);

#endif
