/* The entries that thinnet keeps in a file's metadata, for what ONNX has no words for.
 * docs/formats.md has their formats. */
#ifndef ONNX_METADATA_H
#define ONNX_METADATA_H

#include <jansson.h>
#include <thinnet/status.h>

#define CONSTRAINTS_KEY "thinnet.parameters"
#define QUANTIZERS_KEY "thinnet.quantizers"
#define NAMES_KEY "thinnet.names"
#define PACKED_KEY "thinnet.packed"
#define PACKED_VERSION "1"

/* Parses an entry of JSON, which must be an object whose "version" is from 1 to `newest`. The
 * caller frees it, even on failure. */
tn_status metadata_parse(json_t **entry, const char *text, int newest);
/* The entry as short text, for mem_free(), in which a float keeps all its digits. */
tn_status metadata_format(char **text, const json_t *entry);

#endif
