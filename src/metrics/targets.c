#include "metrics/targets.h"

#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "base/error.h"
#include "graph/shape.h"

/* How far from 1 the sum of rounded probabilities may be. */
static const double SUM_TOLERANCE = 0.01;

/* Drops `axis` and every axis of size 1. */
static tn_shape squeezed(const tn_shape *shape, int axis) {
    tn_shape result = {0};
    for (int i = 0; i < shape->rank; i++)
        if (i != axis && shape->dims[i] != 1)
            result.dims[result.rank++] = shape->dims[i];
    return result;
}

/* Whether `given` is `scores` without `axis`, or one is the other with its last axes flattened. */
static bool lines_up(const tn_shape *scores, int axis, const tn_shape *given) {
    tn_shape a = squeezed(scores, axis), b = squeezed(given, ANY_AXIS);
    if (tn_shape_count(&a) != tn_shape_count(&b))
        return false;
    int shared = MIN(a.rank, b.rank) - 1;
    return shared <= 0 || !memcmp(a.dims, b.dims, (size_t)shared * sizeof *a.dims);
}

bool targets_cover(const tn_shape *scores, const tn_tensor *tensor) {
    return lines_up(scores, ANY_AXIS, &tensor->shape);
}

static targets along(const tn_shape *scores, int axis, const tn_tensor *tensor, bool labels) {
    size_t classes = axis < 0 ? 1 : (size_t)scores->dims[axis];
    return (targets){.tensor = tensor,
                     .labels = labels,
                     .rows = tn_shape_count(scores) / classes,
                     .classes = classes,
                     .stride =
                         axis < 0 ? 1 : (size_t)shape_product(scores, axis + 1, scores->rank)};
}

/* The first row that is not a set of probabilities, or the number of rows. */
static size_t first_improper_row(const targets *t, bool allow_empty) {
    for (size_t row = 0; row < t->rows; row++) {
        size_t start = targets_row_start(t, row);
        double sum = 0;
        for (size_t c = 0; c < t->classes; c++) {
            double share = tensor_element(t->tensor, start + c * t->stride);
            sum += share >= 0 ? share : NAN;
        }
        if (!(fabs(sum - 1) <= SUM_TOLERANCE || (allow_empty && sum == 0)))
            return row;
    }
    return t->rows;
}

static bool has_distributions(const targets *t) {
    return t->classes > 1 && first_improper_row(t, false) == t->rows;
}

tn_status targets_match(targets *out, const tn_shape *scores, const tn_tensor *tensor,
                        int class_axis) {
    if (!tn_shape_count(scores))
        return FAIL(TN_ERROR_MISMATCH, "its shape %s has no elements", shape_text(scores).text);
    /* Images have their classes on axis 1, and sequences last. The batch's axis never has them. */
    int last = scores->rank > 1 ? scores->rank - 1 : -1;
    int likely = scores->rank > 3 ? 1 : last, other = scores->rank == 3 ? 1 : last;
    if (class_axis != ANY_AXIS)
        likely = other = class_axis < 0 ? class_axis + scores->rank : class_axis;
    *out = along(scores, likely, tensor, false);
    if (!tensor)
        return TN_OK;
    if (targets_cover(scores, tensor)) {
        if (other != likely && !has_distributions(out)) {
            targets second = along(scores, other, tensor, false);
            if (has_distributions(&second))
                *out = second;
        }
        return TN_OK;
    }
    int axis = lines_up(scores, likely, &tensor->shape) ? likely : other;
    if (!lines_up(scores, axis, &tensor->shape))
        return FAIL(TN_ERROR_MISMATCH,
                    "it has shape %s, which targets of shape %s do not fit: they need that same "
                    "shape, or that shape without its class axis",
                    shape_text(scores).text, shape_text(&tensor->shape).text);
    *out = along(scores, axis, tensor, true);
    return TN_OK;
}

tn_loss_kind targets_guess_loss(const targets *t) {
    if (!t->tensor)
        return t->classes > 1 ? TN_LOSS_CROSS_ENTROPY : TN_LOSS_MEAN_SQUARED_ERROR;
    if (t->labels || has_distributions(t))
        return TN_LOSS_CROSS_ENTROPY;
    for (size_t i = 0; i < t->rows * t->classes; i++)
        if (tensor_element(t->tensor, i) != 0 && tensor_element(t->tensor, i) != 1)
            return TN_LOSS_MEAN_SQUARED_ERROR;
    return TN_LOSS_BINARY_CROSS_ENTROPY;
}

static tn_status check_labels(const targets *t, int64_t ignored_label) {
    for (size_t row = 0; row < t->rows; row++) {
        double label = tensor_element(t->tensor, row);
        if (label != floor(label))
            return FAIL(TN_ERROR_MISMATCH,
                        "label %g is not a whole number, but there is one target for %zu scores, "
                        "so it has to be a class index",
                        label, t->classes);
        if ((label < 0 || label >= (double)t->classes) && label != (double)ignored_label)
            return FAIL(TN_ERROR_MISMATCH,
                        "label %.15g is out of range: the model has %zu classes, from 0 to %zu",
                        label, t->classes, t->classes - 1);
    }
    return TN_OK;
}

static tn_status check_numbers(const targets *t, bool probabilities) {
    for (size_t i = 0; i < t->rows * t->classes; i++) {
        double number = tensor_element(t->tensor, i);
        if (!isfinite((float)number))
            return FAIL(TN_ERROR_MISMATCH, "a target is %g", number);
        if (probabilities && (number < 0 || number > 1))
            return FAIL(TN_ERROR_MISMATCH,
                        "target %g is out of range: binary cross-entropy takes labels from 0 to 1, "
                        "and regression needs mean squared error",
                        number);
    }
    return TN_OK;
}

tn_status targets_check(const targets *t, tn_loss_kind kind, int64_t ignored_label) {
    if (kind == TN_LOSS_CROSS_ENTROPY && t->classes < 2)
        return FAIL(TN_ERROR_MISMATCH, "cross-entropy needs at least two scores for a sample; one "
                                       "score takes binary cross-entropy");
    if (!t->tensor)
        return TN_OK;
    if (t->labels)
        return check_labels(t, ignored_label);
    if (kind != TN_LOSS_CROSS_ENTROPY)
        return check_numbers(t, kind == TN_LOSS_BINARY_CROSS_ENTROPY);
    size_t row = first_improper_row(t, true);
    if (row < t->rows)
        return FAIL(TN_ERROR_MISMATCH,
                    "cross-entropy takes one-hot targets or probabilities that sum to 1, and row "
                    "%zu of the batch is neither",
                    row);
    return TN_OK;
}

int64_t targets_label(const targets *t, size_t row) {
    return element_get_integer(t->tensor->dtype, t->tensor->data, row);
}

void targets_read_row(const targets *t, size_t row, float *numbers) {
    if (t->labels) {
        memset(numbers, 0, t->classes * sizeof *numbers);
        numbers[targets_label(t, row)] = 1;
        return;
    }
    size_t start = targets_row_start(t, row);
    for (size_t c = 0; c < t->classes; c++)
        numbers[c] = (float)tensor_element(t->tensor, start + c * t->stride);
}
