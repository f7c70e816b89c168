#include "compress/lottery/controls.h"

#include "base/memory.h"
#include "base/random.h"
#include "constrain/rank.h"

tn_status control_reinitialize(tn_model *ticket, const tn_model *start, const tn_model *winner,
                               uint64_t key) {
    for (size_t t = 0; t < ticket->store.count; t++) {
        parameter *p = ticket->store.items[t];
        const parameter *initial = start->store.items[t], *masked = winner->store.items[t];
        TRY(store_set_mask(&ticket->store, p, masked->positions, masked->info.survivors));
        if (!parameter_trains(p) || p->info.kind == TN_PARAMETER_RANGE)
            continue;
        uint64_t tensor_key = random_bits(key, name_hash(p->info.name));
        float *values = parameter_edit(p);
        for (size_t i = 0; i < p->info.survivors; i++)
            values[i] = initial->values[random_below(tensor_key, i, initial->info.survivors)];
        store_set_clusters(p, p->info.clusters);
    }
    return TN_OK;
}

static tn_status keep_at_random(store *s, parameter *p, size_t keep, uint64_t key) {
    uint32_t *ranks = mem_alloc_aligned(p->info.survivors, sizeof *ranks);
    if (!ranks)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < p->info.survivors; i++)
        ranks[i] = (uint32_t)random_bits(key, survivor_position(p, i)) & INT32_MAX;
    cutoff best = cutoff_find(ranks, p->info.survivors, keep);
    size_t kept = 0;
    for (size_t i = 0; i < p->info.survivors; i++)
        if (cutoff_keeps(&best, ranks[i]))
            ranks[kept++] = (uint32_t)survivor_position(p, i);
    tn_status status = store_set_mask(s, p, ranks, kept);
    mem_free(ranks);
    return status;
}

tn_status control_mask_at_random(tn_model *ticket, const tn_model *winner, uint64_t key) {
    for (size_t t = 0; t < ticket->store.count; t++) {
        parameter *p = ticket->store.items[t];
        size_t keep = winner->store.items[t]->info.survivors;
        if (keep < p->info.survivors)
            TRY(keep_at_random(&ticket->store, p, keep, random_bits(key, name_hash(p->info.name))));
    }
    return TN_OK;
}
