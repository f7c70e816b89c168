#include "model/drawn.h"

#include <math.h>

#include "base/checked.h"
#include "base/memory.h"
#include "model/regularity.h"
#include "onnx/usage.h"

enum {
    MOST_ROWS = 48,
    MOST_COLUMNS = 1024,
    ENOUGH_WEIGHTS = 256
};

/* The logarithm of the odds against a drawn matrix passing for a trained one. */
static const double LOG_ODDS = 9;

/* Some of a weight, with its shorter side as the rows. */
typedef struct excerpt {
    float *values;
    size_t rows, columns;
} excerpt;

/* Keras keeps a kernel's outputs on its last axis, and PyTorch on its first. */
static void take_excerpt(excerpt *part, const float *dense, const tn_parameter_info *info) {
    size_t first = (size_t)info->shape.dims[0], last = (size_t)shape_last(&info->shape);
    size_t height = first >= last ? first : info->count / last, width = info->count / height;
    bool turns = height > width;
    size_t rows = turns ? width : height, columns = turns ? height : width;
    part->rows = MIN(rows, MOST_ROWS);
    part->columns = MIN(columns, MOST_COLUMNS);
    for (size_t r = 0; r < part->rows; r++)
        for (size_t c = 0; c < part->columns; c++)
            part->values[r * part->columns + c] = dense[turns ? c * width + r : r * width + c];
}

/* Pruned weights stay zero. */
static void centre(const excerpt *part) {
    size_t count = part->rows * part->columns, survivors = 0;
    double sum = 0;
    for (size_t i = 0; i < count; i++) {
        sum += part->values[i];
        survivors += part->values[i] != 0;
    }
    for (size_t i = 0; i < count; i++)
        if (part->values[i] != 0)
            part->values[i] -= (float)(sum / (double)survivors);
}

/* By Laurent and Massart's bound on the tail of chi-squared. */
static bool has_correlated_rows(const excerpt *part) {
    double statistic = 0, pairs = 0;
    for (size_t a = 0; a < part->rows; a++)
        for (size_t b = 0; b < a; b++) {
            double sum = 0, squares = 0;
            for (size_t c = 0; c < part->columns; c++) {
                double product = (double)part->values[a * part->columns + c] *
                                 part->values[b * part->columns + c];
                sum += product;
                squares += product * product;
            }
            statistic += squares > 0 ? sum * sum / squares : 0;
            pairs += squares > 0;
        }
    return statistic > pairs + 2 * sqrt(pairs * LOG_ODDS) + 2 * LOG_ODDS;
}

static tn_status look_at(bool *is_drawn, const parameter *p, excerpt *part) {
    float *spread = p->positions ? mem_alloc_aligned(p->info.count, sizeof *spread) : NULL;
    if (p->positions && !spread)
        return TN_ERROR_MEMORY;
    if (spread)
        parameter_spread(p, p->values, spread);
    const float *dense = spread ? spread : p->values;
    take_excerpt(part, dense, &p->info);
    centre(part);
    *is_drawn = is_uniform(&(float_tensor){dense, &p->info.shape, p->info.count}) ||
                !has_correlated_rows(part);
    mem_free(spread);
    return TN_OK;
}

static bool can_tell(const parameter *p) {
    return p && !p->info.fixed_reason && p->info.count && p->info.shape.rank > 0;
}

static const parameter *last_weight(const tn_model *model, const edge_usage *usage) {
    const edge *e = model_main_edge(model);
    while (e && e->producer && !can_tell(node_weight(e->producer, usage))) {
        const node *n = e->producer;
        e = NULL;
        for (int i = n->input_count - 1; i >= 0; i--)
            if (n->inputs[i] && usage[n->inputs[i]->index].from_data)
                e = n->inputs[i];
    }
    return e && e->producer ? node_weight(e->producer, usage) : NULL;
}

static tn_status look_at_all(drawn_layers *out, const tn_model *model, const parameter *last,
                             excerpt *part) {
    if (last)
        TRY(look_at(&out->last, last, part));
    out->all = out->last;
    for (size_t i = 0; i < model->store.count; i++) {
        const parameter *p = model->store.items[i];
        if (!can_tell(p) || !parameter_is_prunable(p))
            continue;
        out->is_small &= p->info.survivors < ENOUGH_WEIGHTS;
        if (out->all && p != last)
            TRY(look_at(&out->all, p, part));
    }
    return TN_OK;
}

tn_status model_find_drawn(drawn_layers *out, const tn_model *model) {
    *out = (drawn_layers){true, true, true};
    edge_usage *usage = graph_usage(model->graph);
    excerpt part = {mem_alloc((size_t)MOST_ROWS * MOST_COLUMNS, sizeof *part.values)};
    tn_status status = usage && part.values
                           ? look_at_all(out, model, last_weight(model, usage), &part)
                           : TN_ERROR_MEMORY;
    mem_free(usage);
    mem_free(part.values);
    return status;
}
