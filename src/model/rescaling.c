#include "model/rescaling.h"

#include <math.h>

#include "base/memory.h"
#include "graph/dtype.h"
#include "query/usage.h"

#define REARRANGING                                                                                \
    "Cast Concat Expand Flatten Gather Identity Pad Reshape Resize Slice Split Squeeze Tile "      \
    "Transpose Unsqueeze"

/* Deviations and means of pixels from 0 to 255 are above this. */
static const double LEAST_OF_BYTES = 30;
/* The inverse deviations of pixels from 0 to 1 are between these. */
static const double LEAST_UNIT_GAIN = 1.5, MOST_UNIT_GAIN = 10;

/* (x - centre) * gain */
typedef struct mapping {
    double centre, gain;
} mapping;

/* NaN unless it is a constant. */
static double mean_of(const edge *e) {
    tn_tensor t = {TN_FLOAT32, .shape = e->shape};
    if (e->parameter && !e->parameter->positions)
        t.data = (void *)e->parameter->values;
    else if (!edge_constant(e, &t))
        return NAN;
    double sum = 0;
    for (size_t i = 0; i < tn_shape_count(&t.shape); i++)
        sum += element_get_real(t.dtype, t.data, i);
    return sum / (double)tn_shape_count(&t.shape);
}

static bool compose(mapping *m, const node *n, int side, const edge_usage *usage) {
    if (!node_is_arithmetic(n) || (side == 1 && node_is_any(n, "Sub Div")))
        return false;
    const edge *other = usage[n->inputs[1 - side]->index].origin;
    linear_step step = arithmetic_step(n, side, mean_of(other));
    if (!isnormal(step.scale) || !isfinite(step.shift))
        return false;
    m->gain *= step.scale;
    m->centre -= step.shift / m->gain;
    return true;
}

static mapping follow(const graph *g, const edge *e, const edge_usage *usage) {
    mapping m = {0, 1};
    FOR_EACH_NODE (n, g) {
        int side = 0;
        while (side < n->input_count && n->inputs[side] != e)
            side++;
        if (side == n->input_count || node_has_flag(n, OPERATOR_READS_SHAPE))
            continue;
        if (!node_is_any(n, REARRANGING) && !compose(&m, n, side, usage))
            break;
        if (!(e = node_first_output(n)))
            break;
    }
    return m;
}

tn_status model_pixel_range(pixel_range *out, const tn_model *model, size_t input) {
    edge_usage *usage = graph_usage(model->graph);
    if (!usage)
        return TN_ERROR_MEMORY;
    mapping m = follow(model->graph, model->graph->inputs.items[input], usage);
    mem_free(usage);
    if (fabs(m.gain) * LEAST_OF_BYTES < 1 || m.centre > LEAST_OF_BYTES)
        *out = PIXELS_TO_255;
    else if (m.centre > 0 && m.centre < 1 && m.gain > LEAST_UNIT_GAIN && m.gain < MOST_UNIT_GAIN)
        *out = PIXELS_TO_ONE;
    else
        *out = PIXELS_UNKNOWN;
    return TN_OK;
}
