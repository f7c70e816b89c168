/* Between channels-last tensors and packed tiles, by transposing squares of lanes by channels. */
#include "base/checked.h"
#include "cpu/sparse/registers.h"
#include "cpu/sparse/routines.h"

/* Unsigned, so that one comparison checks both bounds, and lanes outside may wrap around. */
VEC_INLINE uvec load_lanes(const int32_t *from) {
    uvec v;
    memcpy(&v, from, sizeof v);
    return v;
}

static void locate(int32_t *pixels, const tensor_view *view, const tile_group *group) {
    const view_axis down = view->axes[DOWN], across = view->axes[ACROSS];
    const uint32_t height = (uint32_t)down.size, width = (uint32_t)across.size;
    const uint32_t channels = (uint32_t)view->channels;
    uvec image = load_lanes(group->image);
    uvec top = load_lanes(group->tile[DOWN]) * (uint32_t)down.tile_step;
    uvec left = load_lanes(group->tile[ACROSS]) * (uint32_t)across.tile_step;
    ivec *out = (ivec *)pixels;
    for (int piece = 0; piece < down.pieces * across.pieces; piece++) {
        const int32_t *ys = down.offsets + piece / across.pieces * down.slots;
        const int32_t *xs = across.offsets + piece % across.pieces * across.slots;
        for (int i = 0; i < down.slots; i++) {
            uvec y = top + (uint32_t)ys[i], line = (image * height + y) * width;
            ivec no_line = (y >= height) | ((ivec)image == OUTSIDE);
            for (int j = 0; j < across.slots; j++) {
                uvec x = left + (uint32_t)xs[j];
                *out++ = (ivec)((line + x) * channels) | no_line | (x >= width);
            }
        }
    }
}

/* Hides a pointer's value. Otherwise the compiler works out the addresses of a whole square ahead
 * of the loop, and has to keep them on the stack. */
#define CONCEAL(pointer) __asm__("" : "+r"(pointer))

VEC_INLINE void pack_square(vec *to, size_t slots, const float *const *from, size_t first,
                            int count) {
    vec square[LANES];
    UNROLLED (lane, LANES)
        square[lane] = vec_in_register(vec_load_first(from[lane] + first, count));
    vec_transpose(square);
    UNROLLED (channel, LANES) {
        CONCEAL(to);
        *to = square[channel];
        to += slots;
    }
}

static void pack_slot(vec *to, size_t slots, const float *tensor, const int32_t *pixels,
                      size_t channels, const float *padding) {
    const float *from[LANES];
    UNROLLED (lane, LANES)
        from[lane] = pixels[lane] == OUTSIDE ? padding : tensor + pixels[lane];
    size_t c = 0;
    for (; c + LANES <= channels; c += LANES)
        pack_square(to + c * slots, slots, from, c, LANES);
    if (c < channels)
        pack_square(to + c * slots, slots, from, c, (int)(channels - c));
}

static void pack(float *packed, const float *tensor, const patch *where, const float *padding) {
    static const float zeros[STRETCH];
    const size_t slots = (size_t)where->slots, channels = (size_t)where->channels;
    const size_t pitch = MAX(slots, (size_t)where->pitch);
    for (size_t c = 0; c < channels; c += STRETCH)
        for (size_t slot = 0; slot < slots; slot++)
            pack_slot((vec *)packed + c * pitch + slot, pitch, tensor + where->first_channel + c,
                      where->pixels + slot * LANES, MIN(STRETCH, channels - c),
                      padding ? padding : zeros);
}

/* An epilogue and its tensor, from some channel on. */
typedef struct outlet {
    float *tensor;
    const float *bias, *residual, *gate;
    bool clamps;
    bool starts_patch;
    tally tally;
    vec low, high;
} outlet;

VEC_INLINE void tally_square(const outlet *out, const vec square[LANES], const int32_t *pixels,
                             size_t first, int count, bool all_inside) {
    const tally *t = &out->tally;
    /* Two of each, so that fewer additions wait for the one before. */
    vec plain[2] = {vec_load(t->plain + first)}, product[2] = {vec_load(t->product + first)};
    if (t->normed) {
        const float *normed = t->normed + first;
        vec mean = vec_load_first(t->mean + first, count);
        UNROLLED (lane, LANES) {
            if (!all_inside && pixels[lane] == OUTSIDE)
                continue;
            plain[lane % 2] += square[lane];
            product[lane % 2] +=
                square[lane] * (vec_load_first(normed + pixels[lane], count) - mean);
        }
    } else {
        if (out->starts_patch)
            vec_store(t->pivot + first, square[0]);
        vec pivot = vec_load(t->pivot + first);
        UNROLLED (lane, LANES) {
            if (!all_inside && pixels[lane] == OUTSIDE)
                continue;
            vec distance = square[lane] - pivot;
            plain[lane % 2] += distance;
            product[lane % 2] += distance * distance;
        }
    }
    /* Lanes past `count` would be in the way of a later, wider patch. */
    vec_store_first(t->plain + first, plain[0] + plain[1], count);
    vec_store_first(t->product + first, product[0] + product[1], count);
}

VEC_INLINE void unpack_square(const outlet *out, const vec *from, size_t slots,
                              const int32_t *pixels, size_t first, int count, bool all_inside) {
    vec square[LANES];
    UNROLLED (channel, LANES) {
        CONCEAL(from);
        square[channel] = vec_in_register(*from);
        from += slots;
    }
    CONCEAL(pixels);
    vec_transpose(square);
    if (out->bias) {
        vec bias = vec_load_first(out->bias + first, count);
        UNROLLED (lane, LANES)
            square[lane] += bias;
    }
    if (out->residual) {
        const float *residual = out->residual + first;
        UNROLLED (lane, LANES)
            if (all_inside || pixels[lane] != OUTSIDE)
                square[lane] += vec_load_first(residual + pixels[lane], count);
    }
    if (out->gate) {
        const float *gate = out->gate + first;
        CONCEAL(pixels);
        UNROLLED (lane, LANES)
            if (all_inside || pixels[lane] != OUTSIDE)
                square[lane] = vec_keep_if_passing(
                    square[lane], vec_load_first(gate + pixels[lane], count), out->low, out->high);
    } else if (out->clamps) {
        UNROLLED (lane, LANES)
            square[lane] = vec_clamp(square[lane], out->low, out->high);
    }
    CONCEAL(pixels);
    if (out->tally.plain)
        tally_square(out, square, pixels, first, count, all_inside);
    float *tensor = out->tensor + first;
    CONCEAL(pixels);
    UNROLLED (lane, LANES)
        if (all_inside || pixels[lane] != OUTSIDE)
            vec_store_first(tensor + pixels[lane], square[lane], count);
}

/* The common case, which is kept apart so that it has the registers to itself. */
__attribute__((noinline)) static void unpack_whole(const outlet *restrict out, const vec *from,
                                                   size_t slots, const int32_t *pixels,
                                                   size_t channels) {
    for (size_t c = 0; c < channels; c += LANES)
        unpack_square(out, from + c * slots, slots, pixels, c, LANES, true);
}

static void unpack_part(const outlet *out, const vec *from, size_t slots, const int32_t *pixels,
                        size_t channels) {
    size_t c = 0;
    for (; c + LANES <= channels; c += LANES)
        unpack_square(out, from + c * slots, slots, pixels, c, LANES, false);
    if (c < channels)
        unpack_square(out, from + c * slots, slots, pixels, c, (int)(channels - c), false);
}

VEC_INLINE bool are_all_inside(const int32_t *pixels) {
    int32_t signs = 0;
    UNROLLED (lane, LANES)
        signs |= pixels[lane];
    return signs >= 0;
}

VEC_INLINE const float *from_channel(const float *tensor, size_t channel) {
    return tensor ? tensor + channel : NULL;
}

static void unpack(float *tensor, const float *packed, const patch *where, const epilogue *finish) {
    const size_t slots = (size_t)where->slots, channels = (size_t)where->channels;
    outlet out = {.clamps = clamp_is_set(finish->clamp),
                  .low = vec_splat(finish->clamp.low),
                  .high = vec_splat(finish->clamp.high)};
    for (size_t c = 0; c < channels; c += STRETCH) {
        size_t first = (size_t)where->first_channel + c;
        out.tensor = tensor + first;
        out.bias = from_channel(finish->bias, first);
        out.residual = from_channel(finish->residual, first);
        out.gate = from_channel(finish->gate, first);
        const tally *t = finish->tally;
        if (t)
            out.tally = (tally){from_channel(t->normed, first), from_channel(t->mean, first),
                                t->pivot + c, t->plain + c, t->product + c};
        for (size_t slot = 0; slot < slots; slot++) {
            out.starts_patch = slot == 0;
            const vec *from = (const vec *)packed + c * slots + slot;
            const int32_t *pixels = where->pixels + slot * LANES;
            if (MIN(STRETCH, channels - c) % LANES == 0 && are_all_inside(pixels))
                unpack_whole(&out, from, slots, pixels, MIN(STRETCH, channels - c));
            else
                unpack_part(&out, from, slots, pixels, MIN(STRETCH, channels - c));
        }
    }
}

static void pass_through(float *tensor, const float *residual, const patch *where) {
    for (int i = 0; i < where->slots * LANES; i++) {
        if (where->pixels[i] == OUTSIDE)
            continue;
        int64_t first = where->pixels[i] + where->first_channel;
        FOR_EACH_VECTOR(first, first + where->channels,
                        vec_store_first(tensor + at,
                                        residual ? vec_load_first(residual + at, lanes) : (vec){0},
                                        lanes));
    }
}

const packing_routines ISA_SYMBOL(sparse_packing) = {locate, pack, unpack, pass_through};
