#include "jobs/columns.h"

#include <math.h>

#include "base/checked.h"
#include "graph/dtype.h"

enum {
    FEWEST_OF_ONE_KIND = 64
};

/* A column that is rarely anything but 0 has a tiny deviation, and must not grow without bound. */
static const double RANGE_IN_DEVIATIONS = 20;

void column_add(column *c, double number) {
    c->lowest = c->count ? MIN(c->lowest, number) : number;
    c->highest = c->count ? MAX(c->highest, number) : number;
    double step = number - c->mean;
    c->mean += step / ++c->count;
    c->squares += step * (number - c->mean);
}

void columns_add(columns *found, const tn_tensor *rows) {
    for (size_t i = 0, count = tn_shape_count(&rows->shape); i < count; i++) {
        double number = element_get_real(rows->dtype, rows->data, i);
        column_add(&found->items[i % found->count], number);
        column_add(&found->all, number);
    }
}

void columns_pool_if_alike(columns *found) {
    size_t wide = 0;
    for (size_t c = 0; c < found->count; c++)
        wide += 4 * column_range(&found->items[c]) >= column_range(&found->all);
    if (found->count >= FEWEST_OF_ONE_KIND && 2 * wide >= found->count)
        for (size_t c = 0; c < found->count; c++)
            found->items[c] = found->all;
}

/* A constant column has no deviation, so its size stands in: it may vary in later data. */
double column_deviation(const column *c) {
    return column_range(c) > 0
               ? fmax(sqrt(c->squares / c->count), column_range(c) / RANGE_IN_DEVIATIONS)
               : fmax(fabs(c->mean), 1);
}
