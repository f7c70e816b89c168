#include "compress/search/precision.h"

#include <math.h>

#include <thinnet/quantize.h>

#include "base/memory.h"
#include "compress/search/hessian.h"
#include "constrain/quantizer.h"

enum {
    LEAST_BITS = 2,
    /* A smaller tensor saves less than its scales and its nodes take. */
    LEAST_WEIGHTS = 256
};

static tn_status place_quantizers(tn_model *model) {
    if (tn_model_quantizer_count(model))
        return TN_OK;
    tn_quantize_options options;
    tn_quantize_options_init(&options, sizeof options);
    options.activation_bits = TN_STAY_FLOAT;
    options.full_range = true;
    TRY(tn_model_quantize(model, NULL, &options));
    for (size_t i = 0; i < model->store.count; i++) {
        const tn_parameter_info *info = &model->store.items[i]->info;
        if (info->count < LEAST_WEIGHTS && tn_model_find_quantizer(model, info->name))
            TRY(tn_model_set_quantizer(model, info->name, NULL));
    }
    return TN_OK;
}

/* Rounding errors are uniform over a step, so their variance is a twelfth of its square. */
static double loss_rise_of(const weight_hessian *w, const tn_quantizer *q) {
    const parameter *p = w->weight;
    channel_indexer map = quantizer_channels(q, &p->info.shape);
    map.positions = p->positions;
    double sum = 0;
    for (size_t i = 0; i < p->info.survivors; i++)
        sum += hessian_at(w, i) * pow(q->scale[channel_of(&map, i)], 2);
    return sum / 24;
}

static tn_status list_tensors(precision *p, const hessian *h) {
    p->tensors = mem_alloc(h->count, sizeof *p->tensors);
    if (!p->tensors)
        return TN_ERROR_MEMORY;
    for (const weight_hessian *w = h->items; w < h->items + h->count; w++) {
        const tn_parameter_info *info = &w->weight->info;
        const tn_quantizer *q = tn_model_find_quantizer(p->model, info->name);
        if (q && q->enabled)
            p->tensors[p->count++] =
                (rounding){info->name, (double)info->survivors, q->bits, loss_rise_of(w, q)};
    }
    return TN_OK;
}

/* Each weight counts alike, so that all tensors get about the same bits. */
static tn_status list_tensors_evenly(precision *p) {
    const store *all = &p->model->store;
    p->tensors = mem_alloc(all->count, sizeof *p->tensors);
    for (size_t i = 0; p->tensors && i < all->count; i++) {
        const tn_parameter_info *info = &all->items[i]->info;
        const tn_quantizer *q = tn_model_find_quantizer(p->model, info->name);
        double survivors = (double)info->survivors;
        if (q && q->enabled && survivors > 0)
            p->tensors[p->count++] = (rounding){info->name, survivors, q->bits, survivors};
    }
    return p->tensors ? TN_OK : TN_ERROR_MEMORY;
}

tn_status precision_init(precision *p, search *s, const tn_model *model, int64_t probes) {
    *p = (precision){0};
    TRY(tn_model_clone(&p->model, model));
    TRY(place_quantizers(p->model));
    if (s->lacks_classes)
        return list_tensors_evenly(p);
    distiller d;
    hessian h = {0};
    tn_status status = distiller_init(&d, s, p->model, 0, 0);
    if (status == TN_OK)
        status = hessian_measure(&h, &d, probes);
    if (status == TN_OK)
        status = list_tensors(p, &h);
    hessian_release(&h);
    distiller_release(&d);
    return status;
}

void precision_release(precision *p) {
    tn_model_free(p->model);
    mem_free(p->tensors);
}

/* Each bit less doubles the step. */
static double loss_rise_at(const rounding *r, int bits) {
    return ldexp(r->loss_rise, 2 * (r->most_bits - bits));
}

static int total_bits(const precision *p) {
    int total = 0;
    for (size_t i = 0; i < p->count; i++)
        total += p->tensors[i].bits;
    return total;
}

static rounding *cheapest_bit(const precision *p) {
    rounding *cheapest = NULL;
    double least = INFINITY;
    for (rounding *r = p->tensors; r < p->tensors + p->count; r++) {
        double price = loss_rise_at(r, r->bits) / r->survivors;
        if (r->bits > LEAST_BITS && price < least) {
            cheapest = r;
            least = price;
        }
    }
    return cheapest;
}

bool precision_choose(precision *p, double allowance, double enough) {
    int before = total_bits(p);
    double loss_rise = 0, excess = 0;
    for (rounding *r = p->tensors; r < p->tensors + p->count; r++) {
        r->bits = r->most_bits;
        loss_rise += r->loss_rise;
        excess += (r->bits - enough) * r->survivors;
    }
    for (rounding *r = cheapest_bit(p); r && excess > 0; r = cheapest_bit(p)) {
        loss_rise += loss_rise_at(r, r->bits - 1) - loss_rise_at(r, r->bits);
        if (!(loss_rise <= allowance))
            break;
        r->bits--;
        excess -= r->survivors;
    }
    return total_bits(p) != before;
}

static tn_status set_bits(tn_model *model, const precision *p) {
    bool changed = false;
    for (const rounding *r = p->tensors; r < p->tensors + p->count; r++) {
        if (r->bits == r->most_bits)
            continue;
        tn_quantizer q = *tn_model_find_quantizer(p->model, r->name);
        q.bits = r->bits;
        q.lowest = q.highest = 0;
        q.zero_point = NULL;
        TRY(tn_model_set_quantizer(model, r->name, &q));
        changed = true;
    }
    return changed ? tn_model_calibrate(model, NULL, NULL) : TN_OK;
}

tn_status precision_apply(tn_model **out, const precision *p) {
    TRY(tn_model_clone(out, p->model));
    return set_bits(*out, p);
}
