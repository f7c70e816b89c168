/* CenterCropPad: the middle of a tensor, or the tensor in the middle of zeros. */
#include <inttypes.h>

#include "ops/movement.h"
#include "ops/tensor/operands.h"

static void lower_center_crop_pad(builder *b, lowering *op) {
    value *x = op->in[0];
    const attribute *named = node_attribute(op->node, "axes", ATTRIBUTE_INTS);
    axis_list list = named ? lower_axis_list(b, named->ints, named->count, x->shape.rank)
                           : first_axes(x->shape.rank);
    int64_t sizes[TN_MAX_RANK];
    lower_exactly(b, op->in[1], "shape", sizes, list.count);
    slice_params crop = slice_of_all(&x->shape), pad = crop;
    for (int i = 0; i < list.count; i++) {
        REQUIRE(b, sizes[i] >= 0, "has the negative size %" PRId64, sizes[i]);
        int axis = list.axes[i];
        int64_t kept = MIN(sizes[i], x->shape.dims[axis]);
        crop.shape.dims[axis] = kept;
        crop.start[axis] = (x->shape.dims[axis] - kept) / 2;
        pad.shape.dims[axis] = sizes[i];
        pad.start[axis] = (sizes[i] - kept) / 2;
    }
    x = build_slice(b, x, &crop);
    op->out[0] = shape_equal(&x->shape, &pad.shape) ? x : EMIT(b, &prim_unslice, &pad, x);
}

const op_def op_center_crop_pad = {"CenterCropPad", 2, 2, lower_center_crop_pad};
