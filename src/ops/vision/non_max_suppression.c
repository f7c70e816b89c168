/* NonMaxSuppression: for each class, the best boxes that do not overlap a better one too much. */
#include <math.h>
#include <string.h>

#include "base/error.h"
#include "graph/dtype.h"
#include "ir/elements.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/tensor/operands.h"

enum {
    GUESSED_BOXES = 100 /* What a detector is taken to find where there is no data. */
};

typedef struct suppression_params {
    int64_t most; /* For each class. */
    bool centered;
} suppression_params;

typedef struct box {
    float low[2], high[2], area;
} box;

typedef struct candidate {
    float score;
    int64_t index;
} candidate;

static void suppression_infer(builder *b, instruction *self) {
    const int64_t *dims = self->inputs[1]->shape.dims;
    int64_t most = ((const suppression_params *)self->params)->most;
    build_output(b, self, TN_INT64, &SHAPE(dims[0] * dims[1] * most, 3));
    build_output(b, self, TN_INT64, &(tn_shape){0});
}

static box read_box(const float *numbers, bool centered) {
    box b;
    for (int axis = 0; axis < 2; axis++) {
        float first = numbers[axis], second = numbers[axis + 2];
        b.low[axis] = centered ? first - second / 2 : MIN(first, second);
        b.high[axis] = centered ? first + second / 2 : MAX(first, second);
    }
    b.area = (b.high[0] - b.low[0]) * (b.high[1] - b.low[1]);
    return b;
}

/* Whether their intersection over union is above `limit`. */
static bool overlap(const box *one, const box *other, float limit) {
    float height = MIN(one->high[0], other->high[0]) - MAX(one->low[0], other->low[0]);
    float width = MIN(one->high[1], other->high[1]) - MAX(one->low[1], other->low[1]);
    float shared = height * width;
    return height > 0 && width > 0 && shared / (one->area + other->area - shared) > limit;
}

static bool is_better(candidate one, candidate other) {
    return one.score > other.score || (one.score == other.score && one.index < other.index);
}

/* A heap, since few candidates are looked at before enough are kept. */
static void sift_down(candidate *heap, int64_t size, int64_t at, candidate moved) {
    for (int64_t child; (child = 2 * at + 1) < size; at = child) {
        child += child + 1 < size && is_better(heap[child + 1], heap[child]);
        if (!is_better(heap[child], moved))
            break;
        heap[at] = heap[child];
    }
    heap[at] = moved;
}

static int64_t gather_candidates(candidate *heap, const float *scores, int64_t count,
                                 const float *threshold) {
    int64_t size = 0;
    for (int64_t i = 0; i < count; i++)
        if (!threshold || scores[i] > *threshold)
            heap[size++] = (candidate){scores[i], i};
    for (int64_t i = size / 2 - 1; i >= 0; i--)
        sift_down(heap, size, i, heap[i]);
    return size;
}

static void suppress(const kernel_call *call, candidate *heap, box *kept) {
    const suppression_params *p = call->params;
    const int64_t *dims = call->in[1].shape.dims;
    int64_t classes = dims[1], count = dims[2];
    float limit = *(const float *)call->in[2].data;
    int64_t(*rows)[3] = memset(call->out->data, 0, tensor_bytes(call->out)), total = 0;
    for (int64_t line = 0; line < dims[0] * classes; line++) {
        const float *boxes = (const float *)call->in[0].data + line / classes * count * 4;
        const float *scores = (const float *)call->in[1].data + line * count;
        int64_t size = gather_candidates(heap, scores, count, call->in[3].data);
        for (int64_t found = 0; size > 0 && found < p->most;) {
            int64_t best = heap[0].index, rival = 0;
            size--;
            sift_down(heap, size, 0, heap[size]);
            kept[found] = read_box(boxes + best * 4, p->centered);
            while (rival < found && !overlap(&kept[rival], &kept[found], limit))
                rival++;
            if (rival < found)
                continue;
            memcpy(rows[total++], (int64_t[]){line / classes, line % classes, best}, sizeof *rows);
            found++;
        }
    }
    *(int64_t *)call->out[1].data = total;
}

static tn_status suppression_reference(const kernel_call *call) {
    candidate *heap = mem_alloc((size_t)call->in[1].shape.dims[2], sizeof *heap);
    box *kept = mem_alloc((size_t)((const suppression_params *)call->params)->most, sizeof *kept);
    tn_status status = heap && kept ? TN_OK : TN_ERROR_MEMORY;
    if (status == TN_OK)
        suppress(call, heap, kept);
    mem_free(heap);
    mem_free(kept);
    return status;
}

static double suppression_work(const instruction *self) {
    return (double)value_count(self->inputs[1]) *
           (double)((const suppression_params *)self->params)->most;
}

/* (boxes, scores, IoU threshold, optional score threshold) -> as many rows of sample, class and box
 * as there can be, and the number of those that were found. */
static const primitive prim_suppression = {.name = "non_max_suppression",
                                           .params_size = sizeof(suppression_params),
                                           .infer = suppression_infer,
                                           .reference = suppression_reference,
                                           .reference_work = suppression_work};

static value *lower_threshold(builder *b, value *v, const char *what) {
    return build_cast(b, lower_scalar(b, v, what), TN_FLOAT32);
}

static void lower_suppression(builder *b, lowering *op) {
    value *boxes = op->in[0], *scores = op->in[1];
    lower_require_float(b, boxes);
    lower_require_float(b, scores);
    const int64_t *dims = scores->shape.dims;
    REQUIRE(b, scores->shape.rank == 3 && shape_equal(&boxes->shape, &SHAPE(dims[0], dims[2], 4)),
            "has boxes of shape %s and scores of shape %s, not [batch, boxes, 4] and [batch, "
            "classes, boxes]",
            shape_text(&boxes->shape).text, shape_text(&scores->shape).text);
    double most = lower_number(b, op->in[2], "number of boxes", 0);
    suppression_params p = {(int64_t)fmax(fmin(most, (double)dims[2]), 0),
                            node_int(op->node, "center_point_box", 0)};
    if (!p.most || !value_count(scores)) {
        op->out[0] = build_constant(b, TN_INT64, &SHAPE(0, 3), NULL);
        return;
    }
    value *overlap_limit =
        op->in[3] ? lower_threshold(b, op->in[3], "IoU threshold") : build_scalar(b, TN_FLOAT32, 0);
    value *least_score = op->in[4] ? lower_threshold(b, op->in[4], "score threshold") : NULL;
    value *const *found =
        EMIT_ALL(b, &prim_suppression, &p, boxes, scores, overlap_limit, least_score)->outputs;
    int64_t count =
        build_count(b, found[1], "number of boxes", MIN(found[0]->shape.dims[0], GUESSED_BOXES));
    op->out[0] = build_narrow(b, found[0], 0, 0, count);
}

const op_def op_non_max_suppression = {
    .name = "NonMaxSuppression",
    .fewest_inputs = 2,
    .most_inputs = 5,
    .lower = lower_suppression,
    .roles = {ROLE_SETTING, ROLE_SETTING, ROLE_SETTING, ROLE_SETTING, ROLE_SETTING},
};
