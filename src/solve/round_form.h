/* The form of a weight's quantizer where its layer computes in floats: which elements share a
 * scale, and whether there are zero points. */
#ifndef SOLVE_ROUND_FORM_H
#define SOLVE_ROUND_FORM_H

#include "model/graph_map.h"

enum {
    MOST_BITS_IN_BLOCKS = 4
};

/* Whether some learned dense layer multiplies several rows for each sample, as a transformer's do.
 */
bool map_has_token_layers(const graph_map *map);

/* Whether the node looks up rows of a learned table, its input 0. */
bool node_reads_table(const node *n);

/* These give settings without scales. `channels` is how many scales there will be, and asymmetric
 * ones each have a zero point.
 *
 * A matrix that is summed over `input_axis` gets a scale for each output, or for each block of its
 * inputs unless `block_size` is 0. A table's inputs are its axis 1. */
tn_quantizer matrix_form(const edge *matrix, int input_axis, int bits, size_t block_size);
/* The block size that suits a table, or a dense layer among tokens; perhaps 0. */
size_t usual_block_size(const edge *matrix, int input_axis, int bits);
/* The axis of its stored matrix that a dense layer sums over, or -1 if it has no such matrix. */
int stored_input_axis(const weight_layer *l);
/* Likewise for a node that reads a table. */
int table_input_axis(const node *n);

/* For W or R of a recurrent layer. Both directions share an output's scale. */
tn_quantizer recurrent_form(const edge *weight, int bits, size_t block_size);

/* For 2 to 8 bits: a scale for each output, or `in_blocks` of its inputs where that suits the
 * weight. False unless it is the initializer of a layer or table. */
bool weight_form(tn_quantizer *out, const graph_map *map, const edge *weight, int bits,
                 bool in_blocks);
/* Hangs it on the weight of that name, with the scales of a clip search that needs no data. */
tn_status weight_form_hang(tn_model *model, const char *weight, const tn_quantizer *form);

#endif
