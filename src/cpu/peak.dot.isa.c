/* The loop that measures the peak: multiply-adds on registers alone. */
#include "cpu/peak.h"
#include "cpu/vec_dot.h"

enum {
    CHAINS = 10, /* Enough to hide the latency of each. */
    ROUNDS = 1 << 14
};

/* Keeps the compiler from knowing the vector, and from dropping what led to it. */
#if defined(X86)
#define HIDE(v) __asm__ volatile("" : "+x"(v))
#elif defined(__aarch64__)
#define HIDE(v) __asm__ volatile("" : "+w"(v))
#else
#define HIDE(v) __asm__ volatile("" : "+m"(v))
#endif

VEC_INLINE double burst(bool integers) {
    vec sums[CHAINS] = {0};
    ivec x[2] = {0}, weights[2] = {0};
    HIDE(weights[0]);
    weights[1] = weights[0];
    for (int round = 0; round < ROUNDS; round++)
        UNROLLED (chain, CHAINS) {
            HIDE(x[0]);
            HIDE(x[1]);
            sums[chain] = integers ? (vec)ivec_dot_couple((ivec)sums[chain], x, weights)
                                   : sums[chain] + (vec)x[0] * (vec)weights[0];
            HIDE(sums[chain]);
        }
    return (double)ROUNDS * CHAINS * LANES * (integers ? 8 : 1);
}

double ISA_SYMBOL(peak_burst)(bool integers) {
    return integers ? burst(true) : burst(false);
}
