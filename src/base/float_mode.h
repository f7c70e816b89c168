/* A thread's floating-point control register: its rounding, and what it does with subnormals. */
#ifndef BASE_FLOAT_MODE_H
#define BASE_FLOAT_MODE_H

#include <stdint.h>

typedef uint64_t float_mode;

#if defined(__x86_64__)
#include <xmmintrin.h>

enum {
    FLUSH_SUBNORMALS = 0x8040
};

static inline float_mode float_mode_get(void) {
    return _mm_getcsr();
}

static inline void float_mode_set(float_mode mode) {
    _mm_setcsr((unsigned)mode);
}
#elif defined(__aarch64__)
enum {
    FLUSH_SUBNORMALS = 1 << 24
};

static inline float_mode float_mode_get(void) {
    float_mode mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}

static inline void float_mode_set(float_mode mode) {
    __asm__ volatile("msr fpcr, %0" : : "r"(mode));
}
#else
enum {
    FLUSH_SUBNORMALS = 0
};
#define float_mode_get() ((float_mode)0)
#define float_mode_set(mode) ((void)(mode))
#endif

#endif
