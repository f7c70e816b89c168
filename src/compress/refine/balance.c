/* The factors of cross-layer equalization. For a pair, a channel's is sqrt(r1 / r2), where r is the
 * largest magnitude among its weights in each layer. Repeating that along a chain ends at equal
 * ranges in all its layers, which for a depthwise triple is the closed form with the cube root.
 *
 * Ranges count as shares of their tensor's. A factor common to all channels would gain nothing, and
 * without one no tensor's range grows. */
#include "compress/refine/layer_pair.h"

enum {
    MOST_SWEEPS = 40
};

static const float SETTLED = 1.005f;
/* Keeps the biases of nearly dead channels within 32 bits. */
static const float LARGEST_FACTOR = 256;

/* For each output and each input of its group, the largest magnitude among the taps. */
typedef struct peaks {
    const weight_layer *layer;
    float *of;
    const layer_pair *before, *after; /* Either may be NULL. */
    float *input_factors, *input_ranges, *output_ranges;
} peaks;

typedef struct balance {
    layer_pair *pair;
    peaks *from, *to;
    float *lowest, *highest; /* Factors that are allowed. */
    float *ranges;           /* Of `to`, by channel. */
} balance;

static float *floats(region *memory, int64_t count) {
    return region_alloc(memory, (size_t)count, sizeof(float));
}

static peaks *peaks_new(region *memory, const weight_layer *l) {
    int64_t width = l->inputs / l->groups;
    peaks found = {.layer = l,
                   .of = floats(memory, l->outputs * width),
                   .input_factors = floats(memory, l->inputs),
                   .input_ranges = floats(memory, l->inputs),
                   .output_ranges = floats(memory, l->outputs)};
    if (!found.of || !found.input_factors || !found.input_ranges || !found.output_ranges)
        return NULL;
    for (size_t i = 0; i < l->weights->info.survivors; i++) {
        matrix_place at = layer_place(l, i);
        float *peak = &found.of[at.output * width + at.input % width];
        *peak = fmaxf(*peak, fabsf(l->weights->values[i]));
    }
    return region_copy(memory, &found, 1, sizeof found);
}

/* As they would be with the factors so far. */
static void find_ranges(const peaks *p) {
    const weight_layer *l = p->layer;
    for (int64_t i = 0; i < l->inputs; i++) {
        p->input_factors[i] = p->before ? p->before->factor[pair_channel(p->before, i)] : 1;
        p->input_ranges[i] = 0;
    }
    int64_t width = l->inputs / l->groups;
    for (int64_t output = 0; output < l->outputs; output++) {
        int64_t first = output / (l->outputs / l->groups) * width;
        const float *row = p->of + output * width, *factors = p->input_factors + first;
        float *ranges = p->input_ranges + first;
        float shrink = p->after ? 1 / p->after->factor[output] : 1, largest = 0;
#pragma omp simd reduction(max : largest)
        for (int64_t i = 0; i < width; i++) {
            float magnitude = row[i] * factors[i] * shrink;
            ranges[i] = MAX(ranges[i], magnitude);
            largest = MAX(largest, magnitude);
        }
        p->output_ranges[output] = largest;
    }
}

static float largest_of(const float *numbers, int64_t count) {
    float largest = 0;
    for (int64_t i = 0; i < count; i++)
        largest = fmaxf(largest, numbers[i]);
    return largest;
}

/* Without data: what inputs of size 1 could give. */
static float activation_size(const balance *b, int64_t channel) {
    const layer_pair *c = b->pair;
    if (c->most)
        return fminf(fmaxf(c->most[channel], c->rectified ? 0 : -c->least[channel]), c->ceiling);
    const weight_layer *l = c->from;
    int64_t width = l->inputs / l->groups;
    float size = l->bias ? fabsf(l->bias->values[channel]) : 0;
    for (int64_t i = 0; i < width; i++)
        size += b->from->of[channel * width + i] * (float)l->taps;
    return size;
}

/* No channel may come to widen the activations' range, as one with tiny weights and an ordinary
 * bias would. Under a ceiling, one that reaches it must stay as it is, and the others below it. */
static void limit_factors(const balance *b) {
    const layer_pair *c = b->pair;
    for (int64_t i = 0; i < c->channels; i++)
        b->lowest[i] = activation_size(b, i);
    float widest = largest_of(b->lowest, c->channels);
    for (int64_t i = 0; i < c->channels; i++) {
        c->factor[i] = 1;
        b->lowest[i] = fmaxf(b->lowest[i] / widest, 1 / LARGEST_FACTOR);
        b->highest[i] = LARGEST_FACTOR;
        if (c->ceiling == INFINITY)
            continue;
        float reach = (c->most[i] + pair_margin(c, i)) / c->ceiling;
        b->lowest[i] = reach < 1 ? fmaxf(b->lowest[i], reach) : 1;
        b->highest[i] = reach < 1 ? LARGEST_FACTOR : 1;
    }
}

/* Gives the largest change, as a ratio from 1 up. */
static float improve(const balance *b) {
    const layer_pair *c = b->pair;
    find_ranges(b->from);
    find_ranges(b->to);
    for (int64_t i = 0; i < c->channels; i++)
        b->ranges[i] = 0;
    for (int64_t i = 0; i < c->to->inputs; i++) {
        float *range = &b->ranges[pair_channel(c, i)];
        *range = fmaxf(*range, b->to->input_ranges[i]);
    }
    const float *first = b->from->output_ranges, *second = b->ranges;
    double common = (double)largest_of(second, c->channels) / largest_of(first, c->channels);
    float change = 1;
    for (int64_t i = 0; i < c->channels; i++) {
        double step = sqrt(common * first[i] / second[i]);
        if (isnan(step))
            continue;
        float factor = (float)fmin(fmax(c->factor[i] * step, b->lowest[i]), b->highest[i]);
        change = fmaxf(change, fmaxf(factor / c->factor[i], c->factor[i] / factor));
        c->factor[i] = factor;
    }
    return change;
}

static tn_status set_up(balance *all, size_t index, layer_pair *c, region *memory) {
    balance *b = &all[index];
    *b = (balance){.pair = c,
                   .to = peaks_new(memory, c->to),
                   .lowest = floats(memory, c->channels),
                   .highest = floats(memory, c->channels),
                   .ranges = floats(memory, c->channels)};
    for (size_t i = 0; i < index; i++)
        if (all[i].pair->to == c->from)
            b->from = all[i].to;
    if (!b->from)
        b->from = peaks_new(memory, c->from);
    if (!b->from || !b->to || !b->lowest || !b->highest || !b->ranges)
        return TN_ERROR_MEMORY;
    b->from->after = b->to->before = c;
    limit_factors(b);
    return TN_OK;
}

tn_status balance_pairs(layer_pair *pairs, size_t count, region *memory) {
    balance *all = region_alloc(memory, count, sizeof *all);
    if (!all)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < count; i++)
        TRY(set_up(all, i, &pairs[i], memory));
    float change = INFINITY;
    for (int sweep = 0; sweep < MOST_SWEEPS && change > SETTLED; sweep++) {
        change = 1;
        for (size_t i = 0; i < count; i++)
            change = fmaxf(change, improve(&all[i]));
    }
    return TN_OK;
}
