/* Parses an ONNX file into protobuf-c's structs, but for the weights, which stay in the file until
 * each can be read straight into its tensor. Refuses what would crash or stall protobuf-c. */
#ifndef ONNX_PARSE_H
#define ONNX_PARSE_H

#include <schema.pb-c.h>

#include "onnx/source.h"

typedef struct byte_range {
    uint32_t offset, length; /* A file has less than 2 GiB. */
} byte_range;

/* Messages leave out the path. */
tn_status onnx_parse(Onnx__ModelProto **out, const byte_source *from);
void onnx_free_parsed(Onnx__ModelProto *model);

/* Where a parsed tensor's raw_data lies in the source. Its length is 0 if there is none. */
byte_range parsed_raw_data(const Onnx__TensorProto *tensor);

#endif
