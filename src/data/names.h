/* What the name of an array, a file or a folder says about its contents. */
#ifndef DATA_NAMES_H
#define DATA_NAMES_H

#include <thinnet/data.h>

#include "base/region.h"

enum {
    SPLIT_COUNT = 3,
    UNSPLIT = SPLIT_COUNT,
    NAME_CAPACITY = 256
};

/* What data calls its tokens, where that is not the name of the model's input. */
#define TOKEN_NAMES "input_ids token_ids ids"

typedef enum array_role {
    ROLE_NONE,
    ROLE_INPUT,
    ROLE_LABEL
} array_role;

/* "mnist_X_train" has the training split, the input role, the stem "mnist_X" and the rest
 * "mnist". */
typedef struct name_parts {
    int split; /* A tn_split, or UNSPLIT. */
    array_role role;
    char stem[NAME_CAPACITY];
    char rest[NAME_CAPACITY];
} name_parts;

name_parts parse_array_name(const char *name);
/* Drops the folder and the extensions of data files first. */
name_parts parse_file_name(const char *path);

/* These ignore ASCII case. `words` are in lower case, with spaces between them. */
bool is_among(const char *text, size_t length, const char *words);
bool is_one_of(const char *text, const char *words);
bool has_extension(const char *path, const char *words);

/* The same, behind any ".gz". */
bool has_format(const char *path, const char *words);

/* "training", "validation" or "test". */
const char *split_name(tn_split split);

typedef struct message_part {
    char text[2 * NAME_CAPACITY];
} message_part;

/* The first few, in quotation marks. */
message_part list_names(const tn_classes *names);

bool names_include(const tn_classes *names, const char *name);
/* Fails for a name that is NULL, calling it a `kind`. */
tn_status copy_names(tn_classes *copy, region *memory, tn_classes names, const char *kind);

/* For qsort() and bsearch() on arrays of strings, or of structs that start with one. */
int compare_names(const void *a, const void *b);

#endif
