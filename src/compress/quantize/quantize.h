/* tn_model_quantize() for the rest of the library. */
#ifndef COMPRESS_QUANTIZE_QUANTIZE_H
#define COMPRESS_QUANTIZE_QUANTIZE_H

#include <thinnet/quantize.h>

#include "compress/refine/refinement.h"

enum {
    USUAL_CALIBRATION_SAMPLES = 512
};

/* Checks the options, which may be NULL, and fills in the widths. Activations are only left
 * TN_ACTIVATIONS_AUTO, and their bits 0, if no other option asks for a kind. `out` points to
 * `calibration`. */
tn_status quantize_options_read(tn_quantize_options *out, tn_calibration_options *calibration,
                                const tn_quantize_options *given);

/* Takes such options, and chooses for each layer where they say so. `before_rounding` is NULL
 * unless the weights will be rounded better than to the nearest. Activations are then calibrated on
 * the float weights, and it hears of the progress. */
tn_status model_quantize(tn_model *model, tn_loader *loader, const tn_quantize_options *options,
                         const refinement *before_rounding);

#endif
