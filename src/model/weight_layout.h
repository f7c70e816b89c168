/* Where a weight's elements lie, seen through the Transposes and Reshapes on its way to a node. */
#ifndef MODEL_WEIGHT_LAYOUT_H
#define MODEL_WEIGHT_LAYOUT_H

#include "constrain/selection.h"
#include "model/model.h"
#include "query/views.h"

/* For an edge that has an operand_parameter(). The sets of axes have a bit for each, and all other
 * axes are taps. Free `places` with mem_free(). */
tn_status weight_layout_along(weight_layout *out, const edge *e, unsigned output_axes,
                              unsigned input_axes);

/* Gives each selected weight the layout that its layer sees. */
tn_status selection_lay_out(selection *chosen, const tn_model *model);

#endif
