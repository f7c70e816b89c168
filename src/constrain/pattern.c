#include "constrain/pattern.h"

#include "backend/codebook.h"
#include "base/checked.h"
#include "base/error.h"
#include "base/memory.h"

enum {
    LONGEST_SIDE = 1024
};

static bool is_side(int length) {
    return length >= 1 && length <= LONGEST_SIDE;
}

tn_status pattern_read(mask_pattern *out, const tn_prune_options *o) {
    *out = (mask_pattern){.kind = o->pattern};
    switch (o->pattern) {
    case TN_PRUNE_UNSTRUCTURED:
    case TN_PRUNE_CHANNELS: return TN_OK;
    case TN_PRUNE_BLOCKS:
        if (!is_side(o->block_outputs) || !is_side(o->block_inputs))
            return FAIL(TN_ERROR_ARGUMENT, "a block of %dx%d: each side must be from 1 to %d",
                        o->block_outputs, o->block_inputs, LONGEST_SIDE);
        *out = (mask_pattern){o->pattern, (size_t)o->block_outputs, (size_t)o->block_inputs};
        return TN_OK;
    case TN_PRUNE_N_OF_M:
        if (!is_side(o->n) || !is_side(o->m) || o->n >= o->m)
            return FAIL(TN_ERROR_ARGUMENT,
                        "%d:%d: N:M keeps N of every M weights, and needs 1 <= N < M <= %d", o->n,
                        o->m, LONGEST_SIDE);
        if (o->target_count)
            return FAIL(TN_ERROR_ARGUMENT, "N:M fixes the sparsity, so it takes no `targets`");
        *out = (mask_pattern){o->pattern, 1, (size_t)o->m, (size_t)o->n};
        return TN_OK;
    }
    return FAIL(TN_ERROR_ARGUMENT, "unknown pruning pattern %d", o->pattern);
}

/* Start zeroed. */
typedef struct tile {
    size_t output, tap, input; /* Of its first element. */
    size_t columns, size;
} tile;

static bool next_tile(tile *t, const mask_pattern *shape, const weight_layout *layout) {
    t->input += t->columns;
    if (t->input == layout->inputs) {
        t->input = 0;
        if (++t->tap == layout->taps) {
            t->tap = 0;
            t->output += shape->outputs;
        }
    }
    if (t->output >= layout->outputs)
        return false;
    t->columns = MIN(shape->inputs, layout->inputs - t->input);
    t->size = t->columns * MIN(shape->outputs, layout->outputs - t->output);
    return true;
}

static uint32_t place_in(const tile *t, const weight_layout *layout, size_t element) {
    size_t output = t->output + element / t->columns, input = t->input + element % t->columns;
    size_t place = (output * layout->taps + t->tap) * layout->inputs + input;
    return layout->places ? layout->places[place] : (uint32_t)place;
}

/* Keys of 0 are for what is pruned already, which must rank below a survivor that is zero. */
static void share_mean(uint32_t *keys, size_t count) {
    double sum = 0;
    bool alive = false;
    for (size_t i = 0; i < count; i++) {
        uint32_t bits = keys[i] - (keys[i] > 0);
        float magnitude;
        memcpy(&magnitude, &bits, sizeof magnitude);
        sum += magnitude;
        alive |= keys[i] > 0;
    }
    uint32_t key = magnitude_key((float)(sum / (double)count)) + alive;
    for (size_t i = 0; i < count; i++)
        keys[i] = key;
}

static void protect_largest(uint32_t *keys, size_t count, size_t kept) {
    for (size_t round = 0; round < MIN(kept, count); round++) {
        size_t best = count;
        for (size_t i = 0; i < count; i++)
            if (keys[i] != UINT32_MAX && (best == count || keys[i] > keys[best]))
                best = i;
        keys[best] = UINT32_MAX;
    }
}

void pattern_rank(uint32_t *keys, const uint32_t *by_position, const mask_pattern *shape,
                  const weight_layout *layout) {
    for (tile t = {0}; next_tile(&t, shape, layout); keys += t.size) {
        for (size_t i = 0; i < t.size; i++)
            keys[i] = by_position[place_in(&t, layout, i)];
        if (shape->kind == TN_PRUNE_BLOCKS)
            share_mean(keys, t.size);
        else
            protect_largest(keys, t.size, shape->kept);
    }
}

tn_status pattern_write_keys(uint32_t *keys, const mask_pattern *shape, const weight_layout *layout,
                             float scale) {
    const parameter *p = layout->parameter;
    uint32_t *by_position = mem_alloc(p->info.count, sizeof *by_position);
    if (!by_position)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < p->info.survivors; i++)
        by_position[survivor_position(p, i)] = magnitude_key(scale * parameter_latent(p)[i]) + 1;
    pattern_rank(keys, by_position, shape, layout);
    mem_free(by_position);
    return TN_OK;
}

void pattern_protect_blocks(uint32_t *keys, const mask_pattern *shape,
                            const weight_layout *layout) {
    for (tile t = {0}; next_tile(&t, shape, layout); keys += t.size)
        for (size_t i = 1; keys[0] == UINT32_MAX && i < t.size; i++)
            keys[i] = UINT32_MAX;
}

void pattern_protect_best_block(uint32_t *keys, const mask_pattern *shape,
                                const weight_layout *layout) {
    uint32_t *best = keys;
    size_t size = 0;
    for (tile t = {0}; shape->kind == TN_PRUNE_BLOCKS && next_tile(&t, shape, layout);
         keys += t.size)
        if (!size || keys[0] > best[0]) {
            best = keys;
            size = t.size;
        }
    for (size_t i = 0; i < size; i++)
        best[i] = UINT32_MAX;
}

static bool keeps_block(cutoff *c, const uint32_t *keys, size_t count) {
    bool whole = true;
    for (size_t i = 0; i < count; i++)
        whole &= cutoff_keeps(c, keys[i]);
    return whole || keys[0] == UINT32_MAX;
}

size_t pattern_count_kept(const uint32_t *keys, const mask_pattern *shape,
                          const weight_layout *layout, cutoff *c) {
    size_t kept = 0;
    for (tile t = {0}; next_tile(&t, shape, layout); keys += t.size)
        kept += keeps_block(c, keys, t.size) ? t.size : 0;
    return kept;
}

void pattern_choose(bool *passes, const uint32_t *keys, const mask_pattern *shape,
                    const weight_layout *layout, cutoff *c) {
    for (tile t = {0}; next_tile(&t, shape, layout); keys += t.size) {
        bool is_block = shape->kind == TN_PRUNE_BLOCKS,
             whole = is_block && keeps_block(c, keys, t.size);
        for (size_t i = 0; i < t.size; i++)
            passes[place_in(&t, layout, i)] =
                is_block ? whole : cutoff_keeps(c, keys[i]) || keys[i] == UINT32_MAX;
    }
}

tn_status pattern_apply(store *s, const mask_pattern *shape, const weight_layout *layout,
                        uint32_t *keys, cutoff *c) {
    parameter *p = layout->parameter;
    bool *passes = mem_alloc(p->info.count, sizeof *passes);
    if (!passes)
        return TN_ERROR_MEMORY;
    pattern_choose(passes, keys, shape, layout, c);
    size_t kept = 0;
    for (size_t i = 0; i < p->info.survivors; i++)
        if (passes[survivor_position(p, i)])
            keys[kept++] = (uint32_t)survivor_position(p, i);
    mem_free(passes);
    return store_set_mask(s, p, keys, kept);
}
