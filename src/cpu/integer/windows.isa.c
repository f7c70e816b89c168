/* Max pooling and depthwise layers, on a vector of words at a time. Each pixel lists where its taps
 * read, and those in the padding read a row that is kept for them. */
#include "base/memory.h"
#include "cpu/integer/requantize.h"
#include "cpu/simd/pooling.h"
#include "cpu/vec_dot.h"

enum {
    STRIP = LANES * WORD_BYTES /* The channels in a vector. */
};

typedef uint8_t bytes __attribute__((vector_size(STRIP)));

/* A strip's constants come in fours: lane i of the j-th is for channel 4 * i + j. */
typedef ivec strip_row[WORD_BYTES];
enum {
    ROW_CORRECTION,
    ROW_SCALE,
    ROW_BIAS,
    ROW_WEIGHTS /* One for each tap. A weight is in the half of its lane that meets its byte. */
};

typedef struct windows {
    job job; /* Its tasks are the rows of the result. */
    const window *window;
    int64_t channels, taps;
    const strip_row *rows; /* Prepared weights: [strips][ROW_WEIGHTS + taps]. */
    uint8_t padding[];
} windows;

VEC_INLINE ivec load_strip(const uint8_t *from, int count) {
    ivec v = {0};
    if (count == STRIP || count % WORD_BYTES)
        memcpy(&v, from, (size_t)count);
    else
        v = (ivec)vec_load_first((const void *)from, count / WORD_BYTES);
    return v;
}

VEC_INLINE void store_strip(uint8_t *to, ivec v, int count) {
    if (count == STRIP || count % WORD_BYTES)
        memcpy(to, &v, (size_t)count);
    else
        copy_few(to, &v, count / WORD_BYTES, WORD_BYTES);
}

VEC_INLINE ivec pool_strip(const uint8_t *const *taps, int64_t tap_count, int64_t at, int count) {
    bytes most = {0};
#pragma GCC unroll 9
    for (int64_t tap = 0; tap < tap_count; tap++) {
        bytes next = (bytes)load_strip(taps[tap] + at, count);
#ifdef X86
        most = (bytes)X86(max_epu8)((x86_integers)most, (x86_integers)next);
#else
        most ^= (most ^ next) & (bytes)(next > most);
#endif
    }
    return (ivec)most;
}

VEC_INLINE ivec convolve_strip(const uint8_t *const *taps, int64_t tap_count, int64_t at, int count,
                               const strip_row *rows, const integer_conv_params *p) {
    ivec sums[WORD_BYTES];
    UNROLLED (byte, WORD_BYTES)
        sums[byte] = rows[ROW_CORRECTION][byte];
#pragma GCC unroll 3
    for (int64_t tap = 0; tap < tap_count; tap++) {
        ivec x = load_strip(taps[tap] + at, count);
        UNROLLED (byte, WORD_BYTES)
            sums[byte] += ivec_dot_halves(byte % 2 ? odd_bytes(x) : even_bytes(x),
                                          (halves)rows[ROW_WEIGHTS + tap][byte]);
    }
    vec v[WORD_BYTES];
    UNROLLED (byte, WORD_BYTES)
        v[byte] = vec_clamp_to(vec_of_integers(sums[byte]) * (vec)rows[ROW_SCALE][byte] +
                                   (vec)rows[ROW_BIAS][byte],
                               p->conv.clamp);
    return (ivec)round_into_words(v, p->then.zero);
}

/* `p` is NULL for pooling. */
VEC_INLINE void compute_pixel(uint8_t *restrict y, const uint8_t *const *taps, int64_t tap_count,
                              const windows *s, const integer_conv_params *p) {
    const strip_row *rows = s->rows;
    int64_t at = 0;
    for (; at + STRIP <= s->channels; at += STRIP, rows += p ? ROW_WEIGHTS + tap_count : 0)
        store_strip(y + at,
                    p ? convolve_strip(taps, tap_count, at, STRIP, rows, p)
                      : pool_strip(taps, tap_count, at, STRIP),
                    STRIP);
    int left = (int)(s->channels - at) & (STRIP - 1);
    if (left)
        store_strip(y + at,
                    p ? convolve_strip(taps, tap_count, at, left, rows, p)
                      : pool_strip(taps, tap_count, at, left),
                    left);
}

static void list_taps(const uint8_t **taps, const windows *s, const uint8_t *x, int64_t row,
                      int64_t column) {
    const window *w = s->window;
    int64_t plane = row / w->out[HEIGHT], sample = plane / w->out[DEPTH];
    for (int64_t d = 0; d < w->kernel[DEPTH]; d++)
        for (int64_t h = 0; h < w->kernel[HEIGHT]; h++) {
            int64_t deep = tap_position(w, DEPTH, plane - sample * w->out[DEPTH], d);
            int64_t down = tap_position(w, HEIGHT, row - plane * w->out[HEIGHT], h);
            bool inside = deep >= 0 && deep < w->in[DEPTH] && down >= 0 && down < w->in[HEIGHT];
            int64_t line = ((sample * w->in[DEPTH] + deep) * w->in[HEIGHT] + down) * w->in[WIDTH];
            for (int64_t k = 0; k < w->kernel[WIDTH]; k++) {
                int64_t across = tap_position(w, WIDTH, column, k);
                *taps++ = inside && across >= 0 && across < w->in[WIDTH]
                              ? x + (line + across) * s->channels
                              : s->padding;
            }
        }
}

static size_t tap_list_bytes(const windows *s) {
    return round_up((size_t)s->taps * sizeof(uint8_t *), CACHE_LINE);
}

VEC_INLINE void compute_rows(const kernel_call *call, share mine, int64_t tap_count,
                             const integer_conv_params *p) {
    const windows *s = call->state;
    const window *w = s->window;
    const uint8_t **taps = (void *)((char *)call->scratch + (size_t)mine.part * tap_list_bytes(s));
    uint8_t *y = (uint8_t *)call->out[0].data + mine.begin * w->out[WIDTH] * s->channels;
    /* Among the columns that need no padding, the list just moves along. */
    range whole = steps_inside(-w->pad_begin[WIDTH], w->stride[WIDTH], w->out[WIDTH],
                               w->in[WIDTH] - window_span(w, WIDTH) + 1);
    const int64_t step = w->stride[WIDTH] * s->channels;
    const uint8_t *padding = s->padding;
    for (int64_t row = mine.begin; row < mine.end; row++)
        for (int64_t column = 0; column < w->out[WIDTH]; column++, y += s->channels) {
            if (column <= whole.begin || column >= whole.end)
                list_taps(taps, s, call->in[0].data, row, column);
            else
#pragma GCC unroll 9
                for (int64_t tap = 0; tap < tap_count; tap++)
                    taps[tap] += taps[tap] == padding ? 0 : step;
            compute_pixel(y, taps, tap_count, s, p);
        }
}

/* The common window, 3x3, gets straight code. */
VEC_INLINE void compute_share(const kernel_call *call, share mine, const integer_conv_params *p) {
    int64_t taps = ((const windows *)call->state)->taps;
    if (taps == 9)
        compute_rows(call, mine, 9, p);
    else
        compute_rows(call, mine, taps, p);
}

static void pool_share(const kernel_call *call, share mine) {
    compute_share(call, mine, NULL);
}

static void convolve_share(const kernel_call *call, share mine) {
    const integer_conv_params own = *(const integer_conv_params *)call->params;
    compute_share(call, mine, &own); /* Which the stores cannot alias. */
}

static tn_status install(kernel *out, const char *name, const instruction *what, const window *w,
                         const void *rows, int32_t padding, job_body *body, int threads) {
    windows head = {.window = w,
                    .channels = shape_last(&what->outputs[0]->shape),
                    .taps = volume(w->kernel),
                    .rows = rows};
    head.job = job_plan(body, w->batch * w->out[DEPTH] * w->out[HEIGHT],
                        (int64_t)value_count(what->outputs[0]) * head.taps / 2, threads);
    TRY(job_install(out, name, &head, sizeof head, (size_t)head.channels));
    windows *s = out->state;
    memset(s->padding, padding, (size_t)s->channels);
    out->scratch_bytes = (size_t)s->job.parts * tap_list_bytes(s);
    return TN_OK;
}

tn_status ISA_SYMBOL(integer_max_pool)(kernel *out, const instruction *what, int threads) {
    const pool_params *p = what->params;
    return install(out, ISA_LABEL("integer_max_pool"), what, &p->window, NULL, 0, pool_share,
                   threads);
}

static char *constant_of(strip_row *rows, int64_t taps, int64_t row, int64_t channel) {
    strip_row *at = rows + channel / STRIP * (ROW_WEIGHTS + taps) + row;
    return (char *)&(*at)[channel % WORD_BYTES] + channel % STRIP / WORD_BYTES * sizeof(int32_t);
}

static tn_status pack_strips(prepared *out, void *payload) {
    const instruction *what = payload;
    const integer_conv_params *p = what->params;
    const conv_params *conv = &p->conv;
    int64_t taps = volume(conv->window.kernel), strips = divide_up(conv->groups, STRIP);
    TRY(prepared_allocate(out, (size_t)(strips * (ROW_WEIGHTS + taps)) * sizeof(strip_row)));
    strip_row *rows = memset(out->data, 0, out->bytes);
    const float *w = what->inputs[CONV_W]->data, *step = what->inputs[CONV_STEP]->data;
    const float *scale = what->inputs[CONV_SCALE]->data, *bias = what->inputs[CONV_BIAS]->data;
    for (int64_t c = 0; c < conv->groups; c++) {
        memcpy(constant_of(rows, taps, ROW_SCALE, c), scale + c, sizeof *scale);
        memcpy(constant_of(rows, taps, ROW_BIAS, c), bias + c, sizeof *bias);
    }
    for (size_t k = 0; k < conv_stored_weights(conv); k++) {
        weight_place at = conv_stored_place(conv, k);
        int32_t weight = integer_weight(w[k], step[at.out]);
        char *lane = constant_of(rows, taps, ROW_WEIGHTS + conv_tap_index(conv, &at), at.out);
        memcpy(lane + at.out % WORD_BYTES / 2 * sizeof(int16_t), &(int16_t){(int16_t)weight},
               sizeof(int16_t));
        *(int32_t *)constant_of(rows, taps, ROW_CORRECTION, at.out) -= weight * p->x_zero;
    }
    return TN_OK;
}

tn_status ISA_SYMBOL(integer_depthwise)(kernel *out, const instruction *what, int threads) {
    const integer_conv_params *p = what->params;
    weight_key key = integer_conv_key(what);
    const void *rows;
    TRY(weights_get(&rows, what->program->weights, &key, pack_strips, (void *)what));
    return install(out, ISA_LABEL("integer_depthwise"), what, &p->conv.window, rows, p->x_zero,
                   convolve_share, threads);
}
