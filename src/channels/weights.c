/* Scores channels without data, by the L2 norms of the weights that write, scale and read them. */
#include <math.h>

#include "backend/codebook.h"
#include "base/memory.h"
#include "channels/importance.h"
#include "model/weight_layout.h"

static const double VARIANCE_FLOOR = 1e-5;

static tn_status sum_squares(double *energies, const weight_layout *layout, float *dense) {
    const parameter *p = layout->parameter;
    parameter_spread(p, parameter_latent(p), dense);
    double total = 0;
    for (const uint32_t *row = layout->places; row < layout->places + p->info.count;
         row += layout->inputs)
        for (size_t i = 0; i < layout->inputs; i++)
            energies[i] += (double)dense[row[i]] * dense[row[i]];
    for (size_t i = 0; i < layout->inputs; i++)
        total += energies[i];
    if (!isfinite(total))
        return FAIL(TN_ERROR_NUMERIC, "cannot prune \"%s\": it holds a NaN or an infinity",
                    p->info.name);
    return TN_OK;
}

tn_status use_energies(double **out, const channel_use *use) {
    weight_layout layout;
    *out = NULL;
    TRY(weight_layout_along(&layout, use->weights->edge, 0, 1u << use->weights->axis));
    float *dense = mem_alloc_aligned(use->parameter->info.count, sizeof *dense);
    double *energies = mem_alloc(layout.inputs, sizeof *energies);
    tn_status status = dense && energies ? sum_squares(energies, &layout, dense) : TN_ERROR_MEMORY;
    mem_free(layout.places);
    mem_free(dense);
    if (status == TN_OK)
        *out = energies;
    else
        mem_free(energies);
    return status;
}

/* The power that the last layer and the scales since then give a channel, that of all the layers
 * before it, and the readers' share. Moving a factor from one layer to the next changes nothing. */
typedef struct strength {
    double latest, earlier, read;
} strength;

static void apply_use(strength *strengths, const channel_use *use, const double *energies) {
    const carrier *c = use->weights;
    double total = 0;
    for (size_t i = 0; i < c->length; i++)
        total += energies[i];
    for (size_t i = 0; i < c->length; i++) {
        if (c->channels[i] == NO_CHANNEL)
            continue;
        strength *s = &strengths[c->channels[i]];
        double relative = total > 0 ? energies[i] * (double)c->length / total : 0;
        switch (use->kind) {
        case USE_WRITES: *s = (strength){energies[i], s->earlier + s->latest, s->read}; break;
        case USE_READS: s->read += relative; break;
        case USE_MULTIPLIES: s->latest *= energies[i]; break;
        case USE_DIVIDES: s->latest /= energies[i] + VARIANCE_FLOOR; break;
        case USE_IS_VARIANCE: s->latest /= sqrt(energies[i]) + VARIANCE_FLOOR; break;
        }
    }
}

static void share_out(double *scores, const strength *strengths, const uint8_t *kept,
                      size_t count) {
    double total = 0;
    for (size_t i = 0; i < count; i++) {
        double score = (strengths[i].latest + strengths[i].earlier) * strengths[i].read;
        scores[i] = kept[i] && isfinite(score) ? score : 0;
        total += scores[i];
    }
    for (size_t i = 0; total > 0 && i < count; i++)
        scores[i] /= total;
}

tn_status score_by_weights(double *scores, const channel_map *map, const bool *wanted) {
    strength *strengths = mem_alloc(map->channel_count, sizeof *strengths);
    tn_status status = strengths ? TN_OK : TN_ERROR_MEMORY;
    for (const channel_use *use = map->uses; use && status == TN_OK; use = use->next) {
        double *energies;
        status = use_energies(&energies, use);
        if (status == TN_OK)
            apply_use(strengths, use, energies);
        mem_free(energies);
    }
    for (size_t i = 0; status == TN_OK && i < map->group_count; i++) {
        size_t first = map->groups[i].first;
        if (wanted[i])
            share_out(scores + first, strengths + first, map->kept + first, map->groups[i].count);
    }
    mem_free(strengths);
    return status;
}
