/* Ranks channels by greedy forward selection on their second moments, and refits the weights that
 * read them by least squares.
 *
 * With S the second moments of a layer's input channels, keeping channel c explains
 * S[j][c]^2 / S[c][c] of each channel j. Picking the best one and taking out what it explains,
 * again and again, ranks them all; the same elimination gives the mixture of the kept ones that
 * best stands in for each other one. */
#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "base/memory.h"
#include "base/random.h"
#include "channels/importance.h"
#include "collect/collector.h"
#include "model/weight_layout.h"

enum {
    /* Wider groups are measured in bands, which keeps the cost linear in the channels. */
    WIDEST_BAND = 128,
    MOST_ROWS = 8192,
    /* Large samples take long, and each gives many rows. */
    FEWEST_SAMPLES = 64,
    MOST_SAMPLES = 512,
    SAMPLED_ELEMENTS = 1 << 22
};

/* Shares of the diagonal that are added to it. The second fades as the rows outnumber a band. */
static const double RIDGE = 1e-3, RIDGE_FOR_FEW_ROWS = 0.1;

/* One layer's view of a band. */
typedef struct reading {
    struct reading *next_of_band, *next_of_reader;
    const struct band *band;
    const channel_use *use;
    size_t repeats;    /* Of each channel among the layer's inputs, as after a Flatten. */
    uint32_t *columns; /* [repeat][channel] */
    double *sums;      /* [channel][channel] */
    double *weights;   /* The energy of those that read each channel. */
    size_t rows;
} reading;

typedef struct band {
    struct band *next;
    size_t size;
    int32_t channels[WIDEST_BAND];
    reading *readings;
    size_t reading_count;
} band;

typedef struct reader {
    const channel_use *use;
    reading *readings;
} reader;

typedef struct membership {
    band *band;
    size_t place, repeats, seen;
} membership;

struct moments {
    region *memory;
    const channel_map *map;
    band *bands;
    reader *readers;
    tap *taps; /* For each reader. */
    size_t reader_count;
};

static tn_status add_bands(moments *m, membership *members, const channel_group *group) {
    size_t bands = (size_t)divide_up((int64_t)group->kept, WIDEST_BAND);
    size_t size = (size_t)divide_up((int64_t)group->kept, (int64_t)bands);
    band *b = NULL;
    for (size_t channel = group->first; channel < group->first + group->count; channel++) {
        if (!m->map->kept[channel])
            continue;
        if (!b || b->size == size) {
            b = region_alloc(m->memory, 1, sizeof *b);
            if (!b)
                return TN_ERROR_MEMORY;
            b->next = m->bands;
            m->bands = b;
        }
        members[channel] = (membership){b, b->size};
        b->channels[b->size++] = (int32_t)channel;
    }
    return TN_OK;
}

static tn_status add_reading(moments *m, reader *r, band *b, size_t repeats) {
    reading *added = region_alloc(m->memory, 1, sizeof *added);
    if (!added)
        return TN_ERROR_MEMORY;
    *added = (reading){b->readings,
                       r->readings,
                       b,
                       r->use,
                       repeats,
                       region_alloc(m->memory, repeats * b->size, sizeof *added->columns),
                       region_alloc(m->memory, b->size * b->size, sizeof *added->sums),
                       region_alloc(m->memory, b->size, sizeof *added->weights)};
    b->readings = r->readings = added;
    b->reading_count++;
    return added->columns && added->sums && added->weights ? TN_OK : TN_ERROR_MEMORY;
}

static membership *member_at(membership *members, const carrier *c, size_t index) {
    int32_t channel = c->channels[index];
    return channel != NO_CHANNEL && members[channel].band ? &members[channel] : NULL;
}

static tn_status add_readings(moments *m, membership *members, reader *r, const double *energies) {
    const carrier *c = r->use->weights;
    for (size_t i = 0; i < c->length; i++)
        if (member_at(members, c, i))
            member_at(members, c, i)->repeats++;
    for (size_t i = 0; i < c->length; i++) {
        membership *member = member_at(members, c, i);
        band *b = member ? member->band : NULL;
        if (!b)
            continue;
        if (!b->readings || b->readings->use != r->use)
            TRY(add_reading(m, r, b, member->repeats));
        b->readings->columns[member->seen * b->size + member->place] = (uint32_t)i;
        b->readings->weights[member->place] += energies[i];
        if (++member->seen == member->repeats)
            member->seen = member->repeats = 0;
    }
    return TN_OK;
}

static tn_status add_reader(moments *m, membership *members, const channel_use *use) {
    reader *r = &m->readers[m->reader_count];
    *r = (reader){use};
    m->taps[m->reader_count] = (tap){.edge = use->data};
    double *energies;
    TRY(use_energies(&energies, use));
    tn_status status = add_readings(m, members, r, energies);
    mem_free(energies);
    m->reader_count += r->readings != NULL;
    return status;
}

static tn_status arrange(moments *m, const bool *wanted) {
    const channel_map *map = m->map;
    size_t uses = 0;
    for (const channel_use *use = map->uses; use; use = use->next)
        uses++;
    membership *members = region_alloc(m->memory, map->channel_count, sizeof *members);
    m->readers = region_alloc(m->memory, uses, sizeof *m->readers);
    m->taps = region_alloc(m->memory, uses, sizeof *m->taps);
    if (!members || !m->readers || !m->taps)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < map->group_count; i++)
        if (wanted[i])
            TRY(add_bands(m, members, &map->groups[i]));
    for (const channel_use *use = map->uses; use; use = use->next)
        if (use->kind == USE_READS)
            TRY(add_reader(m, members, use));
    return TN_OK;
}

/* To the lower triangle. Rows are drawn at random if the tensor has more than `quota`. */
static void add_rows(reading *r, const tn_tensor *data, size_t quota) {
    size_t size = r->band->size, inputs = r->use->weights->length;
    int rank = data->shape.rank;
    size_t inner = (size_t)shape_product(&data->shape, rank - r->use->axes_after, rank);
    size_t available = tn_shape_count(&data->shape) / inputs * r->repeats;
    for (size_t k = 0; k < MIN(quota, available); k++, r->rows++) {
        size_t row = available <= quota ? k : random_below(0, r->rows, available);
        const uint32_t *columns = r->columns + row / inner % r->repeats * size;
        const float *first =
            (const float *)data->data + row / inner / r->repeats * inputs * inner + row % inner;
        double x[WIDEST_BAND];
        for (size_t i = 0; i < size; i++)
            x[i] = first[columns[i] * inner];
        for (size_t i = 0; i < size; i++) {
            double *sums = r->sums + i * size, factor = x[i];
            for (size_t j = 0; factor != 0 && j <= i; j++)
                sums[j] += factor * x[j];
        }
    }
}

static tn_status add_batch(sample_pass *pass, const tn_tensor *inputs, void *payload) {
    const moments *m = payload;
    const tn_tensor *input = tn_batch_get(pass->batch, pass->model->graph->inputs.items[0]->name);
    size_t each = input ? MAX(tn_shape_count(&input->shape) / pass->count, 1) : 1;
    size_t wanted = MIN(MAX(SAMPLED_ELEMENTS / each, FEWEST_SAMPLES), MOST_SAMPLES);
    wanted = MIN(wanted, MAX(tn_loader_sample_count(pass->loader), 1));
    for (size_t i = 0; i < m->reader_count; i++)
        for (reading *r = m->readers[i].readings; r; r = r->next_of_reader)
            add_rows(r, &inputs[i], MOST_ROWS * MIN(pass->count, wanted) / wanted);
    pass->stop = pass->seen >= wanted;
    return TN_OK;
}

static void complete_sums(reading *r) {
    size_t size = r->band->size, rows = MAX(r->rows, 1);
    for (size_t i = 0; i < size; i++) {
        for (size_t j = 0; j <= i; j++)
            r->sums[j * size + i] = r->sums[i * size + j] /= (double)rows;
        r->sums[i * size + i] *= 1 + RIDGE + RIDGE_FOR_FEW_ROWS * (double)size / (double)rows;
    }
}

/* Scales the weights so that all that a layer reads is worth 1. */
static tn_status complete_reader(const moments *m, const reader *layer) {
    double total = 0;
    for (reading *r = layer->readings; r; r = r->next_of_reader) {
        complete_sums(r);
        for (size_t i = 0; i < r->band->size; i++)
            total += r->weights[i] * r->sums[i * r->band->size + i];
    }
    if (!isfinite(total))
        return FAIL(TN_ERROR_NUMERIC,
                    "%s: the calibration data gives a NaN or an infinity in \"%s\"",
                    m->map->model->label, layer->use->data->name);
    for (reading *r = layer->readings; r && total > 0; r = r->next_of_reader)
        for (size_t i = 0; i < r->band->size; i++)
            r->weights[i] /= total;
    return TN_OK;
}

tn_status moments_new(moments **out, region *memory, const channel_map *map, const bool *wanted,
                      tn_loader *loader) {
    moments *m = *out = region_copy(memory, &(moments){memory, map}, 1, sizeof *m);
    if (!m)
        return TN_ERROR_MEMORY;
    TRY(arrange(m, wanted));
    if (!m->reader_count)
        return TN_OK;
    sample_pass pass = {m->map->model, loader, .first_epoch = true};
    TRY(collect_tensors(&pass, m->taps, m->reader_count, add_batch, m));
    for (size_t i = 0; i < m->reader_count; i++)
        TRY(complete_reader(m, &m->readers[i]));
    return TN_OK;
}

/* One step of Gauss and Jordan. The rows of earlier pivots become the coefficients of the least
 * squares fit, and the others what is left unexplained. */
static void eliminate(double *sums, size_t size, size_t pivot) {
    double *row = sums + pivot * size, scale = row[pivot] > 0 ? 1 / row[pivot] : 0;
    for (size_t j = 0; j < size; j++)
        row[j] *= scale;
    for (double *other = sums; other < sums + size * size; other += size) {
        double factor = other == row ? 0 : other[pivot];
        for (size_t j = 0; factor != 0 && j < size; j++)
            other[j] -= factor * row[j];
    }
}

static double gain_of(const band *b, const double *sums, size_t c) {
    double gain = 0;
    for (const reading *r = b->readings; r; r = r->next_of_band, sums += b->size * b->size) {
        const double *row = sums + c * b->size;
        double explained = 0;
        for (size_t j = 0; j < b->size; j++)
            explained += r->weights[j] * row[j] * row[j];
        gain += row[c] > 0 ? explained / row[c] : 0;
    }
    return gain;
}

/* `sums` has room for a copy of each reading's. */
static void rank_band(double *scores, const band *b, double *sums) {
    size_t square = b->size * b->size, copied = 0;
    for (const reading *r = b->readings; r; r = r->next_of_band)
        memcpy(sums + square * copied++, r->sums, square * sizeof *sums);
    bool picked[WIDEST_BAND] = {0};
    double ceiling = INFINITY;
    for (size_t round = 0; round < b->size; round++) {
        size_t best = 0;
        double most = -1;
        for (size_t c = 0; c < b->size; c++) {
            double gain = picked[c] ? -1 : fmax(gain_of(b, sums, c), 0);
            best = gain > most ? c : best;
            most = fmax(most, gain);
        }
        picked[best] = true;
        scores[b->channels[best]] = ceiling = fmin(most, nextafter(ceiling, 0));
        for (size_t i = 0; i < b->reading_count; i++)
            eliminate(sums + i * square, b->size, best);
    }
}

tn_status score_by_moments(double *scores, const moments *measured) {
    for (const band *b = measured->bands; b; b = b->next) {
        double *sums = mem_alloc(b->reading_count * b->size * b->size, sizeof *sums);
        if (!sums)
            return TN_ERROR_MEMORY;
        rank_band(scores, b, sums);
        mem_free(sums);
    }
    return TN_OK;
}

static void refit_reading(reading *r, const weight_layout *layout, float *dense,
                          const uint8_t *kept) {
    size_t size = r->band->size, staying[WIDEST_BAND], going[WIDEST_BAND], stay = 0, go = 0;
    for (size_t i = 0; i < size; i++)
        *(kept[r->band->channels[i]] ? &staying[stay++] : &going[go++]) = i;
    for (size_t k = 0; go && k < stay; k++)
        eliminate(r->sums, size, staying[k]);
    for (size_t row = 0; go && row < layout->taps * r->repeats; row++) {
        const uint32_t *places = layout->places + row / r->repeats * layout->inputs;
        const uint32_t *columns = r->columns + row % r->repeats * size;
        double lost[WIDEST_BAND];
        for (size_t g = 0; g < go; g++)
            lost[g] = dense[places[columns[going[g]]]];
        for (size_t k = 0; k < stay; k++) {
            const double *mixture = r->sums + staying[k] * size;
            double share = 0;
            for (size_t g = 0; g < go; g++)
                share += mixture[going[g]] * lost[g];
            dense[places[columns[staying[k]]]] += (float)share;
        }
    }
}

static bool may_refit(const channel_map *map, const channel_use *use) {
    for (const channel_use *other = map->uses; other; other = other->next)
        if (other != use && other->kind == USE_READS && other->parameter == use->parameter)
            return false;
    return !use->parameter->info.frozen && !use->parameter->info.clusters;
}

tn_status moments_refit(moments *measured, const uint8_t *kept) {
    for (size_t i = 0; i < measured->reader_count; i++) {
        const channel_use *use = measured->readers[i].use;
        parameter *p = use->parameter;
        if (!may_refit(measured->map, use))
            continue;
        weight_layout layout;
        TRY(weight_layout_along(&layout, use->weights->edge, 0, 1u << use->weights->axis));
        float *dense = mem_alloc_aligned(p->info.count, sizeof *dense);
        if (!dense) {
            mem_free(layout.places);
            return TN_ERROR_MEMORY;
        }
        parameter_spread(p, p->values, dense);
        for (reading *r = measured->readers[i].readings; r; r = r->next_of_reader)
            refit_reading(r, &layout, dense, kept);
        parameter_assign(p, dense);
        mem_free(dense);
        mem_free(layout.places);
    }
    return TN_OK;
}
