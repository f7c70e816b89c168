#include "channels/channel_ranking.h"

#include <math.h>

#include "base/memory.h"
#include "channels/channel_pruner.h"
#include "constrain/schedule.h"

typedef struct owned_ranking {
    channel_ranking public;
    channel_pruner pruner;
    statistics *measured;
    ranked *order;
    tn_shape sample; /* Its rank is -1 if none was given. */
} owned_ranking;

static tn_status describe_groups(owned_ranking *r, const size_t *fewest) {
    channel_map *map = &r->pruner.map;
    ranked_group *groups = region_alloc(&map->memory, map->group_count, sizeof *groups);
    for (size_t i = 0; groups && i < map->group_count; i++) {
        const channel_group *group = &map->groups[i];
        double *distortions = region_alloc(&map->memory, group->count + 1, sizeof *distortions);
        if (!distortions)
            return TN_ERROR_MEMORY;
        for (size_t kept = group->count; kept > fewest[i]; kept--)
            distortions[kept - 1] = distortions[kept] + r->order[group->first + kept - 1].score;
        groups[i] = (ranked_group){group->name,  group->is_heads,          group->count,
                                   group->width, r->pruner.quotas[i].step, fewest[i],
                                   distortions};
    }
    r->public.groups = groups;
    r->public.group_count = map->group_count;
    return groups ? TN_OK : TN_ERROR_MEMORY;
}

static tn_status rank(owned_ranking *r, const sensitivity *rows, const tn_prune_options *given) {
    const graph_map *shapes = statistics_map(r->measured);
    channel_map *map = &r->pruner.map;
    tn_prune_options options;
    TRY(prune_options_read(&options, given));
    options.pattern = TN_PRUNE_CHANNELS;
    r->sample = options.input_shape ? *options.input_shape : (tn_shape){.rank = -1};
    TRY(channel_pruner_init(&r->pruner, shapes->model, &options, FOLLOW_HEADS));
    size_t *fewest = region_alloc(&map->memory, map->group_count, sizeof *fewest);
    r->order = region_alloc(&map->memory, map->channel_count, sizeof *r->order);
    if (!fewest || !r->order)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < map->group_count; i++)
        fewest[i] = r->pruner.quotas[i].spared ? map->groups[i].count : r->pruner.quotas[i].fewest;
    TRY(rank_by_distortion(r->order, map, fewest, r->measured, rows));
    TRY(narrowing_init(&r->public.sizes, &map->memory, map, shapes));
    return describe_groups(r, fewest);
}

tn_status channel_ranking_new(channel_ranking **out, statistics *measured, const sensitivity *rows,
                              const tn_prune_options *options) {
    *out = NULL;
    owned_ranking *r = mem_alloc(1, sizeof *r);
    if (!r)
        return TN_ERROR_MEMORY;
    r->measured = measured;
    tn_status status = rank(r, rows, options);
    if (status == TN_OK)
        *out = &r->public;
    else
        channel_ranking_free(&r->public);
    return status;
}

void channel_ranking_free(channel_ranking *r) {
    if (r)
        channel_pruner_release(&((owned_ranking *)r)->pruner);
    mem_free(r);
}

void channel_ranking_narrow(const channel_ranking *r, const size_t *counts, const node *n,
                            runtime_sizes *sizes) {
    weight_layer l;
    if (!layer_of(&l, n, NULL, NULL))
        return;
    double read = narrowed_tensor(&r->sizes, counts, l.input);
    double written = narrowed_tensor(&r->sizes, counts, l.product);
    if (sizes->kind == RUNTIME_DATA_PRODUCT) /* Only the number of matrices can change. */
        read = written;
    if (sizes->kind == RUNTIME_DATA_PRODUCT ||
        (sizes->groups > 1 && sizes->groups == sizes->inputs))
        sizes->groups = round(sizes->groups * read);
    sizes->inputs = round(sizes->inputs * read);
    sizes->outputs = round(sizes->outputs * written);
}

static tn_status narrow_clone(const owned_ranking *r, channel_map *map, const size_t *counts) {
    const channel_map *own = &r->pruner.map;
    if (map->channel_count != own->channel_count || map->group_count != own->group_count)
        return FAIL(TN_ERROR_MISMATCH, "%s: its channels are not those that were ranked",
                    map->model->label);
    uint8_t *kept = region_alloc(&map->memory, map->channel_count, sizeof *kept);
    if (!kept)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < own->group_count; i++) {
        const ranked_group *group = &r->public.groups[i];
        if (counts[i] < group->fewest || counts[i] > group->count)
            return FAIL(TN_ERROR_ARGUMENT, "\"%s\" can keep from %zu to %zu units, but not %zu",
                        group->name, group->fewest, group->count, counts[i]);
        for (size_t k = 0; k < counts[i]; k++)
            kept[r->order[own->groups[i].first + k].channel] = 1;
    }
    TRY(refit_readers(map, kept, r->measured));
    TRY(refit_group_norms(map, kept, r->measured));
    return channels_remove(map, kept);
}

tn_status channel_ranking_apply(const channel_ranking *ranking, tn_model *clone,
                                const size_t *counts) {
    const owned_ranking *r = (const owned_ranking *)ranking;
    channel_map map;
    tn_status status =
        channel_map_init(&map, clone, r->sample.rank < 0 ? NULL : &r->sample, FOLLOW_HEADS);
    if (status == TN_OK)
        status = narrow_clone(r, &map, counts);
    channel_map_release(&map);
    return status;
}
