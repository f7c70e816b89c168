/* RoiAlign: divides each region of an image into bins, and pools bilinear samples in each. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/error.h"
#include "graph/dtype.h"
#include "ops/layers/window.h"
#include "ops/tensor/gather.h"
#include "ops/tensor/operands.h"

enum {
    LARGEST_RATIO = 64
};

/* Pairs are for the vertical axis and the horizontal one. */
typedef struct roi_params {
    int64_t batch, size[2], bins[2];
    int64_t ratio; /* Samples along a bin, or 0 for about one in each pixel. */
    float scale;
    bool half_pixel, largest;
} roi_params;

/* One bin along one axis. Sample i lies at start + (i + 1/2) * length / count, and only those in
 * [first, end) can be on the image. */
typedef struct bin_span {
    float start, length, count;
    int64_t first, end;
} bin_span;

static bin_span find_span(const roi_params *p, const float *corners, int axis, int64_t bin) {
    float shift = p->half_pixel ? 0.5f : 0, from = corners[1 - axis] * p->scale - shift;
    float extent = corners[3 - axis] * p->scale - shift - from;
    bin_span s = {.length = (p->half_pixel ? extent : fmaxf(extent, 1)) / (float)p->bins[axis]};
    s.start = from + (float)bin * s.length;
    s.count = p->ratio ? (float)p->ratio : ceilf(s.length);
    s.end = real_to_integer(s.count);
    if (!p->ratio && s.count > 1) { /* Samples are then half a pixel to a pixel apart. */
        s.first = real_to_integer(fmin(fmax((-2 - s.start) * s.count / s.length, 0), 0x1p62));
        s.end = MIN(s.end, s.first + 2 * p->size[axis] + 8);
    }
    return s;
}

/* The pixels on either side of a sample. Those off the image have no weight. */
typedef struct neighbours {
    int64_t index[2];
    float weight[2];
} neighbours;

static neighbours find_neighbours(const bin_span *s, int64_t i, int64_t size) {
    float at = s->start + ((float)i + 0.5f) * s->length / s->count;
    if (!(at >= -1 && at <= (float)size))
        return (neighbours){0};
    int64_t low = MIN((int64_t)fmaxf(at, 0), size - 1);
    float beyond = low == size - 1 ? 0 : fmaxf(at, 0) - (float)low;
    return (neighbours){{low, MIN(low + 1, size - 1)}, {1 - beyond, beyond}};
}

typedef enum roi_pass {
    AVERAGE,
    MAXIMUM, /* Of the weighted pixels, not of the samples: so ONNX defines it. */
    SPREAD   /* The gradient of the average. */
} roi_pass;

static void apply_tap(roi_pass pass, float *restrict pixel, float *restrict bin, float weight,
                      int64_t channels) {
    for (int64_t c = 0; c < channels; c++)
        if (pass == AVERAGE)
            bin[c] += weight * pixel[c];
        else if (pass == MAXIMUM)
            bin[c] = MAX(bin[c], weight * pixel[c]);
        else
            pixel[c] += weight * bin[c];
}

static void visit_bin(roi_pass pass, const roi_params *p, bin_span down, bin_span across,
                      float *image, float *bin, int64_t channels) {
    float share = pass == MAXIMUM ? 1 : 1 / (down.count * across.count);
    bool is_whole = down.count > 0 && (float)(down.end - down.first) == down.count &&
                    across.count > 0 && (float)(across.end - across.first) == across.count;
    for (int64_t c = 0; pass == MAXIMUM && is_whole && c < channels; c++)
        bin[c] = -INFINITY;
    for (int64_t i = down.first; i < down.end; i++) {
        neighbours rows = find_neighbours(&down, i, p->size[0]);
        for (int64_t j = across.first; j < across.end; j++) {
            neighbours columns = find_neighbours(&across, j, p->size[1]);
            for (int corner = 0; corner < 4; corner++) {
                int64_t at = rows.index[corner / 2] * p->size[1] + columns.index[corner % 2];
                apply_tap(pass, image + at * channels, bin,
                          rows.weight[corner / 2] * columns.weight[corner % 2] * share, channels);
            }
        }
    }
}

static tn_status visit_regions(roi_pass pass, const kernel_call *call) {
    const roi_params *p = call->params;
    int64_t channels = shape_last(&call->in->shape), sample_index;
    float *images = pass == SPREAD ? call->out->data : call->in->data;
    float *bin = pass == SPREAD ? call->in->data : call->out->data;
    memset(call->out->data, 0, tensor_bytes(call->out));
    for (int64_t r = 0; r < call->in[1].shape.dims[0]; r++) {
        const float *corners = (const float *)call->in[1].data + 4 * r;
        TRY(index_at(&sample_index, &call->in[2], r, p->batch));
        float *image = images + sample_index * p->size[0] * p->size[1] * channels;
        for (int64_t i = 0; i < p->bins[0]; i++)
            for (int64_t j = 0; j < p->bins[1]; j++, bin += channels)
                visit_bin(pass, p, find_span(p, corners, 0, i), find_span(p, corners, 1, j), image,
                          bin, channels);
    }
    return TN_OK;
}

static void roi_align_infer(builder *b, instruction *self) {
    const roi_params *p = self->params;
    build_output(b, self, TN_FLOAT32,
                 &SHAPE(self->inputs[1]->shape.dims[0], p->bins[0], p->bins[1],
                        shape_last(&self->inputs[0]->shape)));
}

static void roi_align_grad_infer(builder *b, instruction *self) {
    const roi_params *p = self->params;
    build_output(b, self, TN_FLOAT32,
                 &SHAPE(p->batch, p->size[0], p->size[1], shape_last(&self->inputs[0]->shape)));
}

__attribute__((flatten)) static tn_status roi_align_reference(const kernel_call *call) {
    return ((const roi_params *)call->params)->largest ? visit_regions(MAXIMUM, call)
                                                       : visit_regions(AVERAGE, call);
}

__attribute__((flatten)) static tn_status roi_align_grad_reference(const kernel_call *call) {
    return visit_regions(SPREAD, call);
}

/* (dy, regions, samples) -> dx */
static const primitive prim_roi_align_grad = {.name = "roi_align_grad",
                                              .params_size = sizeof(roi_params),
                                              .infer = roi_align_grad_infer,
                                              .reference = roi_align_grad_reference};

static void roi_align_gradient(builder *b, const gradient_call *call) {
    const instruction *forward = call->forward;
    if (call->wanted[0] && !((const roi_params *)forward->params)->largest)
        call->dx[0] = EMIT(b, &prim_roi_align_grad, forward->params, call->dy[0],
                           forward->inputs[1], forward->inputs[2]);
}

static double roi_align_work(const instruction *self) {
    const roi_params *p = self->params;
    return work_of_picking(self) * 4 *
           (double)(p->ratio ? p->ratio * p->ratio : p->size[0] * p->size[1]);
}

/* (x, regions [n, 4], the sample of each [n]) -> y, both channels last. */
static const primitive prim_roi_align = {.name = "roi_align",
                                         .params_size = sizeof(roi_params),
                                         .infer = roi_align_infer,
                                         .reference = roi_align_reference,
                                         .reference_work = roi_align_work,
                                         .gradient = roi_align_gradient};

static void lower_roi_align(builder *b, lowering *op) {
    static const char *const modes[] = {"avg", "max", NULL};
    static const char *const origins[] = {"half_pixel", "output_half_pixel", NULL};
    const node *n = op->node;
    value *x = op->in[0], *regions = op->in[1], *samples = op->in[2];
    lower_require_float(b, x);
    lower_require_float(b, regions);
    require_indices(b, samples);
    const int64_t *dims = x->shape.dims;
    REQUIRE(b, x->shape.rank == 4 && dims[2] > 0 && dims[3] > 0,
            "has an input of shape %s, which is no batch of images", shape_text(&x->shape).text);
    REQUIRE(b, shape_equal(&regions->shape, &SHAPE((int64_t)value_count(samples), 4)),
            "has regions of shape %s for %zu batch indices", shape_text(&regions->shape).text,
            value_count(samples));
    roi_params p = {.batch = dims[0],
                    .size = {dims[2], dims[3]},
                    .bins = {node_int(n, "output_height", 1), node_int(n, "output_width", 1)},
                    .ratio = MAX(node_int(n, "sampling_ratio", 0), 0),
                    .scale = node_float(n, "spatial_scale", 1),
                    .half_pixel = !lower_choice(b, n, "coordinate_transformation_mode", origins),
                    .largest = lower_choice(b, n, "mode", modes)};
    SUPPORT(b, p.ratio <= LARGEST_RATIO, "has the sampling ratio %" PRId64 "; the limit is %d",
            p.ratio, LARGEST_RATIO);
    value *y = EMIT(b, &prim_roi_align, &p, build_channels_last(b, x), regions, samples);
    op->out[0] = build_channels_first(b, y);
}

const op_def op_roi_align = {
    .name = "RoiAlign",
    .fewest_inputs = 3,
    .most_inputs = 3,
    .lower = lower_roi_align,
    .roles = {[1] = ROLE_SETTING},
    .limits = "float32; sampling_ratio up to 64; no gradient for the regions or in the mode max",
};
