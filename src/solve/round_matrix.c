/* The columns are put in order of rising H_jj, and rounded from the last. With M lower triangular
 * and M' M = H^-1, an error e in column k adds -e M_kj / M_kk to each column j before it, and
 * (e / M_kk)^2 to the output's loss. Within a panel of columns that is done one by one; a panel
 * gets what is due from all those behind it in one product. */
#include "solve/round_matrix.h"

#include <stdlib.h>
#include <string.h>

#include "base/parallel.h"
#include "solve/cholesky.h"
#include "solve/round_kernels.h"

enum {
    TILE = 384, /* Outputs that are rounded together. */
    SLICE = 48  /* Of those, what one thread takes at a time. */
};

typedef struct ranked_column {
    float power;
    size_t column;
} ranked_column;

typedef struct sweep {
    layer_problem *problem;
    round_panel_function *round_panel;
    size_t columns;
    /* Of the group, by place in the order. */
    ranked_column *order;
    matrix factor; /* -M_kj / M_kk. */
    float *pivots, *means;
    size_t *column_scales;
    /* Of the tile. The first three are [column][output], the next three [panel][output]. */
    size_t first_output, outputs;
    float *weights, *errors;
    uint8_t *codes;
    float *feedback, *scale, *low;
    float losses[TILE];
    size_t output_scales[TILE]; /* An element's scale is at the sum of its output's and column's. */
    rounding_panel panel;
} sweep;

static int by_power(const void *a, const void *b) {
    const ranked_column *x = a, *y = b;
    if (x->power != y->power)
        return x->power < y->power ? -1 : 1;
    return x->column > y->column ? -1 : 1;
}

/* The group's H is used up. */
static void factor_group(sweep *s, size_t group, const moments *input, matrix room) {
    matrix h = hessian_of(s->problem, group);
    size_t n = s->columns;
    for (size_t j = 0; j < n; j++)
        s->order[j] = (ranked_column){*matrix_at(h, j, j), j};
    qsort(s->order, n, sizeof *s->order, by_power);
    for (size_t k = 0; k < n; k++) {
        s->means[k] = input->mean[group * n + s->order[k].column];
        for (size_t j = 0; j < n; j++)
            *matrix_at(room, k, j) = *matrix_at(h, s->order[k].column, s->order[j].column);
    }
    s->factor = inverse_factor(s->problem->kernels, h, room);
    for (size_t k = 0; k < n; k++) {
        float *row = matrix_at(s->factor, k, 0), inverse = 1 / row[k];
        s->pivots[k] = inverse * inverse;
        for (size_t j = 0; j < k; j++)
            row[j] *= -inverse;
    }
    s->problem->work += (double)n * (double)n * (double)n / 3;
}

static void load_tile(sweep *s) {
    for (size_t i = 0; i < s->outputs; i++) {
        const float *row = matrix_at(s->problem->w.weights, s->first_output + i, 0);
        for (size_t k = 0; k < s->columns; k++)
            s->weights[k * s->outputs + i] = row[s->order[k].column];
    }
}

static void locate_scales(sweep *s, const tn_quantizer *q) {
    const weight_places *at = &s->problem->w.places;
    channel_indexer scales = quantizer_channels(q, &s->problem->layer->weights->info.shape);
    size_t corner = at->of_row[s->first_output], first = channel_of(&scales, corner);
    for (size_t i = 0; i < s->outputs; i++)
        s->output_scales[i] = channel_of(&scales, at->of_row[s->first_output + i]);
    for (size_t k = 0; k < s->columns; k++)
        s->column_scales[k] =
            channel_of(&scales, corner + at->of_column[s->order[k].column]) - first;
}

static void load_scales(sweep *s, const tn_quantizer *q, size_t first, size_t end) {
    int32_t lowest = quantizer_grid(q).lowest;
    for (size_t k = first, at = 0; k < end; k++)
        for (size_t i = 0; i < s->outputs; i++, at++) {
            encoding e = quantizer_encoding(q, s->column_scales[k] + s->output_scales[i]);
            s->scale[at] = e.scale;
            s->low[at] = (float)(lowest - e.zero_point);
        }
}

static void round_slice(void *payload, size_t slice, int part) {
    (void)part;
    const sweep *s = payload;
    s->round_panel(&s->panel, (int64_t)(slice * SLICE),
                   (int64_t)MIN((slice + 1) * SLICE, s->outputs));
}

static void round_tile(sweep *s, const tn_quantizer *q, bool nearest) {
    size_t n = s->columns, width = s->outputs;
    grid g = quantizer_grid(q);
    memset(s->losses, 0, width * sizeof *s->losses);
    for (size_t end = n, first; end > 0; end = first) {
        first = (end - 1) / ROUNDING_PANEL * ROUNDING_PANEL;
        matrix behind = matrix_block(s->factor, end, first, n - end, end - first);
        matrix_multiply(s->problem->kernels, matrix_of(s->feedback, end - first, width), 1,
                        matrix_transposed(behind),
                        matrix_of(s->errors + end * width, n - end, width));
        load_scales(s, q, first, end);
        s->panel = (rounding_panel){.columns = (int64_t)(end - first),
                                    .outputs = (int64_t)width,
                                    .weights = s->weights + first * width,
                                    .feedback = s->feedback,
                                    .scale = s->scale,
                                    .low = s->low,
                                    .steps = (float)(g.highest - g.lowest),
                                    .nearest = nearest,
                                    .errors = s->errors + first * width,
                                    .codes = s->codes + first * width,
                                    .factor = matrix_at(s->factor, first, first),
                                    .pitch = (int64_t)n,
                                    .pivots = s->pivots + first,
                                    .losses = s->losses};
        parallel_for_each(s->problem->kernels->threads, (width + SLICE - 1) / SLICE, round_slice,
                          s);
    }
    s->problem->work += (double)width * (double)n * (double)n / 2;
}

/* Takes the outputs whose loss is lower than the one that they have. */
static void keep_better(const sweep *s, rounded_weight *r, bool has_none) {
    const weight_places *at = &s->problem->w.places;
    const tn_quantizer *q = &r->quantizer;
    int32_t lowest = quantizer_grid(q).lowest;
    size_t better[TILE], count = 0;
    double shifts[TILE];
    for (size_t i = 0; i < s->outputs; i++)
        if (has_none || !(r->losses[s->first_output + i] <= s->losses[i])) {
            shifts[count] = 0;
            better[count++] = i;
        }
    for (size_t k = 0; k < s->columns; k++) {
        uint8_t *codes = r->codes + at->of_column[s->order[k].column];
        for (size_t b = 0; b < count; b++) {
            size_t i = better[b], own = k * s->outputs + i;
            encoding e = quantizer_encoding(q, s->column_scales[k] + s->output_scales[i]);
            codes[at->of_row[s->first_output + i]] = s->codes[own];
            shifts[b] += (s->weights[own] - decode(e, lowest + s->codes[own])) * s->means[k];
        }
    }
    for (size_t b = 0; b < count; b++) {
        r->losses[s->first_output + better[b]] = s->losses[better[b]];
        r->shifts[s->first_output + better[b]] = isfinite((float)shifts[b]) ? (float)shifts[b] : 0;
    }
}

/* Feedback counts on columns that can move. Where many are zero or clipped, it can do harm. */
static void round_group(sweep *s, rounded_weight *chain, size_t first, size_t end) {
    for (s->first_output = first; s->first_output < end; s->first_output += TILE) {
        s->outputs = MIN(TILE, end - s->first_output);
        load_tile(s);
        for (rounded_weight *r = chain; r; r = r->next) {
            locate_scales(s, &r->quantizer);
            round_tile(s, &r->quantizer, false);
            keep_better(s, r, true);
            round_tile(s, &r->quantizer, true);
            keep_better(s, r, false);
        }
    }
}

static tn_status round_groups(rounded_weight *chain, layer_problem *p, const moments *input,
                              region *scratch) {
    size_t n = p->w.weights.columns, outputs = (size_t)(p->layer->outputs / p->layer->groups);
    size_t tile = n * MIN(outputs, TILE), panel = MIN(n, ROUNDING_PANEL) * MIN(outputs, TILE);
    sweep s = {p, ISA_SELECT(p->kernels->isa, round_panel), n};
    float *room = region_alloc(scratch, n * n + 2 * n + 2 * tile + 3 * panel, sizeof *room);
    s.order = region_alloc(scratch, n, sizeof *s.order);
    s.column_scales = region_alloc(scratch, n, sizeof *s.column_scales);
    s.codes = region_alloc(scratch, tile, 1);
    if (!room || !s.order || !s.column_scales || !s.codes)
        return TN_ERROR_MEMORY;
    s.pivots = room + n * n;
    s.means = s.pivots + n;
    s.weights = s.means + n;
    s.errors = s.weights + tile;
    s.feedback = s.errors + tile;
    s.scale = s.feedback + panel;
    s.low = s.scale + panel;
    for (size_t group = 0; group < input->groups; group++) {
        factor_group(&s, group, input, matrix_of(room, n, n));
        round_group(&s, chain, group * outputs, (group + 1) * outputs);
    }
    return TN_OK;
}

tn_status round_matrix(rounded_weight *chain, layer_problem *p, const moments *input) {
    region scratch = {0};
    tn_status status = round_groups(chain, p, input, &scratch);
    region_release(&scratch);
    return status;
}
