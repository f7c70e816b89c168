/* AIMET's .encodings files. docs/quantization.md has the forms. */
#ifndef COMPRESS_QUANTIZE_ENCODINGS_H
#define COMPRESS_QUANTIZE_ENCODINGS_H

#include <thinnet/quantize.h>

#include "compress/quantize/json_cursor.h"
#include "model/graph_map.h"

/* Under "producer": the integers in use, for tensors that keep to fewer than their bits allow. */
#define NARROWED_KEY "narrowed"

/* Metadata: the scheme that the model was last calibrated with. */
#define SCHEME_KEY "thinnet.scheme"

/* `q` is NULL for a tensor that has no quantizer here: a float, or a bias of 32 bits. Its `axis` is
 * INT_MIN where the file has none, and may be negative. */
typedef tn_status (*encoding_visitor)(const char *tensor, const tn_quantizer *q, void *payload);

/* Checks each entry of the file and hands it on. A failure names the entry's path. */
tn_status encodings_visit(json_t *file, encoding_visitor visit, void *payload);

/* tn_model_quantize() for `options->load_encodings`, on a model without quantizers. */
tn_status encodings_apply(graph_map *map, tn_loader *loader, const tn_quantize_options *options);

#endif
