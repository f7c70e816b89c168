/* Taking channels out of tensors, quantizers and the numbers that count them. */
#include "base/checked.h"
#include "base/memory.h"
#include "channels/channel_map.h"
#include "constrain/quantizer.h"
#include "graph/dtype.h"
#include "query/recurrent_layers.h"

/* The indices of a carrier that stay. */
typedef struct sieve {
    const carrier *carrier;
    const uint8_t *kept;
} sieve;

static bool stays(sieve s, size_t index) {
    return carrier_keeps(s.carrier, index, s.kept);
}

static size_t staying_before(sieve s, size_t end) {
    size_t count = 0;
    for (size_t i = 0; i < end; i++)
        count += stays(s, i);
    return count;
}

static bool loses_any(sieve s) {
    return staying_before(s, s.carrier->length) < s.carrier->length;
}

/* In place, for `outer` rows of the carrier's length with `bytes` at each index. */
static void sift(sieve s, void *items, size_t outer, size_t bytes) {
    char *to = items;
    const char *from = items;
    for (size_t row = 0; row < outer; row++)
        for (size_t i = 0; i < s.carrier->length; i++, from += bytes)
            if (stays(s, i))
                to = (char *)memmove(to, from, bytes) + bytes;
}

static size_t inner_size(const tn_shape *shape, int axis) {
    return (size_t)shape_product(shape, axis + 1, shape->rank);
}

static tn_status mask_parameter(store *s, parameter *p, int axis, sieve by) {
    uint32_t *positions = mem_alloc_aligned(p->info.survivors, sizeof *positions);
    if (!positions)
        return TN_ERROR_MEMORY;
    uint32_t inner = (uint32_t)inner_size(&p->info.shape, axis);
    size_t count = 0;
    for (uint32_t i = 0; i < p->info.survivors; i++) {
        positions[count] = p->positions ? p->positions[i] : i;
        count += stays(by, positions[count] / inner % (uint32_t)by.carrier->length);
    }
    tn_status status = store_set_mask(s, p, positions, count);
    mem_free(positions);
    return status;
}

/* For mem_free(): how many indices stay before each, and at the end how many do in all. */
static uint32_t *new_places(sieve s) {
    uint32_t *moved = mem_alloc(s.carrier->length + 1, sizeof *moved);
    for (size_t i = 0; moved && i < s.carrier->length; i++)
        moved[i + 1] = moved[i] + stays(s, i);
    return moved;
}

/* For a parameter whose mask has none of the indices that go. */
static tn_status renumber(parameter *p, int axis, sieve by) {
    uint32_t length = (uint32_t)by.carrier->length;
    uint32_t inner = (uint32_t)inner_size(&p->info.shape, axis);
    uint32_t *moved = new_places(by);
    if (!moved)
        return TN_ERROR_MEMORY;
    uint32_t shorter = moved[length];
    tn_shape shape = p->info.shape;
    shape.dims[axis] = shorter;
    uint32_t *positions = parameter_reshape(p, &shape);
    for (size_t i = 0; positions && length && i < p->info.survivors; i++) {
        uint32_t row = positions[i] / inner;
        positions[i] =
            (row / length * shorter + moved[row % length]) * inner + positions[i] % inner;
    }
    mem_free(moved);
    return TN_OK;
}

/* A mask carries values, gradient and optimizer state along. Clusters sit this out, as it adds no
 * zero for them to make room for. */
static tn_status narrow_parameter(store *s, parameter *p, int axis, sieve by) {
    size_t clusters = p->info.clusters;
    store_set_clusters(p, 0);
    tn_status status = mask_parameter(s, p, axis, by);
    if (status == TN_OK)
        status = renumber(p, axis, by);
    store_set_clusters(p, clusters);
    return status;
}

static tn_status narrow_quantizer(tn_model *model, quantizer *q, sieve by) {
    if (!q || q->settings.axis != by.carrier->axis || q->settings.channels != by.carrier->length)
        return TN_OK;
    sift(by, q->scale, 1, sizeof *q->scale);
    sift(by, q->real_zero_point, 1, sizeof *q->real_zero_point);
    sift(by, q->zero_point, 1, sizeof *q->zero_point);
    q->settings.channels = staying_before(by, by.carrier->length);
    model->graph->quantizer_version++;
    if (q->width)
        TRY(narrow_parameter(&model->store, q->width, 0, by));
    return q->zero ? narrow_parameter(&model->store, q->zero, 0, by) : TN_OK;
}

/* Removing indices of the blocked axis regroups the rest, so their encodings are found anew. */
static tn_status narrow_blocks(graph *g, edge *e, sieve by) {
    quantizer *q = e->quantizer;
    int axis = by.carrier->axis;
    tn_shape blocks = shape_of_blocks(&e->shape, q->settings.axis, q->settings.block_size);
    if (axis == q->settings.axis || tn_shape_count(&blocks) == 1)
        return quantizer_span_blocks(g, e);
    size_t outer = (size_t)shape_product(&blocks, 0, axis), inner = inner_size(&blocks, axis);
    sift(by, q->scale, outer, inner * sizeof *q->scale);
    sift(by, q->real_zero_point, outer, inner * sizeof *q->real_zero_point);
    sift(by, q->zero_point, outer, inner * sizeof *q->zero_point);
    q->settings.channels = tn_shape_count(&blocks);
    g->quantizer_version++;
    return TN_OK;
}

static tn_status narrow_edge(tn_model *model, sieve by) {
    edge *e = by.carrier->edge;
    int axis = by.carrier->axis;
    size_t length = staying_before(by, by.carrier->length);
    tn_tensor contents;
    if (e->parameter)
        TRY(narrow_parameter(&model->store, e->parameter, axis, by));
    else if (edge_constant(e, &contents))
        sift(by, contents.data, (size_t)shape_product(&contents.shape, 0, axis),
             inner_size(&contents.shape, axis) * tn_dtype_size(contents.dtype));
    attribute *a = node_is(e->producer, "Constant") ? e->producer->attributes : NULL;
    if (a && a->kind == ATTRIBUTE_TENSOR)
        a->tensor.shape.dims[axis] = (int64_t)length;
    else if (a)
        a->count = length;
    if (axis < e->shape.rank)
        e->shape.dims[axis] = (int64_t)length;
    if (e->quantizer && e->quantizer->settings.block_size)
        return narrow_blocks(model->graph, e, by);
    return narrow_quantizer(model, e->quantizer, by);
}

static tn_status add_list(edge **out, graph *g, const node *n, tn_dtype dtype, size_t length,
                          const void *numbers) {
    const char *name = region_format(&g->memory, "%s.sizes", n->name);
    tn_tensor list = {dtype, .shape = SHAPE((int64_t)length), .data = (void *)numbers};
    return name ? graph_add_initializer(out, g, name, &list) : TN_ERROR_MEMORY;
}

static tn_status add_operation(edge **out, graph *g, node *before, const char *op_type,
                               edge *const *inputs, int count) {
    const char *name = region_format(&g->memory, "%s.%s", before->name, op_type);
    TRY(name ? graph_add_edge(out, g, name) : TN_ERROR_MEMORY);
    node *added;
    TRY(graph_add_node(&added, g, before, op_type, NULL, inputs, count, out, 1));
    return node_is(added, "Concat") ? node_set_int(g, added, "axis", 0) : TN_OK;
}

static tn_status add_slice(edge **out, graph *g, const size_setting *s, size_t from, size_t to) {
    edge *inputs[3] = {s->node->inputs[s->input]};
    TRY(add_list(&inputs[1], g, s->node, TN_INT64, 1, &(int64_t){(int64_t)from}));
    TRY(add_list(&inputs[2], g, s->node, TN_INT64, 1, &(int64_t){(int64_t)to}));
    return add_operation(out, g, s->node, "Slice", inputs, 3);
}

/* Puts a constant in the place of one element of a computed list. */
static tn_status splice(edge **list, graph *g, size_setting *s) {
    edge *pieces[3];
    int count = 0;
    if (s->position > 0)
        TRY(add_slice(&pieces[count++], g, s, 0, s->position));
    TRY(add_list(&s->own, g, s->node, s->dtype, 1, NULL));
    pieces[count++] = s->own;
    if (s->position + 1 < s->length)
        TRY(add_slice(&pieces[count++], g, s, s->position + 1, s->length));
    s->position = 0;
    return add_operation(list, g, s->node, "Concat", pieces, count);
}

/* Multiplies one element of a list by the setting's own constant, and divides it by `length`. */
static tn_status rescale(edge **list, graph *g, size_setting *s, size_t length) {
    edge *product[2] = {node_input(s->node, s->input)}, *quotient[2];
    TRY(add_list(&product[1], g, s->node, s->dtype, s->length, NULL));
    TRY(add_list(&quotient[1], g, s->node, s->dtype, s->length, NULL));
    s->own = product[1];
    for (size_t i = 0; i < s->length; i++) {
        element_set_integer(s->dtype, s->own->data, i, 1);
        element_set_integer(s->dtype, quotient[1]->data, i, i == s->position ? (int64_t)length : 1);
    }
    TRY(add_operation(&quotient[0], g, s->node, "Mul", product, 2));
    return add_operation(list, g, s->node, "Div", quotient, 2);
}

/* Exporters share constants among nodes, so a setting gets one of its own. */
static tn_status detach(graph *g, size_setting *s, const size_setting *previous) {
    edge *operand = node_input(s->node, s->input);
    if (s->scales) {
        TRY(rescale(&operand, g, s, s->to - s->from));
        return node_set_input(g, s->node, s->input, operand);
    }
    if (operand && previous && previous->own == operand) {
        s->own = operand;
        return TN_OK;
    }
    tn_tensor contents;
    if (edge_constant(operand, &contents) || s->whole || s->length == 1) {
        TRY(add_list(&s->own, g, s->node, s->dtype, s->length, contents.data));
        operand = s->own;
    } else {
        TRY(splice(&operand, g, s));
    }
    if (s->whole)
        node_remove_attribute(s->node, "num_outputs");
    return node_set_input(g, s->node, s->input, operand);
}

static bool is_in_graph(const graph *g, const edge *e) {
    return graph_find_edge(g, e->name) == e;
}

/* Zero states were not followed, and would keep their size. */
static tn_status write_attribute(graph *g, node *n, int64_t number) {
    if (!node_is_recurrent(n))
        return node_set_int(g, n, "group", number);
    TRY(recurrent_drop_zero_states(g, n));
    return node_set_int(g, n, "hidden_size", number);
}

/* Even one that keeps its value is written, as it may be computed from others that do not. */
static tn_status write_settings(const channel_map *map, const uint8_t *kept) {
    graph *g = map->model->graph;
    for (size_setting *s = map->settings, *previous = NULL; s; previous = s, s = s->next) {
        if (!s->own && s->input != GROUP_ATTRIBUTE)
            TRY(detach(g, s, previous));
        s->from = staying_before((sieve){s->counted, kept}, s->from);
        s->to = staying_before((sieve){s->counted, kept}, s->to);
        int64_t number = (int64_t)(s->to - s->from);
        if (s->input == GROUP_ATTRIBUTE)
            TRY(write_attribute(g, s->node, number));
        else if (is_in_graph(g, s->own))
            element_set_integer(s->dtype, s->own->data, s->position, number);
    }
    return TN_OK;
}

/* Puts a Gather in the place of a shuffle's Reshape, Transpose and Reshape. */
static tn_status replace_shuffle(graph *g, index_setting *s) {
    node *last = s->node, *transpose = last->inputs[0]->producer;
    const char *name = region_format(&g->memory, "%s.Gather", last->name);
    if (!name)
        return TN_ERROR_MEMORY;
    graph_remove_node(g, transpose->inputs[0]->producer);
    graph_remove_node(g, transpose);
    graph_remove_node(g, last);
    TRY(graph_add_node(&s->node, g, last->next, "Gather", name, (edge *[]){s->picked->edge, s->own},
                       2, last->outputs, 1));
    return node_set_int(g, s->node, "axis", s->picked->axis);
}

static tn_status write_indices(graph *g, index_setting *s, const uint8_t *kept) {
    sieve by = {s->picked, kept};
    uint32_t *moved = new_places(by);
    if (!moved)
        return TN_ERROR_MEMORY;
    size_t count = 0;
    for (size_t i = 0; i < s->count; i++)
        if (stays(by, (size_t)s->indices[i]))
            s->indices[count++] = moved[s->indices[i]];
    s->count = count;
    mem_free(moved);
    if (!s->own) {
        TRY(add_list(&s->own, g, s->node, TN_INT64, count, NULL));
        TRY(node_is(s->node, "Gather") ? node_set_input(g, s->node, 1, s->own)
                                       : replace_shuffle(g, s));
    }
    if (is_in_graph(g, s->own)) {
        s->own->shape.dims[0] = (int64_t)count;
        memcpy(s->own->data, s->indices, count * sizeof *s->indices);
    }
    return TN_OK;
}

/* Only integers, so that no parameter loses its last use while a trainer holds it. */
static tn_status drop_unused_sizes(graph *g) {
    size_t *uses = graph_count_uses(g);
    tn_dtype *dtypes = uses ? graph_file_dtypes(g) : NULL;
    for (node *n = g->last; dtypes && n; n = n->previous) {
        const edge *result = n->output_count == 1 ? n->outputs[0] : NULL;
        if (!result || uses[result->index] || dtype_is_float(dtypes[result->index]))
            continue;
        graph_remove_node(g, n);
        for (int i = 0; i < n->input_count; i++)
            if (n->inputs[i])
                uses[n->inputs[i]->index]--;
    }
    tn_status status = dtypes ? TN_OK : TN_ERROR_MEMORY;
    mem_free(uses);
    mem_free(dtypes);
    return status;
}

/* A constant that no longer looks like a mask would otherwise start to train. */
static tn_status finish_edit(tn_model *model) {
    size_t known = model->store.count;
    TRY(drop_unused_sizes(model->graph));
    TRY(model_graph_changed(model));
    for (size_t i = known; i < model->store.count; i++)
        model->store.items[i]->info.frozen = true;
    return TN_OK;
}

tn_status channels_remove(channel_map *map, const uint8_t *kept) {
    if (memcmp(map->kept, kept, map->channel_count) == 0)
        return TN_OK;
    TRY(write_settings(map, kept));
    for (index_setting *s = map->index_settings; s; s = s->next)
        TRY(write_indices(map->model->graph, s, kept));
    for (carrier *c = map->carriers; c; c = c->next) {
        sieve by = {c, kept};
        if (!loses_any(by))
            continue;
        if (is_in_graph(map->model->graph, c->edge))
            TRY(narrow_edge(map->model, by));
        size_t length = 0;
        for (size_t i = 0; i < c->length; i++)
            if (stays(by, i))
                c->channels[length++] = c->channels[i];
        c->length = length;
    }
    memcpy(map->kept, kept, map->channel_count);
    for (channel_group *group = map->groups; group < map->groups + map->group_count; group++) {
        group->kept = 0;
        for (size_t i = 0; i < group->count; i++)
            group->kept += kept[group->first + i];
    }
    return finish_edit(map->model);
}

tn_status channels_mask(const channel_map *map, const uint8_t *kept) {
    for (const carrier *c = map->carriers; c; c = c->next) {
        parameter *p = c->edge->parameter;
        if (p && p->info.kind == TN_PARAMETER_WEIGHT && loses_any((sieve){c, kept}))
            TRY(mask_parameter(&map->model->store, p, c->axis, (sieve){c, kept}));
    }
    return TN_OK;
}
