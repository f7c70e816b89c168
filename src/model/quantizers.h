/* Quantizers as the model keeps them: on its edges, with learned ranges in its store. */
#ifndef MODEL_QUANTIZERS_H
#define MODEL_QUANTIZERS_H

#include "constrain/quantizer.h"
#include "model/model.h"

/* tn_model_set_quantizer() for an edge. `q` is whole, and may be the edge's own. */
tn_status model_set_quantizer(tn_model *model, edge *e, const tn_quantizer *q);
void model_remove_quantizers(tn_model *model);

/* Takes the parameters of the edge's learned range, if it has one, out of the store. */
void model_drop_ranges(tn_model *model, edge *e);

/* For a model just read: gives learned ranges their parameters. */
tn_status model_adopt_ranges(tn_model *model);

/* Whether a weight's zeros are those of a smooth distribution that was rounded: pruning leaves many
 * more of them than of the integers next to zero, and no peak around them. */
bool zeros_come_from_rounding(const tn_model *model, const parameter *p);

/* `to` has a clone of the graph of `from`. */
tn_status model_copy_quantizers(tn_model *to, const tn_model *from);

#endif
