#include "metrics/sound.h"

#include <math.h>

#include "base/memory.h"
#include "base/random.h"
#include "metrics/margin.h"
#include "metrics/metric.h"
#include "ops/signal/fft.h"

enum {
    HOP = SOUND_FRAME / 2,
    BINS = SOUND_FRAME / 2 + 1,
    SHORTEST_SOUND = 8 * SOUND_FRAME,
    LEAST_STEPS_PER_INPUT = 16,
    MOST_CHANNELS = 2
};
/* Of the mean square: what the squared mean stays below, and the product of neighbours above. */
static const double MOST_OFFSET = 0.1, LEAST_CORRELATION = 0.3;

static int64_t longest_axis(const tn_shape *shape) {
    int64_t longest = 0;
    for (int axis = 1; axis < shape->rank; axis++)
        longest = MAX(longest, shape->dims[axis]);
    return longest;
}

static bool is_wave(const tn_tensor *t) {
    const float *x = t->data;
    size_t count = tn_shape_count(&t->shape);
    double sum = 0, squares = 0, products = 0;
    for (size_t i = 1; i < count; i++) {
        sum += x[i];
        squares += (double)x[i] * x[i];
        products += (double)x[i] * x[i - 1];
    }
    return sum * sum < MOST_OFFSET * squares * (double)count &&
           products > LEAST_CORRELATION * squares;
}

bool is_generated_sound(const output *o, const tn_model *model, const answers *a) {
    int64_t length = longest_axis(&o->shape);
    if (o->dtype != TN_FLOAT32 || length < SHORTEST_SOUND ||
        longest_axis(&tn_model_output(model, o->index)->shape) == length ||
        shape_product(&o->shape, 1, o->shape.rank) > MOST_CHANNELS * length)
        return false;
    for (size_t i = 0; i < tn_model_input_count(model); i++) {
        const tn_tensor *input = tn_batch_get(a->batch, tn_model_input(model, i)->name);
        if (input && longest_axis(&input->shape) * LEAST_STEPS_PER_INPUT > length)
            return false;
    }
    return is_wave(tn_batch_get(a->original, o->name));
}

typedef struct complex_float {
    float real, imaginary;
} complex_float;

/* The frames overlap by half, and reach past both ends. */
static size_t frame_count(size_t length) {
    return length / HOP + 2;
}

/* Where element `at` of all frames lies in the wave. Past its ends that is `length` or more. */
static size_t place_in_wave(size_t at) {
    return at / SOUND_FRAME * HOP + at % SOUND_FRAME - HOP;
}

static float hann(size_t at) {
    return 0.5F - 0.5F * cosf(2 * (float)M_PI * (float)(at % SOUND_FRAME) / SOUND_FRAME);
}

/* From the first half of `frames` to its second, or if `inverse` back. */
static tn_status transform(complex_float *frames, size_t count, bool inverse) {
    tn_tensor halves[2] = {{TN_FLOAT32, .shape = SHAPE((int64_t)count, SOUND_FRAME, 2), frames}};
    halves[1] = halves[0];
    halves[1].data = frames + count * SOUND_FRAME;
    return prim_fft.reference(&(kernel_call){&inverse, &halves[inverse], &halves[!inverse], 1, 1});
}

/* `memory` is for mem_free(), whatever the outcome, and holds the windowed frames too. */
typedef struct spectrogram {
    complex_float *memory, *bins;
    size_t count; /* Of all frames' bins, half of which mirror the others. */
} spectrogram;

static tn_status spectrogram_of(spectrogram *out, const float *wave, size_t length) {
    size_t count = frame_count(length) * SOUND_FRAME;
    complex_float *frames = mem_alloc(2 * count, sizeof *frames);
    *out = (spectrogram){frames, frames ? frames + count : NULL, count};
    if (!frames)
        return TN_ERROR_MEMORY;
    for (size_t at = 0; at < count; at++)
        if (place_in_wave(at) < length)
            frames[at].real = hann(at) * wave[place_in_wave(at)];
    return transform(frames, frame_count(length), false);
}

/* 0 for a bin that mirrors another. */
static double magnitude(const spectrogram *s, size_t at) {
    return at % SOUND_FRAME < BINS ? hypotf(s->bins[at].real, s->bins[at].imaginary) : 0;
}

/* A magnitude moves with the part of a change that has the bin's own phase. */
static void draw_phases(const spectrogram *s, uint64_t key) {
    double energy = 0;
    for (size_t at = 0; at < s->count; at++)
        energy += pow(magnitude(s, at), 2);
    for (size_t at = 0; at < s->count; at++) {
        double size = magnitude(s, at) * sqrt(energy);
        float factor = size > 0 ? (float)((random_bits(key, at) & 1 ? 1 : -1) / size) : 0;
        s->bins[at] = (complex_float){s->bins[at].real * factor, s->bins[at].imaginary * factor};
    }
}

tn_status sound_draw_direction(float *gradient, const float *wave, size_t length, uint64_t key) {
    spectrogram s;
    tn_status status = spectrogram_of(&s, wave, length);
    if (status == TN_OK) {
        draw_phases(&s, key);
        status = transform(s.memory, frame_count(length), true);
    }
    for (size_t at = 0; status == TN_OK && at < s.count; at++)
        if (place_in_wave(at) < length)
            gradient[place_in_wave(at)] += hann(at) * s.memory[at].real;
    mem_free(s.memory);
    return status;
}

typedef struct spectral_errors {
    spread noise;
    double signal;
    size_t samples;
} spectral_errors;

static tn_status add(void *state, const output *o, const sample *s) {
    spectral_errors *e = state;
    (void)o;
    spectrogram was, is = {0};
    tn_status status = spectrogram_of(&was, s->original, s->rows * s->width);
    if (status == TN_OK)
        status = spectrogram_of(&is, s->other, s->rows * s->width);
    double noise = 0;
    for (size_t at = 0; status == TN_OK && at < was.count; at++) {
        e->signal += pow(magnitude(&was, at), 2);
        noise += pow(magnitude(&is, at) - magnitude(&was, at), 2);
    }
    spread_add(&e->noise, noise);
    e->samples++;
    mem_free(was.memory);
    mem_free(is.memory);
    return status;
}

static tn_status conclude(void *state, const output *o, confidence sure, finding *out,
                          region *memory) {
    const spectral_errors *e = state;
    tn_fidelity *f = &out->shown;
    (void)o;
    (void)memory;
    double signal = fmax(e->signal, 1e-300);
    f->before = INFINITY;
    f->after = -10 * log10(e->noise.sum / signal);
    f->drop = 100 * e->noise.sum / signal;
    f->margin = 100 * spread_margin(&e->noise, e->samples, 0, sure.z) / signal;
    return TN_OK;
}

const metric metric_spectrum = {sizeof(spectral_errors), add, conclude, NULL};
