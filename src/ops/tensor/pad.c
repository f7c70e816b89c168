/* Pad. Negative amounts crop, before anything is added. */
#include <inttypes.h>
#include <string.h>

#include "graph/dtype.h"
#include "ops/movement.h"
#include "ops/tensor/operands.h"
#include "ops/tensor/resample.h"

typedef enum pad_mode {
    PAD_CONSTANT,
    PAD_REFLECT,
    PAD_EDGE,
    PAD_WRAP
} pad_mode;

static const char *const modes[] = {"constant", "reflect", "edge", "wrap", NULL};

typedef struct margins {
    int64_t before[TN_MAX_RANK], after[TN_MAX_RANK];
} margins;

static margins read_margins(builder *b, const lowering *op) {
    int rank = op->in[0]->shape.rank;
    axis_list axes = op->in[3] ? lower_axes(b, op->in[3], rank) : first_axes(rank);
    int64_t pads[2 * TN_MAX_RANK] = {0};
    lower_exactly(b, op->in[1], "pads", pads, 2 * axes.count);
    margins m = {0};
    for (int i = 0; i < 2 * axes.count; i++) {
        REQUIRE(b, pads[i] >= -MOST_ELEMENTS && pads[i] <= MOST_ELEMENTS,
                "pads by the impossible amount %" PRId64, pads[i]);
        (i < axes.count ? m.before : m.after)[axes.axes[i % axes.count]] = pads[i];
    }
    return m;
}

/* Leaves only what is to be added in `m`. */
static value *crop(builder *b, value *x, margins *m) {
    slice_params kept = slice_of_all(&x->shape);
    for (int axis = 0; axis < x->shape.rank; axis++) {
        int64_t size = x->shape.dims[axis], total = m->before[axis] + size + m->after[axis];
        REQUIRE(b, total >= 0, "crops more than the %" PRId64 " elements of axis %d", size, axis);
        kept.start[axis] = MIN(MAX(-m->before[axis], 0), size);
        kept.shape.dims[axis] = MAX(size - kept.start[axis] - MAX(-m->after[axis], 0), 0);
        /* A crop at one end may reach into the padding at the other. */
        m->before[axis] = MIN(MAX(m->before[axis], 0), total);
        m->after[axis] = total - m->before[axis] - kept.shape.dims[axis];
    }
    return build_slice(b, x, &kept);
}

static value *pad_with_zeros(builder *b, value *x, const margins *m) {
    slice_params params = slice_of_all(&x->shape);
    for (int axis = 0; axis < x->shape.rank; axis++) {
        params.start[axis] = m->before[axis];
        params.shape.dims[axis] += m->before[axis] + m->after[axis];
    }
    return shape_equal(&params.shape, &x->shape) ? x : EMIT(b, &prim_unslice, &params, x);
}

static value *pad_with_value(builder *b, value *x, int axis, const margins *m, value *fill) {
    tn_shape before = x->shape, after = x->shape;
    before.dims[axis] = m->before[axis];
    after.dims[axis] = m->after[axis];
    value *parts[] = {build_expand(b, fill, &before), x, build_expand(b, fill, &after)};
    return build_concat(b, axis, parts, COUNT_OF(parts));
}

static int64_t source_of(pad_mode mode, int64_t position, int64_t size) {
    if (mode == PAD_EDGE || size <= 1)
        return MAX(0, MIN(position, size - 1));
    int64_t period = mode == PAD_WRAP ? size : 2 * (size - 1);
    int64_t phase = (position % period + period) % period;
    return phase < size ? phase : period - phase;
}

static value *pad_with_copies(builder *b, value *x, int axis, const margins *m, pad_mode mode) {
    int64_t size = x->shape.dims[axis];
    resample_params table = resample_plan(b, x, axis, m->before[axis] + size + m->after[axis], 1);
    for (int64_t i = 0; i < table.output_size; i++)
        table.sources[i] = source_of(mode, i - m->before[axis], size);
    return EMIT(b, &prim_resample, &table, x);
}

static void lower_pad(builder *b, lowering *op) {
    pad_mode mode = (pad_mode)lower_choice(b, op->node, "mode", modes);
    margins m = read_margins(b, op);
    value *x = crop(b, op->in[0], &m);
    value *fill = op->in[2] && value_count(op->in[2]) ? lower_scalar(b, op->in[2], "value") : NULL;
    if (mode == PAD_CONSTANT &&
        (!fill || (fill->data && element_get_real(fill->dtype, fill->data, 0) == 0))) {
        op->out[0] = pad_with_zeros(b, x, &m);
        return;
    }
    for (int axis = x->shape.rank - 1; axis >= 0; axis--)
        if (m.before[axis] || m.after[axis])
            x = mode == PAD_CONSTANT ? pad_with_value(b, x, axis, &m, fill)
                                     : pad_with_copies(b, x, axis, &m, mode);
    op->out[0] = x;
}

static bool adds_only_zeros(const node *n) {
    const edge *given = n->input_count > 2 ? n->inputs[2] : NULL;
    tn_tensor fill;
    if (!given || strcmp(node_text(n, "mode", "constant"), "constant") != 0)
        return true;
    return edge_constant(given, &fill) && tn_shape_count(&fill.shape) == 1 &&
           element_get_real(fill.dtype, fill.data, 0) == 0;
}

const op_def op_pad = {
    .name = "Pad",
    .fewest_inputs = 2,
    .most_inputs = 4,
    .lower = lower_pad,
    .roles = {[2] = ROLE_SETTING},
    .flags = OPERATOR_KEEPS_GRID,
    .keeps_grid = adds_only_zeros,
};
