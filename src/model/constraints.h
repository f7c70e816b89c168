/* Masks, clusters, penalties and fixed tensors in a file's metadata; see docs/models.md. */
#ifndef MODEL_CONSTRAINTS_H
#define MODEL_CONSTRAINTS_H

#include "model/model.h"

/* For a model just read. Takes the entry out of the graph's metadata and applies it; with no entry,
 * weights that look pruned get masks. */
tn_status model_read_constraints(tn_model *model);

/* The entry's text for mem_free(), or NULL if the model would load the same without one. */
tn_status model_write_constraints(char **text, const tn_model *model);

/* Makes a clustered parameter's codebook current, or ends the constraint with a warning. */
tn_status model_renew_codebook(const tn_model *model, parameter *p);

/* Prunes the zeros of a parameter that has no mask. */
tn_status mask_zeros(store *s, parameter *p, bool minus_zero_survives);

#endif
