/* How much a model's outputs care about each output of each layer. An error e_i there distorts one
 * sample's outputs by about the sum of G_i mean(e_i^2), in the units of cotangent.h. Distortions of
 * different layers add up.
 *
 * G is the row factor of a Kronecker-factored Fisher matrix: the squared gradient of a row of
 * weights, along a random direction in the outputs, over the variance of the layer's input. */
#ifndef SOLVE_SENSITIVITY_H
#define SOLVE_SENSITIVITY_H

#include "metrics/output.h"
#include "solve/statistics.h"

typedef struct sensitivity {
    name_map of_layers, of_tables;
    region memory;
} sensitivity;

/* For the layers that were measured, on an eighth of their samples. `judged` describes the model's
 * outputs; NULL describes them from the samples. Release the result whatever the outcome. */
tn_status sensitivity_measure(sensitivity *out, statistics *measured, const outputs *judged);
void sensitivity_release(sensitivity *s);

/* G for each output of a measured layer, or of its like in a clone. All are positive: a layer that
 * no gradient reaches is taken to matter as much as the others do on average. */
const float *sensitivity_of_layer(const sensitivity *s, const weight_layer *l);
/* For any other prunable parameter, such as an embedding table: the distortion from independent
 * errors of variance 1 in its elements. NaN if no gradient reaches it. */
double sensitivity_of_table(const sensitivity *s, const parameter *p);

#endif
