/* A group that loses channels has another mean and variance, so it normalizes those that stay to
 * z' and no longer to z. Each channel's scale and shift take up the least-squares line from z' to
 * z. Both are linear in the channel's values, so the mean and variance of each sample's channels
 * are all that is needed. */
#include <math.h>

#include "base/memory.h"
#include "channels/importance.h"

enum {
    MOST_SAMPLES = 64
};

typedef struct spread {
    double mean, variance;
} spread;

/* Over the samples: of the means of z', z, z'z' and z'z. */
typedef struct line_sums {
    double from, to, square, product;
} line_sums;

typedef struct norm_fit {
    const group_norm *norm;
    spread *channels; /* Of the current sample. */
    line_sums *sums;
    double samples;
} norm_fit;

typedef struct norm_fitter {
    const uint8_t *kept;
    region memory;
    norm_fit *fits;
    tap *taps;
    size_t count;
} norm_fitter;

static spread spread_of(const float *x, size_t count) {
    double sum = 0, squares = 0;
    for (size_t i = 0; i < count; i++) {
        sum += x[i];
        squares += (double)x[i] * x[i];
    }
    double mean = sum / (double)count;
    return (spread){mean, fmax(squares / (double)count - mean * mean, 0)};
}

/* Of the channels [first, end) together, with the epsilon. With `kept`, of those that stay. */
static spread pool(const norm_fit *f, size_t first, size_t end, const uint8_t *kept) {
    double count = 0, sum = 0, squares = 0;
    for (size_t i = first; i < end; i++) {
        if (kept && !carrier_keeps(f->norm->channels, i, kept))
            continue;
        count++;
        sum += f->channels[i].mean;
        squares += f->channels[i].variance + f->channels[i].mean * f->channels[i].mean;
    }
    double mean = sum / count;
    return (spread){mean, fmax(squares / count - mean * mean, 0) + f->norm->epsilon};
}

static void add_group(norm_fit *f, size_t first, size_t end, const uint8_t *kept) {
    spread before = pool(f, first, end, NULL), after = pool(f, first, end, kept);
    double old_scale = 1 / sqrt(before.variance), new_scale = 1 / sqrt(after.variance);
    for (size_t i = first; i < end; i++) {
        spread own = f->channels[i];
        double from = (own.mean - after.mean) * new_scale,
               to = (own.mean - before.mean) * old_scale;
        f->sums[i].from += from;
        f->sums[i].to += to;
        f->sums[i].square += from * from + own.variance * new_scale * new_scale;
        f->sums[i].product += from * to + own.variance * new_scale * old_scale;
    }
}

static void add_samples(norm_fit *f, const tn_tensor *x, const uint8_t *kept) {
    size_t channels = f->norm->channels->length, size = channels / f->norm->groups;
    size_t pixels = (size_t)shape_product(&x->shape, 2, x->shape.rank);
    const float *values = x->data;
    for (int64_t n = 0; pixels && n < x->shape.dims[0]; n++, f->samples++) {
        for (size_t i = 0; i < channels; i++, values += pixels)
            f->channels[i] = spread_of(values, pixels);
        for (size_t first = 0; first < channels; first += size)
            add_group(f, first, first + size, kept);
    }
}

static tn_status add_batch(sample_pass *pass, const tn_tensor *tensors, void *payload) {
    const norm_fitter *all = payload;
    for (size_t i = 0; i < all->count; i++) {
        norm_fit *f = &all->fits[i];
        const tn_shape *shape = &tensors[i].shape;
        if (shape->rank >= 2 && (size_t)shape->dims[1] == f->norm->channels->length)
            add_samples(f, &tensors[i], all->kept);
    }
    return context_poll(pass->model->context);
}

static tn_status apply_fit(const norm_fit *f) {
    float *scales = parameter_edit(f->norm->scale), *shifts = parameter_edit(f->norm->shift);
    if (!scales || !shifts)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < f->norm->channels->length; i++) {
        const line_sums *s = &f->sums[i];
        /* A ridge holds the slope at 1 for a channel that never varies. */
        double ridge = 1e-6 * f->samples;
        double slope = (s->product - s->from * s->to / f->samples + ridge) /
                       (s->square - s->from * s->from / f->samples + ridge);
        if (!isfinite(slope))
            continue;
        shifts[i] += (float)(scales[i] * (s->to - slope * s->from) / f->samples);
        scales[i] *= (float)slope;
    }
    return TN_OK;
}

static bool is_free(const parameter *p, const carrier *c) {
    return p->info.survivors == c->length && !p->info.frozen && !p->info.clusters;
}

static bool needs_fit(const group_norm *norm, const uint8_t *kept) {
    bool loses_any = false;
    for (size_t i = 0; i < norm->channels->length; i++)
        loses_any |= !carrier_keeps(norm->channels, i, kept);
    return loses_any && is_free(norm->scale, norm->channels) &&
           is_free(norm->shift, norm->channels);
}

static tn_status list_fits(norm_fitter *all, const channel_map *map) {
    size_t most = 0;
    for (const group_norm *norm = map->norms; norm; norm = norm->next)
        most++;
    all->fits = region_alloc(&all->memory, most, sizeof *all->fits);
    all->taps = region_alloc(&all->memory, most, sizeof *all->taps);
    if (!all->fits || !all->taps)
        return TN_ERROR_MEMORY;
    for (const group_norm *norm = map->norms; norm; norm = norm->next) {
        if (!needs_fit(norm, all->kept))
            continue;
        all->taps[all->count].edge = norm->channels->edge;
        norm_fit *f = &all->fits[all->count++];
        f->norm = norm;
        f->channels = region_alloc(&all->memory, norm->channels->length, sizeof *f->channels);
        f->sums = region_alloc(&all->memory, norm->channels->length, sizeof *f->sums);
        if (!f->channels || !f->sums)
            return TN_ERROR_MEMORY;
    }
    return TN_OK;
}

tn_status refit_group_norms(const channel_map *map, const uint8_t *kept, statistics *measured) {
    norm_fitter all = {kept};
    tn_status status = list_fits(&all, map);
    sample_pass pass = sampling_pass(statistics_sampling(measured), statistics_map(measured));
    pass.model = map->model;
    pass.most_samples = MIN(pass.most_samples, (size_t)MOST_SAMPLES);
    if (status == TN_OK && all.count)
        status = collect_tensors(&pass, all.taps, all.count, add_batch, &all);
    for (size_t i = 0; status == TN_OK && i < all.count; i++)
        status = apply_fit(&all.fits[i]);
    region_release(&all.memory);
    return status;
}
