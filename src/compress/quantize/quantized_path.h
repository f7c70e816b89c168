/* A quantized model with all that is needed to give its layers more precision, and nothing checked
 * on held-out samples yet. Making it places the quantizers, calibrates, smooths, and rounds each
 * weight at the widths that it may come to. The model keeps its float weights until steps are
 * applied to it, so one path serves any number of clones. */
#ifndef COMPRESS_QUANTIZE_QUANTIZED_PATH_H
#define COMPRESS_QUANTIZE_QUANTIZED_PATH_H

#include "compress/quantize/precision_path.h"
#include "compress/refine/refinement.h"
#include "solve/round.h"
#include "solve/sensitivity.h"

typedef struct quantize_request {
    const tn_quantize_options *options; /* NULL for the defaults of `thinnet quantize`. */
    tn_loader *samples;                 /* May be NULL if nothing is calibrated. */
    const outputs *judged;              /* What the model's outputs are; NULL without samples. */
    /* In points; infinite if there is no budget. A large one lowers the price of distortion. */
    double max_drop;
    bool rounds_to_nearest; /* Leaves the weights as they are, under their quantizers. */
    /* Unless NULL, quantize_within_budget() puts a clone here that has the same quantizers, but
     * still has its float weights. */
    tn_model **unrounded;
    uint64_t seed;
    tn_refine_callback callback; /* Hears of the progress, and may cancel. May be NULL. */
    void *payload;
} quantize_request;

typedef struct quantized_path {
    quantize_request request;
    tn_quantize_options options;
    tn_calibration_options calibration;
    refinement progress;
    double reported; /* Of its current pass. */
    graph_map map;
    double time; /* Of the model with all its quantizers, while it is smoothed. */
    /* Whether quantized_path_best() ever adds steps. It does not where the options ask for one kind
     * of activations, nor in a very small model. */
    bool chooses;

    /* By the place of a layer in the map. The first two may hold NULL. */
    rounded_weight **rounded; /* At its first width, and then at the others. */
    float **sensitivities;
    double *input_distortions;
    bool *rescaled; /* See smooth.h. */
    sensitivity measured_sensitivity;
    bool has_sensitivity;
    size_t rounded_layers, smoothed_layers;

    precision_path *steps; /* NULL until quantized_path_order(). See precision_path.h. */
} quantized_path;

/* Replaces the model's quantizers, and edits its graph. Close the path whatever the outcome. */
tn_status quantized_path_open(quantized_path *p, tn_model *model, const quantize_request *request);
void quantized_path_close(quantized_path *p);

/* Estimates each quantizer's distortion, and puts the steps in order. It needs a finite budget. */
tn_status quantized_path_order(quantized_path *p);

/* At least `fewest`: the number of steps that is best when distortion has its price. So it takes
 * precision that is nearly free, and leaves in floats what integers make slower. */
size_t quantized_path_best(const quantized_path *p, size_t fewest);

/* `model` is a clone of the path's, or at the very end that one itself. */
tn_status quantized_path_apply(const quantized_path *p, size_t steps, tn_model *model);

/* Begins a pass for `p->progress`. */
void quantized_path_begin_pass(quantized_path *p);

#endif
