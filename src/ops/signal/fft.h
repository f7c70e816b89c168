/* The discrete Fourier transform, in n log n steps for any length. */
#ifndef OPS_SIGNAL_FFT_H
#define OPS_SIGNAL_FFT_H

#include "ir/builder.h"

/* (x [..., n, 2]) -> y of that shape, with real and imaginary parts along the last axis. The
 * parameter, a bool, asks for the inverse, which is not divided by n. */
extern const primitive prim_fft;

#endif
