/* From a file to protobuf-c's structs, refusing what would crash or stall protobuf-c. */
#ifndef ONNX_PARSE_H
#define ONNX_PARSE_H

#include <schema.pb-c.h>

#include <thinnet/status.h>

/* Every allocation in the result comes from base/memory.h. Messages leave out the path. */
tn_status onnx_parse_file(Onnx__ModelProto **out, int descriptor, uint64_t *file_bytes);
void onnx_free_parsed(Onnx__ModelProto *model);

/* Reads all of `bytes` at `offset`. */
tn_status read_exactly(int descriptor, void *buffer, size_t bytes, uint64_t offset);

enum {
    SIGNATURE_BYTES = 512
};

/* Given a file's first bytes: what it is and how to get ONNX from it, or NULL if it may be ONNX. */
const char *foreign_format_advice(const uint8_t *start, size_t length);

#endif
