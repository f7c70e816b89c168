#include "compress/search/candidate.h"

#include <math.h>

#include <thinnet/quantize.h>

#include "compress/search/distiller.h"
#include "compress/search/integers.h"
#include "compress/search/trial.h"
#include "constrain/magnitude.h"
#include "solve/round.h"
#include "solve/round_form.h"
#include "solve/zeros.h"

typedef struct zeros {
    const menu *menu;
    name_map levels; /* Of the layers that lose weights, by their names. */
} zeros;

static bool loses_weights(const weight_layer *l, void *payload) {
    const zeros *z = payload;
    return name_map_get(&z->levels, l->weights->info.name) != NULL;
}

static tn_status solve(layer_problem *p, void *payload) {
    const zeros *z = payload;
    const weight_level *level = name_map_get(&z->levels, p->layer->weights->info.name);
    return solve_zeros(p, &(mask_pattern){TN_PRUNE_UNSTRUCTURED}, level->survivors,
                       sensitivity_of_layer(&z->menu->sensitivities, p->layer));
}

static tn_status prune_table(tn_model *model, const parameter *like, size_t survivors) {
    parameter *table = store_find(&model->store, like->info.name);
    return magnitude_prune(&model->store, &(selection){&table, 1},
                           1 - (double)survivors / (double)table->info.count, TN_PRUNE_PER_LAYER,
                           &(const parameter *){0});
}

static tn_status make_zeros(search *s, tn_model *model, const menu *m, const tn_model *original) {
    zeros z = {m};
    graph_map map;
    sampling from;
    tn_status status = map_open(&map, model, s->options.calibration);
    for (size_t i = 0; status == TN_OK && i < m->weight_count; i++) {
        const weight_levels *w = &m->weights[i];
        if (m->levels[i]->survivors < w->parameter->info.survivors)
            status = w->layer
                         ? name_map_put(&z.levels, w->parameter->info.name, (void *)m->levels[i])
                         : prune_table(model, w->parameter, m->levels[i]->survivors);
    }
    if (status == TN_OK)
        status = search_sampling(&from, s, model);
    if (status == TN_OK)
        status = solve_layers_in_sequence(&map, original, &from,
                                          &(layer_solver){loses_weights, solve, &z}, true);
    name_map_release(&z.levels);
    map_close(&map);
    return status;
}

static tn_status note_levels(candidate *c, const menu *m) {
    for (size_t i = 0; i < m->weight_count; i++) {
        const char *name = region_copy_text(&c->memory, m->weights[i].parameter->info.name);
        weight_level *level = region_copy(&c->memory, m->levels[i], 1, sizeof *level);
        TRY(name && level ? name_map_put(&c->levels, name, level) : TN_ERROR_MEMORY);
    }
    return TN_OK;
}

/* `original` is what the model was before it lost channels, or still is. */
static tn_status store_weights(candidate *c, search *s, const menu *m, const tn_model *original) {
    c->estimated_cost = m->cost;
    c->has_changed |= menu_makes_zeros(m);
    TRY(note_levels(c, m));
    if (!menu_makes_zeros(m))
        return TN_OK;
    statistics_make_room(m->measured);
    return make_zeros(s, c->model, m, original);
}

/* The channels that went had the least useful weights, so those that stay are weighed anew. */
static tn_status store_narrowed_weights(candidate *c, search *s, const menu *whole) {
    menu narrowed;
    statistics_make_room(whole->measured);
    tn_status status = menu_open(&narrowed, s, c->model, WEIGHTS_ONLY);
    if (status == TN_OK) {
        statistics_make_room(narrowed.measured);
        menu_choose_by_cost(&narrowed, whole->cost);
        status = store_weights(c, s, &narrowed, whole->model);
    }
    menu_close(&narrowed);
    return status;
}

tn_status candidate_init(candidate *c, search *s, menu *m) {
    bool narrows = menu_removes_channels(m);
    *c = (candidate){.has_changed = narrows, .estimated_cost = m->cost};
    TRY(tn_model_clone(&c->model, m->model));
    TRY(narrows ? channel_ranking_apply(m->channels, c->model, m->counts) : TN_OK);
    return narrows && menu_makes_zeros(m) ? store_narrowed_weights(c, s, m)
                                          : store_weights(c, s, m, m->model);
}

void candidate_release(candidate *c) {
    tn_model_free(c->model);
    name_map_release(&c->levels);
    region_release(&c->memory);
}

static tn_status hang_quantizers(const graph_map *map, const candidate *c) {
    for (size_t i = 0; i < map->edge_count; i++) {
        const edge *e = map->model->graph->edges.items[i];
        const weight_level *level = e->parameter ? name_map_get(&c->levels, e->name) : NULL;
        tn_quantizer form;
        if (level && level->bits != TN_STAY_FLOAT &&
            weight_form(&form, map, e, level->bits, level->in_blocks))
            TRY(weight_form_hang(map->model, e->name, &form));
    }
    return TN_OK;
}

/* `measured` is NULL to round to the nearest. */
static tn_status round_copy(tn_model **out, search *s, const candidate *c, const tn_model *folded,
                            statistics *measured) {
    graph_map map;
    TRY(tn_model_clone(out, folded));
    tn_status status = map_open(&map, *out, s->options.calibration);
    if (status == TN_OK)
        status = hang_quantizers(&map, c);
    if (status == TN_OK && measured)
        status = round_layers(&map, measured);
    map_close(&map);
    return status;
}

/* The menu's statistics serve while the model is the one that it measured. */
static tn_status round_model(tn_model **out, search *s, const candidate *c, const menu *m,
                             tn_model *folded) {
    if (s->lacks_classes || (!c->has_changed && m))
        return round_copy(out, s, c, folded, s->lacks_classes ? NULL : m->measured);
    sampling from;
    statistics *measured;
    TRY(search_sampling(&from, s, folded));
    TRY(statistics_new(&measured, folded, &from, COVARIANCES, NULL, NULL));
    tn_status status = round_copy(out, s, c, folded, measured);
    statistics_free(measured);
    return status;
}

static tn_status check_for_size(verdict *v, search *s, const candidate *c, const menu *m,
                                tn_model *folded, int64_t steps, double rate) {
    tn_model *rounded = NULL;
    tn_status status = round_model(&rounded, s, c, m, folded);
    if (status == TN_OK)
        status = distill(s, rounded, steps, rate);
    if (status == TN_OK)
        status = trial_make(v, s, rounded);
    tn_model_free(rounded);
    return status;
}

/* Integers are tried only where the float model leaves room for about half of what they cost the
 * original. */
static tn_status check_for_speed(verdict *v, search *s, tn_model *folded) {
    TRY(trial_make(v, s, folded));
    if (!s->now.uses_integers)
        return TN_OK;
    if (v->bound + s->now.integer_bound / 2 <= s->options.max_drop)
        return try_integers(v, s, folded);
    *v = (verdict){v->bound + s->now.integer_bound, NAN};
    return TN_OK;
}

tn_status candidate_check(double *bound, search *s, const candidate *c, const menu *m,
                          int64_t steps, double rate) {
    tn_model *folded;
    verdict v;
    if (m && c->has_changed)
        statistics_make_room(m->measured);
    TRY(tn_model_clone(&folded, c->model));
    tn_status status = tn_model_fold_batch_norm(folded);
    if (status == TN_OK)
        status = s->options.goal == TN_GOAL_SPEED
                     ? check_for_speed(&v, s, folded)
                     : check_for_size(&v, s, c, m, folded, steps, rate);
    tn_model_free(folded);
    TRY(status);
    *bound = v.bound;
    s->now.cost_offset = isnan(v.cost) ? s->now.cost_offset : v.cost - c->estimated_cost;
    return TN_OK;
}
