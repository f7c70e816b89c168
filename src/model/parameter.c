/* The public calls that list, read, write, mask and freeze a model's parameters. */
#include <math.h>
#include <string.h>

#include <thinnet/parameter.h>

#include "base/memory.h"
#include "constrain/selection.h"
#include "model/classify.h"
#include "model/computed.h"
#include "model/constraints.h"
#include "model/modules.h"

size_t tn_model_parameter_count(const tn_model *model) {
    return model ? model->store.count : 0;
}

const tn_parameter_info *tn_model_parameter(const tn_model *model, size_t index) {
    return index < tn_model_parameter_count(model) ? &model->store.items[index]->info : NULL;
}

const tn_parameter_info *tn_model_find_parameter(const tn_model *model, const char *name) {
    const parameter *p = model && name ? store_find(&model->store, name) : NULL;
    return p ? &p->info : NULL;
}

static tn_status find_named(parameter **out, const tn_model *model, const char *name) {
    *out = store_find(&model->store, name);
    return *out ? TN_OK : FAIL(TN_ERROR_ARGUMENT, "%s has no parameter \"%s\"", model->label, name);
}

tn_status model_find_parameter(parameter **out, const tn_model *model, const char *name,
                               size_t count) {
    TRY(find_named(out, model, name));
    if (count != (*out)->info.count)
        return FAIL(TN_ERROR_ARGUMENT, "parameter \"%s\" has %zu elements, %s, not %zu", name,
                    (*out)->info.count, shape_text(&(*out)->info.shape).text, count);
    return TN_OK;
}

tn_status tn_model_get_values(const tn_model *model, const char *name, float *values,
                              size_t count) {
    REQUIRE_ARGUMENT(model);
    REQUIRE_ARGUMENT(name);
    REQUIRE_ARGUMENT(values);
    parameter *p;
    TRY(model_find_parameter(&p, model, name, count));
    parameter_spread(p, p->values, values);
    return TN_OK;
}

tn_status tn_model_set_values(tn_model *model, const char *name, const float *values,
                              size_t count) {
    REQUIRE_ARGUMENT(model);
    REQUIRE_ARGUMENT(name);
    REQUIRE_ARGUMENT(values);
    parameter *p;
    TRY(model_find_parameter(&p, model, name, count));
    parameter_assign(p, values);
    return model_renew_codebook(model, p);
}

tn_status tn_model_get_mask(const tn_model *model, const char *name, uint8_t *mask, size_t count) {
    REQUIRE_ARGUMENT(model);
    REQUIRE_ARGUMENT(name);
    REQUIRE_ARGUMENT(mask);
    parameter *p;
    TRY(model_find_parameter(&p, model, name, count));
    memset(mask, !p->positions, count);
    for (size_t i = 0; p->positions && i < p->info.survivors; i++)
        mask[p->positions[i]] = 1;
    return TN_OK;
}

tn_status tn_model_set_mask(tn_model *model, const char *name, const uint8_t *mask, size_t count) {
    REQUIRE_ARGUMENT(model);
    REQUIRE_ARGUMENT(name);
    parameter *p;
    if (!mask) {
        TRY(find_named(&p, model, name));
        return store_set_mask(&model->store, p, NULL, 0);
    }
    TRY(model_find_parameter(&p, model, name, count));
    if (p->info.kind == TN_PARAMETER_STATISTIC)
        return FAIL(TN_ERROR_ARGUMENT, "\"%s\" is a running statistic, and takes no mask", name);
    uint32_t *positions = mem_alloc(count, sizeof *positions);
    if (!positions)
        return TN_ERROR_MEMORY;
    size_t survivors = 0;
    for (size_t i = 0; i < count; i++)
        if (mask[i])
            positions[survivors++] = (uint32_t)i;
    tn_status status = store_set_mask(&model->store, p, positions, survivors);
    mem_free(positions);
    return status;
}

/* Fails unless a shell pattern matches some parameter. */
static tn_status require_match(const tn_model *model, const char *glob) {
    const store *s = &model->store;
    for (size_t i = 0; i < s->count; i++)
        if (parameter_matches(s->items[i], glob))
            return TN_OK;
    if (!s->count)
        return FAIL(TN_ERROR_ARGUMENT, "%s has no parameters for \"%s\" to match", model->label,
                    glob);
    return FAIL(
        TN_ERROR_ARGUMENT,
        "\"%s\" matches no parameter or layer of %s, whose names are like \"%s\" and \"%s\"", glob,
        model->label, s->items[0]->info.name, readable_name(model, s->items[0]->info.layer));
}

tn_status tn_model_set_frozen(tn_model *model, const char *glob, bool frozen) {
    REQUIRE_ARGUMENT(model);
    REQUIRE_ARGUMENT(glob);
    TRY(require_match(model, glob));
    const parameter *passed_over = NULL;
    bool any = false, any_unlocked = false;
    for (size_t i = 0; i < model->store.count; i++) {
        parameter *p = model->store.items[i];
        if (!parameter_matches(p, glob))
            continue;
        if (frozen || pattern_takes(glob, p)) {
            p->info.frozen = frozen;
            any = true;
            any_unlocked = any_unlocked || (p->info.locked && !frozen);
            p->info.locked = p->info.locked && frozen;
        } else {
            passed_over = p;
        }
    }
    if (any_unlocked) /* Pruning may now take them. */
        return model_adopt_parameters(model);
    return any || !passed_over ? TN_OK : refuse_wildcard(glob, passed_over);
}

tn_status tn_model_set_penalty(tn_model *model, const char *glob, float l1, float l2) {
    REQUIRE_ARGUMENT(model);
    REQUIRE_ARGUMENT(glob);
    if (!isfinite(l1) || !isfinite(l2) || l1 < 0 || l2 < 0)
        return FAIL(TN_ERROR_ARGUMENT, "the penalties l1 and l2 must be finite and at least 0");
    TRY(require_match(model, glob));
    for (size_t i = 0; i < model->store.count; i++) {
        parameter *p = model->store.items[i];
        if (p->info.kind == TN_PARAMETER_STATISTIC || !parameter_matches(p, glob))
            continue;
        p->info.l1 = l1;
        p->info.l2 = l2;
    }
    return TN_OK;
}

tn_status parameter_require_finite(const tn_model *model, const parameter *p) {
    for (size_t i = 0; i < p->info.survivors; i++)
        if (!isfinite(p->values[i]))
            return FAIL(TN_ERROR_NUMERIC, "%s: parameter \"%s\" holds a NaN or an infinity",
                        model->label, p->info.name);
    return TN_OK;
}

size_t parameter_zeros(const parameter *p) {
    size_t zeros = p->info.count - p->info.survivors;
    for (size_t i = 0; i < p->info.survivors; i++)
        zeros += p->values[i] == 0;
    return zeros;
}

double tn_model_sparsity(const tn_model *model) {
    size_t weights = 0, zeros = 0;
    for (size_t i = 0; i < tn_model_parameter_count(model); i++) {
        const parameter *p = model->store.items[i];
        if (p->info.kind != TN_PARAMETER_WEIGHT)
            continue;
        weights += p->info.count;
        zeros += parameter_zeros(p);
    }
    computed_weights computed = {0};
    bool is_known = model && computed_weights_find(&computed, model) == TN_OK;
    for (size_t i = 0; is_known && i < computed.count; i++) {
        const computed_weight *w = &computed.items[i];
        if (w->is_embedding || !computed_weight_is_hidden(w))
            continue;
        weights += w->count;
        zeros += w->zeros;
    }
    region_release(&computed.memory);
    return weights ? (double)zeros / (double)weights : 0;
}
