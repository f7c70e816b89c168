#include "compress/search/menu.h"

#include <math.h>

#include "base/checked.h"
#include "data/shape_match.h"
#include "query/recurrent_layers.h"

enum {
    BISECTIONS = 40,
    /* Wide groups keep whole blocks of the runtimes' kernels. */
    NARROW_GROUP = 64,
    CHANNEL_BLOCK = 16,
    MULTIPLE_FOR_SPEED = 4
};

static const double LEAST_PRICE = 1e-30, MOST_PRICE = 1e30;

/* Rounding adds noise, and the noises of layers are independent. Removal takes signal away, and
 * what layers take adds up. So unless training follows, it does about this many times the harm. */
static const double HARM_OF_REMOVAL = 3;

/* A node or a weight that shrinks with a group. */
typedef struct dependent {
    struct dependent *next;
    const node *node;
    size_t weight;
    double lost; /* Of the weight, with each unit. */
} dependent;

typedef struct group_levels {
    const ranked_group *group;
    dependent *dependents;
    double *times; /* For speed, by the count that stays: that of the dependents. */
} group_levels;

static size_t next_count(const ranked_group *group, size_t count) {
    do
        count = next_count_below(group, count);
    while (count * group->width > NARROW_GROUP && count * group->width % CHANNEL_BLOCK);
    return count;
}

static double share_kept(const menu *m, const edge *e) {
    return m->channels && e ? narrowed_tensor(&m->channels->sizes, m->counts, e) : 1;
}

/* Of the work of a node that the cost model has no sizes for. */
static double share_of_work(const menu *m, const node *n) {
    if (!is_recurrent_weight(n, RECURRENT_W) || !is_recurrent_weight(n, RECURRENT_R))
        return share_kept(m, node_first_output(n));
    const edge *w = n->inputs[RECURRENT_W], *r = n->inputs[RECURRENT_R];
    double inputs = (double)shape_last(&w->shape), units = (double)shape_last(&r->shape);
    return (share_kept(m, w) * inputs + share_kept(m, r) * units) / (inputs + units);
}

/* With the present counts, in its faster form. */
static double time_of(const menu *m, const node *n) {
    const runtime_machine *machine = &m->runtime.machine;
    runtime_sizes sizes;
    if (!m->channels || !runtime_sizes_of(&sizes, &m->runtime, n))
        return runtime_node_time(&m->runtime, n, RUNTIME_FLOAT) * share_of_work(m, n);
    channel_ranking_narrow(m->channels, m->counts, n, &sizes);
    double time = runtime_layer_time(machine, &sizes, RUNTIME_FLOAT);
    if (!m->search->now.uses_integers || sizes.kind == RUNTIME_DATA_PRODUCT)
        return time;
    runtime_form form = sizes.kind == RUNTIME_DENSE ? RUNTIME_DYNAMIC_INT8 : RUNTIME_STATIC_INT8;
    return fmin(time, runtime_layer_time(machine, &sizes, form));
}

static tn_status add_dependent(menu *m, group_levels *g, dependent found) {
    found.next = g->dependents;
    g->dependents = region_copy(&m->memory, &found, 1, sizeof found);
    return g->dependents ? TN_OK : TN_ERROR_MEMORY;
}

static bool is_for_speed(const menu *m) {
    return m->search->options.goal == TN_GOAL_SPEED;
}

/* A group is priced with the others whole. `count` is its place in the choice. */
static tn_status price_group(menu *m, group_levels *g, size_t *count) {
    const ranked_group *group = g->group;
    *count = group->fewest;
    for (size_t i = 0; i < m->weight_count; i++) {
        double lost = 1 - share_kept(m, m->weights[i].operand);
        if (lost > 0)
            TRY(add_dependent(
                m, g,
                (dependent){.weight = i, .lost = lost / (double)(group->count - group->fewest)}));
    }
    FOR_EACH_NODE (n, m->model->graph)
        if (is_for_speed(m) && (share_kept(m, node_first_output(n)) < 1 ||
                                (node_is_product(n) && share_kept(m, n->inputs[1]) < 1) ||
                                share_kept(m, node_input(n, 0)) < 1))
            TRY(add_dependent(m, g, (dependent){.node = n}));
    if (!(g->times = region_alloc(&m->memory, group->count + 1, sizeof *g->times)))
        return TN_ERROR_MEMORY;
    for (*count = group->count; is_for_speed(m) && *count; *count = next_count(group, *count))
        for (const dependent *d = g->dependents; d; d = d->next)
            g->times[*count] += time_of(m, d->node);
    *count = group->count;
    return TN_OK;
}

static tn_status list_groups(menu *m) {
    tn_prune_options options;
    tn_prune_options_init(&options, sizeof options);
    options.channel_multiple = is_for_speed(m) ? MULTIPLE_FOR_SPEED : 1;
    const tn_batch *inputs = statistics_map(m->measured)->inputs;
    tn_shape open = {0};
    for (size_t i = 0; i < tn_model_input_count(m->model) && !open.rank; i++)
        if (tn_port_is_open(tn_model_input(m->model, i)) && tn_batch_tensor(inputs, i)->shape.rank)
            open = sample_shape_of(&tn_batch_tensor(inputs, i)->shape);
    options.input_shape = open.rank ? &open : NULL;
    TRY(channel_ranking_new(&m->channels, m->measured, &m->sensitivities, &options));
    size_t count = m->channels->group_count;
    m->groups = region_alloc(&m->memory, count, sizeof *m->groups);
    m->counts = region_alloc(&m->memory, count, sizeof *m->counts);
    if (!m->groups || !m->counts)
        return TN_ERROR_MEMORY;
    for (; m->group_count < count; m->group_count++) {
        const ranked_group *group = &m->channels->groups[m->group_count];
        m->groups[m->group_count].group = group;
        m->counts[m->group_count] = group->count;
    }
    for (size_t i = 0; i < count; i++)
        if (m->groups[i].group->fewest < m->groups[i].group->count)
            TRY(price_group(m, &m->groups[i], &m->counts[i]));
    return TN_OK;
}

static tn_status list_weights(menu *m) {
    const search *s = m->search;
    weight_request request = {m->measured, &m->sensitivities, s->packs, s->lacks_classes};
    TRY(weight_levels_list(&m->weights, &m->weight_count, &request, &m->memory));
    if (!(m->levels = region_alloc(&m->memory, m->weight_count, sizeof *m->levels)))
        return TN_ERROR_MEMORY;
    const store *all = &m->model->store;
    for (size_t i = 0; i < all->count; i++)
        m->fixed_cost += (double)(all->items[i]->info.count * sizeof(float));
    for (size_t i = 0; i < m->weight_count; i++)
        m->fixed_cost -= (double)(m->weights[i].parameter->info.count * sizeof(float));
    return TN_OK;
}

tn_status menu_open(menu *m, search *s, tn_model *model, menu_extent extent) {
    *m = (menu){s, model};
    sampling from;
    TRY(search_sampling(&from, s, model));
    TRY(statistics_new(&m->measured, model, &from, s->lacks_classes ? VARIANCES : COVARIANCES, NULL,
                       NULL));
    TRY(sensitivity_measure(&m->sensitivities, m->measured, &s->outputs));
    TRY(is_for_speed(m) ? runtime_cost_open(&m->runtime, model, s->shapes.inputs)
                        : list_weights(m));
    return extent == WITH_CHANNELS && !s->lacks_classes ? list_groups(m) : TN_OK;
}

void menu_close(menu *m) {
    runtime_cost_release(&m->runtime);
    channel_ranking_free(m->channels);
    sensitivity_release(&m->sensitivities);
    statistics_free(m->measured);
    region_release(&m->memory);
    *m = (menu){0};
}

static double burden_of(const weight_level *level, double price) {
    return level->distortion + price * level->bytes;
}

static double distortion_of(const menu *m, const ranked_group *group, size_t count) {
    bool vies_with_rounding = m->weight_count && m->search->now.phase != PHASE_TRAINING;
    return (vies_with_rounding ? HARM_OF_REMOVAL : 1) * group->distortions[count];
}

/* A unit that goes takes along its share of the weights' bytes, and of their distortion. */
static size_t choose_count(const menu *m, const group_levels *g) {
    const ranked_group *group = g->group;
    double burden_of_unit = 0, least = INFINITY;
    for (const dependent *d = g->dependents; d && !d->node; d = d->next)
        burden_of_unit += d->lost * burden_of(m->levels[d->weight], m->price);
    size_t best = group->count;
    for (size_t count = group->count; g->times && count; count = next_count(group, count)) {
        double burden = distortion_of(m, group, count) + (double)count * burden_of_unit +
                        m->price * g->times[count];
        best = burden < least ? count : best;
        least = fmin(burden, least);
    }
    return best;
}

static void choose(menu *m, double price) {
    m->price = price;
    m->cost = m->fixed_cost;
    m->distortion = 0;
    for (size_t i = 0; i < m->weight_count; i++) {
        const weight_levels *w = &m->weights[i];
        m->levels[i] = w->levels;
        for (const weight_level *level = w->levels; level < w->levels + w->count; level++)
            if (burden_of(level, price) < burden_of(m->levels[i], price))
                m->levels[i] = level;
    }
    for (size_t i = 0; i < m->group_count; i++) {
        m->counts[i] = choose_count(m, &m->groups[i]);
        m->distortion +=
            m->groups[i].times ? distortion_of(m, m->groups[i].group, m->counts[i]) : 0;
    }
    for (size_t i = 0; i < m->weight_count; i++) {
        double share = share_kept(m, m->weights[i].operand);
        m->cost += share * m->levels[i]->bytes;
        m->distortion += share * m->levels[i]->distortion;
    }
    if (is_for_speed(m))
        FOR_EACH_NODE (n, m->model->graph)
            m->cost += time_of(m, n);
}

/* The two prices between which the distortion or the cost crosses `most`. */
static void bisect(menu *m, double *low, double *high, bool by_cost, double most) {
    *low = LEAST_PRICE;
    *high = MOST_PRICE;
    for (int i = 0; i < BISECTIONS; i++) {
        choose(m, sqrt(*low * *high));
        *((by_cost ? m->cost > most : m->distortion <= most) ? low : high) = m->price;
    }
}

void menu_choose_by_distortion(menu *m, double most) {
    double low, high;
    bisect(m, &low, &high, false, most);
    choose(m, low);
}

void menu_choose_by_cost(menu *m, double most) {
    double low, high;
    bisect(m, &low, &high, true, most);
    choose(m, high);
}

void menu_choose_near_cost(menu *m, double wanted, double most) {
    double low, high;
    bisect(m, &low, &high, true, wanted);
    choose(m, high);
    double below = m->cost;
    choose(m, low);
    if (m->cost > most || m->cost * below > wanted * wanted)
        choose(m, high);
}

bool menu_removes_channels(const menu *m) {
    for (size_t i = 0; i < m->group_count; i++)
        if (m->counts[i] < m->groups[i].group->count)
            return true;
    return false;
}

bool menu_makes_zeros(const menu *m) {
    for (size_t i = 0; i < m->weight_count; i++)
        if (m->levels[i]->survivors < m->weights[i].parameter->info.survivors)
            return true;
    return false;
}
