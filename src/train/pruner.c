#include "train/pruner.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/callback.h"
#include "base/memory.h"
#include "constrain/magnitude.h"
#include "model/computed.h"
#include "model/weight_layout.h"
#include "train/one_shot.h"

static tn_status refuse_empty_selection(const tn_model *model, const tn_prune_options *options) {
    for (size_t i = 0; i < model->store.count; i++) {
        const parameter *p = model->store.items[i];
        if (parameter_is_prunable(p) && p->info.count)
            return FAIL(TN_ERROR_MISMATCH,
                        "%s: nothing to prune, as every weight is left dense (\"%s\": %s); "
                        "include them with a pattern such as '*'",
                        model->label, p->info.name, selection_dense_reason(p, options));
    }
    return FAIL(TN_ERROR_MISMATCH, "%s: nothing to prune, as it has no float weights",
                model->label);
}

static bool removes_channels(const pruner *p) {
    return p->options.pattern == TN_PRUNE_CHANNELS;
}

/* Moves the tensors that share the global threshold to the front, in their order. */
static double assign_targets(pruner *p) {
    const tn_prune_options *o = &p->options;
    parameter **items = p->chosen.items;
    double highest = 0;
    for (size_t i = 0; i < p->chosen.count; i++) {
        parameter *item = items[i];
        best_matches v = {0};
        best_matches_add(&v, item, o);
        size_t place = !v.target && o->scope == TN_PRUNE_GLOBAL ? p->pooled++ : i;
        memmove(items + place + 1, items + place, (i - place) * sizeof *items);
        memmove(p->targets + place + 1, p->targets + place, (i - place) * sizeof *p->targets);
        items[place] = item;
        p->targets[place] = v.target ? v.target->sparsity : o->sparsity;
        highest = fmax(highest, p->targets[place]);
    }
    return highest;
}

static tn_status select_weights(pruner *p, const mask_pattern *tiles) {
    TRY(selection_make(&p->chosen, &p->model->store, &p->options));
    if (!p->chosen.count)
        return refuse_empty_selection(p->model, &p->options);
    p->targets = mem_alloc(p->chosen.count, sizeof *p->targets);
    if (!p->targets)
        return TN_ERROR_MEMORY;
    p->options.sparsity = assign_targets(p);
    p->chosen.pattern = *tiles;
    return TN_OK;
}

static tn_status lay_out(pruner *p) {
    bool needs_none = p->chosen.pattern.kind == TN_PRUNE_UNSTRUCTURED || p->chosen.layouts;
    return needs_none ? TN_OK : selection_lay_out(&p->chosen, p->model);
}

static tn_status select_with_embeddings(pruner *p, const mask_pattern *tiles) {
    const store *s = &p->model->store;
    bool lacks_some = false;
    for (size_t i = 0; i < s->count; i++)
        lacks_some |= selection_lacks_embedding(s->items[i], &p->options);
    if (!lacks_some)
        return TN_OK;
    p->other = mem_alloc(1, sizeof *p->other);
    if (!p->other)
        return TN_ERROR_MEMORY;
    *p->other = (pruner){.model = p->model, .options = p->options};
    p->other->options.embeddings = true;
    return select_weights(p->other, tiles);
}

static tn_status select_tensors(pruner *p, const mask_pattern *tiles) {
    TRY(selection_check(&p->model->store, &p->options));
    TRY(select_with_embeddings(p, tiles));
    TRY(select_weights(p, tiles));
    return lay_out(p);
}

static void take_selection(pruner *p, const pruner *from) {
    p->chosen = from->chosen;
    p->channels = from->channels;
    p->targets = from->targets;
    p->pooled = from->pooled;
    p->options.sparsity = from->options.sparsity;
    p->options.embeddings = from->options.embeddings;
    p->applied = 0;
}

tn_status pruner_toggle_selection(pruner *p) {
    if (removes_channels(p) && channel_pruner_sparsity(&p->channels) > 0)
        return FAIL(TN_ERROR_MISMATCH,
                    "the checkpoint has channels that are gone here: load the model again");
    TRY(removes_channels(p) ? TN_OK : lay_out(p->other));
    pruner before = *p;
    take_selection(p, p->other);
    take_selection(p->other, &before);
    return TN_OK;
}

static const char FOLD_FIRST[] = "computed in the graph, until tn_model_fold_weights() folds it";
static const char NEVER_FOLDED[] =
    "computed in the graph from shared, smaller or quantized tensors";

/* Folding is an edit, which would end the caller's trainer. */
static tn_status warn_of_unfolded(const tn_model *model) {
    computed_weights all;
    tn_status status = computed_weights_find(&all, model);
    const computed_weight *first = NULL;
    for (size_t i = 0; !first && i < all.count; i++)
        if (all.items[i].folds && computed_weight_is_hidden(&all.items[i]))
            first = &all.items[i];
    if (first)
        context_log(model->context, TN_LOG_WARNING,
                    "%s computes weights from parameters such as \"%s\", and those stay dense; to "
                    "prune them, call fold_weights on the model before making its trainer",
                    model->label, first->source->name);
    region_release(&all.memory);
    return status;
}

static tn_status select_without_heads(pruner *p) {
    bool has_heads = false;
    for (size_t i = 0; i < p->channels.map.group_count; i++)
        has_heads |= p->channels.map.groups[i].is_heads;
    if (!has_heads)
        return TN_OK;
    if (!(p->other = mem_alloc(1, sizeof *p->other)))
        return TN_ERROR_MEMORY;
    *p->other = (pruner){.model = p->model, .options = p->options};
    tn_status status = channel_pruner_init(&p->other->channels, p->model, &p->options, PIN_HEADS);
    p->other->options.sparsity = p->other->channels.highest;
    if (status == TN_OK || status == TN_ERROR_MEMORY)
        return status;
    /* A target names heads, so no stored run can have had these options. */
    pruner_release(p->other);
    mem_free(p->other);
    p->other = NULL;
    return TN_OK;
}

static tn_status select_channels(pruner *p) {
    TRY(channel_pruner_init(&p->channels, p->model, &p->options, FOLLOW_HEADS));
    TRY(select_without_heads(p));
    p->options.sparsity = p->channels.highest;
    return channel_pruner_require_work(&p->channels);
}

static tn_status set_up(pruner *p, const tn_prune_options *given) {
    tn_prune_options *o = &p->options;
    mask_pattern tiles;
    TRY(prune_options_read(o, given));
    TRY(pattern_read(&tiles, o));
    o->scope = o->scope == TN_PRUNE_SCOPE_AUTO ? TN_PRUNE_PER_LAYER : o->scope;
    p->samples.loader = o->calibration;
    if (tiles.kind == TN_PRUNE_N_OF_M)
        o->sparsity = (double)(o->m - o->n) / o->m;
    /* The initial sparsity is held against the highest target, once that is known. */
    tn_prune_options from_zero = *o;
    from_zero.initial_sparsity = 0;
    TRY(schedule_check(&from_zero));
    TRY(warn_of_unfolded(p->model));
    TRY(removes_channels(p) ? select_channels(p) : select_tensors(p, &tiles));
    o->include = o->exclude = NULL;
    o->targets = NULL;
    o->input_shape = NULL;
    o->include_count = o->exclude_count = o->target_count = 0;
    return schedule_check(o);
}

tn_status pruner_init(pruner *p, tn_model *model, const tn_prune_options *options) {
    *p = (pruner){.model = model, .due_step = -1};
    tn_status status = set_up(p, options);
    if (status != TN_OK)
        pruner_release(p);
    return status;
}

void pruner_release(pruner *p) {
    if (p->other)
        pruner_release(p->other);
    mem_free(p->other);
    selection_release(&p->chosen);
    mem_free(p->targets);
    channel_pruner_release(&p->channels);
    *p = (pruner){0};
}

/* The tensors from `first` on that have one threshold. */
static selection part_at(const pruner *p, size_t first) {
    return selection_part(&p->chosen, first, first < p->pooled ? p->pooled : 1);
}

static uint64_t masks_version(const pruner *p) {
    uint64_t version = 0;
    for (size_t i = 0; i < p->chosen.count; i++)
        version += p->chosen.items[i]->mask_version;
    return version;
}

static double pattern_reached(const pruner *p) {
    return p->applied_version == masks_version(p) ? p->applied : 0;
}

bool pruner_is_short(const pruner *p) {
    if (removes_channels(p))
        return channel_pruner_is_short(&p->channels, p->options.sparsity);
    if (p->chosen.layouts)
        return pattern_reached(p) < p->options.sparsity;
    for (size_t i = 0; i < p->chosen.count; i += part_at(p, i).count) {
        selection part = part_at(p, i);
        if (!magnitude_is_pruned(&part, p->targets[i]))
            return true;
    }
    return false;
}

double pruner_sparsity(const pruner *p) {
    return removes_channels(p) ? channel_pruner_sparsity(&p->channels)
                               : selection_sparsity(&p->chosen);
}

/* The schedule has work as soon as it passes the part that lags most. */
static double sparsity_reached(const pruner *p) {
    if (removes_channels(p) || p->chosen.layouts)
        return pattern_reached(p);
    double reached = p->options.sparsity;
    for (size_t i = 0; i < p->chosen.count; i += part_at(p, i).count) {
        selection part = part_at(p, i);
        if (p->targets[i] > 0)
            reached =
                fmin(reached, selection_sparsity(&part) * (p->options.sparsity / p->targets[i]));
    }
    return reached;
}

tn_status pruner_fit(pruner *p, int64_t now, int64_t run_end) {
    if (!p->model || (p->fitted && !pruner_is_short(p)))
        return TN_OK;
    if (schedule_needs_length(&p->options)) {
        if (run_end < 0)
            return TN_OK;
    } else if (p->options.begin_step < 0) {
        p->options.begin_step = now; /* A later run must not move it. */
    }
    TRY(schedule_fit(&p->schedule, &p->options, now, run_end, sparsity_reached(p)));
    p->fitted = true;
    p->due_step = -1;
    return TN_OK;
}

static tn_status find_due(pruner *p, int64_t step) {
    double due = schedule_polynomial(&p->schedule, step);
    if (p->options.schedule_function && step < p->schedule.end) {
        TRY(callback_result(p->options.schedule_function(step, &due, p->options.schedule_payload),
                            "the sparsity schedule"));
        if (!(due >= 0 && due <= p->options.sparsity))
            return FAIL(TN_ERROR_ARGUMENT,
                        "the sparsity schedule gave %g for step %" PRId64
                        ", which is not between 0 and the final sparsity %g",
                        due, step, p->options.sparsity);
    }
    p->due = due;
    p->due_step = step;
    return TN_OK;
}

static tn_status prune_part(pruner *p, size_t first, double due) {
    selection part = part_at(p, first);
    const parameter *starved;
    TRY(magnitude_prune(&p->model->store, &part,
                        schedule_share(p->targets[first], due, p->options.sparsity),
                        TN_PRUNE_GLOBAL, &starved));
    if (starved && !p->told_of_starving)
        context_log(p->model->context, TN_LOG_NOTE,
                    "one threshold would leave almost nothing of \"%s\", so global pruning "
                    "measures each weight against the norm of its own tensor",
                    starved->info.name);
    p->told_of_starving |= starved != NULL;
    if (part.pattern.kind == TN_PRUNE_BLOCKS && due == p->options.sparsity &&
        !magnitude_is_pruned(&part, p->targets[first]) && !p->told_of_shortfall) {
        p->told_of_shortfall = true;
        context_log(p->model->context, TN_LOG_NOTE,
                    "layers with too few blocks of %zux%zu, such as \"%s\", stay below the "
                    "sparsity, as nothing would be left of them; smaller blocks would reach it",
                    part.pattern.outputs, part.pattern.inputs, part.items[0]->info.name);
    }
    return TN_OK;
}

static tn_status prune_to(pruner *p, double due) {
    if (p->chosen.layouts && pattern_reached(p) >= due)
        return TN_OK;
    if (removes_channels(p))
        TRY(channel_pruner_remove(&p->channels, due));
    for (size_t i = 0; i < p->chosen.count; i += part_at(p, i).count)
        TRY(prune_part(p, i, due));
    p->applied = due;
    p->applied_version = masks_version(p);
    return TN_OK;
}

tn_status pruner_solve(pruner *p, double due) {
    if (!p->samples.loader || sparsity_reached(p) >= due)
        return prune_to(p, due);
    TRY(removes_channels(p) ? channel_pruner_solve(&p->channels, due, &p->samples)
                            : prune_one_shot(p, due));
    p->applied = due;
    p->applied_version = masks_version(p);
    return TN_OK;
}

tn_status pruner_advance(pruner *p, int64_t step) {
    if (!p->model)
        return TN_OK;
    if (!p->fitted)
        return FAIL(TN_ERROR_ARGUMENT,
                    "the pruning schedule fits itself to the run, whose length is unknown: set "
                    "`steps` in tn_trainer_options, call tn_trainer_set_run(), or give `end_step`");
    int64_t last = schedule_last_step(&p->schedule, step);
    if (last < 0)
        return TN_OK;
    if (last != p->due_step)
        TRY(find_due(p, last));
    return step == p->schedule.begin ? pruner_solve(p, p->due) : prune_to(p, p->due);
}

tn_status prune_at_once(tn_model *model, const tn_prune_options *options, const sampling *from) {
    tn_prune_options own;
    TRY(prune_options_read(&own, options));
    if (own.scope == TN_PRUNE_SCOPE_AUTO && own.calibration &&
        (own.pattern == TN_PRUNE_UNSTRUCTURED || own.pattern == TN_PRUNE_BLOCKS))
        own.scope = TN_PRUNE_GLOBAL;
    pruner once;
    TRY(pruner_init(&once, model, &own));
    once.samples = from ? *from : once.samples;
    tn_status status = pruner_solve(&once, once.options.sparsity);
    pruner_release(&once);
    if (status == TN_OK)
        model->unmet_sparsity = 0;
    return status;
}

tn_status tn_model_prune(tn_model *model, const tn_prune_options *options) {
    REQUIRE_ARGUMENT(model);
    return prune_at_once(model, options, NULL);
}

typedef struct owned_selection {
    tn_selection public;
    region memory;
} owned_selection;

float pruning_threshold(const parameter *p) {
    float least = INFINITY;
    for (size_t i = 0; i < p->info.survivors; i++)
        if (p->values[i] != 0 && fabsf(p->values[i]) < least)
            least = fabsf(p->values[i]);
    return isinf(least) ? 0 : least;
}

static const tn_finding *new_finding(region *memory, const char *name, const char *reason) {
    tn_finding finding = {region_copy_text(memory, name), region_copy_text(memory, reason)};
    return finding.name && finding.reason ? region_copy(memory, &finding, 1, sizeof finding) : NULL;
}

static tn_status list_weights(tn_selection *list, region *memory, const store *s,
                              const computed_weights *computed, const tn_prune_options *options) {
    const tn_selected_tensor **tensors = region_alloc(memory, s->count, sizeof *tensors);
    const tn_finding **left_dense =
        region_alloc(memory, s->count + computed->count, sizeof *left_dense);
    if (!tensors || !left_dense)
        return TN_ERROR_MEMORY;
    *list = (tn_selection){.tensors = tensors, .left_dense = left_dense};
    size_t zeros = 0, elements = 0;
    for (size_t i = 0; i < s->count; i++) {
        const parameter *p = s->items[i];
        if (!parameter_is_prunable(p))
            continue;
        const char *name = region_copy_text(memory, p->info.name);
        const char *reason = selection_dense_reason(p, options);
        const void *entry;
        if (reason) {
            entry = left_dense[list->left_dense_count++] =
                new_finding(memory, p->info.name, reason);
        } else {
            tn_selected_tensor tensor = {name, p->info.count, parameter_zeros(p),
                                         pruning_threshold(p)};
            zeros += tensor.zeros;
            elements += tensor.count;
            entry = tensors[list->tensor_count++] = region_copy(memory, &tensor, 1, sizeof tensor);
        }
        if (!name || !entry)
            return TN_ERROR_MEMORY;
    }
    for (size_t i = 0; i < computed->count; i++) {
        const computed_weight *w = &computed->items[i];
        if (!computed_weight_is_hidden(w))
            continue;
        const tn_finding *entry = left_dense[list->left_dense_count++] =
            new_finding(memory, w->source->name, w->folds ? FOLD_FIRST : NEVER_FOLDED);
        if (!entry)
            return TN_ERROR_MEMORY;
    }
    list->sparsity = elements ? (double)zeros / (double)elements : 0;
    return TN_OK;
}

tn_status tn_selection_new(tn_selection **out, const tn_model *model,
                           const tn_prune_options *options) {
    REQUIRE_ARGUMENT(out);
    REQUIRE_ARGUMENT(model);
    *out = NULL;
    tn_prune_options full;
    TRY(prune_options_read(&full, options));
    TRY(selection_check(&model->store, &full));
    owned_selection *owned = mem_alloc(1, sizeof *owned);
    if (!owned)
        return TN_ERROR_MEMORY;
    computed_weights computed;
    tn_status status = computed_weights_find(&computed, model);
    if (status == TN_OK)
        status = list_weights(&owned->public, &owned->memory, &model->store, &computed, &full);
    region_release(&computed.memory);
    if (status == TN_OK)
        *out = &owned->public;
    else
        tn_selection_free(&owned->public);
    return status;
}

void tn_selection_free(tn_selection *list) {
    if (!list)
        return;
    owned_selection *owned = (owned_selection *)list;
    region_release(&owned->memory);
    mem_free(owned);
}
