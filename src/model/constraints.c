#include "model/constraints.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include <thinnet/cluster.h>

#include "base/memory.h"
#include "base/random.h"
#include "model/classify.h"
#include "model/fixed.h"
#include "model/quantizers.h"
#include "onnx/metadata.h"

enum {
    FORMAT_VERSION = 1,
    PRUNED_ABOVE_PERCENT = 5,
    ZERO_SAMPLES = 1024
};

/* One that was thawed may have trained, so the next reader judges it by its values. */
static bool stays_fixed(const parameter *p) {
    return p->info.fixed_reason && p->info.frozen;
}

/* Spares a dense weight a pass over all its values. The chance that the samples miss every zero of
 * one that counts as pruned is below 1e-22. */
static bool may_have_many_zeros(const parameter *p) {
    if (p->positions || p->info.count <= ZERO_SAMPLES)
        return true;
    for (size_t i = 0; i < ZERO_SAMPLES; i++)
        if (p->values[random_below(0, i, p->info.count)] == 0)
            return true;
    return false;
}

static bool looks_pruned(const tn_model *model, const parameter *p) {
    if (p->info.kind != TN_PARAMETER_WEIGHT || stays_fixed(p) || !may_have_many_zeros(p))
        return false;
    size_t zeros = parameter_zeros(p);
    return zeros * 100 > p->info.count * PRUNED_ABOVE_PERCENT && zeros < p->info.count &&
           !zeros_come_from_rounding(model, p);
}

/* Zeros in the weights that pruning leaves alone count only if there are zeros elsewhere too. */
static bool model_looks_pruned(const tn_model *model) {
    const store *s = &model->store;
    for (size_t i = 0; i < s->count; i++)
        if (!s->items[i]->info.dense_reason && looks_pruned(model, s->items[i]))
            return true;
    return false;
}

tn_status mask_zeros(store *s, parameter *p, bool minus_zero_survives) {
    uint32_t *positions = mem_alloc_aligned(p->info.count, sizeof *positions);
    if (!positions)
        return TN_ERROR_MEMORY;
    size_t count = 0;
    /* On the bits and with no branch, which scattered zeros would make unpredictable. */
    uint32_t telling_bits = minus_zero_survives ? UINT32_MAX : INT32_MAX;
    for (size_t i = 0; i < p->info.count; i++) {
        uint32_t bits;
        memcpy(&bits, &p->values[i], sizeof bits);
        positions[count] = (uint32_t)i;
        count += (bits & telling_bits) != 0;
    }
    tn_status status = store_keep_survivors(s, p, positions, count);
    mem_free(positions);
    return status;
}

static tn_status infer_masks(tn_model *model) {
    store *s = &model->store;
    if (!model_looks_pruned(model))
        return TN_OK;
    size_t tensors = 0, weights = 0, survivors = 0;
    for (size_t i = 0; i < s->count; i++) {
        parameter *p = s->items[i];
        if (!looks_pruned(model, p))
            continue;
        TRY(mask_zeros(s, p, false));
        tensors++;
        weights += p->info.count;
        survivors += p->info.survivors;
    }
    context_log(model->context, TN_LOG_NOTE,
                "%s: %zu weight %s taken as already pruned (%zu of %zu weights are exactly zero); "
                "those weights stay zero",
                model->label, tensors, tensors == 1 ? "tensor is" : "tensors are",
                weights - survivors, weights);
    return TN_OK;
}

static tn_status read_penalties(store *s, json_t *penalties) {
    for (void *at = json_object_iter(penalties); at; at = json_object_iter_next(penalties, at)) {
        const char *name = json_object_iter_key(at);
        double l1 = 0, l2 = 0;
        if (json_unpack(json_object_iter_value(at), "{s?F s?F}", "l1", &l1, "l2", &l2) != 0 ||
            fmin(l1, l2) < 0 || fmax(l1, l2) > FLT_MAX)
            return FAIL(TN_ERROR_FORMAT, "the penalties of \"%s\" must be numbers from 0", name);
        parameter *p = store_find(s, name);
        if (p) {
            p->info.l1 = (float)l1;
            p->info.l2 = (float)l2;
        }
    }
    return TN_OK;
}

static tn_status read_clusters(tn_model *model, json_t *clusters) {
    for (void *at = json_object_iter(clusters); at; at = json_object_iter_next(clusters, at)) {
        const char *name = json_object_iter_key(at);
        json_int_t count = json_integer_value(json_object_iter_value(at));
        if (count < 2 || count > TN_MAX_CLUSTERS)
            return FAIL(TN_ERROR_FORMAT, "the clusters of \"%s\" must be a number from 2 to %d",
                        name, TN_MAX_CLUSTERS);
        parameter *p = store_find(&model->store, name);
        if (p && p->info.count && parameter_is_prunable(p)) {
            store_set_clusters(p, (size_t)count);
            TRY(model_renew_codebook(model, p));
            store_set_clusters(p, p->info.clusters); /* Only training needs the memory. */
        }
    }
    return TN_OK;
}

static tn_status read_masked(tn_model *model, const char *name) {
    parameter *p = store_find(&model->store, name);
    return p && !p->positions ? mask_zeros(&model->store, p, true) : TN_OK;
}

/* Folding or rounding may have taken away the signs that it was recognized by. */
static tn_status read_fixed(tn_model *model, const char *name) {
    parameter *p = store_find(&model->store, name);
    if (p && !p->info.fixed_reason)
        parameter_fix(p, "a tensor that the file lists as fixed");
    return TN_OK;
}

static tn_status read_locked(tn_model *model, const char *name) {
    parameter *p = store_find(&model->store, name);
    if (p)
        parameter_lock(p);
    return TN_OK;
}

static tn_status read_learned(tn_model *model, const char *name) {
    edge *e = graph_find_edge(model->graph, name);
    return e ? model_mark_learned(model, e) : TN_OK;
}

/* Names that are no longer parameters are passed over: another tool may have edited the graph. */
static tn_status read_list(tn_model *model, const json_t *entry, const char *key,
                           tn_status (*read_name)(tn_model *model, const char *name)) {
    const json_t *names = json_object_get(entry, key);
    for (size_t i = 0; i < json_array_size(names) || (names && !json_is_array(names)); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (!name)
            return FAIL(TN_ERROR_FORMAT, "\"%s\" must be a list of names", key);
        TRY(read_name(model, name));
    }
    return TN_OK;
}

static tn_status read_entry(tn_model *model, const json_t *entry) {
    json_t *penalties = json_object_get(entry, "penalties");
    json_t *clusters = json_object_get(entry, "clusters");
    if ((penalties && !json_is_object(penalties)) || (clusters && !json_is_object(clusters)))
        return FAIL(TN_ERROR_FORMAT, "\"penalties\" and \"clusters\" must be objects");
    TRY(read_list(model, entry, "masked", read_masked));
    TRY(read_clusters(model, clusters));
    TRY(model_find_fixed(model, true));
    TRY(read_list(model, entry, "fixed", read_fixed));
    TRY(read_list(model, entry, "learned", read_learned));
    TRY(read_list(model, entry, "locked", read_locked));
    return read_penalties(&model->store, penalties);
}

/* JSON could not hold such a name, which must not come to light only when the model is saved. */
static tn_status check_names(const tn_model *model) {
    for (size_t i = 0; i < model->store.count; i++) {
        json_t *name = json_string(model->store.items[i]->info.name);
        if (!name)
            return FAIL(TN_ERROR_FORMAT, "%s: the name of parameter %zu is not UTF-8", model->label,
                        i + 1);
        json_decref(name);
    }
    return TN_OK;
}

tn_status model_read_constraints(tn_model *model) {
    TRY(check_names(model));
    const char *text = graph_metadata(model->graph, CONSTRAINTS_KEY);
    if (!text) {
        TRY(model_find_fixed(model, false));
        return infer_masks(model);
    }
    json_t *entry;
    tn_status status = metadata_parse(&entry, text, FORMAT_VERSION);
    if (status == TN_OK)
        status = read_entry(model, entry);
    json_decref(entry);
    if (status != TN_OK)
        return FAIL_WITHIN(status, "%s: metadata \"%s\"", model->label, CONSTRAINTS_KEY);
    return graph_set_metadata(model->graph, CONSTRAINTS_KEY, NULL);
}

static bool describe(const store *s, json_t *entry) {
    json_t *masked = json_object_get(entry, "masked");
    json_t *penalties = json_object_get(entry, "penalties");
    json_t *clusters = json_object_get(entry, "clusters");
    json_t *fixed = json_object_get(entry, "fixed"), *locked = json_object_get(entry, "locked");
    json_t *learned = json_object_get(entry, "learned");
    for (size_t i = 0; i < s->count; i++) {
        const tn_parameter_info *info = &s->items[i]->info;
        if (s->items[i]->positions && json_array_append_new(masked, json_string(info->name)) != 0)
            return false;
        if (stays_fixed(s->items[i]) && json_array_append_new(fixed, json_string(info->name)) != 0)
            return false;
        if (info->locked && json_array_append_new(locked, json_string(info->name)) != 0)
            return false;
        if (s->items[i]->is_marked_learned && !stays_fixed(s->items[i]) &&
            json_array_append_new(learned, json_string(info->name)) != 0)
            return false;
        if (info->clusters && json_object_set_new(clusters, info->name,
                                                  json_integer((json_int_t)info->clusters)) != 0)
            return false;
        if ((info->l1 > 0 || info->l2 > 0) &&
            json_object_set_new(penalties, info->name,
                                json_pack("{sf sf}", "l1", info->l1, "l2", info->l2)) != 0)
            return false;
    }
    return true;
}

static void drop_empty_members(json_t *entry) {
    const char *key;
    json_t *member;
    void *next;
    json_object_foreach_safe(entry, next, key, member) {
        if (!json_is_integer(member) && !json_array_size(member) && !json_object_size(member))
            json_object_del(entry, key);
    }
}

tn_status model_write_constraints(char **text, const tn_model *model) {
    *text = NULL;
    json_t *entry = json_pack("{si s[] s{} s{} s[] s[] s[]}", "version", FORMAT_VERSION, "masked",
                              "penalties", "clusters", "fixed", "locked", "learned");
    bool described = entry && describe(&model->store, entry);
    drop_empty_members(entry);
    tn_status status = TN_OK;
    if (!described)
        status = FAIL(TN_ERROR_MEMORY, "out of memory while writing metadata");
    else if (json_object_size(entry) > 1 || model_looks_pruned(model))
        status = metadata_format(text, entry);
    json_decref(entry);
    return status;
}
