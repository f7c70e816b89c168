#include "channels/channel_pruner.h"

#include <math.h>

#include "base/checked.h"
#include "base/memory.h"
#include "channels/importance.h"
#include "channels/narrowing.h"
#include "constrain/magnitude.h"
#include "constrain/schedule.h"

/* An axis of length 1 means something else to broadcasting, Squeeze and convolutions. */
enum {
    FEWEST_KEPT = 2
};
/* The samples for each of a schedule's many removals, after which training mends the rest. */
static const double SCHEDULED_WORK = 5e10, FEWEST_SCHEDULED = 32, MOST_SCHEDULED = 1024;
/* In a pool, a group keeps at least this share of the average density. */
static const double LEAST_RELATIVE_DENSITY = 0.25;

static const channel_group *find_group(const channel_map *map, const char *name) {
    for (size_t i = 0; i < map->group_count; i++)
        if (strcmp(map->groups[i].name, name) == 0)
            return &map->groups[i];
    return NULL;
}

/* A group's own name outranks any pattern, and stands for no other group. */
static best_matches match_group(const channel_map *map, const channel_group *group,
                                const tn_prune_options *options) {
    best_matches v = {0};
    for (size_t i = 0; i < group->weight_count; i++)
        best_matches_add(&v, group->weights[i], options);
    if (v.target && find_group(map, v.target->glob))
        v = (best_matches){v.included, v.excluded};
    for (size_t i = 0; i < options->target_count; i++)
        if (strcmp(options->targets[i].glob, group->name) == 0)
            return (best_matches){.targeted = 1, .target = &options->targets[i]};
    return v;
}

static quota find_quota(const channel_map *map, const channel_group *group,
                        const tn_prune_options *options) {
    best_matches v = match_group(map, group, options);
    quota q = {.spared = group->pinned ? group->pinned : best_matches_reason(&v, NULL),
               .step = 1,
               .target = v.target ? v.target->sparsity : options->sparsity,
               .pooled = !v.target && options->scope == TN_PRUNE_GLOBAL};
    /* A shuffle cuts a layer into groups of a few channels, which rounding would all but empty. */
    size_t multiple =
        group->is_heads || group->is_scattered ? 1 : (size_t)options->channel_multiple;
    while (q.step < group->count && q.step * group->width % multiple)
        q.step++;
    size_t fewest = group->is_heads && !map->squeezes_any ? 1 : FEWEST_KEPT;
    q.fewest = MIN(round_up(fewest, q.step), group->count);
    if (!q.spared && q.fewest == group->count)
        q.spared = "there are too few to remove any";
    return q;
}

tn_status channel_pruner_init(channel_pruner *t, tn_model *model, const tn_prune_options *options,
                              head_handling heads) {
    *t = (channel_pruner){.pool_target = options->sparsity, .calibration = options->calibration};
    if (options->channel_multiple < 1)
        return FAIL(TN_ERROR_ARGUMENT, "the channel multiple is %d, but must be at least 1",
                    options->channel_multiple);
    TRY(selection_check(&model->store, options));
    channel_map *map = &t->map;
    TRY(channel_map_init(map, model, options->input_shape, heads));
    for (size_t i = 0; i < options->target_count; i++) {
        const channel_group *named = find_group(map, options->targets[i].glob);
        if (!named)
            TRY(selection_check_glob(&model->store, options->targets[i].glob, "target"));
        else if (named->pinned && options->targets[i].sparsity > 0)
            return FAIL(TN_ERROR_MISMATCH, "%s: the channels of \"%s\" cannot go: %s", model->label,
                        named->name, named->pinned);
    }
    t->quotas = region_alloc(&map->memory, map->group_count, sizeof *t->quotas);
    for (size_t i = 0; t->quotas && i < map->group_count; i++) {
        t->quotas[i] = find_quota(map, &map->groups[i], options);
        t->highest = fmax(t->highest, t->quotas[i].spared ? 0 : t->quotas[i].target);
    }
    return t->quotas ? TN_OK : TN_ERROR_MEMORY;
}

void channel_pruner_release(channel_pruner *t) {
    channel_map_release(&t->map);
    *t = (channel_pruner){0};
}

tn_status channel_pruner_require_work(const channel_pruner *t) {
    const channel_map *map = &t->map;
    for (size_t i = 0; i < map->group_count; i++)
        if (!t->quotas[i].spared)
            return TN_OK;
    if (!map->group_count)
        return FAIL(TN_ERROR_MISMATCH, "%s: no layer has channels to remove", map->model->label);
    return FAIL(TN_ERROR_MISMATCH, "%s: no channels can be removed (\"%s\", for one: %s)",
                map->model->label, map->groups[0].name, t->quotas[0].spared);
}

/* What a group may keep on its own, or must keep in the pool. */
static size_t bound_of(const channel_pruner *t, size_t index, double due) {
    const quota *q = &t->quotas[index];
    size_t count = t->map.groups[index].count;
    size_t allowed = survivors_allowed(count, schedule_share(q->target, due, t->highest));
    if (q->spared || (allowed == count && !q->pooled))
        return count;
    if (q->pooled)
        allowed = round_up((size_t)(LEAST_RELATIVE_DENSITY * (double)allowed), q->step);
    return MAX(allowed / q->step * q->step, q->fewest);
}

/* The channels that the pool has beyond its target. */
static size_t pool_excess(const channel_pruner *t, double due) {
    size_t all = 0, kept = 0;
    for (size_t i = 0; i < t->map.group_count; i++) {
        const channel_group *group = &t->map.groups[i];
        if (t->quotas[i].pooled && !t->quotas[i].spared) {
            all += group->count * group->width;
            kept += group->kept * group->width;
        }
    }
    return kept -
           MIN(kept, survivors_allowed(all, schedule_share(t->pool_target, due, t->highest)));
}

static bool may_shrink(const channel_pruner *t, size_t index, double due, size_t excess) {
    return t->map.groups[index].kept > bound_of(t, index, due) &&
           (excess || !t->quotas[index].pooled);
}

bool channel_pruner_is_short(const channel_pruner *t, double due) {
    size_t excess = pool_excess(t, due);
    for (size_t i = 0; i < t->map.group_count; i++)
        if (may_shrink(t, i, due, excess))
            return true;
    return false;
}

double channel_pruner_sparsity(const channel_pruner *t) {
    size_t all = 0, removed = 0;
    for (size_t i = 0; i < t->map.group_count; i++) {
        const channel_group *group = &t->map.groups[i];
        all += t->quotas[i].spared ? 0 : group->count * group->width;
        removed += (group->count - group->kept) * group->width;
    }
    return all ? (double)removed / (double)all : 0;
}

/* One removal on its way. */
typedef struct choice {
    double due;
    size_t *fewest, *counts; /* These and the next are by group. */
    const double *savings;   /* The multiply-adds of a channel; NULL without data. */
    ranked *order;           /* This and the next are by channel. */
    uint8_t *kept;
    const channel_map *map;
    const sampling *from;
    int stage;
    statistics *measured;
    sensitivity rows;
    region memory;
} choice;

static size_t next_count(const quota *q, size_t count) {
    return (count - 1) / q->step * q->step;
}

/* Takes a step from the group whose last channels are worth least for what they cost, until the
 * pool is there. */
static void drain_pool(const channel_pruner *t, choice *c) {
    const channel_map *map = &t->map;
    for (size_t excess = pool_excess(t, c->due); excess;) {
        size_t cheapest = map->group_count, taken = 0;
        double least = INFINITY;
        for (size_t i = 0; i < map->group_count; i++) {
            if (!t->quotas[i].pooled || c->counts[i] <= c->fewest[i])
                continue;
            size_t next = next_count(&t->quotas[i], c->counts[i]);
            size_t going = (c->counts[i] - next) * map->groups[i].width;
            double cost = 0;
            double saved =
                c->savings ? fmax(c->savings[i], 1) * (double)(c->counts[i] - next) : (double)going;
            for (size_t k = next; k < c->counts[i]; k++)
                cost += c->order[map->groups[i].first + k].score / saved;
            if (cost < least) {
                least = cost;
                cheapest = i;
                taken = going;
            }
        }
        if (!taken)
            return;
        c->counts[cheapest] = next_count(&t->quotas[cheapest], c->counts[cheapest]);
        excess -= MIN(excess, taken);
    }
}

/* Measuring inputs, measuring sensitivities, ranking and refitting count alike. */
static tn_status report(double done, double work, void *payload) {
    const choice *c = payload;
    const tn_context *context = c->map->model->context;
    return sampling_report(c->from, context, (size_t)context->ranks.count - 1,
                           (c->stage + done) / 4, work);
}

static tn_status rank_with_data(choice *c) {
    sampling from = {c->from->loader, c->from->samples, c->from->seed, report, c};
    TRY(measure_readers(&c->measured, c->map, c->fewest, &from));
    c->stage++;
    TRY(sensitivity_measure(&c->rows, c->measured, NULL));
    c->stage++;
    TRY(rank_by_distortion(c->order, c->map, c->fewest, c->measured, &c->rows));
    c->stage++;
    narrowing sizes;
    TRY(narrowing_init(&sizes, &c->memory, c->map, statistics_map(c->measured)));
    c->savings = sizes.savings;
    return TN_OK;
}

static tn_status choose(const channel_pruner *t, choice *c) {
    const channel_map *map = &t->map;
    c->fewest = region_alloc(&c->memory, 2 * map->group_count, sizeof *c->fewest);
    c->order = region_alloc(&c->memory, map->channel_count, sizeof *c->order);
    c->kept = region_alloc(&c->memory, map->channel_count, sizeof *c->kept);
    if (!c->fewest || !c->order || !c->kept)
        return TN_ERROR_MEMORY;
    c->counts = c->fewest + map->group_count;
    size_t excess = pool_excess(t, c->due);
    for (size_t i = 0; i < map->group_count; i++) {
        size_t kept = map->groups[i].kept;
        c->fewest[i] = may_shrink(t, i, c->due, excess) ? bound_of(t, i, c->due) : kept;
        c->counts[i] = t->quotas[i].pooled ? kept : c->fewest[i];
    }
    TRY(c->from->loader ? rank_with_data(c) : rank_by_weights(c->order, map));
    drain_pool(t, c);
    for (size_t i = 0; i < map->group_count; i++)
        for (size_t k = 0; k < c->counts[i]; k++)
            c->kept[c->order[map->groups[i].first + k].channel] = 1;
    return c->measured ? refit_readers(map, c->kept, c->measured) : TN_OK;
}

static tn_status thin(channel_pruner *t, double due, const sampling *from, bool only_mask) {
    if (!channel_pruner_is_short(t, due))
        return TN_OK;
    choice c = {due, .map = &t->map, .from = from};
    tn_status status = choose(t, &c);
    if (status == TN_OK && c.measured && !only_mask)
        status = refit_group_norms(&t->map, c.kept, c.measured);
    sensitivity_release(&c.rows);
    statistics_free(c.measured);
    if (status == TN_OK)
        status = only_mask ? channels_mask(&t->map, c.kept) : channels_remove(&t->map, c.kept);
    region_release(&c.memory);
    return status;
}

static tn_status count_scheduled_samples(sampling *from, tn_model *model) {
    graph_map map;
    tn_status status = map_open(&map, model, from->loader);
    double affordable = status == TN_OK ? SCHEDULED_WORK / fmax(multiply_adds_of(&map), 1) : 0;
    from->samples = (size_t)fmin(fmax(affordable, FEWEST_SCHEDULED), MOST_SCHEDULED);
    map_close(&map);
    return status;
}

tn_status channel_pruner_remove(channel_pruner *t, double due) {
    sampling from = {t->calibration};
    if (from.loader && channel_pruner_is_short(t, due))
        TRY(count_scheduled_samples(&from, t->map.model));
    return thin(t, due, &from, false);
}

tn_status channel_pruner_solve(channel_pruner *t, double due, const sampling *from) {
    return thin(t, due, from, false);
}

tn_status channel_pruner_mask(channel_pruner *t, double due) {
    return thin(t, due, &(sampling){t->calibration}, true);
}

tn_status channel_pruner_restore(channel_pruner *t, const uint8_t *kept) {
    for (size_t i = 0; i < t->map.group_count; i++) {
        const channel_group *group = &t->map.groups[i];
        size_t count = 0;
        for (size_t channel = group->first; channel < group->first + group->count; channel++) {
            if (kept[channel] > t->map.kept[channel])
                return FAIL(TN_ERROR_MISMATCH,
                            "it has channels of \"%s\" that are gone here: load the model again",
                            group->name);
            count += kept[channel];
        }
        if (count < bound_of(t, i, t->highest))
            return FAIL(TN_ERROR_MISMATCH, "it has fewer channels of \"%s\" than are to stay",
                        group->name);
    }
    return channels_remove(&t->map, kept);
}
