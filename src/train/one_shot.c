#include "train/one_shot.h"

#include "base/memory.h"
#include "constrain/magnitude.h"
#include "solve/sensitivity.h"
#include "solve/zeros.h"

/* Of the progress. */
static const double MEASURING_SHARE = 0.1, SENSITIVITY_SHARE = 0.1;

typedef struct share {
    const weight_layer *layer; /* NULL where magnitudes decide. */
    double sparsity;
    size_t survivors;
    saliency_histogram *saliencies; /* Under the global threshold. */
} share;

typedef struct one_shot {
    pruner *pruner;
    const sampling *from;
    double done, stage; /* Before this stage, and in it. */
    graph_map map;
    share *shares; /* One for each chosen tensor. */
    name_map by_name;
    statistics *measured;
    sensitivity sensitivities;
    tn_model *original;
} one_shot;

static tn_status report(double done, double work, void *payload) {
    const one_shot *s = payload;
    return sampling_report(s->from, s->map.model->context,
                           (size_t)s->map.model->context->ranks.count - 1,
                           s->done + s->stage * done, work);
}

static void begin_stage(one_shot *s, double part) {
    s->done += s->stage;
    s->stage = part;
}

static share *share_of(const one_shot *s, const weight_layer *l) {
    return name_map_get(&s->by_name, l->weights->info.name);
}

static bool is_chosen(const weight_layer *l, void *payload) {
    const share *own = share_of(payload, l);
    return own && own->layer;
}

static bool has_work(const weight_layer *l, void *payload) {
    const one_shot *s = payload;
    return is_chosen(l, payload) && (share_of(s, l)->survivors < l->weights->info.survivors ||
                                     s->pruner->chosen.pattern.kind != TN_PRUNE_UNSTRUCTURED);
}

static tn_status list_shares(one_shot *s, double due) {
    const pruner *p = s->pruner;
    if (!(s->shares = region_alloc(&s->map.memory, p->chosen.count, sizeof *s->shares)))
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < p->chosen.count; i++) {
        const parameter *weights = p->chosen.items[i];
        double sparsity = schedule_share(p->targets[i], due, p->options.sparsity);
        s->shares[i] = (share){NULL, sparsity,
                               MAX(survivors_allowed(weights->info.count, sparsity),
                                   least_survivors(weights, sparsity))};
        TRY(name_map_put(&s->by_name, weights->info.name, &s->shares[i]));
    }
    for (const weight_layer *l = s->map.layers; l < s->map.layers + s->map.layer_count; l++) {
        share *own = share_of(s, l);
        if (own && own->sparsity > 0 && layer_can_refit(l))
            own->layer = l;
    }
    return TN_OK;
}

/* Takes weights from the pooled layers, least salient first, until `excess` of them are gone. */
static void take_least_salient(one_shot *s, size_t excess) {
    for (size_t bin = 0; bin < SALIENCY_BINS && excess; bin++)
        for (share *own = s->shares; own < s->shares + s->pruner->pooled; own++) {
            if (!own->layer)
                continue;
            size_t spare = own->survivors - least_survivors(own->layer->weights, own->sparsity);
            size_t taken = MIN(MIN(own->saliencies->counts[bin], spare), excess);
            own->survivors -= taken;
            excess -= taken;
        }
}

static tn_status share_by_one_threshold(one_shot *s) {
    size_t elements = 0, survivors = 0;
    for (share *own = s->shares; own < s->shares + s->pruner->pooled; own++) {
        const weight_layer *l = own->layer;
        if (!l)
            continue;
        if (!(own->saliencies = region_alloc(&s->map.memory, 1, sizeof *own->saliencies)))
            return TN_ERROR_MEMORY;
        TRY(saliency_add_layer(own->saliencies, l, statistics_find(s->measured, l),
                               sensitivity_of_layer(&s->sensitivities, l)));
        own->saliencies->counts[0] -= l->weights->info.count - l->weights->info.survivors;
        elements += l->weights->info.count;
        survivors += own->survivors = l->weights->info.survivors;
    }
    size_t allowed = survivors_allowed(elements, s->shares[0].sparsity);
    take_least_salient(s, survivors - MIN(allowed, survivors));
    return TN_OK;
}

static tn_status solve(layer_problem *p, void *payload) {
    const one_shot *s = payload;
    return solve_zeros(p, &s->pruner->chosen.pattern, share_of(s, p->layer)->survivors,
                       sensitivity_of_layer(&s->sensitivities, p->layer));
}

static tn_status prune_the_rest(const one_shot *s) {
    for (size_t i = 0; i < s->pruner->chosen.count; i++) {
        selection one = selection_part(&s->pruner->chosen, i, 1);
        if (!s->shares[i].layer)
            TRY(magnitude_prune(&s->map.model->store, &one, s->shares[i].sparsity,
                                TN_PRUNE_PER_LAYER, &(const parameter *){0}));
    }
    return TN_OK;
}

static tn_status run(one_shot *s, double due) {
    const pruner *p = s->pruner;
    sampling from = {s->from->loader, s->from->samples, s->from->seed, report, s};
    TRY(map_open(&s->map, p->model, from.loader));
    TRY(list_shares(s, due));
    begin_stage(s, MEASURING_SHARE);
    TRY(statistics_new(&s->measured, p->model, &from, VARIANCES, is_chosen, s));
    begin_stage(s, SENSITIVITY_SHARE);
    TRY(sensitivity_measure(&s->sensitivities, s->measured, NULL));
    if (p->pooled && p->chosen.pattern.kind != TN_PRUNE_N_OF_M)
        TRY(share_by_one_threshold(s));
    TRY(tn_model_clone(&s->original, p->model));
    TRY(prune_the_rest(s));
    begin_stage(s, 1 - MEASURING_SHARE - SENSITIVITY_SHARE);
    return solve_layers_in_sequence(&s->map, s->original, &from,
                                    &(layer_solver){has_work, solve, s}, true);
}

tn_status prune_one_shot(pruner *p, double due) {
    one_shot s = {p, &p->samples};
    tn_status status = run(&s, due);
    tn_model_free(s.original);
    sensitivity_release(&s.sensitivities);
    statistics_free(s.measured);
    name_map_release(&s.by_name);
    map_close(&s.map);
    return status;
}
