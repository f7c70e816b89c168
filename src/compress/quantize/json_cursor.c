#include "compress/quantize/json_cursor.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "base/plain_text.h"

enum {
    MOST_MEBIBYTES = 256, /* Parsed, JSON takes many times its size. */
    LONGEST_PATH = 512,
    LONGEST_QUOTE = 60
};

/* Windows's editors write one. No JSON starts with its first byte, so the rest need not go back. */
static void skip_byte_order_mark(FILE *file) {
    for (const char *mark = "\xef\xbb\xbf"; *mark; mark++) {
        int byte = getc(file);
        if (byte != (unsigned char)*mark) {
            (void)ungetc(byte, file);
            return;
        }
    }
}

tn_status cursor_load(json_t **root, const char *path) {
    struct stat info;
    if (stat(path, &info) == 0 && info.st_size > MOST_MEBIBYTES << 20)
        return FAIL(TN_ERROR_UNSUPPORTED, "%s: is over %d MiB, the limit for JSON", path,
                    MOST_MEBIBYTES);
    FILE *file = fopen(path, "rb");
    if (!file)
        return FAIL(TN_ERROR_IO, "cannot open %s: %s", path, strerror(errno));
    skip_byte_order_mark(file);
    json_error_t error;
    *root = json_loadf(file, JSON_REJECT_DUPLICATES | JSON_DECODE_INT_AS_REAL, &error);
    int failure = ferror(file) ? errno : 0;
    fclose(file);
    if (*root)
        return TN_OK;
    if (failure)
        return FAIL(TN_ERROR_IO, "cannot read %s: %s", path, strerror(failure));
    return FAIL(TN_ERROR_FORMAT, "%s: line %d, column %d: not valid JSON: %s", path, error.line,
                error.column, error.text);
}

static cursor member_at(const cursor *object, void *place) {
    return (cursor){json_object_iter_value(place), object, json_object_iter_key(place)};
}

cursor cursor_first(const cursor *container) {
    return json_is_array(container->value)
               ? cursor_item(container, 0)
               : member_at(container, json_object_iter(container->value));
}

cursor cursor_next(const cursor *at) {
    if (!at->key)
        return cursor_item(at->parent, at->index + 1);
    return member_at(at->parent,
                     json_object_iter_next(at->parent->value, json_object_key_to_iter(at->key)));
}

static bool is_plain(const char *key) {
    static const char letters[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";
    return *key && !key[strspn(key, letters)];
}

static void write_path(char path[LONGEST_PATH], const cursor *at) {
    if (!at->parent) {
        snprintf(path, LONGEST_PATH, "$");
        return;
    }
    write_path(path, at->parent);
    size_t length = strlen(path);
    if (at->key)
        snprintf(path + length, LONGEST_PATH - length, is_plain(at->key) ? ".%s" : "[\"%s\"]",
                 at->key);
    else
        snprintf(path + length, LONGEST_PATH - length, "[%zu]", at->index);
}

void cursor_locate(const cursor *at) {
    char path[LONGEST_PATH];
    write_path(path, at);
    error_prefix("%s", path);
}

void cursor_complain(const cursor *at, const char *wanted) {
    const json_t *found = at->value;
    if (!found)
        error_write("is missing; it must be %s", wanted);
    else if (json_is_string(found))
        error_write("must be %s, not \"%.*s\"", wanted, LONGEST_QUOTE, json_string_value(found));
    else if (json_is_number(found))
        error_write("must be %s, not %.9g", wanted, json_number_value(found));
    else if (json_is_array(found))
        error_write("must be %s, not a list of %zu", wanted, json_array_size(found));
    else if (json_is_boolean(found))
        error_write("must be %s, not %s", wanted, json_is_true(found) ? "true" : "false");
    else
        error_write("must be %s, not %s", wanted, json_is_null(found) ? "null" : "an object");
    cursor_locate(at);
}

bool cursor_is_any(const cursor *at, const char *words) {
    return json_is_string(at->value) && words_include(words, json_string_value(at->value));
}

tn_status cursor_check_keys(const cursor *object, const char *keys) {
    EXPECT(object, json_is_object(object->value), "an object");
    for (cursor member = cursor_first(object); member.value; member = cursor_next(&member))
        if (!words_include(keys, member.key))
            return FAIL_AT(TN_ERROR_FORMAT, &member, "is an unknown key; known here: %s", keys);
    return TN_OK;
}
