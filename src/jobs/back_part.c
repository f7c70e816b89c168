#include "jobs/back_part.h"

#include "base/memory.h"
#include "compress/quantize/site.h"
#include "constrain/selection.h"
#include "jobs/passing.h"
#include "model/cluster.h"
#include "solve/round_form.h"
#include "solve/round_scales.h"

static tn_status note_change(tn_job *job, const parameter *weight, const char *how) {
    passing *p = job->passing;
    if (!p->changed)
        p->changed = region_alloc(&job->memory, p->parts.back->store.count, sizeof *p->changed);
    tn_finding change = {weight->info.name, region_copy_text(&job->memory, how)};
    const tn_finding *kept = region_copy(&job->memory, &change, 1, sizeof change);
    if (!p->changed || !change.reason || !kept)
        return TN_ERROR_MEMORY;
    p->changed[p->changed_count++] = kept;
    return TN_OK;
}

/* Quantizing */

/* As much of a map as needs no run: the initializers' shapes are all that it knows. */
static tn_status map_without_shapes(graph_map *map, tn_model *model) {
    const edge_list *edges = &model->graph->edges;
    *map = (graph_map){model, .edge_count = edges->count, .usage = graph_usage(model->graph)};
    map->tensors = region_alloc(&map->memory, edges->count, sizeof *map->tensors);
    if (!map->usage || !map->tensors)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < edges->count; i++) {
        const edge *e = edges->items[i];
        map->tensors[i] = (tn_tensor){map->usage[i].origin->dtype,
                                      .shape = edge_is_initializer(e) ? e->shape : (tn_shape){-1}};
    }
    return TN_OK;
}

static tn_status quantize_weight(tn_job *job, const graph_map *map, edge *weight,
                                 const tn_quantize_options *options) {
    const parameter *p = weight->parameter;
    node *layer = (node *)map->usage[weight->index].consumer;
    if (!p || !layer || !parameter_is_prunable(p) || weight->quantizer)
        return TN_OK;
    int bits = bits_of_node(map, options, layer).weight_bits;
    if (!bits)
        bits = p->info.fixed_reason ? TN_STAY_FLOAT : MAX(options->weight_bits, BYTE);
    tn_quantizer form;
    if (bits == TN_STAY_FLOAT || !weight_form(&form, map, weight, bits, true))
        return TN_OK;
    TRY(parameter_require_finite(map->model, p));
    TRY(hang_with_searched_scales(map->model, weight, &form, bits < BYTE));
    return note_change(job, p, phrase_format("%d-bit weights", bits).text);
}

static bool overrides_any(const graph_map *map, const tn_layer_bits *override) {
    tn_quantize_options alone = {.overrides = override, .override_count = 1};
    return check_overrides(map, &alone) == TN_OK;
}

static tn_status keep_front_overrides(tn_job *job, const graph_map *front, const graph_map *back,
                                      tn_quantize_options *o) {
    tn_layer_bits *kept = region_alloc(&job->memory, o->override_count, sizeof *kept);
    if (!kept)
        return TN_ERROR_MEMORY;
    size_t count = 0;
    for (size_t i = 0; i < o->override_count; i++)
        if (!overrides_any(back, &o->overrides[i]) || overrides_any(front, &o->overrides[i]))
            kept[count++] = o->overrides[i];
    o->overrides = kept;
    o->override_count = count;
    return check_overrides(front, o);
}

static tn_status quantize_back(tn_job *job, graph_map *front, graph_map *back,
                               tn_quantize_options *options) {
    TRY(map_without_shapes(front, job->model));
    TRY(map_without_shapes(back, job->passing->parts.back));
    for (size_t i = 0; i < back->edge_count; i++)
        TRY(quantize_weight(job, back, back->model->graph->edges.items[i], options));
    return keep_front_overrides(job, front, back, options);
}

tn_status quantize_back_part(tn_job *job, tn_quantize_options *options) {
    if (!job->passing || (options && options->load_encodings))
        return TN_OK;
    graph_map front = {0}, back = {0};
    tn_status status =
        quantize_back(job, &front, &back, options ? options : &(tn_quantize_options){0});
    map_close(&front);
    map_close(&back);
    return status;
}

/* Pruning and clustering */

static bool part_takes(const tn_job *job, bool is_back, const char *glob, const char *list) {
    const model_parts *parts = &job->passing->parts;
    bool back_matches = selection_check_glob(&parts->back->store, glob, list) == TN_OK;
    if (is_back)
        return back_matches;
    return !back_matches || selection_check_glob(&parts->front->store, glob, list) == TN_OK;
}

static tn_status keep_globs(tn_job *job, bool is_back, const char *const **globs, size_t *count,
                            const char *list) {
    const char **kept = region_alloc(&job->memory, *count, sizeof *kept);
    if (!kept)
        return TN_ERROR_MEMORY;
    size_t given = *count;
    *count = 0;
    for (size_t i = 0; i < given; i++)
        if (part_takes(job, is_back, (*globs)[i], list))
            kept[(*count)++] = (*globs)[i];
    *globs = kept;
    return TN_OK;
}

static tn_status keep_patterns(tn_job *job, bool is_back, tn_prune_options *o) {
    tn_prune_target *kept = region_alloc(&job->memory, o->target_count, sizeof *kept);
    if (!kept)
        return TN_ERROR_MEMORY;
    size_t count = 0;
    for (size_t i = 0; i < o->target_count; i++)
        if (part_takes(job, is_back, o->targets[i].glob, "target"))
            kept[count++] = o->targets[i];
    o->targets = kept;
    o->target_count = count;
    TRY(keep_globs(job, is_back, &o->include, &o->include_count, "include"));
    return keep_globs(job, is_back, &o->exclude, &o->exclude_count, "exclude");
}

static tn_status share_patterns(tn_job *job, tn_prune_options *front, tn_prune_options *back) {
    TRY(selection_check(&job->passing->whole->store, front));
    *back = *front;
    TRY(keep_patterns(job, false, front));
    return keep_patterns(job, true, back);
}

static bool is_pruned_by(const parameter *p, const tn_prune_options *options) {
    return parameter_is_prunable(p) && p->info.count && !selection_dense_reason(p, options);
}

typedef bool weight_test(const parameter *p, const tn_prune_options *patterns);

static bool selects_any(const tn_model *model, weight_test *selects, const tn_prune_options *o) {
    for (size_t i = 0; i < model->store.count; i++)
        if (selects(model->store.items[i], o))
            return true;
    return false;
}

static tn_status note_changes(tn_job *job, weight_test *selects, const tn_prune_options *patterns,
                              const char *how) {
    const store *s = &job->passing->parts.back->store;
    for (size_t i = 0; i < s->count; i++)
        TRY(selects(s->items[i], patterns) ? note_change(job, s->items[i], how) : TN_OK);
    JOB_WARN(job,
             "%s after \"%s\" cannot be tuned or measured, and may lose much: check the result, or "
             "--exclude them",
             as_count_of(job->passing->changed_count, "weight tensor").text,
             job->passing->parts.starts[0]->name);
    return TN_OK;
}

tn_status prune_back_part(tn_job *job, tn_prune_options *options) {
    passing *p = job->passing;
    if (!p)
        return TN_OK;
    tn_prune_options own;
    TRY(share_patterns(job, options, &own));
    if (options->pattern == TN_PRUNE_CHANNELS && p->is_front_idle)
        return FAIL(TN_ERROR_UNSUPPORTED,
                    "%s: no channel can go, as all its layers come after \"%s\" (%s)", job->name,
                    p->parts.starts[0]->name, p->parts.starts[0]->reason);
    if (options->pattern == TN_PRUNE_CHANNELS || !selects_any(p->parts.back, is_pruned_by, &own))
        return TN_OK;
    p->is_front_idle |= !selects_any(p->parts.front, is_pruned_by, options);
    own.calibration = NULL;
    TRY(tn_model_prune(p->parts.back, &own));
    return note_changes(job, is_pruned_by, &own, "pruned by magnitude");
}

static void take_patterns(tn_cluster_options *o, const tn_prune_options *patterns) {
    o->include = patterns->include;
    o->include_count = patterns->include_count;
    o->exclude = patterns->exclude;
    o->exclude_count = patterns->exclude_count;
}

tn_status cluster_back_part(tn_job *job, tn_cluster_options *options) {
    passing *p = job->passing;
    if (!p)
        return TN_OK;
    tn_prune_options front = cluster_patterns(options), back;
    TRY(share_patterns(job, &front, &back));
    tn_cluster_options own = *options;
    take_patterns(options, &front);
    take_patterns(&own, &back);
    if (!selects_any(p->parts.back, cluster_selects, &back))
        return TN_OK;
    p->is_front_idle |= !selects_any(p->parts.front, cluster_selects, &front);
    TRY(tn_model_cluster(p->parts.back, &own));
    return own.clusters ? note_changes(job, cluster_selects, &back, "clustered") : TN_OK;
}
