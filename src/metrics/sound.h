/* Sound that a model makes up, as a speech synthesizer does. A change of pitch that no one hears
 * lets the phases drift until the waveforms have little in common, so it is judged by the
 * magnitudes of its short-time Fourier transform. The drop is the square of the spectral
 * convergence. */
#ifndef METRICS_SOUND_H
#define METRICS_SOUND_H

#include "metrics/sample.h"

enum {
    SOUND_FRAME = 512 /* 23 ms at 22 kHz. */
};

/* Whether the output is a long wave around zero, of open length, that no input is nearly as long
 * as. A model that is given sound, to denoise it say, has phases to keep. */
bool is_generated_sound(const output *o, const tn_model *model, const answers *a);

/* Adds a random direction to `gradient`. The mean square of a small change along such directions is
 * that change's squared spectral convergence. */
tn_status sound_draw_direction(float *gradient, const float *wave, size_t length, uint64_t key);

#endif
