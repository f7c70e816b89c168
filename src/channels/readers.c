/* Hands the layers that read each group of channels to the solver in solve/columns.h. The costs of
 * several readers add up, and all taps of a convolution go with their channel. */
#include <string.h>

#include "base/group.h"
#include "base/memory.h"
#include "channels/importance.h"
#include "solve/columns.h"

/* The channels that each weight's columns read, by the weight's name. */
static tn_status index_readers(name_map *carriers, const channel_map *map, const uint8_t *kept) {
    for (const channel_use *use = map->uses; use; use = use->next) {
        bool loses_any = false;
        for (size_t i = 0; use->kind == USE_READS && i < use->weights->length; i++)
            loses_any |=
                use->weights->channels[i] != NO_CHANNEL && !kept[use->weights->channels[i]];
        if (loses_any)
            TRY(name_map_put(carriers, use->parameter->info.name, (void *)use->weights));
    }
    return TN_OK;
}

static bool is_listed(const weight_layer *l, void *carriers) {
    return name_map_get(carriers, l->weights->info.name);
}

static int32_t channel_of_column(const carrier *c, size_t column) {
    return c->channels[column % c->length];
}

tn_status measure_readers(statistics **out, const channel_map *map, const size_t *fewest,
                          const sampling *from) {
    *out = NULL;
    uint8_t *safe = mem_alloc(map->channel_count, 1);
    for (size_t i = 0; safe && i < map->group_count; i++)
        memset(safe + map->groups[i].first, fewest[i] >= map->groups[i].kept, map->groups[i].count);
    name_map carriers = {0};
    tn_status status = safe ? index_readers(&carriers, map, safe) : TN_ERROR_MEMORY;
    if (status == TN_OK)
        status = statistics_new(out, map->model, from, COVARIANCES, is_listed, &carriers);
    name_map_release(&carriers);
    mem_free(safe);
    return status;
}

/* Ranking */

typedef struct ranker {
    const channel_map *map;
    statistics *measured;
    const sensitivity *rows;
    blas kernels;
    region memory;
    const weight_layer **layers; /* The measured ones, by the index of their weight's edge. */
    ranked *by_weights;          /* NULL until a reader turns out not to be measured. */
    /* By channel. Ranks add these up, so each is zero but on the rank whose turn it was. */
    float *costs, *places;
    int32_t *unit_of;
    size_t turns, turn_count;
} ranker;

static bool is_in(const channel_group *group, int32_t channel) {
    return channel != NO_CHANNEL && (size_t)channel - group->first < group->count;
}

static bool reads(const channel_use *use, const channel_group *group) {
    for (size_t i = 0; use->kind == USE_READS && i < use->weights->length; i++)
        if (is_in(group, use->weights->channels[i]))
            return true;
    return false;
}

/* Shared weights have no statistics. Without all the group, such a layer is taken to lose as much
 * as the outputs have, and the weights say how that is spread over the channels. */
static tn_status add_unmeasured(ranker *r, unit_problem *p, const channel_group *group) {
    if (!r->by_weights) {
        r->by_weights = region_alloc(&r->memory, r->map->channel_count, sizeof *r->by_weights);
        TRY(r->by_weights ? rank_by_weights(r->by_weights, r->map) : TN_ERROR_MEMORY);
    }
    const ranked *own = r->by_weights + group->first;
    for (size_t i = 0; i < group->kept; i++)
        p->own_costs[r->unit_of[own[i].channel]] += own[i].score;
    return TN_OK;
}

/* Without a problem it only asks for the covariance, as all ranks must. */
static tn_status add_reader(ranker *r, unit_problem *p, const channel_group *group,
                            const carrier *c) {
    if (!r->layers[c->edge->index])
        return p ? add_unmeasured(r, p, group) : TN_OK;
    weight_layer l = layer_with_free_offset(r->layers[c->edge->index]);
    const moments *input = statistics_find(r->measured, &l);
    if (layer_can_refit(&l))
        TRY(statistics_covariance(&input, r->measured, &l));
    if (!p)
        return TN_OK;
    int32_t *units = region_alloc(&p->memory, (size_t)l.columns, sizeof *units);
    if (!units)
        return TN_ERROR_MEMORY;
    for (size_t j = 0; j < (size_t)l.columns; j++) {
        int32_t channel = channel_of_column(c, j);
        units[j] = is_in(group, channel) ? r->unit_of[channel] : NO_UNIT;
    }
    return (layer_can_refit(&l) ? unit_problem_add : unit_problem_add_rigid)(
        p, &l, input, sensitivity_of_layer(r->rows, &l), units);
}

static tn_status add_readers(ranker *r, unit_problem *p, const channel_group *group) {
    for (const channel_use *use = r->map->uses; use; use = use->next)
        if (reads(use, group))
            TRY(add_reader(r, p, group, use->weights));
    return TN_OK;
}

static tn_status solve_group(ranker *r, unit_problem *p, const channel_group *group,
                             size_t fewest) {
    TRY(unit_problem_init(p, &r->kernels, group->kept));
    size_t *channels = region_alloc(&p->memory, group->kept, sizeof *channels);
    uint32_t *order = region_alloc(&p->memory, group->kept, sizeof *order);
    double *costs = region_alloc(&p->memory, group->kept, sizeof *costs);
    if (!channels || !order || !costs)
        return TN_ERROR_MEMORY;
    for (size_t channel = group->first, unit = 0; unit < group->kept; channel++)
        if (r->map->kept[channel]) {
            r->unit_of[channel] = (int32_t)unit;
            channels[unit++] = channel;
        }
    TRY(add_readers(r, p, group));
    TRY(unit_problem_order(p, group->kept - fewest, order, costs));
    for (size_t step = 0; step < group->kept; step++) {
        r->costs[channels[order[step]]] = (float)costs[step];
        r->places[channels[order[step]]] = (float)(group->kept - 1 - step);
    }
    return TN_OK;
}

static tn_status take_turn(ranker *r, const channel_group *group, size_t fewest) {
    const tn_context *context = r->map->model->context;
    size_t turn = r->turns++;
    unit_problem p = {0};
    tn_status status = is_own_turn(context, turn) ? solve_group(r, &p, group, fewest)
                                                  : add_readers(r, NULL, group);
    double work = p.work;
    unit_problem_release(&p);
    TRY(status);
    return sampling_report(statistics_sampling(r->measured), context, turn,
                           (double)r->turns / (double)r->turn_count, work);
}

static tn_status rank_groups(ranker *r, const size_t *fewest) {
    const channel_map *map = r->map;
    const graph_map *known = statistics_map(r->measured);
    TRY(blas_init(&r->kernels, map->model->context->threads));
    r->layers = region_alloc(&r->memory, map->model->graph->edges.count, sizeof *r->layers);
    r->costs = region_alloc(&r->memory, 2 * map->channel_count, sizeof *r->costs);
    r->unit_of = region_alloc(&r->memory, map->channel_count, sizeof *r->unit_of);
    if (!r->layers || !r->costs || !r->unit_of)
        return TN_ERROR_MEMORY;
    r->places = r->costs + map->channel_count;
    for (const weight_layer *l = known->layers; l < known->layers + known->layer_count; l++)
        r->layers[l->weight->index] = statistics_find(r->measured, l) ? l : NULL;
    for (size_t i = 0; i < map->group_count; i++)
        r->turn_count += fewest[i] < map->groups[i].kept;
    for (size_t i = 0; i < map->group_count; i++)
        if (fewest[i] < map->groups[i].kept)
            TRY(take_turn(r, &map->groups[i], fewest[i]));
    return TN_OK;
}

tn_status rank_by_distortion(ranked *order, const channel_map *map, const size_t *fewest,
                             statistics *measured, const sensitivity *rows) {
    const tn_context *context = map->model->context;
    ranker r = {map, measured, rows};
    tn_status status = group_agree(context, TOPIC_SOLUTION, rank_groups(&r, fewest));
    if (status == TN_OK)
        status = sum_over_ranks(context, r.costs, 2 * map->channel_count);
    for (size_t i = 0; status == TN_OK && i < map->group_count; i++) {
        const channel_group *group = &map->groups[i];
        for (size_t channel = group->first, next = 0; next < group->kept; channel++) {
            if (!map->kept[channel])
                continue;
            size_t place = fewest[i] < group->kept ? (size_t)r.places[channel] : next;
            order[group->first + place] = (ranked){r.costs[channel], channel};
            next++;
        }
    }
    blas_release(&r.kernels);
    region_release(&r.memory);
    return status;
}

/* Refitting */

typedef struct refitter {
    const uint8_t *kept;
    statistics *measured;
    name_map carriers;
    graph_map layers;
} refitter;

static bool *staying_columns(const refitter *r, const weight_layer *l) {
    const carrier *c = name_map_get(&r->carriers, l->weights->info.name);
    bool *stays = mem_alloc((size_t)l->columns, sizeof *stays);
    for (size_t j = 0; stays && j < (size_t)l->columns; j++)
        stays[j] = channel_of_column(c, j) == NO_CHANNEL || r->kept[channel_of_column(c, j)];
    return stays;
}

static bool needs_refit(const weight_layer *l, void *payload) {
    return layer_can_refit(l) && is_listed(l, &((refitter *)payload)->carriers);
}

static tn_status refit(layer_problem *p, void *payload) {
    const refitter *r = payload;
    bool *stays = staying_columns(r, p->layer);
    tn_status status = stays ? refit_columns(p, stays) : TN_ERROR_MEMORY;
    mem_free(stays);
    return status;
}

/* All that can be done for a layer whose weights stay. */
static tn_status shift_offset(const refitter *r, const weight_layer *l, const moments *input) {
    weight_matrix w;
    tn_status status = weight_matrix_read(&w, l);
    bool *stays = status == TN_OK ? staying_columns(r, l) : NULL;
    float *offsets = stays ? parameter_edit(l->bias ? l->bias : l->running_mean) : NULL;
    for (size_t i = 0; stays && i < w.weights.rows; i++) {
        const float *mean = input->mean + i * input->groups / w.weights.rows * input->columns;
        double lost = 0;
        for (size_t j = 0; j < input->columns; j++)
            lost += stays[j] ? 0 : (double)*matrix_at(w.weights, i, j) * mean[j];
        offsets[i] += (float)(l->bias ? lost : -lost);
    }
    mem_free(stays);
    weight_matrix_release(&w);
    return offsets ? TN_OK : TN_ERROR_MEMORY;
}

static tn_status refit_layers(refitter *r, const channel_map *map) {
    TRY(index_readers(&r->carriers, map, r->kept));
    TRY(map_open(&r->layers, map->model, statistics_sampling(r->measured)->loader));
    for (weight_layer *l = r->layers.layers; l < r->layers.layers + r->layers.layer_count; l++)
        *l = layer_with_free_offset(l);
    TRY(solve_layers(&r->layers, r->measured, &(layer_solver){needs_refit, refit, r}));
    for (weight_layer *l = r->layers.layers; l < r->layers.layers + r->layers.layer_count; l++) {
        const moments *input = statistics_find(r->measured, l);
        if (input && layer_has_offset(l) && is_listed(l, &r->carriers) && !layer_can_refit(l))
            TRY(shift_offset(r, l, input));
    }
    return TN_OK;
}

tn_status refit_readers(const channel_map *map, const uint8_t *kept, statistics *measured) {
    refitter r = {kept, measured};
    tn_status status = refit_layers(&r, map);
    map_close(&r.layers);
    name_map_release(&r.carriers);
    return status;
}
