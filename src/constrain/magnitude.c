#include "constrain/magnitude.h"

#include <math.h>

#include "backend/codebook.h"
#include "base/checked.h"
#include "base/error.h"
#include "base/memory.h"
#include "constrain/rank.h"

/* A tensor keeps at least this share of the density that was asked for, and at least one weight. */
static const double LEAST_RELATIVE_DENSITY = 0.1;

size_t survivors_allowed(size_t count, double sparsity) {
    /* The product is rounded, so its ceiling can be one too many or one too few. */
    size_t zeros = (size_t)(sparsity * (double)count);
    while (zeros < count && (double)zeros / (double)count < sparsity)
        zeros++;
    return count - zeros;
}

size_t least_survivors(const parameter *p, double sparsity) {
    double least = (1 - sparsity) * LEAST_RELATIVE_DENSITY * (double)p->info.count;
    return MIN(p->info.survivors, MAX((size_t)least, (size_t)1));
}

static size_t survivors_due(const selection *group, double sparsity) {
    size_t least = 0;
    for (size_t t = 0; t < group->count; t++)
        least += least_survivors(group->items[t], sparsity);
    return MAX(survivors_allowed(selection_elements(group), sparsity), least);
}

bool magnitude_is_pruned(const selection *chosen, double sparsity) {
    return selection_survivors(chosen) <= survivors_due(chosen, sparsity);
}

static bool is_structured(const selection *group) {
    return group->pattern.kind != TN_PRUNE_UNSTRUCTURED;
}

/* A pattern ranks pruned elements too, in its own order. */
static size_t key_count(const selection *group, size_t t) {
    return is_structured(group) ? group->items[t]->info.count : group->items[t]->info.survivors;
}

static tn_status write_keys(uint32_t *keys, const selection *group, size_t t, float scale) {
    const parameter *p = group->items[t];
    const float *values = parameter_latent(p);
    uint32_t greatest = 0;
#pragma omp simd reduction(max : greatest)
    for (size_t i = 0; i < p->info.survivors; i++) {
        keys[i] = magnitude_key(scale * values[i]);
        greatest = MAX(greatest, keys[i]);
    }
    if (greatest >= magnitude_key(INFINITY))
        return FAIL(TN_ERROR_NUMERIC, "cannot prune \"%s\": it holds a NaN or an infinity",
                    p->info.name);
    return is_structured(group)
               ? pattern_write_keys(keys, &group->pattern, &group->layouts[t], scale)
               : TN_OK;
}

/* Overwrites `keys` with the places of those that survive. */
static tn_status apply_cutoff(store *s, parameter *p, uint32_t *keys, cutoff *c) {
    size_t kept = 0;
    cutoff own = *c; /* Which the writes to `keys` cannot touch, so it stays in registers. */
    for (size_t i = 0, count = p->info.survivors; i < count; i++) {
        bool keeps = cutoff_keeps(&own, keys[i]);
        keys[kept] = (uint32_t)i;
        kept += keeps;
    }
    *c = own;
    return store_keep_survivors(s, p, keys, kept);
}

static size_t count_kept(const selection *group, size_t t, const uint32_t *keys, cutoff *c) {
    if (group->pattern.kind == TN_PRUNE_BLOCKS)
        return pattern_count_kept(keys, &group->pattern, &group->layouts[t], c);
    size_t kept = 0;
    for (size_t i = 0, count = key_count(group, t); i < count; i++)
        kept += cutoff_keeps(c, keys[i]);
    return kept;
}

static const parameter *find_starved(const selection *group, const uint32_t *keys, cutoff c,
                                     double sparsity) {
    for (size_t t = 0; t < group->count; keys += key_count(group, t++))
        if (count_kept(group, t, keys, &c) < least_survivors(group->items[t], sparsity))
            return group->items[t];
    return NULL;
}

/* Magnitudes over the tensor's norm, which no rescaling of a layer changes. The tensor's least
 * survivors get the highest key. */
static tn_status write_relative_keys(uint32_t *keys, const selection *group, size_t t,
                                     double sparsity) {
    const parameter *p = group->items[t];
    double squares = 0;
    for (size_t i = 0; i < p->info.survivors; i++)
        squares += (double)p->values[i] * p->values[i];
    TRY(write_keys(keys, group, t, (float)(1 / fmax(sqrt(squares), 1e-30))));
    size_t count = key_count(group, t);
    cutoff best = cutoff_find(keys, count, least_survivors(p, sparsity));
    for (size_t i = 0; i < count; i++)
        if (cutoff_keeps(&best, keys[i]))
            keys[i] = UINT32_MAX;
    if (is_structured(group))
        pattern_protect_blocks(keys, &group->pattern, &group->layouts[t]);
    return TN_OK;
}

static tn_status write_group_keys(uint32_t *keys, const selection *group, double sparsity,
                                  bool relative) {
    for (size_t t = 0; t < group->count; keys += key_count(group, t++))
        TRY(relative ? write_relative_keys(keys, group, t, sparsity)
                     : write_keys(keys, group, t, 1));
    return TN_OK;
}

static tn_status rank_and_cut(store *s, const selection *group, double sparsity, uint32_t *keys,
                              size_t count, const parameter **starved) {
    size_t keep = survivors_due(group, sparsity);
    TRY(write_group_keys(keys, group, sparsity, false));
    cutoff c = cutoff_find(keys, count, keep);
    /* One unstructured tensor has its least survivors in `keep`, and N:M has them in each tile. */
    bool may_starve =
        is_structured(group) ? group->pattern.kind == TN_PRUNE_BLOCKS : group->count > 1;
    const parameter *found = may_starve ? find_starved(group, keys, c, sparsity) : NULL;
    if (found) {
        *starved = group->count > 1 ? found : NULL;
        TRY(write_group_keys(keys, group, sparsity, true));
        c = cutoff_find(keys, count, keep);
    }
    for (size_t t = 0; t < group->count; t++) {
        size_t before = key_count(group, t);
        TRY(is_structured(group) ? pattern_apply(s, &group->pattern, &group->layouts[t], keys, &c)
                                 : apply_cutoff(s, group->items[t], keys, &c));
        keys += before;
    }
    return TN_OK;
}

/* One threshold for a group of tensors. */
static tn_status prune_group(store *s, const selection *group, double sparsity,
                             const parameter **starved) {
    if (is_structured(group) ? sparsity == 0 || !group->count
                             : magnitude_is_pruned(group, sparsity))
        return TN_OK;
    size_t count = is_structured(group) ? selection_elements(group) : selection_survivors(group);
    uint32_t *keys = mem_alloc_aligned(count, sizeof *keys);
    if (!keys)
        return TN_ERROR_MEMORY;
    tn_status status = rank_and_cut(s, group, sparsity, keys, count, starved);
    mem_free(keys);
    return status;
}

tn_status magnitude_prune(store *s, const selection *chosen, double sparsity, tn_prune_scope scope,
                          const parameter **starved) {
    *starved = NULL;
    if (scope == TN_PRUNE_GLOBAL)
        return prune_group(s, chosen, sparsity, starved);
    for (size_t i = 0; i < chosen->count; i++) {
        selection one = selection_part(chosen, i, 1);
        TRY(prune_group(s, &one, sparsity, starved));
    }
    return TN_OK;
}
