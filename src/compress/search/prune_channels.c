#include "compress/search/prune_channels.h"

#include <math.h>

#include <thinnet/channels.h>

#include "base/checked.h"
#include "base/memory.h"
#include "compress/search/trial.h"

static const int MULTIPLE = 4;
/* A runtime pads channels to blocks of up to this many, so no less saves any time. Below one
 * block, the layer that reads them pays for each. */
static const size_t BLOCK = 16;
static const double PROBED_SHARE = 0.4; /* Of a group's channels. */
static const double LEAST_KEPT = 0.25;  /* Likewise, in one go. */
/* A cut is not taken just because it is the only one small enough, if it costs this much more. */
static const double MOST_SURCHARGE = 3;
/* In the search for size, what saves time counts too, as it buys more training. */
static const double WEIGHT_OF_TIME = 0.3;
enum {
    PROBE_SAMPLES = 512,
    PASSES_OF_A_PROBE = 4 /* For choosing the channels, refitting and scoring. */
};

/* Keeping a share k of a group is taken to cost loss_rise * log(k)^2 in the loss, and to save the
 * share weight * (1 - k) of the model's cost. */
typedef struct group {
    const tn_channel_group *info;
    size_t kept;
    double loss_rise, weight;
} group;

typedef struct narrowing {
    search *search;
    tn_model *model;
    tn_prune_options options;
    cost price;
    group *groups;
    size_t count;
} narrowing;

static double log_cost(const search *s, const cost *c) {
    if (s->options.goal == TN_GOAL_SPEED)
        return log(c->in_wide_float);
    return (1 - WEIGHT_OF_TIME) * log(fmax(c->survivors, 1)) + WEIGHT_OF_TIME * log(c->backward);
}

/* The next smaller width that a group can have, or 0. */
static size_t width_below(const search *s, const tn_channel_group *info, size_t width) {
    size_t most = width - 1;
    if (s->options.goal == TN_GOAL_SPEED && width > BLOCK)
        most = most / BLOCK * BLOCK;
    size_t next = most / info->step * info->step;
    return next >= info->fewest ? next : 0;
}

static tn_prune_target target_for(const tn_channel_group *info, size_t kept) {
    return (tn_prune_target){info->name, (double)(info->channels - kept) / (double)info->channels};
}

static tn_status remove_channels(narrowing *n, tn_model *model, const tn_prune_target *cuts,
                                 size_t count) {
    tn_prune_options options = n->options;
    options.targets = cuts;
    options.target_count = count;
    TRY(search_reshuffle(n->search));
    double samples = (double)MIN(PROBE_SAMPLES, 8 * n->search->batch);
    TRY(search_spend_ahead(n->search, n->price.compile + 2 * samples * n->price.forward));
    return tn_model_prune(model, &options);
}

static tn_status probe_copy(narrowing *n, group *g, tn_model *copy, baseline *whole) {
    search *s = n->search;
    size_t channels = g->info->channels, kept = width_below(s, g->info, channels);
    while ((double)kept > (1 - PROBED_SHARE) * (double)channels && width_below(s, g->info, kept))
        kept = width_below(s, g->info, kept);
    tn_prune_target target = target_for(g->info, kept);
    TRY(remove_channels(n, copy, &target, 1));
    cost price;
    TRY(cost_of(&price, copy, s->shapes));
    g->weight = (1 - exp(log_cost(s, &price) - log_cost(s, &n->price))) / target.sparsity;
    comparison change;
    double distance = 0;
    tn_status status = search_compare(&change, &distance, s, whole, copy);
    g->loss_rise = fmax(distance, 1e-9) / pow(log(1 - target.sparsity), 2);
    comparison_release(&change);
    return status;
}

static tn_status probe_groups(narrowing *n) {
    search *s = n->search;
    baseline whole = {n->model, &s->outputs, s->training, PROBE_SAMPLES};
    tn_status status = TN_OK;
    for (size_t i = 0; status == TN_OK && i < n->count; i++) {
        tn_model *copy = NULL;
        status = tn_model_clone(&copy, n->model);
        if (status == TN_OK)
            status = probe_copy(n, &n->groups[i], copy, &whole);
        tn_model_free(copy);
    }
    baseline_release(&whole);
    return status;
}

/* With `loss_rise` in proportion to weight, all groups keep the same share. For size the large ones
 * should give more. */
static void guess_groups(narrowing *n) {
    for (group *g = n->groups; g < n->groups + n->count; g++) {
        g->weight = fmin((double)g->info->parameters / fmax(n->price.weights, 1), 1);
        g->loss_rise = n->search->options.goal == TN_GOAL_SPEED ? g->weight : sqrt(g->weight);
    }
}

static double loss_rise_at(const group *g, size_t kept) {
    return g->loss_rise * pow(log((double)kept / (double)g->info->channels), 2);
}

static double saving_at(const group *g, size_t kept) {
    return -log(1 - fmin(g->weight, 1) * (1 - (double)kept / (double)g->info->channels));
}

/* Takes the cheapest next cut, for as long as that brings the saving nearer to the stride. */
static void allot(narrowing *n, double stride) {
    for (double saved = 0; saved < stride;) {
        group *cheapest = NULL;
        double least = INFINITY, least_of_any_size = INFINITY, gained = 0;
        for (group *g = n->groups; g < n->groups + n->count; g++) {
            size_t next = width_below(n->search, g->info, g->kept);
            if ((double)next < LEAST_KEPT * (double)g->info->channels)
                continue;
            double saving = saving_at(g, next) - saving_at(g, g->kept);
            double price = (loss_rise_at(g, next) - loss_rise_at(g, g->kept)) / saving;
            if (saving > 0)
                least_of_any_size = fmin(least_of_any_size, price);
            if (saving > 0 && saving < 2 * (stride - saved) && price < least) {
                cheapest = g;
                least = price;
                gained = saving;
            }
        }
        if (!cheapest || least > MOST_SURCHARGE * least_of_any_size)
            return;
        cheapest->kept = width_below(n->search, cheapest->info, cheapest->kept);
        saved += gained;
    }
}

static tn_status narrow_groups(narrowing *n, tn_prune_target *cuts, double stride, double work) {
    double probe = 3 * n->price.compile + PASSES_OF_A_PROBE * PROBE_SAMPLES * n->price.forward;
    if (probe * (double)n->count <= work)
        TRY(probe_groups(n));
    else
        guess_groups(n);
    allot(n, stride);
    size_t count = 0;
    for (const group *g = n->groups; g < n->groups + n->count; g++)
        if (g->kept < g->info->channels)
            cuts[count++] = target_for(g->info, g->kept);
    return count ? remove_channels(n, n->model, cuts, count) : TN_OK;
}

tn_status prune_channels(search *s, tn_model *model, double stride, double work) {
    narrowing n = {s, model};
    TRY(cost_of(&n.price, model, s->shapes));
    tn_prune_options_init(&n.options, sizeof n.options);
    n.options.pattern = TN_PRUNE_CHANNELS;
    n.options.sparsity = 0;
    n.options.channel_multiple = MULTIPLE;
    n.options.calibration = s->training;
    n.options.input_shape = s->sample.rank ? &s->sample : NULL;
    tn_channel_groups *list;
    TRY(tn_channel_groups_new(&list, model, &n.options));

    n.groups = mem_alloc(list->count, sizeof *n.groups);
    tn_prune_target *cuts = mem_alloc(list->count, sizeof *cuts);
    tn_status status = n.groups && cuts ? TN_OK : TN_ERROR_MEMORY;
    for (size_t i = 0; status == TN_OK && i < list->count; i++) {
        const tn_channel_group *info = list->groups[i];
        if (!info->pinned && width_below(s, info, info->channels))
            n.groups[n.count++] = (group){info, info->channels};
    }
    if (status == TN_OK && n.count)
        status = narrow_groups(&n, cuts, stride, work);
    mem_free(cuts);
    mem_free(n.groups);
    tn_channel_groups_free(list);
    return status;
}
