/* A tensor's token axes are those that are as long as the mask, and that get shorter with it. */
#include "collect/padding.h"

#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "graph/dtype.h"
#include "plan/shapes.h"
#include "query/inputs.h"
#include "query/usage.h"

typedef struct padded_edge {
    tn_shape shape;
    bool from_data;
    /* What is made of the mask alone is kept whole, as its padded places matter most. */
    bool from_tokens;
    unsigned token_axes; /* A bit for each. */
} padded_edge;

static bool runs_along(const tn_tensor *t, size_t tokens) {
    return t && t->shape.rank >= 2 && (size_t)t->shape.dims[1] == tokens;
}

bool input_is_mask(const edge *input) {
    return strcasestr(input->name, "mask") != NULL;
}

/* Whether a sample's tokens [first, end) are all the same. */
static bool repeats(const tn_tensor *t, size_t row, size_t first, size_t end) {
    size_t tokens = (size_t)t->shape.dims[1],
           bytes = tensor_bytes(t) / (size_t)t->shape.dims[0] / tokens;
    const char *start = (const char *)t->data + (row * tokens + first) * bytes;
    return memcmp(start, start + bytes, (end - first - 1) * bytes) == 0;
}

/* Padding lies at one end of a sample and repeats one token, which the rest does not. */
static void vote_on_padding(size_t votes[2], const graph *g, const tn_batch *batch,
                            const tn_tensor *flags, size_t row) {
    size_t tokens = (size_t)flags->shape.dims[1], cut = 1;
    bool first = element_get_real(flags->dtype, flags->data, row * tokens) != 0;
    while (cut < tokens && repeats(flags, row, cut - 1, cut + 1))
        cut++;
    if (cut == tokens) /* No sample is all padding. */
        votes[!first]++;
    for (size_t i = 0; cut < tokens && repeats(flags, row, cut, tokens) && i < g->inputs.count;
         i++) {
        const tn_tensor *t = tn_batch_get(batch, g->inputs.items[i]->name);
        if (runs_along(t, tokens) && t->shape.dims[0] == flags->shape.dims[0] && tensor_bytes(t) &&
            repeats(t, row, 0, cut) != repeats(t, row, cut, tokens))
            votes[repeats(t, row, 0, cut) ? first : !first]++;
    }
}

bool mask_find_padding(bool *pad, const graph *g, const edge *mask, const tn_batch *batch) {
    const tn_tensor *flags = tn_batch_get(batch, mask->name);
    *pad = false;
    if (!flags || flags->shape.rank != 2 || !tensor_bytes(flags))
        return false;
    for (size_t i = 0; i < tn_shape_count(&flags->shape); i++) {
        double flag = element_get_real(flags->dtype, flags->data, i);
        if (flag != 0 && flag != 1)
            return false;
    }
    if (strcasestr(mask->name, "attention_mask"))
        return true;
    size_t votes[2] = {0};
    for (size_t row = 0; row < (size_t)flags->shape.dims[0]; row++)
        vote_on_padding(votes, g, batch, flags, row);
    *pad = votes[1] > votes[0];
    return votes[0] != votes[1];
}

const edge *padded_mask(const graph *g, const tn_batch *batch, bool *pad) {
    const edge *mask = NULL;
    for (size_t i = 0; i < g->inputs.count; i++) {
        if (!input_is_mask(g->inputs.items[i]))
            continue;
        if (mask)
            return NULL;
        mask = g->inputs.items[i];
    }
    if (!mask || !mask_find_padding(pad, g, mask, batch))
        return NULL;
    const tn_tensor *t = tn_batch_get(batch, mask->name);
    size_t count = tn_shape_count(&t->shape), padded = 0;
    for (size_t i = 0; i < count; i++)
        padded += element_get_real(t->dtype, t->data, i) == *pad;
    return padded && padded < count ? mask : NULL;
}

static tn_status trace_sources(padding_map *map, const tn_batch *batch, const edge *mask) {
    const graph *g = map->graph;
    edge_usage *usage = graph_usage(g);
    if (!usage)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < g->edges.count; i++)
        map->edges[i].from_data = usage[i].from_data;
    mem_free(usage);
    for (size_t i = 0; mask && i < g->inputs.count; i++) {
        const edge *e = g->inputs.items[i];
        map->edges[e->index].from_tokens =
            e != mask && runs_along(tn_batch_get(batch, e->name), map->tokens);
    }
    FOR_EACH_NODE (n, g) {
        bool reads_tokens = false;
        for (int i = 0; i < n->input_count; i++)
            reads_tokens |= n->inputs[i] && map->edges[n->inputs[i]->index].from_tokens;
        for (int i = 0; reads_tokens && i < n->output_count; i++)
            if (n->outputs[i])
                map->edges[n->outputs[i]->index].from_tokens =
                    map->edges[n->outputs[i]->index].from_data;
    }
    return TN_OK;
}

/* The shapes that one token less leads to. */
static tn_status infer_shorter(tn_tensor *shapes, const padding_map *map, const tn_batch *batch) {
    tn_batch *shorter;
    TRY(tn_batch_new(&shorter));
    tn_status status = TN_OK;
    for (size_t i = 0; status == TN_OK && i < tn_batch_tensor_count(batch); i++) {
        tn_tensor t = *tn_batch_tensor(batch, i);
        const edge *input = graph_find_edge(map->graph, tn_batch_name(batch, i));
        t.shape.dims[0] -= input && input_is_cache_position(input);
        t.shape.dims[1] -= runs_along(&t, map->tokens);
        status = tn_batch_set(shorter, tn_batch_name(batch, i), &t);
    }
    if (status == TN_OK)
        status = plan_infer_shapes(map->graph, shorter, shapes);
    tn_batch_free(shorter);
    return status;
}

/* `shorter` is NULL for a model that takes only one length. An axis may then be as long by chance,
 * so it counts only if it is the only such, and not the last, where features lie. */
static unsigned find_token_axes(const tn_shape *shape, const tn_shape *shorter, size_t tokens) {
    unsigned axes = 0;
    int found = 0;
    for (int axis = 0; axis < shape->rank; axis++)
        if ((size_t)shape->dims[axis] == tokens &&
            (!shorter || (size_t)shorter->dims[axis] == tokens - 1)) {
            axes |= 1u << axis;
            found++;
        }
    return shorter || (found == 1 && (size_t)shape_last(shape) != tokens) ? axes : 0;
}

static tn_status survey(padding_map *map, const tn_batch *batch, const edge *mask) {
    const graph *g = map->graph;
    size_t count = g->edges.count;
    region_release(&map->memory);
    tn_tensor *shapes = region_alloc(&map->memory, 2 * count, sizeof *shapes);
    map->edges = region_alloc(&map->memory, count, sizeof *map->edges);
    map->is_real = region_alloc(&map->memory, map->tokens, sizeof *map->is_real);
    if (!shapes || !map->edges || !map->is_real)
        return TN_ERROR_MEMORY;
    TRY(trace_sources(map, batch, mask));
    TRY(plan_infer_shapes(g, batch, shapes));
    map->filled = (size_t)shapes[g->inputs.items[0]->index].shape.dims[0];
    tn_status shortened = mask ? infer_shorter(shapes + count, map, batch) : TN_END;
    if (shortened == TN_ERROR_MEMORY)
        return shortened;
    for (size_t i = 0; i < count; i++) {
        const tn_shape *shorter = shortened == TN_OK ? &shapes[count + i].shape : NULL;
        map->edges[i].shape = shapes[i].shape;
        if (map->edges[i].from_tokens)
            map->edges[i].token_axes = find_token_axes(&shapes[i].shape, shorter, map->tokens);
    }
    return TN_OK;
}

tn_status padding_map_update(bool *has_padding, padding_map *map, const tn_batch *batch) {
    const graph *g = map->graph;
    const edge *first = g->inputs.count ? g->inputs.items[0] : NULL;
    const tn_tensor *given = first ? tn_batch_get(batch, first->name) : NULL;
    size_t samples = given && given->shape.rank > 0 ? (size_t)given->shape.dims[0] : 0;
    bool pad = false;
    const edge *mask = samples == 1 ? padded_mask(g, batch, &pad) : NULL;
    int64_t fixed = samples && first->shape.rank > 0 ? first->shape.dims[0] : 0;
    *has_padding = mask || (fixed > 1 && samples % (size_t)fixed);
    if (!*has_padding)
        return TN_OK;
    const tn_tensor *flags = mask ? tn_batch_get(batch, mask->name) : NULL;
    size_t tokens = flags ? (size_t)flags->shape.dims[1] : 0;
    if (samples != map->samples || tokens != map->tokens) {
        map->samples = samples;
        map->tokens = tokens;
        TRY(survey(map, batch, mask));
    }
    for (size_t i = 0; flags && i < tokens; i++)
        map->is_real[i] = element_get_real(flags->dtype, flags->data, i) != pad;
    *has_padding = mask || map->filled > samples;
    return TN_OK;
}

void padding_map_release(padding_map *map) {
    region_release(&map->memory);
}

/* Keeps the first `count` indices of the axis, or of those the ones that `is_kept` marks. */
static void select_along(tn_tensor *t, int axis, size_t count, const bool *is_kept, void *room) {
    size_t length = (size_t)t->shape.dims[axis], outer = (size_t)shape_product(&t->shape, 0, axis);
    size_t bytes = tensor_bytes(t) / outer / length, written = 0;
    for (size_t i = 0; i < outer; i++)
        for (size_t k = 0; k < count; k++)
            if (!is_kept || is_kept[k])
                memmove((char *)room + bytes * written++,
                        (const char *)t->data + bytes * (i * length + k), bytes);
    t->shape.dims[axis] = (int64_t)(written / outer);
    t->data = room;
}

/* Samples lie along the first axis, or behind the tokens along the second, or are merged with what
 * follows them. */
static void remove_filling(tn_tensor *t, const padding_map *map, void *room) {
    const int64_t *dims = t->shape.dims, filled = (int64_t)map->filled;
    int axis = t->shape.rank > 2 && dims[0] != filled && dims[1] == filled;
    if (t->shape.rank > 0 && dims[axis] % filled == 0)
        select_along(t, axis, (size_t)(dims[axis] / filled) * map->samples, NULL, room);
}

void padding_remove(tn_tensor *t, const padding_map *map, const edge *e, bool keeps_rows,
                    void *room) {
    const padded_edge *known = &map->edges[e->index];
    /* The plan itself takes the filling out of a result, which then has another shape. */
    if (!known->from_data || !tn_shape_count(&t->shape) || !shape_equal(&t->shape, &known->shape))
        return;
    if (map->filled > map->samples)
        remove_filling(t, map, room);
    for (int axis = 0; axis < t->shape.rank - keeps_rows; axis++)
        if (known->token_axes >> axis & 1 && (size_t)t->shape.dims[axis] == map->tokens)
            select_along(t, axis, map->tokens, map->is_real, room);
}
