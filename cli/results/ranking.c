#include "results/ranking.h"

#include "results/elements.h"
#include "system/memory.h"
#include <math.h>
#include <stdlib.h>

/* Wide enough for a Softmax in float16. */
static const double SUM_TOLERANCE = 5e-3;

static bool rows_are_distributions(const tn_tensor *scores, size_t width) {
    for (size_t row = 0; row < (size_t)scores->shape.dims[0]; row++) {
        double sum = 0, least = 0;
        for (size_t i = row * width; i < (row + 1) * width; i++) {
            sum += element_at(scores, i);
            least = fmin(least, element_at(scores, i));
        }
        if (least < 0 || fabs(sum - 1) > SUM_TOLERANCE)
            return false;
    }
    return true;
}

void ranking_read(ranking *order, const tn_tensor *scores, size_t name_count,
                  bool graph_gives_probabilities) {
    const tn_shape *shape = &scores->shape;
    size_t width = tn_shape_count(shape) / (size_t)shape->dims[0];
    bool is_row = width == 1 || (width > 1 && ((size_t)shape->dims[1] == width ||
                                               (size_t)shape->dims[shape->rank - 1] == width));
    bool is_integer = scores->dtype == TN_INT64 || scores->dtype == TN_INT32;
    order->scores = scores;
    order->width = width;
    order->class_count = 0;
    if (!is_row || is_integer || (width == 1 && name_count != 2 && !graph_gives_probabilities))
        return;
    order->class_count = MAX(width, 2);
    order->had_other_rows |= width == 1 || !rows_are_distributions(scores, width);
    order->are_probabilities = graph_gives_probabilities || !order->had_other_rows;
    order->classes = reallocate(order->classes, order->class_count, sizeof *order->classes);
}

void ranking_free(ranking *order) {
    free(order->classes);
}

/* NaN comes last, and ties keep their order. */
static int likeliest_first(const void *a, const void *b) {
    const ranked_class *x = a, *y = b;
    double p = fmax(x->probability, -INFINITY), q = fmax(y->probability, -INFINITY);
    return p != q ? (p < q) - (p > q) : (x->index > y->index) - (x->index < y->index);
}

void ranking_rank(ranking *order, size_t sample) {
    ranked_class *classes = order->classes;
    size_t implied = order->class_count - order->width;
    for (size_t i = implied; i < order->class_count; i++)
        classes[i] =
            (ranked_class){i, element_at(order->scores, sample * order->width + i - implied)};
    if (implied)
        classes[0] = (ranked_class){0, order->are_probabilities ? 1 - classes[1].probability : 0};
    qsort(classes, order->class_count, sizeof *classes, likeliest_first);
    if (order->are_probabilities)
        return;

    /* A softmax, which also undoes LogSoftmax, and over {0, x} is the sigmoid of x. */
    double largest = classes[0].probability, sum = 0;
    for (size_t i = 0; i < order->class_count; i++) {
        classes[i].probability = exp(classes[i].probability - largest);
        sum += classes[i].probability;
    }
    for (size_t i = 0; i < order->class_count; i++)
        classes[i].probability /= sum;
}
