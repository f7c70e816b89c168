#include "cpu/integer/words.h"

#include <stdlib.h>
#include <string.h>

enum {
    PARTNERS_TRIED = 12
};

conv_params word_shape(const integer_conv_params *p) {
    conv_params shape = p->conv;
    const int64_t *size = shape.window.kernel;
    int64_t words = divide_up(shape.in_channels / shape.groups, WORD_BYTES);
    int64_t results = shape.out_channels / shape.groups;
    shape.in_channels = shape.groups * words;
    if (p->requantizes)
        shape.out_channels = shape.groups * divide_up(results, WORD_BYTES) * WORD_BYTES;
    shape.strides =
        (weight_strides){.out = volume(size) * words,
                         .in = 1,
                         .tap = {size[HEIGHT] * size[WIDTH] * words, size[WIDTH] * words, words}};
    shape.pattern = (pattern){0};
    return shape;
}

static int64_t padded_channel(const conv_params *conv, const conv_params *shape, int64_t channel) {
    int64_t results = conv->out_channels / conv->groups;
    return channel / results * (shape->out_channels / conv->groups) + channel % results;
}

static void spread_survivors(int16_t *filters, const instruction *what, const conv_params *shape) {
    const conv_params *conv = what->params;
    const float *w = what->inputs[CONV_W]->data, *step = what->inputs[CONV_STEP]->data;
    int64_t depth = conv->in_channels / conv->groups;
    for (size_t k = 0; k < conv->pattern.count; k++) {
        weight_place at = conv_stored_place(conv, k);
        int64_t word = padded_channel(conv, shape, at.out) * shape->strides.out +
                       conv_tap_index(conv, &at) * shape->strides.tap[WIDTH];
        filters[word * WORD_BYTES + at.in % depth] = (int16_t)integer_weight(w[k], step[at.out]);
    }
}

static void copy_dense(int16_t *filters, const instruction *what, const conv_params *shape) {
    const conv_params *conv = what->params;
    const float *w = what->inputs[CONV_W]->data, *step = what->inputs[CONV_STEP]->data;
    const weight_strides strides = conv->strides;
    int64_t depth = conv->in_channels / conv->groups, width = conv->window.kernel[WIDTH];
    for (int64_t out = 0; out < conv->out_channels; out++) {
        int16_t *to = filters + padded_channel(conv, shape, out) * shape->strides.out * WORD_BYTES;
        for (int64_t tap = 0; tap < volume(conv->window.kernel); tap++) {
            const float *from = w + out * strides.out + tap / width * strides.tap[HEIGHT] +
                                tap % width * strides.tap[WIDTH];
            for (int64_t in = 0; in < depth; in++)
                to[in] = (int16_t)integer_weight(from[in * strides.in], step[out]);
            to += shape->strides.tap[WIDTH] * WORD_BYTES;
        }
    }
}

static void fill_terms(channel_terms *terms, const int16_t *filters, const instruction *what,
                       const conv_params *shape, int x_shift) {
    const integer_conv_params *p = what->params;
    const float *scale = what->inputs[CONV_SCALE]->data, *bias = what->inputs[CONV_BIAS]->data;
    int64_t length = shape->strides.out * WORD_BYTES;
    for (int64_t out = 0; out < p->conv.out_channels; out++) {
        int64_t padded = padded_channel(&p->conv, shape, out);
        int32_t sum = 0;
        for (int64_t i = 0; i < length && x_shift != p->x_zero; i++)
            sum += filters[padded * length + i];
        terms[padded] = (channel_terms){(x_shift - p->x_zero) * sum, scale[out], bias[out]};
    }
}

tn_status word_filters_read(word_filters *f) {
    if (f->weights)
        return TN_OK;
    const integer_conv_params *p = f->layer->params;
    const conv_params *shape = &f->shape;
    f->weights =
        region_alloc(&f->memory, (size_t)conv_weight_count(shape), WORD_BYTES * sizeof *f->weights);
    f->terms = region_alloc(&f->memory, (size_t)shape->out_channels, sizeof *f->terms);
    if (!f->weights || !f->terms)
        return TN_ERROR_MEMORY;
    (p->conv.pattern.positions ? spread_survivors : copy_dense)(f->weights, f->layer, shape);
    fill_terms(f->terms, f->weights, f->layer, shape, f->routines->x_shift);
    return TN_OK;
}

weight_key word_filters_key(const word_filters *f) {
    weight_key key = integer_conv_key(f->layer);
    KEY_ADD(&key, (uintptr_t)f->routines);
    return key;
}

static int within(int number, int low, int high) {
    return MIN(MAX(number, low), high);
}

/* Moves as much of four weights into a word as the instruction can multiply exactly. */
static uint32_t take_word(int16_t left[WORD_BYTES], int pair_limit) {
    uint32_t word = 0;
    for (int i = 0; i < WORD_BYTES; i += 2) {
        int first = within(left[i], INT8_MIN, INT8_MAX);
        int second = within(within(left[i + 1], INT8_MIN, INT8_MAX), -pair_limit - MIN(first, 0),
                            pair_limit - MAX(first, 0));
        left[i] = (int16_t)(left[i] - first);
        left[i + 1] = (int16_t)(left[i + 1] - second);
        word |= ((uint32_t)(uint8_t)first | (uint32_t)(uint8_t)second << 8) << 8 * i;
    }
    return word;
}

size_t word_filters_list(uint32_t *positions, uint32_t *words, const word_filters *f) {
    const int16_t *filters = f->weights;
    const int pair_limit = f->routines->pair_limit;
    size_t listed = 0;
    for (size_t position = 0, count = (size_t)conv_weight_count(&f->shape); position < count;
         position++) {
        int16_t left[WORD_BYTES];
        memcpy(left, filters + position * WORD_BYTES, sizeof left);
        for (; left[0] | left[1] | left[2] | left[3]; listed++) {
            uint32_t word = take_word(left, pair_limit);
            if (positions) {
                positions[listed] = (uint32_t)position;
                words[listed] = word;
            }
        }
    }
    return listed;
}

static tn_status take_census(prepared *out, void *payload) {
    word_filters *f = payload;
    TRY(word_filters_read(f));
    TRY(prepared_allocate(out, sizeof(word_census)));
    size_t count = (size_t)conv_weight_count(&f->shape);
    word_census found = {.entries = word_filters_list(NULL, NULL, f), .fit_bytes = true};
    for (const int16_t *word = f->weights; word < f->weights + count * WORD_BYTES;
         word += WORD_BYTES) {
        found.used += (word[0] | word[1] | word[2] | word[3]) != 0;
        for (int byte = 0; byte < WORD_BYTES; byte++)
            found.fit_bytes &= word[byte] >= INT8_MIN && word[byte] <= INT8_MAX;
    }
    *(word_census *)out->data = found;
    return TN_OK;
}

tn_status word_census_get(const word_census **out, word_filters *f) {
    weight_key key = word_filters_key(f);
    return weights_get((const void **)out, f->layer->program->weights, &key, take_census, f);
}

static bool fit_together(uint32_t a, uint32_t b, int pair_limit) {
    bool fit = true;
    for (int half = 0; half < 32; half += 16) {
        int sum = 0, magnitude = 0;
        for (int byte = half; byte < half + 16; byte += 8) {
            int first = (int)((a >> byte & 0xff) ^ 0x80) - 0x80;
            int second = (int)((b >> byte & 0xff) ^ 0x80) - 0x80;
            sum += first + second;
            magnitude += abs(first) + abs(second);
        }
        /* Twice the larger of the positive and the negative weights' sums. */
        fit &= magnitude + abs(sum) <= 2 * pair_limit;
    }
    return fit;
}

static void swap_entries(uint32_t *words, uint16_t *offsets, size_t i, size_t j) {
    uint32_t word = words[i];
    uint16_t offset = offsets[i];
    words[i] = words[j];
    offsets[i] = offsets[j];
    words[j] = word;
    offsets[j] = offset;
}

size_t words_couple(uint32_t *words, uint16_t *offsets, size_t count, int pair_limit) {
    size_t coupled = 0;
    while (coupled + 1 < count) {
        size_t partner = coupled + 1, end = MIN(count, partner + PARTNERS_TRIED);
        while (partner < end && !fit_together(words[coupled], words[partner], pair_limit))
            partner++;
        if (partner == end) {
            swap_entries(words, offsets, coupled, --count);
        } else {
            swap_entries(words, offsets, coupled + 1, partner);
            coupled += 2;
        }
    }
    return coupled;
}
