/* Stockham's mixed-radix FFT, and Bluestein's convolution for lengths with a large prime factor. */
#include "ops/signal/fft.h"

#include <math.h>
#include <string.h>

#include "base/error.h"
#include "ops/math/scalar.h"

enum {
    LARGEST_RADIX = 31 /* A pass takes `radix` products for each element. */
};

/* C's own complex product is a library call, for the sake of infinities. */
typedef struct phasor {
    double re, im;
} phasor;

static phasor times(phasor a, phasor b) {
    return (phasor){a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

static phasor conjugate(phasor a) {
    return (phasor){a.re, -a.im};
}

/* exp(-2 pi i k / n) */
static phasor root_of_unity(int64_t k, int64_t n) {
    double angle = -2 * M_PI * (double)k / (double)n;
    return (phasor){cos(angle), sin(angle)};
}

/* Every array has `size` elements. */
typedef struct fft_plan {
    int64_t length, size;
    phasor *roots, *data, *spare;
    phasor *chirp, *filter; /* Only for Bluestein's, where `size` is above `length`. */
} fft_plan;

/* The smallest factor of n, or 0 if that is too large. */
static int64_t first_radix(int64_t n) {
    for (int64_t radix = 2; radix <= LARGEST_RADIX; radix++)
        if (n % radix == 0)
            return radix;
    return 0;
}

static int64_t transformed_size(int64_t length) {
    int64_t rest = length, size = 1;
    while (first_radix(rest))
        rest /= first_radix(rest);
    while (size < 2 * length - 1)
        size *= 2;
    return rest == 1 ? length : size;
}

/* Splits each of `stride` interleaved transforms into `radix` shorter ones. */
static void split(const fft_plan *f, int64_t radix, int64_t stride) {
    int64_t part = f->size / radix;
    for (int64_t at = 0; at < part; at += stride)
        for (int64_t k = 0; k < radix; k++) {
            const phasor *restrict x = f->data + at;
            phasor *restrict y = f->spare + radix * at + k * stride;
            phasor twiddle = f->roots[at * k];
            for (int64_t q = 0; q < stride; q++)
                y[q] = times(x[q], twiddle);
            for (int64_t j = 1, turn = 0; j < radix; j++) {
                turn += turn + k < radix ? k : k - radix;
                phasor factor = times(twiddle, f->roots[turn * part]);
                for (int64_t q = 0; q < stride; q++) {
                    phasor term = times(x[j * part + q], factor);
                    y[q] = (phasor){y[q].re + term.re, y[q].im + term.im};
                }
            }
        }
}

static void stockham(fft_plan *f) {
    for (int64_t stride = 1, radix; (radix = first_radix(f->size / stride)); stride *= radix) {
        split(f, radix, stride);
        phasor *result = f->spare;
        f->spare = f->data;
        f->data = result;
    }
}

/* As 2jk = j^2 + k^2 - (k - j)^2, the transform is a convolution with the chirp exp(pi i k^2 / n).
 */
static void prepare_bluestein(fft_plan *f) {
    int64_t period = 2 * f->length;
    for (int64_t k = 0, square = 0; k < f->length; square = (square + 2 * k + 1) % period, k++) {
        f->chirp[k] = root_of_unity(square, period);
        phasor tap = {f->chirp[k].re / (double)f->size, -f->chirp[k].im / (double)f->size};
        f->data[k] = f->data[(f->size - k) % f->size] = tap;
    }
    stockham(f);
    memcpy(f->filter, f->data, (size_t)f->size * sizeof *f->filter);
}

static void bluestein(fft_plan *f) {
    for (int64_t k = 0; k < f->size; k++)
        f->data[k] = k < f->length ? times(f->data[k], f->chirp[k]) : (phasor){0};
    stockham(f);
    for (int64_t k = 0; k < f->size; k++)
        f->data[k] = conjugate(times(f->data[k], f->filter[k]));
    stockham(f);
    for (int64_t k = 0; k < f->length; k++)
        f->data[k] = times(conjugate(f->data[k]), f->chirp[k]);
}

/* The inverse is the conjugate of the conjugate's transform. */
static void transform_lines(fft_plan *f, const kernel_call *call) {
    double sign = *(const bool *)call->params ? -1 : 1;
    int64_t count = (int64_t)tn_shape_count(&call->in->shape);
    for (int64_t first = 0; first < count; first += 2 * f->length) {
        for (int64_t k = 0, at = first; k < f->length; k++, at += 2)
            f->data[k] =
                (phasor){scalar_get(call->in, at).real, sign * scalar_get(call->in, at + 1).real};
        (f->size > f->length ? bluestein : stockham)(f);
        for (int64_t k = 0, at = first; k < f->length; k++, at += 2) {
            scalar_set(call->out, at, (scalar){.real = f->data[k].re});
            scalar_set(call->out, at + 1, (scalar){.real = sign * f->data[k].im});
        }
    }
}

static tn_status fft_reference(const kernel_call *call) {
    int64_t length = call->in->shape.dims[call->in->shape.rank - 2], n = transformed_size(length);
    phasor *arrays = mem_alloc((size_t)n * 5, sizeof *arrays);
    if (!arrays)
        return TN_ERROR_MEMORY;
    fft_plan f = {length, n, arrays, arrays + n, arrays + 2 * n, arrays + 3 * n, arrays + 4 * n};
    for (int64_t k = 0; k < n; k++)
        f.roots[k] = root_of_unity(k, n);
    if (n > length)
        prepare_bluestein(&f);
    transform_lines(&f, call);
    mem_free(arrays);
    return TN_OK;
}

/* The transform is linear, and its adjoint is the other direction. */
static void fft_gradient(builder *b, const gradient_call *call) {
    bool inverse = *(const bool *)call->forward->params;
    call->dx[0] = EMIT(b, &prim_fft, &(bool){!inverse}, call->dy[0]);
}

static double fft_work(const instruction *self) {
    const tn_shape *shape = &self->inputs[0]->shape;
    return work_of_picking(self) * log2((double)shape->dims[shape->rank - 2] + 1);
}

const primitive prim_fft = {.name = "fft",
                            .params_size = sizeof(bool),
                            .infer = infer_float_map,
                            .reference = fft_reference,
                            .reference_work = fft_work,
                            .gradient = fft_gradient,
                            .overwrites = 1};
