/* Reading JSON so that each complaint names its path, as in $.supergroups[2].op_list. */
#ifndef COMPRESS_QUANTIZE_JSON_CURSOR_H
#define COMPRESS_QUANTIZE_JSON_CURSOR_H

#include <jansson.h>

#include "base/error.h"

/* It must not outlive its parent. */
typedef struct cursor {
    json_t *value; /* NULL for a member that is absent. */
    const struct cursor *parent;
    const char *key; /* NULL for an item of a list. */
    size_t index;
} cursor;

/* The caller releases `*root`. */
tn_status cursor_load(json_t **root, const char *path);

static inline cursor cursor_member(const cursor *object, const char *key) {
    return (cursor){json_object_get(object->value, key), object, key, 0};
}

static inline cursor cursor_item(const cursor *list, size_t index) {
    return (cursor){json_array_get(list->value, index), list, NULL, index};
}

/* These go through a list's items or an object's members, up to a cursor without a value. */
cursor cursor_first(const cursor *container);
cursor cursor_next(const cursor *at);

/* Puts the path before the current error message. */
void cursor_locate(const cursor *at);
#define FAIL_AT(status, at, ...) (error_write(__VA_ARGS__), cursor_locate(at), (status))

/* Writes "must be `wanted`, not" what is there, or that it is missing. */
void cursor_complain(const cursor *at, const char *wanted);
#define EXPECT(at, condition, wanted)                                                              \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return cursor_complain(at, wanted), TN_ERROR_FORMAT;                                   \
    } while (0)

/* In these, `words` and `keys` have a space between them. */

/* Whether the value is a string, and one of the words. */
bool cursor_is_any(const cursor *at, const char *words);
/* Fails unless the value is an object with no other keys. */
tn_status cursor_check_keys(const cursor *object, const char *keys);

#endif
