/* Resize, one axis after another. Coordinates are worked out in float32, as ONNX Runtime and
 * PyTorch do: rounding decides which pixel is the nearest when two are equally near. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "graph/dtype.h"
#include "ops/elementwise.h"
#include "ops/rebatch.h"
#include "ops/tensor/operands.h"
#include "ops/tensor/resample.h"

typedef enum filter {
    FILTER_NEAREST,
    FILTER_LINEAR,
    FILTER_CUBIC
} filter;
typedef enum rounding {
    ROUND_HALF_DOWN,
    ROUND_HALF_UP,
    ROUND_DOWN,
    ROUND_UP
} rounding;
typedef enum aspect {
    ASPECT_STRETCH,
    ASPECT_NOT_LARGER,
    ASPECT_NOT_SMALLER
} aspect;
typedef enum mapping {
    MAP_HALF_PIXEL,
    MAP_HALF_PIXEL_SYMMETRIC,
    MAP_PYTORCH_HALF_PIXEL,
    MAP_TF_HALF_PIXEL,
    MAP_ALIGN_CORNERS,
    MAP_ASYMMETRIC,
    MAP_CROP
} mapping;

static const char *const filters[] = {"nearest", "linear", "cubic", NULL};
static const char *const roundings[] = {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil",
                                        NULL};
static const char *const aspects[] = {"stretch", "not_larger", "not_smaller", NULL};
static const char *const mappings[] = {
    "half_pixel",    "half_pixel_symmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn",
    "align_corners", "asymmetric",           "tf_crop_and_resize", NULL};

typedef struct method {
    filter filter;
    rounding rounding;
    mapping mapping;
    bool antialias, exclude_outside;
    double cubic_a;
} method;

/* What happens to one axis. */
typedef struct stretch {
    int64_t input_size, output_size;
    int axis;
    float scale, crop_start, crop_end;
} stretch;

static float coordinate(const method *m, const stretch *s, int64_t position) {
    float i = (float)position, in = (float)s->input_size, out = (float)s->output_size;
    float centre = (i + 0.5f) / s->scale;
    switch (m->mapping) {
    case MAP_HALF_PIXEL: break;
    case MAP_HALF_PIXEL_SYMMETRIC: return in / 2 * (1 - out / (s->scale * in)) + centre - 0.5f;
    case MAP_PYTORCH_HALF_PIXEL: return out > 1 ? centre - 0.5f : 0;
    case MAP_TF_HALF_PIXEL: return centre;
    case MAP_ALIGN_CORNERS: return out > 1 ? i * (in - 1) / (out - 1) : 0;
    case MAP_ASYMMETRIC: return i / s->scale;
    case MAP_CROP:
        return out > 1 ? s->crop_start * (in - 1) +
                             i * (s->crop_end - s->crop_start) * (in - 1) / (out - 1)
                       : 0.5f * (s->crop_start + s->crop_end) * (in - 1);
    }
    return centre - 0.5f;
}

static int64_t inside(const stretch *s, double position) {
    return (int64_t)fmin(fmax(position, 0), (double)(s->input_size - 1));
}

static double rounded(rounding how, double x) {
    switch (how) {
    case ROUND_HALF_DOWN: return ceil(x - 0.5);
    case ROUND_HALF_UP: return floor(x + 0.5);
    case ROUND_DOWN: return floor(x);
    case ROUND_UP: return ceil(x);
    }
    return x;
}

/* A triangle, or Keys' cubic. */
static double filter_weight(const method *m, double distance) {
    double d = fabs(distance), a = m->cubic_a;
    if (m->filter == FILTER_LINEAR)
        return fmax(1 - d, 0);
    return d <= 1  ? ((a + 2) * d - (a + 3)) * d * d + 1
           : d < 2 ? a * (d - 1) * (d - 2) * (d - 2)
                   : 0;
}

static resample_params nearest_table(builder *b, const value *x, const method *m,
                                     const stretch *s) {
    resample_params table = resample_plan(b, x, s->axis, s->output_size, 1);
    for (int64_t i = 0; i < s->output_size; i++)
        table.sources[i] = inside(s, rounded(m->rounding, coordinate(m, s, i)));
    return table;
}

static resample_params filter_table(builder *b, const value *x, const method *m, const stretch *s) {
    /* Antialiasing widens the filter by as much as the image shrinks. */
    double shrink = m->antialias ? fmin(s->scale, 1) : 1;
    double reach = fmin(ceil((m->filter == FILTER_LINEAR ? 1 : 2) / shrink), (double)MOST_ELEMENTS);
    resample_params table = resample_plan(b, x, s->axis, s->output_size, 2 * (int64_t)reach);
    for (int64_t i = 0; i < s->output_size; i++) {
        double centre = coordinate(m, s, i), sum = 0;
        float *weights = table.weights + i * table.taps;
        for (int64_t tap = 0; tap < table.taps; tap++) {
            double position = floor(centre) + 1 - reach + (double)tap;
            int64_t source = table.sources[i * table.taps + tap] = inside(s, position);
            if (!m->exclude_outside || (double)source == position)
                weights[tap] = (float)filter_weight(m, (position - centre) * shrink);
            sum += weights[tap];
        }
        for (int64_t tap = 0; sum != 0 && tap < table.taps; tap++)
            weights[tap] = (float)(weights[tap] / sum);
    }
    return table;
}

static value *resize_axis(builder *b, value *x, const method *m, const stretch *s) {
    bool unchanged = s->scale == 1 && s->crop_start == 0 && s->crop_end == 1;
    if (unchanged && s->output_size == s->input_size)
        return x;
    resample_params table =
        m->filter == FILTER_NEAREST ? nearest_table(b, x, m, s) : filter_table(b, x, m, s);
    return EMIT(b, &prim_resample, &table, x);
}

/* Gives `fill` to what a crop takes from beyond the image. */
static value *extrapolate(builder *b, value *y, const method *m, const stretch *s, double fill) {
    if (fminf(s->crop_start, s->crop_end) >= 0 && fmaxf(s->crop_start, s->crop_end) <= 1)
        return y;
    const value *positions = build_positions(b, s->output_size, s->axis, y->shape.rank);
    value *beyond = build_constant(b, TN_BOOL, &positions->shape, NULL);
    for (int64_t i = 0; i < s->output_size; i++) {
        float at = coordinate(m, s, i);
        ((uint8_t *)beyond->data)[i] = at < 0 || at > (float)(s->input_size - 1);
    }
    return build_fill_where(b, beyond, fill, y);
}

static void read_floats(builder *b, const value *v, const char *what, float *out, int count) {
    int64_t checked[2 * TN_MAX_RANK];
    lower_exactly(b, v, what, checked, count);
    elements_convert(TN_FLOAT32, out, v->dtype, v->data, (size_t)count);
}

static int64_t scaled_size(builder *b, const stretch *s, float (*to_whole)(float)) {
    float size = to_whole(s->scale * (float)s->input_size);
    REQUIRE(b, s->scale > 0 && size <= (float)MOST_ELEMENTS, "has the impossible scale %g",
            s->scale);
    return s->scale == 1 ? s->input_size : (int64_t)size;
}

static void read_scales(builder *b, const lowering *op, stretch *s, int count) {
    float scales[TN_MAX_RANK] = {0};
    read_floats(b, op->in[2], "scales", scales, count);
    for (int i = 0; i < count; i++) {
        s[i].scale = scales[i];
        s[i].output_size = scaled_size(b, &s[i], floorf);
    }
}

static void read_sizes(builder *b, const lowering *op, stretch *s, int count) {
    aspect policy = (aspect)lower_choice(b, op->node, "keep_aspect_ratio_policy", aspects);
    int64_t sizes[TN_MAX_RANK] = {0};
    lower_exactly(b, op->in[3], "sizes", sizes, count);
    float smallest = INFINITY, largest = 0;
    for (int i = 0; i < count; i++) {
        REQUIRE(b, sizes[i] >= 0, "has the impossible size %" PRId64, sizes[i]);
        s[i].output_size = sizes[i];
        s[i].scale = s[i].input_size ? (float)sizes[i] / (float)s[i].input_size : 1;
        smallest = fminf(smallest, s[i].scale);
        largest = fmaxf(largest, s[i].scale);
    }
    for (int i = 0; policy != ASPECT_STRETCH && i < count; i++) {
        s[i].scale = policy == ASPECT_NOT_LARGER ? smallest : largest;
        s[i].output_size = scaled_size(b, &s[i], roundf);
    }
}

static void read_crop(builder *b, const lowering *op, stretch *s, int count) {
    float roi[2 * TN_MAX_RANK] = {0};
    REQUIRE(b, op->in[1], "crops, but has no region of interest");
    read_floats(b, op->in[1], "region of interest", roi, 2 * count);
    for (int i = 0; i < count; i++) {
        s[i].crop_start = roi[i];
        s[i].crop_end = roi[count + i];
    }
}

static int read_stretches(builder *b, const lowering *op, const method *m, stretch *s) {
    const tn_shape *shape = &op->in[0]->shape;
    const attribute *named = node_attribute(op->node, "axes", ATTRIBUTE_INTS);
    axis_list axes = named ? lower_axis_list(b, named->ints, named->count, shape->rank)
                           : first_axes(shape->rank);
    for (int i = 0; i < axes.count; i++)
        s[i] =
            (stretch){.axis = axes.axes[i], .input_size = shape->dims[axes.axes[i]], .crop_end = 1};
    /* Exporters write an empty tensor for the one that they leave out. */
    bool scales = op->in[2] && value_count(op->in[2]), sizes = op->in[3] && value_count(op->in[3]);
    REQUIRE(b, scales != sizes, "needs either scales or sizes, and not both");
    (scales ? read_scales : read_sizes)(b, op, s, axes.count);
    if (m->mapping == MAP_CROP)
        read_crop(b, op, s, axes.count);
    return axes.count;
}

static void lower_resize(builder *b, lowering *op) {
    const node *n = op->node;
    method m = {.filter = (filter)lower_choice(b, n, "mode", filters),
                .rounding = (rounding)lower_choice(b, n, "nearest_mode", roundings),
                .mapping = (mapping)lower_choice(b, n, "coordinate_transformation_mode", mappings),
                .antialias = node_int(n, "antialias", 0),
                .exclude_outside = node_int(n, "exclude_outside", 0),
                .cubic_a = node_float(n, "cubic_coeff_a", -0.75f)};
    stretch stretches[TN_MAX_RANK] = {0};
    int count = read_stretches(b, op, &m, stretches);
    value *y = op->in[0];
    /* Inner axes have the shortest runs, so they go first, before the image has grown. */
    for (int i = count - 1; i >= 0; i--)
        y = resize_axis(b, y, &m, &stretches[i]);
    for (int i = 0; i < count; i++)
        y = extrapolate(b, y, &m, &stretches[i], node_float(n, "extrapolation_value", 0));
    op->out[0] = y;
}

static bool takes_nearest(const node *n) {
    return strcmp(node_text(n, "mode", "nearest"), "nearest") == 0 &&
           node_float(n, "extrapolation_value", 0) == 0;
}

const op_def op_resize = {
    .name = "Resize",
    .fewest_inputs = 1,
    .most_inputs = 4,
    .lower = lower_resize,
    .rebatch = rebatch_sizes,
    .roles = {[1] = ROLE_SETTING, [2] = ROLE_SETTING},
    .flags = OPERATOR_KEEPS_GRID,
    .keeps_grid = takes_nearest,
    .limits = "float32 unless nearest; align_corners uses the "
              "whole number of output pixels, as ONNX Runtime and PyTorch do",
};
