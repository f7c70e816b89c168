/* Scores channels without data, by the L2 norms of the weights that write, scale and read them. */
#include <math.h>
#include <stdlib.h>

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

/* The sum of the squared weights at each index of the use's carrier, for mem_free(). */
static tn_status use_energies(double **out, const channel_use *use) {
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
    double energy, indices; /* Sums within one use. */
} strength;

static void apply_energy(strength *s, use_kind kind, double energy) {
    switch (kind) {
    case USE_WRITES: *s = (strength){energy, s->earlier + s->latest, s->read}; break;
    case USE_MULTIPLIES: s->latest *= energy; break;
    case USE_DIVIDES: s->latest /= energy + VARIANCE_FLOOR; break;
    case USE_IS_VARIANCE: s->latest /= sqrt(energy) + VARIANCE_FLOOR; break;
    case USE_READS: break;
    }
}

/* A channel may be at several indices, as in a group norm, and then has their mean. */
static void apply_use(strength *strengths, const channel_use *use, const double *energies) {
    const carrier *c = use->weights;
    double total = 0;
    for (size_t i = 0; i < c->length; i++)
        total += energies[i];
    for (size_t i = 0; i < c->length; i++) {
        if (c->channels[i] == NO_CHANNEL)
            continue;
        strength *s = &strengths[c->channels[i]];
        s->energy += energies[i];
        s->indices++;
        if (use->kind == USE_READS && total > 0)
            s->read += energies[i] * (double)c->length / total;
    }
    for (size_t i = 0; i < c->length; i++) {
        strength *s = c->channels[i] == NO_CHANNEL ? NULL : &strengths[c->channels[i]];
        if (s && s->indices) {
            apply_energy(s, use->kind, s->energy / s->indices);
            s->energy = s->indices = 0;
        }
    }
}

static int best_first(const void *left, const void *right) {
    const ranked *a = left, *b = right;
    if (a->score != b->score)
        return a->score < b->score ? 1 : -1;
    return (a->channel > b->channel) - (a->channel < b->channel);
}

static void rank_group(ranked *order, const strength *strengths, const channel_map *map,
                       const channel_group *group) {
    double total = 0;
    for (size_t channel = group->first, next = 0; next < group->kept; channel++) {
        if (!map->kept[channel])
            continue;
        const strength *s = &strengths[channel];
        double score = (s->latest + s->earlier) * s->read;
        order[next] = (ranked){isfinite(score) ? score : 0, channel};
        total += order[next++].score;
    }
    for (size_t i = 0; total > 0 && i < group->kept; i++)
        order[i].score /= total;
    qsort(order, group->kept, sizeof *order, best_first);
}

tn_status rank_by_weights(ranked *order, const channel_map *map) {
    strength *strengths = mem_alloc(map->channel_count, sizeof *strengths);
    tn_status status = strengths ? TN_OK : TN_ERROR_MEMORY;
    for (const channel_use *use = map->uses; use && status == TN_OK; use = use->next) {
        double *energies;
        status = use_energies(&energies, use);
        if (status == TN_OK)
            apply_use(strengths, use, energies);
        mem_free(energies);
    }
    for (size_t i = 0; status == TN_OK && i < map->group_count; i++)
        rank_group(order + map->groups[i].first, strengths, map, &map->groups[i]);
    mem_free(strengths);
    return status;
}
