#include "solve/round.h"

#include "base/group.h"
#include "base/memory.h"
#include "solve/layer_solver.h"
#include "solve/round_matrix.h"
#include "solve/round_scales.h"

enum {
    MOST_BITS = 8
};

bool layer_can_feed_back(const weight_layer *l, int bits) {
    return bits <= MOST_BITS && layer_can_refit(l);
}

static const edge *weight_edge(const weight_layer *l) {
    return l->view.stored;
}

static bool can_shift(const weight_layer *l) {
    return l->bias && !l->bias->info.frozen && !l->bias->info.clusters;
}

/* The diagonal of H, for each element in the file's layout. */
static void spread_importance(float *importance, const layer_problem *p, float *diagonal) {
    const weight_places *at = &p->w.places;
    size_t outputs = (size_t)(p->layer->outputs / p->layer->groups), columns = p->w.weights.columns;
    for (size_t group = 0; group < (size_t)p->layer->groups; group++) {
        for (size_t j = 0; j < columns; j++)
            diagonal[j] = *matrix_at(hessian_of(p, group), j, j);
        for (size_t i = group * outputs; i < (group + 1) * outputs; i++)
            for (size_t j = 0; j < columns; j++)
                importance[at->of_row[i] + at->of_column[j]] = diagonal[j];
    }
}

static tn_status find_scales(rounded_weight *chain, const layer_problem *p, region *scratch,
                             region *memory) {
    const edge *weight = weight_edge(p->layer);
    size_t count = p->layer->weights->info.count;
    float *importance = region_alloc(scratch, count + p->w.weights.columns, sizeof *importance);
    scale_search search = {&weight->shape, dense_values(weight, scratch), importance, true,
                           p->kernels->threads};
    if (!importance || !search.values)
        return TN_ERROR_MEMORY;
    spread_importance(importance, p, importance + count);
    for (rounded_weight *r = chain; r; r = r->next)
        if (!r->quantizer.scale)
            TRY(search_scales(&r->quantizer, &search, memory));
    return TN_OK;
}

static tn_status solve(rounded_weight *chain, layer_problem *p, const moments *input,
                       region *memory) {
    region scratch = {0};
    tn_status status = find_scales(chain, p, &scratch, memory);
    region_release(&scratch);
    return status == TN_OK ? round_matrix(chain, p, input) : status;
}

/* What another rank solves needs room for its scales too. */
static tn_status make_room(rounded_weight *chain, bool is_own, region *memory) {
    for (rounded_weight *r = chain; r; r = r->next) {
        tn_quantizer *q = &r->quantizer;
        size_t outputs = (size_t)r->layer->outputs;
        r->codes = region_alloc(memory, r->layer->weights->info.count, 1);
        r->shifts = region_alloc(memory, 2 * outputs, sizeof *r->shifts);
        if (!r->codes || !r->shifts)
            return TN_ERROR_MEMORY;
        r->losses = r->shifts + outputs;
        if (!is_own && (!(q->scale = region_alloc(memory, q->channels, sizeof *q->scale)) ||
                        !(q->zero_point = region_alloc(memory, q->channels, sizeof(int32_t)))))
            return TN_ERROR_MEMORY;
    }
    return TN_OK;
}

static tn_status round_own(rounded_weight *const *chains, size_t count, statistics *measured,
                           const blas *kernels, region *memory) {
    const tn_context *context = statistics_map(measured)->model->context;
    for (size_t i = 0; i < count; i++) {
        const moments *input;
        TRY(statistics_covariance(&input, measured, chains[i]->layer));
        TRY(make_room(chains[i], is_own_turn(context, i), memory));
        weight_layer l = *chains[i]->layer;
        l.bias = can_shift(&l) ? l.bias : NULL;
        l.running_mean = NULL;
        layer_problem p = {0};
        tn_status status = TN_OK;
        if (is_own_turn(context, i)) {
            status = layer_problem_init(&p, &l, input, kernels);
            status = status == TN_OK ? solve(chains[i], &p, input, memory) : status;
        }
        layer_problem_release(&p);
        TRY(status);
        TRY(sampling_report(statistics_sampling(measured), context, i,
                            (double)(i + 1) / (double)count, p.work));
    }
    return TN_OK;
}

static tn_status share(const tn_context *context, int rank, const rounded_weight *r) {
    const tn_quantizer *q = &r->quantizer;
    size_t outputs = (size_t)r->layer->outputs;
    TRY(group_broadcast_from(context, rank, r->codes, r->layer->weights->info.count));
    TRY(group_broadcast_from(context, rank, r->shifts, 2 * outputs * sizeof *r->shifts));
    TRY(group_broadcast_from(context, rank, (void *)q->scale, q->channels * sizeof *q->scale));
    return group_broadcast_from(context, rank, (void *)q->zero_point,
                                q->channels * sizeof *q->zero_point);
}

tn_status round_weights(rounded_weight *const *chains, size_t count, statistics *measured,
                        region *memory) {
    const tn_context *context = statistics_map(measured)->model->context;
    blas kernels;
    tn_status status = blas_init(&kernels, context->threads);
    if (status == TN_OK)
        status = round_own(chains, count, measured, &kernels, memory);
    blas_release(&kernels);
    TRY(group_agree(context, TOPIC_SOLUTION, status));
    TRY(status);
    size_t ranks = (size_t)context->ranks.count;
    for (size_t i = 0; ranks > 1 && i < count; i++)
        for (const rounded_weight *r = chains[i]; r; r = r->next)
            TRY(share(context, (int)(i % ranks), r));
    return TN_OK;
}

tn_status rounded_weight_apply(const rounded_weight *r, tn_model *model) {
    const weight_layer *l = r->layer;
    const tn_quantizer *q = &r->quantizer;
    edge *e = graph_find_edge(model->graph, l->weights->info.name);
    TRY(model_set_quantizer(model, e, q));
    parameter *p = e->parameter;
    float *values = parameter_edit(p);
    channel_indexer channels = quantizer_channels(q, &e->shape);
    channels.positions = p->positions;
    channel_walk walk = {0, channels.run};
    int32_t lowest = quantizer_grid(q).lowest;
    for (size_t i = 0; i < p->info.survivors; i++)
        values[i] = decode(quantizer_encoding(q, channel_walk_next(&walk, &channels, i)),
                           lowest + r->codes[survivor_position(p, i)]);
    if (!can_shift(l))
        return TN_OK;
    float *bias = parameter_edit(store_find(&model->store, l->bias->info.name));
    for (int64_t i = 0; i < l->outputs; i++)
        bias[i] += r->shifts[i];
    return TN_OK;
}

static tn_status round_and_apply(const graph_map *map, statistics *measured, region *memory) {
    rounded_weight **chains = region_alloc(memory, map->layer_count, sizeof *chains);
    rounded_weight *all = region_alloc(memory, map->layer_count, sizeof *all);
    if (!chains || !all)
        return TN_ERROR_MEMORY;
    size_t count = 0;
    for (const weight_layer *l = map->layers; l < map->layers + map->layer_count; l++) {
        const tn_quantizer *q = quantizer_of(weight_edge(l));
        if (!q || !q->enabled || !layer_can_feed_back(l, q->bits) || !statistics_find(measured, l))
            continue;
        rounded_weight *r = chains[count] = &all[count];
        count++;
        *r = (rounded_weight){l, *q};
        r->quantizer.scale = NULL;
        r->quantizer.range = q->range == TN_RANGE_TRACKED ? TN_RANGE_FIXED : q->range;
    }
    TRY(round_weights(chains, count, measured, memory));
    for (size_t i = 0; i < count; i++)
        TRY(rounded_weight_apply(chains[i], map->model));
    return TN_OK;
}

tn_status round_layers(const graph_map *map, statistics *measured) {
    region memory = {0};
    tn_status status = round_and_apply(map, measured, &memory);
    region_release(&memory);
    return status;
}
