#include "model/drawn.h"

#include <math.h>

#include "base/checked.h"
#include "base/memory.h"
#include "model/regularity.h"
#include "query/layers.h"

enum {
    MOST_ROWS = 48,
    MOST_COLUMNS = 1024,
    ENOUGH_WEIGHTS = 8192
};

/* The logarithm of the odds against a drawn matrix passing for a trained one. */
static const double LOG_ODDS = 9;
/* Allows for float16, and for a fresh batch norm that was folded in. */
static const double ROUNDING = 1.002;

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

static const node *last_layer_of(const tn_model *model, const edge_usage *usage) {
    const edge *e = model_main_edge(model);
    while (e && e->producer && !can_tell(node_weight(e->producer, usage))) {
        const node *n = e->producer;
        e = NULL;
        for (int i = n->input_count - 1; i >= 0; i--)
            if (n->inputs[i] && usage[n->inputs[i]->index].from_data)
                e = n->inputs[i];
    }
    return e ? e->producer : NULL;
}

static const parameter *bias_of(const node *n, const edge_usage *usage) {
    const edge *bias = layer_likely_bias(n, usage);
    const parameter *p = bias ? bias->parameter : NULL;
    return p && p->info.count && !p->positions ? p : NULL;
}

/* PyTorch draws weights and biases within 1 / sqrt(inputs), and others start the biases alike. */
static bool has_usual_start(const parameter *weight, const parameter *bias) {
    float_tensor biases = {bias->values, &bias->info.shape, bias->info.count};
    if (is_uniform(&biases) && (biases.count > 1 || biases.values[0] == 0))
        return true;
    double bound = ROUNDING * sqrt((double)bias->info.count / (double)weight->info.count);
    for (size_t i = 0; i < weight->info.survivors; i++)
        if (fabsf(weight->values[i]) > bound)
            return false;
    return true;
}

static tn_status look_at_all(drawn_layers *out, const tn_model *model, const edge_usage *usage,
                             excerpt *part) {
    const node *last = last_layer_of(model, usage);
    bool is_small = true, has_biases = false, all_are_usual = true;
    FOR_EACH_NODE (n, model->graph) {
        const parameter *weight = node_weight(n, usage);
        if (!can_tell(weight))
            continue;
        const parameter *bias = bias_of(n, usage);
        bool is_drawn = false, is_usual = !bias || has_usual_start(weight, bias);
        if (out->all || n == last)
            TRY(look_at(&is_drawn, weight, part));
        out->all &= is_drawn;
        out->last = n == last ? is_drawn && is_usual : out->last;
        is_small &= weight->info.survivors < ENOUGH_WEIGHTS;
        has_biases |= bias != NULL;
        all_are_usual &= is_usual;
    }
    out->last |= out->all;
    out->is_in_doubt = out->all && is_small && !(has_biases && all_are_usual);
    out->has_moved = out->is_in_doubt && !all_are_usual;
    return TN_OK;
}

tn_status model_find_drawn(drawn_layers *out, const tn_model *model) {
    *out = (drawn_layers){true, true};
    edge_usage *usage = graph_usage(model->graph);
    excerpt part = {mem_alloc((size_t)MOST_ROWS * MOST_COLUMNS, sizeof *part.values)};
    tn_status status =
        usage && part.values ? look_at_all(out, model, usage, &part) : TN_ERROR_MEMORY;
    mem_free(usage);
    mem_free(part.values);
    return status;
}
