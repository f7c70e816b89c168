/* Sparse against dense. Times are in cycles of one core. */
#include "base/checked.h"
#include "cpu/sparse/layout.h"
#include "cpu/sparse/sparse.h"

/* What the dense kernels reach in a cycle, for each pass. */
static const double dense_products_per_lane[] = {1.9, 1.9, 1.7};
/* Processors with AVX-512, except Zen 4, can multiply twice as many vectors as they can load. Only
 * the dense kernels, which use each load several times, gain much by that. */
static const double full_width_gain = 1.35;
/* With few rows, a dense layer waits for its weights instead. */
static const double dense_weights_per_cycle = 4;
/* Bringing a trained weight into the kernel's order. */
static const double gather_cycles = 2;
/* The estimates are rough, so the sparse kernel has to win by this much. */
static const double margin = 1.1;

/* The share of an axis's products that do not fall in the padding, which dense kernels skip. */
static double share_inside(const window *w, int axis) {
    int64_t inside = 0;
    for (int64_t tap = 0; tap < w->kernel[axis]; tap++) {
        int64_t reach = tap * w->dilation[axis] - w->pad_begin[axis];
        int64_t first = divide_up(MAX(-reach, 0), w->stride[axis]);
        int64_t end = divide_up(MAX(w->in[axis] - reach, 0), w->stride[axis]);
        inside += MAX(MIN(end, w->out[axis]) - first, 0);
    }
    return (double)inside / (double)(w->kernel[axis] * w->out[axis]);
}

static bool has_full_width(const tile_routines *tiles) {
#ifdef __x86_64__
    return tiles->lanes == MOST_LANES && !__builtin_cpu_is("amdfam19h");
#else
    (void)tiles;
    return false;
#endif
}

static double dense_cycles(const conv_params *conv, sparse_pass pass, const tile_routines *tiles) {
    const window *w = &conv->window;
    double weights =
        (double)conv_weight_count(conv) * share_inside(w, HEIGHT) * share_inside(w, WIDTH);
    double products = weights * (double)(w->batch * volume(w->out));
    double rate = dense_products_per_lane[pass] * tiles->lanes / tiles->vector_cycles;
    if (has_full_width(tiles))
        rate *= full_width_gain;
    return MAX(products / rate, weights / dense_weights_per_cycle);
}

/* Infinite for what the kernels do not handle. */
static double sparse_cycles(const conv_params *conv, sparse_pass pass, const tile_routines *tiles) {
    sparse_layout layout;
    return sparse_layout_choose(&layout, conv, pass, tiles, 1, false) ? layout.cycles : INFINITY;
}

static double separate_gradient_cycles(const conv_params *conv, const tile_routines *tiles) {
    return sparse_cycles(conv, PASS_GRAD_INPUT, tiles) +
           sparse_cycles(conv, PASS_GRAD_WEIGHTS, tiles);
}

/* There is no margin: the joint kernel also saves passes over memory, which are not counted. */
bool sparse_joins_gradients(const conv_params *conv, cpu_isa isa) {
    const tile_routines *tiles = ISA_SELECT_WIDE(isa, sparse_tiles);
    return sparse_cycles(conv, PASS_GRADS, tiles) < separate_gradient_cycles(conv, tiles);
}

bool sparse_is_faster(const conv_params *conv, bool training, cpu_isa isa) {
    if (conv->groups > 1 && conv->groups == conv->in_channels) /* Depthwise. */
        return false;
    const tile_routines *tiles = ISA_SELECT_WIDE(isa, sparse_tiles);
    double sparse = sparse_cycles(conv, PASS_FORWARD, tiles);
    if (training) {
        /* A layer may need just one of its gradients, so the kernels have to handle each. */
        double separate = separate_gradient_cycles(conv, tiles);
        sparse +=
            isinf(separate) ? separate : MIN(separate, sparse_cycles(conv, PASS_GRADS, tiles));
        sparse += 2 * gather_cycles * (double)conv->pattern.count;
    }
    if (isinf(sparse))
        return false;
    double dense = dense_cycles(conv, PASS_FORWARD, tiles);
    if (training)
        dense += dense_cycles(conv, PASS_GRAD_INPUT, tiles) +
                 dense_cycles(conv, PASS_GRAD_WEIGHTS, tiles);
    return sparse * margin < dense;
}
