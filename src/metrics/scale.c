#include "metrics/scale.h"

#include <math.h>

#include "base/error.h"
#include "metrics/boxes.h"
#include "metrics/signature.h"

static const double LEAST_LEAD = 2; /* Odds of 7 to 1. */

/* A ratio of variances. */
static const double OTHER_UNITS = 100;

/* A detector's scores are of one kind, and a class that the samples lack has no variance to go by.
 */
static double column_variance(const output *o, const signature *values, size_t column) {
    size_t first_score = BOX + o->format.objectness;
    if (o->kind != OUTPUT_BOXES || o->boxes || o->format.class_index || column < first_score)
        return signature_variance(values, column);
    double total = 0;
    for (size_t c = first_score; c < values->width; c++)
        total += signature_variance(values, c);
    return total / (double)(values->width - first_score);
}

static bool has_fixed_width(const tn_model *model, const output *o) {
    const tn_shape *declared = &tn_model_output(model, o->index)->shape;
    bool is_open = false;
    for (size_t i = 0; i < tn_model_input_count(model); i++)
        is_open |= tn_port_is_open(tn_model_input(model, i));
    return !is_open || (o->axis < declared->rank && declared->dims[o->axis] > 0);
}

/* The columns of a table are each a target. Channels are if they come in units of their own, as
 * boxes and their scores do. */
static bool has_own_scales(const output *o, const tn_model *model, size_t width,
                           double spread_of_sizes) {
    if (!o->axis || o->boxes || !(spread_of_sizes < 1e30))
        return false;
    if (o->shape.rank == 2)
        return width <= MOST_TARGETS;
    return (width <= MOST_TARGETS || o->kind == OUTPUT_BOXES) && spread_of_sizes > OTHER_UNITS &&
           (o->kind == OUTPUT_BOXES || has_fixed_width(model, o));
}

static tn_status weigh_columns(output *o, const tn_model *model, const signature *values,
                               region *memory) {
    double total = 0, least = INFINITY, most = 0;
    for (size_t c = 0; c < values->width; c++) {
        double variance = column_variance(o, values, c);
        total += variance;
        least = fmin(least, variance);
        most = fmax(most, variance);
    }
    o->variance = total > 0 && isfinite(total) ? total / (double)values->width : 1;
    if (!has_own_scales(o, model, values->width, most / least))
        return TN_OK;
    float *weights = region_alloc(memory, values->width, sizeof *weights);
    for (size_t c = 0; weights && c < values->width; c++)
        weights[c] = (float)(o->variance / column_variance(o, values, c));
    o->weights = weights;
    o->weight_count = values->width;
    return weights ? TN_OK : TN_ERROR_MEMORY;
}

tn_status measure_variance(output *o, const tn_model *model, const answers *a, region *memory) {
    o->variance = 1;
    if (o->loss != TN_LOSS_MEAN_SQUARED_ERROR)
        return TN_OK;
    output alone = *o;
    alone.boxes = NULL;
    alone.target = o->kind == OUTPUT_BOXES ? NULL : o->target;
    signature values;
    TRY(signature_take(&values, &alone, a, memory));
    return values.rows > 0 ? weigh_columns(o, model, &values, memory) : TN_OK;
}

/* Of the best class's logit over the next. */
typedef struct leads {
    double sum, rows;
} leads;

static tn_status add_leads(const sample *s, void *payload) {
    leads *all = payload;
    for (const float *row = s->original; row < s->original + s->rows * s->width; row += s->width) {
        size_t best = best_of(row, s->width);
        all->sum += (double)row[best] - row[second_best_of(row, s->width, best)];
        all->rows++;
    }
    return TN_OK;
}

/* A model may be far less confident than it is accurate, and changing its answers would then seem
 * to cost nothing. So its logits are doubled until the best leads as in a fair classifier. */
tn_status measure_sharpness(output *o, const answers *a) {
    o->sharpness = 1;
    if (o->kind != OUTPUT_CLASSES || o->target)
        return TN_OK;
    leads all = {0};
    TRY(visit_samples(o, a, add_leads, &all));
    double lead = all.sum / fmax(all.rows, 1);
    if (lead > 0 && lead < LEAST_LEAD)
        o->sharpness = exp2(ceil(log2(LEAST_LEAD / lead)));
    return TN_OK;
}
