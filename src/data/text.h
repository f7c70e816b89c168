/* Text in the encodings that people's programs write. */
#ifndef DATA_TEXT_H
#define DATA_TEXT_H

#include "data/file_bytes.h"

/* Converts UTF-16 and UTF-32, and drops a byte-order mark. What is none of these, nor UTF-8, is
 * taken for Windows-1252. Fails on binary data. */
tn_status text_to_utf8(storage *store, byte_span *text);
/* A copy in Unicode's form NFKC, for comparing names; NULL if memory runs out. A build without
 * tables only folds ASCII letters. */
char *text_normalize(region *memory, const char *text, bool fold_case);

#endif
