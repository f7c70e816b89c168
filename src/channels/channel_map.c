#include "channels/channel_map.h"

#include "base/memory.h"
#include "base/random.h"
#include "channels/sketch.h"
#include "channels/tracer.h"
#include "model/classify.h"
#include "model/survey.h"
#include "query/layers.h"

typedef struct mapper {
    tracer t;
    channel_map *map;
    size_t *group_of; /* By channel. */
} mapper;

static void *require(mapper *m, void *allocated) {
    if (!allocated)
        build_fail(m->t.b, TN_ERROR_MEMORY, "out of memory while following channels");
    return allocated;
}

static void *keep(mapper *m, size_t count, size_t size) {
    return require(m, region_alloc(&m->map->memory, count, size));
}

static bool gives_data(const tracer *t, const node *n) {
    return node_first_output(n) && is_data(t, n->outputs[0]);
}

/* A Reshape must see the channels before it can tell which of its axes has them. They come to data
 * from the layer before, and to a weight from the layer after. */
static void apply_rules(tracer *t) {
    const graph *g = t->graph;
    for (size_t i = 0; i < g->inputs.count; i++)
        pin_from(t, g->inputs.items[i], 0, "they are tied to an input of the model");
    for (size_t i = 0; i < g->outputs.count; i++)
        pin_from(t, g->outputs.items[i], 0, "they are an output of the model");
    for (size_t i = 0; i < g->edges.count; i++) {
        const parameter *p = g->edges.items[i]->parameter;
        if (p && p->info.fixed_reason && p->info.frozen)
            pin_from(t, g->edges.items[i], 0, "they are tied to a fixed tensor");
        else if (p && p->info.dense_reason == UNREACHED)
            pin_from(t, g->edges.items[i], 0, "they are in a branch that no sample takes");
        else if (p && p->info.locked)
            pin_from(t, g->edges.items[i], 0, "they are tied to a tensor frozen in its framework");
    }
    for (t->node = g->first; t->node; t->node = t->node->next)
        if (gives_data(t, t->node))
            trace_node(t);
    settle_heads(t);
    for (t->node = g->last; t->node; t->node = t->node->previous)
        if (!gives_data(t, t->node))
            trace_node(t);
}

static bool can_shrink(const tracer *t, axis_of a) {
    slot *slots = traced(t, a)->slots;
    for (int64_t i = 0; slots && i < length_of(t, a); i++)
        if (slot_root(&slots[i])->written && !slot_root(&slots[i])->pin)
            return true;
    return false;
}

static void drop_idle(tracer *t, notes *list) {
    for (note **link = &list->first; *link;)
        if (can_shrink(t, (*link)->subject))
            link = &(*link)->next;
        else
            *link = (*link)->next;
}

static void sign_slots(tracer *t) {
    FOR_EACH_TIED_AXIS (a, t) {
        uint64_t mark = random_bits(a.edge->index, (uint64_t)a.axis);
        for (int64_t i = 0; i < length_of(t, a); i++)
            slot_root(slot_at(t, a, i))->signature += mark;
    }
}

static const char *explain(mapper *m, const pin *reason) {
    if (!reason || !reason->node)
        return reason ? reason->why : NULL;
    return require(m, region_format(&m->map->memory, "%s \"%s\" %s", reason->node->op_type,
                                    reason->node->name, reason->why));
}

static bool are_alike(const slot *a, const slot *b) {
    return a->signature == b->signature && !a->pin == !b->pin;
}

/* Numbers the channels that are like the one at `first`, which no earlier layer makes. */
static void add_group(mapper *m, const note *writer, int64_t first, size_t ordinal) {
    channel_map *map = m->map;
    const slot *example = slot_root(slot_at(&m->t, writer->subject, first));
    const char *name = writer->use.parameter->info.name;
    channel_group *group = &map->groups[map->group_count];
    *group = (channel_group){
        .name =
            ordinal > 1 ? require(m, region_format(&map->memory, "%s#%zu", name, ordinal)) : name,
        .first = map->channel_count,
        .width = SIZE_MAX,
        .is_heads = example->is_head,
        .pinned = explain(m, example->pin)};
    for (int64_t i = first; i < length_of(&m->t, writer->subject); i++) {
        slot *root = slot_root(slot_at(&m->t, writer->subject, i));
        if (root->number || !are_alike(root, example))
            continue;
        m->group_of[map->channel_count] = map->group_count;
        root->number = (int32_t)++map->channel_count;
    }
    group->kept = group->count = map->channel_count - group->first;
    map->group_count++;
}

static void find_groups(mapper *m) {
    tracer *t = &m->t;
    channel_map *map = m->map;
    size_t most = 0;
    for (const note *at = t->uses.first; at; at = at->next)
        most += at->use.kind == USE_WRITES ? (size_t)length_of(t, at->subject) : 0;
    SUPPORT(t->b, most < INT32_MAX, "has too many channels to follow");
    m->group_of = build_alloc(t->b, most, sizeof *m->group_of);
    map->groups = build_alloc(t->b, most, sizeof *map->groups);
    for (const note *at = t->uses.first; at; at = at->next) {
        size_t found = 0;
        for (int64_t i = 0; at->use.kind == USE_WRITES && i < length_of(t, at->subject); i++)
            if (!slot_root(slot_at(t, at->subject, i))->number)
                add_group(m, at, i, ++found);
    }
    map->groups =
        require(m, region_copy(&map->memory, map->groups, map->group_count, sizeof *map->groups));
    map->kept = memset(keep(m, map->channel_count, 1), 1, map->channel_count);
}

/* The group of which the channel is the first, or NULL: that visits each group once a repeat. */
static channel_group *group_led_by(const mapper *m, int32_t channel) {
    channel_group *group = channel == NO_CHANNEL ? NULL : &m->map->groups[m->group_of[channel]];
    return group && group->first == (size_t)channel ? group : NULL;
}

static void measure_groups(mapper *m, const carrier *c, size_t *repeats) {
    const parameter *p = c->edge->parameter;
    for (size_t i = 0; i < c->length; i++) {
        channel_group *group = group_led_by(m, c->channels[i]);
        if (!group)
            continue;
        repeats[group - m->map->groups]++;
        if (p && p->info.kind != TN_PARAMETER_STATISTIC)
            group->parameters += p->info.count / c->length * group->count;
    }
    for (size_t i = 0; i < c->length; i++) {
        channel_group *group = group_led_by(m, c->channels[i]);
        if (!group)
            continue;
        size_t *times = &repeats[group - m->map->groups];
        if (*times && is_data(&m->t, c->edge))
            group->width = MIN(group->width, *times);
        *times = 0;
    }
}

static void find_carriers(mapper *m) {
    tracer *t = &m->t;
    carrier **link = &m->map->carriers;
    size_t *repeats = build_alloc(t->b, m->map->group_count, sizeof *repeats);
    FOR_EACH_TIED_AXIS (a, t) {
        if (!has_channels(t, a))
            continue;
        carrier *c = traced(t, a)->carrier = *link = keep(m, 1, sizeof *c);
        *c = (carrier){.edge = t->graph->edges.items[a.edge->index],
                       .axis = a.axis,
                       .length = (size_t)length_of(t, a)};
        c->channels = keep(m, c->length, sizeof *c->channels);
        for (size_t i = 0; i < c->length; i++)
            c->channels[i] = slot_root(slot_at(t, a, (int64_t)i))->number - 1;
        measure_groups(m, c, repeats);
        link = &c->next;
    }
    for (size_t i = 0; i < m->map->group_count; i++)
        if (m->map->groups[i].width == SIZE_MAX)
            m->map->groups[i].width = 1;
}

static void add_writer(mapper *m, const channel_use *use) {
    for (size_t i = 0; i < use->weights->length; i++) {
        channel_group *group = group_led_by(m, use->weights->channels[i]);
        size_t count = group ? group->weight_count : 0;
        if (!group || (count && group->weights[count - 1] == use->parameter))
            continue;
        if (!(count & (count - 1))) {
            parameter **longer = keep(m, MAX(2 * count, (size_t)1), sizeof *longer);
            group->weights =
                count ? memcpy(longer, group->weights, count * sizeof *longer) : longer;
        }
        group->weights[group->weight_count++] = use->parameter;
    }
}

/* The last layer that makes or reads them has the say. */
static void measure_heads(const mapper *m, const channel_use *use) {
    const carrier *c = use->weights;
    for (size_t i = 0; i < c->length; i++) {
        channel_group *group = group_led_by(m, c->channels[i]);
        if (group && group->is_heads)
            group->width = 0;
    }
    for (size_t i = 0; i < c->length; i++) {
        channel_group *group = group_led_by(m, c->channels[i]);
        if (group && group->is_heads)
            group->width += use->spread;
    }
}

static void keep_uses(mapper *m) {
    channel_use **link = &m->map->uses;
    for (const note *at = m->t.uses.first; at; at = at->next) {
        if (!traced(&m->t, at->subject)->carrier)
            continue;
        channel_use *use = *link = keep(m, 1, sizeof *use);
        *use = at->use;
        use->weights = traced(&m->t, at->subject)->carrier;
        if (use->kind == USE_WRITES)
            add_writer(m, use);
        if (use->kind == USE_WRITES || use->kind == USE_READS)
            measure_heads(m, use);
        link = &use->next;
    }
}

/* Moves a setting to the piece of a Concat that has it, so that the rest stays as it is written. */
static void find_piece(const mapper *m, size_setting *s) {
    while (s->input != GROUP_ATTRIBUTE && !s->whole) {
        const edge *operand = s->node->inputs[s->input];
        if (!node_is(operand->producer, "Concat") || m->t.usage[operand->index].uses != 1)
            return;
        s->node = operand->producer;
        for (s->input = 0;; s->input++) {
            s->length = count_of(&m->t, s->node->inputs[s->input]);
            if (s->position < s->length)
                break;
            s->position -= s->length;
        }
    }
}

static void keep_settings(mapper *m) {
    size_setting **link = &m->map->settings;
    for (const note *at = m->t.settings.first; at; at = at->next) {
        size_setting *s = *link = keep(m, 1, sizeof *s);
        *s = at->setting;
        s->counted = traced(&m->t, at->subject)->carrier;
        find_piece(m, s);
        link = &s->next;
    }
}

static void mark_scattered(const mapper *m, const carrier *c) {
    channel_group *first = NULL;
    for (size_t i = 0; i < c->length; i++) {
        channel_group *group = group_led_by(m, c->channels[i]);
        first = first ? first : group;
        if (group && group != first)
            group->is_scattered = first->is_scattered = true;
    }
}

static void keep_index_settings(mapper *m) {
    index_setting **link = &m->map->index_settings;
    for (const note *at = m->t.index_settings.first; at; at = at->next) {
        index_setting *s = *link = keep(m, 1, sizeof *s);
        *s = at->picks;
        s->picked = traced(&m->t, at->subject)->carrier;
        s->indices =
            require(m, region_copy(&m->map->memory, s->indices, s->count, sizeof *s->indices));
        mark_scattered(m, s->picked);
        link = &s->next;
    }
}

static void keep_norms(mapper *m) {
    group_norm **link = &m->map->norms;
    for (const note *at = m->t.norms.first; at; at = at->next) {
        group_norm *norm = *link = keep(m, 1, sizeof *norm);
        *norm = at->norm;
        norm->channels = traced(&m->t, at->subject)->carrier;
        link = &norm->next;
    }
}

static void draw_map(builder *b, void *payload) {
    mapper *m = payload;
    tracer *t = &m->t;
    t->b = b;
    t->axes = build_alloc(b, t->graph->edges.count, sizeof *t->axes);
    t->skipped = build_alloc(b, t->graph->edges.count, sizeof *t->skipped);
    apply_rules(t);
    spread_pins(t);
    drop_idle(t, &t->settings);
    drop_idle(t, &t->index_settings);
    drop_idle(t, &t->norms);
    pin_measured_axes(t);
    spread_pins(t);
    sign_slots(t);
    find_groups(m);
    find_carriers(m);
    keep_uses(m);
    keep_settings(m);
    keep_index_settings(m);
    keep_norms(m);
    FOR_EACH_NODE (n, t->graph)
        m->map->squeezes_any |=
            node_is(n, "Squeeze") && gives_data(t, n) && !count_of(t, node_input(n, 1));
}

static bool has_attention(const graph *g, const edge_usage *usage) {
    FOR_EACH_NODE (n, g)
        if (node_is_kind(n, PRODUCT_DENSE) && usage[n->inputs[0]->index].from_data &&
            usage[n->inputs[1]->index].from_data)
            return true;
    return false;
}

tn_status channel_map_init(channel_map *map, tn_model *model, const tn_shape *sample_shape,
                           head_handling heads) {
    *map = (channel_map){.model = model};
    TRY(model_check_operators(model));
    graph *g = model->graph;
    edge_usage *usage = graph_usage(g);
    if (!usage)
        return TN_ERROR_MEMORY;
    sketch shapes;
    program scratch = {0};
    tn_status status =
        sketch_init(&shapes, model, sample_shape, heads == FOLLOW_HEADS && has_attention(g, usage));
    mapper m = {{.graph = g,
                 .tensors = shapes.tensors,
                 .resized = shapes.resized,
                 .usage = usage,
                 .follows_shuffles = heads == FOLLOW_HEADS},
                map};
    if (status == TN_OK)
        status = builder_run(&(builder){.program = &scratch}, draw_map, &m);
    region_release(&scratch.memory);
    sketch_release(&shapes);
    mem_free(usage);
    return status == TN_OK ? TN_OK : FAIL_WITHIN(status, "%s", model->label);
}

void channel_map_release(channel_map *map) {
    region_release(&map->memory);
    *map = (channel_map){0};
}
