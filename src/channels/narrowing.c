#include "channels/narrowing.h"

#include "base/memory.h"
#include "plan/shapes.h"
#include "query/recurrent_layers.h"

/* The part of an axis that one group has. */
typedef struct extent {
    struct extent *next;
    int axis;
    size_t group;
    double share; /* Of the axis, for each channel. */
} extent;

static size_t group_with(const channel_map *map, size_t channel) {
    size_t low = 0;
    for (size_t high = map->group_count; high - low > 1;)
        *(map->groups[(low + high) / 2].first <= channel ? &low : &high) = (low + high) / 2;
    return low;
}

static tn_status add_extents(narrowing *n, region *memory, const carrier *c) {
    extent **list = &n->extents[c->edge->index];
    for (size_t i = 0; i < c->length; i++) {
        if (c->channels[i] == NO_CHANNEL)
            continue;
        size_t group = group_with(n->map, (size_t)c->channels[i]);
        extent *own = *list;
        while (own && (own->axis != c->axis || own->group != group))
            own = own->next;
        if (!own) {
            own = region_copy(memory, &(extent){*list, c->axis, group}, 1, sizeof *own);
            if (!own)
                return TN_ERROR_MEMORY;
            *list = own;
        }
        own->share += 1 / ((double)c->length * (double)n->map->groups[group].kept);
    }
    return TN_OK;
}

/* `work` is in proportion to the elements of `measure`. */
static void add_savings(narrowing *n, const edge *measure, double work) {
    for (const extent *part = n->extents[measure->index]; part; part = part->next)
        n->savings[part->group] += part->share * work;
}

static tn_status count_savings(narrowing *n, const graph_map *shapes) {
    const graph *g = shapes->model->graph;
    tn_tensor *tensors = mem_alloc(g->edges.count, sizeof *tensors);
    uint64_t *counted = mem_alloc(g->edges.count, sizeof *counted);
    tn_status status =
        tensors && counted ? plan_count_work(g, shapes->inputs, tensors, counted) : TN_ERROR_MEMORY;
    double samples = (double)MAX(batch_samples(shapes->model, shapes->inputs), 1);
    for (const node *at = g->first; at && status == TN_OK; at = at->next) {
        weight_layer l;
        if (layer_of(&l, at, NULL, tensors))
            add_savings(n, operand_parameter(l.weight) ? l.weight : l.product,
                        (double)counted[l.product->index] / samples);
    }
    for (const weight_layer *l = shapes->layers; l < shapes->layers + shapes->layer_count; l++)
        if (layer_is_recurrent(l))
            add_savings(n, l->weight, (double)l->rows * (double)l->weights->info.count);
    mem_free(tensors);
    mem_free(counted);
    return status;
}

tn_status narrowing_init(narrowing *n, region *memory, const channel_map *map,
                         const graph_map *shapes) {
    *n = (narrowing){map, region_alloc(memory, map->model->graph->edges.count, sizeof *n->extents),
                     .savings = region_alloc(memory, map->group_count, sizeof *n->savings)};
    if (!n->extents || !n->savings)
        return TN_ERROR_MEMORY;
    for (const carrier *c = map->carriers; c; c = c->next)
        TRY(add_extents(n, memory, c));
    return count_savings(n, shapes);
}

static double narrowed_axis(const narrowing *n, const size_t *counts, const edge *e, int axis) {
    double share = 1;
    for (const extent *part = n->extents[e->index]; part; part = part->next)
        if (part->axis == axis)
            share -= part->share * (double)(n->map->groups[part->group].kept - counts[part->group]);
    return share;
}

double narrowed_tensor(const narrowing *n, const size_t *counts, const edge *e) {
    double share = 1;
    for (int axis = 0; n->extents[e->index] && axis < TN_MAX_RANK; axis++)
        share *= narrowed_axis(n, counts, e, axis);
    return share;
}
