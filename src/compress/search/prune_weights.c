#include "compress/search/prune_weights.h"

#include <math.h>

#include "base/checked.h"
#include "base/memory.h"
#include "compress/search/hessian.h"
#include "constrain/rank.h"

static const double PRUNING_SHARE = 0.5; /* Of the run. */
/* No tensor keeps less than this power of the share that all keep, since the Hessian only holds
 * for small changes. */
static const double MOST_UNEVEN = 4;
enum {
    STEPS_PER_CUT = 40,
    MOST_CUTS = 12,
    STEPS_PER_PROBE = 150,
    LEAST_PROBES = 2,
    MOST_PROBES = 24
};

static bool is_selected(const weight_hessian *w) {
    return !w->weight->info.dense_reason;
}

bool has_weights_to_prune(const tn_model *model) {
    for (size_t i = 0; i < model->store.count; i++) {
        const parameter *p = model->store.items[i];
        if (parameter_is_prunable(p) && parameter_trains(p) && !p->info.dense_reason)
            return true;
    }
    return false;
}

/* A key is the rise in the loss if that weight goes. */
static void fill_keys(uint32_t *keys, const weight_hessian *w, double share) {
    const parameter *p = w->weight;
    size_t count = p->info.survivors;
    for (size_t i = 0; i < count; i++)
        keys[i] = magnitude_key((float)sqrt(hessian_at(w, i)) * p->values[i]);
    cutoff safe = cutoff_find(keys, count, (size_t)ceil((double)count * pow(share, MOST_UNEVEN)));
    for (size_t i = 0; i < count; i++)
        keys[i] = cutoff_keeps(&safe, keys[i]) ? INT32_MAX : keys[i];
}

static tn_status apply(tn_model *model, const parameter *p, const uint32_t *keys, cutoff *limit) {
    uint8_t *mask = mem_alloc(p->info.count, 1);
    if (!mask)
        return TN_ERROR_MEMORY;
    size_t kept = 0;
    for (size_t i = 0; i < p->info.survivors; i++)
        kept += mask[survivor_position(p, i)] = cutoff_keeps(limit, keys[i]);
    tn_status status = kept < p->info.survivors
                           ? tn_model_set_mask(model, p->info.name, mask, p->info.count)
                           : TN_OK;
    mem_free(mask);
    return status;
}

/* Takes at most three quarters of the selected weights at once. */
static tn_status remove_least(tn_model *model, const hessian *h, double excess) {
    size_t count = 0;
    for (const weight_hessian *w = h->items; w < h->items + h->count; w++)
        count += is_selected(w) ? w->weight->info.survivors : 0;
    if (!count)
        return TN_OK;
    uint32_t *keys = mem_alloc(count, sizeof *keys), *next = keys;
    if (!keys)
        return TN_ERROR_MEMORY;
    double share = fmax(1 - excess / (double)count, 0.25);
    for (const weight_hessian *w = h->items; w < h->items + h->count; w++)
        if (is_selected(w)) {
            fill_keys(next, w, share);
            next += w->weight->info.survivors;
        }
    cutoff limit = cutoff_find(keys, count, MIN((size_t)ceil(share * (double)count), count));
    tn_status status = TN_OK;
    next = keys;
    for (const weight_hessian *w = h->items; status == TN_OK && w < h->items + h->count; w++)
        if (is_selected(w)) {
            const uint32_t *own = next;
            next += w->weight->info.survivors;
            status = apply(model, w->weight, own, &limit);
        }
    mem_free(keys);
    return status;
}

static tn_status cut(distiller *d, double survivors) {
    double excess = d->price.survivors - survivors;
    if (excess < 1)
        return TN_OK;
    hessian h;
    int64_t probes = MIN(MAX(d->steps / STEPS_PER_PROBE, LEAST_PROBES), MOST_PROBES);
    tn_status status = hessian_measure(&h, d, probes);
    if (status == TN_OK)
        status = remove_least(d->student, &h, excess);
    hessian_release(&h);
    return status;
}

static tn_status follow_schedule(distiller *d, double survivors) {
    double first = d->price.survivors;
    int64_t cuts = MIN(MAX(d->steps / STEPS_PER_CUT, 1), MOST_CUTS);
    for (int64_t i = 0; i < cuts && survivors < first; i++) {
        double span = PRUNING_SHARE * (double)d->steps, to_go = 1 - (double)(i + 1) / (double)cuts;
        TRY(distiller_train_until(d, (int64_t)(span * (double)i / (double)cuts)));
        TRY(cut(d, survivors * pow(first / survivors, to_go * to_go)));
    }
    return distiller_train_until(d, d->steps);
}

tn_status prune_weights(search *s, tn_model *model, double survivors, int64_t steps, double rate) {
    distiller d;
    tn_status status = distiller_init(&d, s, model, steps, rate);
    if (status == TN_OK)
        status = follow_schedule(&d, fmax(survivors, 1));
    distiller_release(&d);
    return status;
}
