/* Text in the encodings that people's programs write. */
#ifndef DATA_TEXT_H
#define DATA_TEXT_H

#include "data/data_file.h"

/* Converts UTF-16 and UTF-32, and drops a byte-order mark. What is none of these, nor UTF-8, is
 * taken for Windows-1252. Fails on binary data. */
tn_status text_to_utf8(storage *store, byte_span *text);
/* The same for the whole of a file, gzipped or not. */
tn_status text_load(storage *store, file_part file, byte_span *text);
/* Takes the next line that is not blank off `rest`, without the white space around it; it is empty
 * at the end. `line` is that of the last one, from 1, and starts at 0. */
byte_span text_next_line(byte_span *rest, size_t *line);
/* Those that are not blank. */
size_t text_count_lines(byte_span text);
/* A copy in Unicode's form NFKC, for comparing names; NULL if memory runs out. A build without
 * tables only folds ASCII letters. */
char *text_normalize(region *memory, const char *text, bool fold_case);

#endif
