/* GridSample, which reads images at given coordinates, and AffineGrid, which makes those. */
#include <math.h>
#include <string.h>

#include "graph/dtype.h"
#include "ops/elementwise.h"
#include "ops/layers/matmul.h"
#include "ops/layers/window.h"
#include "ops/movement.h"
#include "ops/tensor/operands.h"

enum {
    MOST_TAPS = 4,
    OUTSIDE = -1
};

typedef struct grid_params {
    enum {
        LINEAR,
        NEAREST,
        CUBIC
    } mode;
    enum {
        ZEROS,
        BORDER,
        REFLECTION
    } padding;
    bool align_corners;
} grid_params;

/* What one coordinate reads along its axis. A slope is that of the weight by the coordinate. */
typedef struct axis_taps {
    int count;
    int64_t index[MOST_TAPS];
    double weight[MOST_TAPS], slope[MOST_TAPS];
} axis_taps;

static int64_t padded_index(const grid_params *p, int64_t i, int64_t size) {
    if (i >= 0 && i < size)
        return i;
    if (p->padding == ZEROS)
        return OUTSIDE;
    if (p->padding == BORDER || size == 1)
        return i < 0 ? 0 : size - 1;
    /* The mirrors stand on the outer pixels' centres, or on their edges. */
    int64_t period = 2 * (size - p->align_corners), phase = (i % period + period) % period;
    return phase < size ? phase : period - phase - !p->align_corners;
}

/* Keys's kernel with a = -0.75, at a distance below 2. */
static void cubic_tap(double distance, double *weight, double *slope) {
    const double a = -0.75, d = fabs(distance);
    *weight = d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : a * (((d - 5) * d + 8) * d - 4);
    *slope = d <= 1 ? (3 * (a + 2) * d - 2 * (a + 3)) * d : a * ((3 * d - 10) * d + 8);
    *slope *= copysign(1, distance);
}

static axis_taps find_taps(const grid_params *p, float coordinate, int64_t size) {
    float span = (float)(size - p->align_corners); /* In float32, to round as others do. */
    float position = ((coordinate + 1) * span - (float)!p->align_corners) / 2;
    position = isnan(position) ? position : fminf(fmaxf(position, -0x1p60f), 0x1p60f);
    double whole = p->mode == NEAREST ? nearbyintf(position) : floorf(position);
    axis_taps taps = {.count = p->mode == CUBIC ? 4 : p->mode == LINEAR ? 2 : 1, .weight = {1}};
    for (int i = 0; i < taps.count; i++) {
        int offset = i - (p->mode == CUBIC);
        double distance = position - whole - offset;
        taps.index[i] = padded_index(p, real_to_integer(whole) + offset, size);
        if (p->mode == CUBIC) {
            cubic_tap(distance, &taps.weight[i], &taps.slope[i]);
        } else if (p->mode == LINEAR) {
            taps.weight[i] = 1 - fabs(distance);
            taps.slope[i] = i ? 1 : -1;
        }
        taps.slope[i] *= span / 2;
    }
    return taps;
}

/* One pixel that a point reads. The slopes are in the order of the point's coordinates. */
typedef struct pixel_tap {
    int64_t start;
    float weight, slope[WINDOW_AXES];
} pixel_tap;

typedef struct footprint {
    int count;
    pixel_tap taps[MOST_TAPS * MOST_TAPS * MOST_TAPS];
} footprint;

/* A point lists its coordinates from the last spatial axis to the first. */
static void find_footprint(footprint *f, const kernel_call *call, int64_t point) {
    const tn_shape *shape = &call->in[0].shape, *points = &call->in[1].shape;
    int axes = shape->rank - 2;
    const float *coordinates = (const float *)call->in[1].data + point * axes;
    int64_t stride = shape_last(shape);
    f->count = 1;
    f->taps[0] =
        (pixel_tap){point / points->dims[1] * shape_product(shape, 1, shape->rank), 1, {1, 1, 1}};
    for (int i = 0; i < axes; stride *= shape->dims[axes - i++]) {
        axis_taps along = find_taps(call->params, coordinates[i], shape->dims[axes - i]);
        pixel_tap before[MOST_TAPS * MOST_TAPS];
        int known = f->count;
        memcpy(before, f->taps, (size_t)known * sizeof *before);
        f->count = 0;
        for (int t = 0; t < along.count; t++)
            for (int j = 0; j < known && along.index[t] != OUTSIDE; j++) {
                pixel_tap *next = &f->taps[f->count++];
                next->start = before[j].start + along.index[t] * stride;
                next->weight = before[j].weight * (float)along.weight[t];
                for (int k = 0; k < WINDOW_AXES; k++)
                    next->slope[k] =
                        before[j].slope[k] * (float)(k == i ? along.slope[t] : along.weight[t]);
            }
    }
}

static void grid_sample_infer(builder *b, instruction *self) {
    const int64_t *dims = self->inputs[1]->shape.dims;
    build_output(b, self, TN_FLOAT32,
                 &SHAPE(dims[0], dims[1], shape_last(&self->inputs[0]->shape)));
}

static tn_status grid_sample_reference(const kernel_call *call) {
    int64_t channels = shape_last(&call->in->shape),
            points = shape_product(&call->out->shape, 0, 2);
    float *restrict y = memset(call->out->data, 0, tensor_bytes(call->out));
    footprint f;
    for (int64_t point = 0; point < points; point++, y += channels) {
        find_footprint(&f, call, point);
        for (const pixel_tap *t = f.taps; t < f.taps + f.count; t++) {
            const float *restrict x = (const float *)call->in->data + t->start;
            for (int64_t c = 0; c < channels; c++)
                y[c] += t->weight * x[c];
        }
    }
    return TN_OK;
}

static void grid_sample_grad_infer(builder *b, instruction *self) {
    for (int i = 0; i < 2; i++)
        build_output(b, self, TN_FLOAT32, &self->inputs[i]->shape);
}

static tn_status grid_sample_grad_reference(const kernel_call *call) {
    const tn_shape *grid = &call->in[1].shape;
    int64_t channels = shape_last(&call->in->shape), axes = shape_last(grid);
    const float *x = call->in[0].data, *dy = call->in[2].data;
    float *dx = memset(call->out[0].data, 0, tensor_bytes(&call->out[0]));
    float *dgrid = memset(call->out[1].data, 0, tensor_bytes(&call->out[1]));
    footprint f;
    for (int64_t point = 0; point < shape_product(grid, 0, 2); point++, dy += channels) {
        find_footprint(&f, call, point);
        for (const pixel_tap *t = f.taps; t < f.taps + f.count; t++) {
            float dweight = 0;
            for (int64_t c = 0; c < channels; c++) {
                dx[t->start + c] += t->weight * dy[c];
                dweight += x[t->start + c] * dy[c];
            }
            for (int64_t i = 0; i < axes; i++)
                dgrid[point * axes + i] += dweight * t->slope[i];
        }
    }
    return TN_OK;
}

/* (x, grid, dy) -> dx, dgrid */
static const primitive prim_grid_sample_grad = {.name = "grid_sample_grad",
                                                .params_size = sizeof(grid_params),
                                                .infer = grid_sample_grad_infer,
                                                .reference = grid_sample_grad_reference};

static void grid_sample_gradient(builder *b, const gradient_call *call) {
    const instruction *forward = call->forward;
    const instruction *both = EMIT_ALL(b, &prim_grid_sample_grad, forward->params,
                                       forward->inputs[0], forward->inputs[1], call->dy[0]);
    for (int i = 0; i < 2; i++)
        call->dx[i] = both->outputs[i];
}

static double grid_sample_work(const instruction *self) {
    return work_of_picking(self) * pow(MOST_TAPS, self->inputs[0]->shape.rank - 2);
}

/* (x [batch, space..., channels], grid [batch, points, axes]) -> y [batch, points, channels] */
static const primitive prim_grid_sample = {.name = "grid_sample",
                                           .params_size = sizeof(grid_params),
                                           .infer = grid_sample_infer,
                                           .reference = grid_sample_reference,
                                           .reference_work = grid_sample_work,
                                           .gradient = grid_sample_gradient};

static void lower_grid_sample(builder *b, lowering *op) {
    static const char *const modes[] = {"linear", "nearest", "cubic", NULL};
    static const char *const paddings[] = {"zeros", "border", "reflection", NULL};
    value *x = op->in[0], *grid = op->in[1];
    lower_require_float(b, x);
    lower_require_float(b, grid);
    tn_shape shape = grid->shape;
    int axes = x->shape.rank - 2;
    REQUIRE(b,
            axes > 0 && shape.rank == x->shape.rank && shape.dims[0] == x->shape.dims[0] &&
                shape_last(&shape) == axes && shape_product(&x->shape, 2, shape.rank) > 0,
            "cannot sample an input of shape %s on a grid of shape %s", shape_text(&x->shape).text,
            shape_text(&shape).text);
    SUPPORT(b, axes <= WINDOW_AXES, "has %d spatial axes; the limit is %d", axes, WINDOW_AXES);
    grid_params p = {lower_choice(b, op->node, "mode", modes),
                     lower_choice(b, op->node, "padding_mode", paddings),
                     node_int(op->node, "align_corners", 0)};
    grid = build_reshape(b, grid, &SHAPE(shape.dims[0], shape_product(&shape, 1, axes + 1), axes));
    shape.dims[axes + 1] = x->shape.dims[1];
    value *y = EMIT(b, &prim_grid_sample, &p, build_channels_last(b, x), grid);
    op->out[0] = build_channels_first(b, build_reshape(b, y, &shape));
}

/* The pixels' own coordinates along one axis, from -1 to 1. */
static value *plain_coordinates(builder *b, const tn_shape *shape, int axis, bool align_corners) {
    double size = (double)shape->dims[axis], step = 2 / fmax(size - align_corners, 1);
    value *v = build_cast(b, build_positions(b, shape->dims[axis], axis, shape->rank), TN_FLOAT32);
    v = build_with_number(b, BINARY_MUL, v, step);
    return build_expand(b, build_with_number(b, BINARY_ADD, v, align_corners ? -1 : step / 2 - 1),
                        shape);
}

static void lower_affine_grid(builder *b, lowering *op) {
    value *theta = op->in[0], *columns[WINDOW_AXES + 1];
    lower_require_float(b, theta);
    tn_shape sizes = lower_shape(b, op->in[1]), shape = SHAPE(1);
    int axes = sizes.rank - 2;
    REQUIRE(b,
            (axes == 2 || axes == 3) &&
                shape_equal(&theta->shape, &SHAPE(theta->shape.dims[0], axes, axes + 1)),
            "has matrices of shape %s for images of shape %s", shape_text(&theta->shape).text,
            shape_text(&sizes).text);
    for (int i = 0; i < axes; i++)
        shape.dims[shape.rank++] = sizes.dims[i + 2];
    shape.dims[shape.rank++] = 1;
    columns[axes] = build_expand(b, build_scalar(b, TN_FLOAT32, 1), &shape);
    for (int i = 0; i < axes; i++)
        columns[i] = plain_coordinates(b, &shape, axes - i, node_int(op->node, "align_corners", 0));
    value *points = build_reshape(b, build_concat(b, axes + 1, columns, axes + 1),
                                  &SHAPE(1, (int64_t)tn_shape_count(&shape), axes + 1));
    shape.dims[0] = theta->shape.dims[0];
    shape.dims[axes + 1] = axes;
    op->out[0] = build_reshape(b, build_matmul(b, points, build_move_axis(b, theta, 2, 1)), &shape);
}

const op_def op_grid_sample = {"GridSample", 2, 2, lower_grid_sample,
                               .limits = "float32; up to three spatial axes"};
const op_def op_affine_grid = {"AffineGrid", 2, 2, lower_affine_grid, .limits = "float32"};
