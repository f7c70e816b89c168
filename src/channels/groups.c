/* The public list of a model's groups of channels, with what pruning would do to each. */
#include <thinnet/channels.h>

#include "base/memory.h"
#include "channels/channel_pruner.h"
#include "constrain/schedule.h"

typedef struct owned_groups {
    tn_channel_groups public;
    region memory;
} owned_groups;

static const tn_channel_group *describe(region *memory, const channel_group *group,
                                        const quota *q) {
    const char **weights = region_alloc(memory, group->weight_count, sizeof *weights);
    tn_channel_group entry = {.name = region_copy_text(memory, group->name),
                              .channels = group->count * group->width,
                              .step = q->step * group->width,
                              .fewest = q->fewest * group->width,
                              .parameters = group->parameters,
                              .pinned = q->spared ? region_copy_text(memory, q->spared) : NULL,
                              .weight_count = group->weight_count,
                              .weights = weights,
                              .heads = group->is_heads ? group->count : 0};
    bool complete = weights && entry.name && (entry.pinned || !q->spared);
    for (size_t i = 0; complete && i < group->weight_count; i++) {
        weights[i] = region_copy_text(memory, group->weights[i]->info.name);
        complete = weights[i] != NULL;
    }
    return complete ? region_copy(memory, &entry, 1, sizeof entry) : NULL;
}

static tn_status list_groups(tn_channel_groups **out, const channel_pruner *t) {
    owned_groups *owned = mem_alloc(1, sizeof *owned);
    if (!owned)
        return TN_ERROR_MEMORY;
    size_t count = t->map.group_count;
    const tn_channel_group **groups = region_alloc(&owned->memory, count, sizeof *groups);
    bool complete = groups != NULL;
    for (size_t i = 0; complete && i < count; i++) {
        groups[i] = describe(&owned->memory, &t->map.groups[i], &t->quotas[i]);
        complete = groups[i] != NULL;
    }
    owned->public = (tn_channel_groups){count, groups};
    if (!complete) {
        tn_channel_groups_free(&owned->public);
        return TN_ERROR_MEMORY;
    }
    *out = &owned->public;
    return TN_OK;
}

tn_status tn_channel_groups_new(tn_channel_groups **out, const tn_model *model,
                                const tn_prune_options *options) {
    REQUIRE_ARGUMENT(out);
    *out = NULL;
    REQUIRE_ARGUMENT(model);
    tn_prune_options full;
    TRY(prune_options_read(&full, options));
    full.pattern = TN_PRUNE_CHANNELS;
    channel_pruner t; /* Which only reads the model. */
    tn_status status = channel_pruner_init(&t, (tn_model *)model, &full, FOLLOW_HEADS);
    if (status == TN_OK)
        status = list_groups(out, &t);
    channel_pruner_release(&t);
    return status;
}

void tn_channel_groups_free(tn_channel_groups *list) {
    if (!list)
        return;
    owned_groups *owned = (owned_groups *)list;
    region_release(&owned->memory);
    mem_free(owned);
}

tn_status tn_model_mask_channels(tn_model *model, const tn_prune_options *options) {
    REQUIRE_ARGUMENT(model);
    tn_prune_options full;
    TRY(prune_options_read(&full, options));
    TRY(schedule_check(&full));
    full.pattern = TN_PRUNE_CHANNELS;
    channel_pruner t;
    tn_status status = channel_pruner_init(&t, model, &full, FOLLOW_HEADS);
    if (status == TN_OK)
        status = channel_pruner_require_work(&t);
    if (status == TN_OK)
        status = channel_pruner_mask(&t, t.highest);
    channel_pruner_release(&t);
    return status;
}
