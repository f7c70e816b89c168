/* What a model's metadata says about its data. */
#ifndef DATA_PREPROCESS_H
#define DATA_PREPROCESS_H

#include <thinnet/preprocess.h>

/* What is wrong with it, or NULL. */
const char *preprocess_fault(const tn_preprocess *preprocess);
/* Whether the model stores a scale, a mean or a std. Settings for resizing alone do not count. */
bool model_has_preprocess(const tn_model *model);
bool model_has_classes(const tn_model *model);

/* The headings of the table that it was trained on. */
tn_status model_set_columns(tn_model *model, const tn_classes *headings);
/* Fails if a heading that the model knows stands in another place. Renamed columns pass. */
tn_status model_check_columns(const tn_model *model, const char *path, const tn_classes *headings);

#endif
