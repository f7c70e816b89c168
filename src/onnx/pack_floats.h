/* Packs floats without loss, in fewer than 32 bits. Weights that survive pruning have few
 * exponents, so 26 or 27 bits hold each of them exactly. */
#ifndef ONNX_PACK_FLOATS_H
#define ONNX_PACK_FLOATS_H

#include "onnx/pack_lists.h"

/* As pack_numbers() for some numbers of `all`, but takes floats apart where that pays. */
edge *pack_survivors(editor *e, const number_list *all, const int32_t *numbers, size_t count);

#endif
