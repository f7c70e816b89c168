#include "data/names.h"

#include <stdio.h>
#include <string.h>

#include "base/checked.h"
#include "base/path.h"

enum {
    MOST_LISTED = 12
};

static const char *const SPLIT_WORDS[SPLIT_COUNT] = {"train training", "val valid validation dev",
                                                     "test testing t10k"};
static const char INPUT_WORDS[] = "x image images img imgs input inputs feature features data";
static const char LABEL_WORDS[] = "y label labels target targets";
static const char FORMAT_WORDS[] = "idx idx1 idx2 idx3 idx4 ubyte";
static const char SEPARATORS[] = "_-. /";

static int lower(char letter) {
    return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
}

bool is_among(const char *text, size_t length, const char *words) {
    while (*words) {
        size_t size = strcspn(words, " "), same = 0;
        while (size == length && same < length && lower(text[same]) == words[same])
            same++;
        if (same == size)
            return true;
        words += size + (words[size] == ' ');
    }
    return false;
}

bool is_one_of(const char *text, const char *words) {
    return is_among(text, strlen(text), words);
}

bool has_extension(const char *path, const char *words) {
    const char *dot = strrchr(path, '.');
    return dot && is_one_of(dot + 1, words);
}

bool has_format(const char *path, const char *words) {
    if (!has_extension(path, "gz"))
        return has_extension(path, words);
    const char *end = strrchr(path, '.'), *dot = memrchr(path, '.', (size_t)(end - path));
    return dot && is_among(dot + 1, (size_t)(end - dot - 1), words);
}

static int split_of(const char *word, size_t length) {
    int split = 0;
    while (split < SPLIT_COUNT && !is_among(word, length, SPLIT_WORDS[split]))
        split++;
    return split;
}

/* Takes the split off the word, which may be glued to a letter or a year, as in "xtrain", "trainY"
 * and "val2017". */
static int take_split(const char **word, size_t *length) {
    bool has_year = *length > 4 && strspn(*word + *length - 4, "0123456789") == 4;
    int split = split_of(*word, has_year ? *length - 4 : *length);
    if (split != UNSPLIT) {
        *length = 0;
    } else if (is_among(*word, 1, "x y") && (split = split_of(*word + 1, *length - 1)) != UNSPLIT) {
        *length = 1;
    } else if (is_among(*word + *length - 1, 1, "x y") &&
               (split = split_of(*word, *length - 1)) != UNSPLIT) {
        *word += *length - 1;
        *length = 1;
    }
    return split;
}

static void append(char text[NAME_CAPACITY], char separator, const char *word, size_t length) {
    size_t used = strlen(text);
    snprintf(text + used, NAME_CAPACITY - used, "%.*s%.*s", used > 0, &separator, (int)length,
             word);
}

static void add_word(name_parts *parts, char separator, const char *word, size_t length) {
    if (parts->split == UNSPLIT)
        parts->split = take_split(&word, &length);
    if (!length || is_among(word, length, FORMAT_WORDS))
        return;
    append(parts->stem, separator, word, length);
    if (is_among(word, length, LABEL_WORDS))
        parts->role = ROLE_LABEL;
    else if (!is_among(word, length, INPUT_WORDS))
        append(parts->rest, '_', word, length);
    else if (parts->role == ROLE_NONE)
        parts->role = ROLE_INPUT;
}

name_parts parse_array_name(const char *name) {
    name_parts parts = {.split = UNSPLIT};
    char separator = '_';
    while (*name) {
        size_t length = strcspn(name, SEPARATORS);
        if (length)
            add_word(&parts, separator, name, length);
        separator = name[length];
        name += length + (separator != '\0');
    }
    return parts;
}

name_parts parse_file_name(const char *path) {
    char name[NAME_CAPACITY];
    snprintf(name, sizeof name, "%s", path_name(path));
    while (has_extension(name, "gz npy npz csv tsv jsonl ndjson json txt"))
        *strrchr(name, '.') = '\0';
    return parse_array_name(name);
}

const char *split_name(tn_split split) {
    return split == TN_SPLIT_TRAIN ? "training" : split == TN_SPLIT_TEST ? "test" : "validation";
}

message_part list_names(const tn_classes *names) {
    message_part list = {""};
    for (size_t i = 0; i < MIN(names->count, MOST_LISTED); i++) {
        size_t used = strlen(list.text);
        snprintf(list.text + used, sizeof list.text - used, "%s\"%.32s\"%s", i ? ", " : "",
                 names->names[i],
                 i + 1 == MOST_LISTED && names->count > MOST_LISTED ? ", ..." : "");
    }
    return list;
}

bool names_include(const tn_classes *names, const char *name) {
    for (size_t i = 0; i < names->count; i++)
        if (strcmp(names->names[i], name) == 0)
            return true;
    return false;
}

tn_status copy_names(tn_classes *copy, region *memory, tn_classes names, const char *kind) {
    const char **list = region_alloc(memory, names.count, sizeof *list);
    if (!list)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < names.count; i++) {
        if (!names.names || !names.names[i])
            return FAIL(TN_ERROR_ARGUMENT, "%s %zu is NULL", kind, i);
        if (!(list[i] = region_copy_text(memory, names.names[i])))
            return TN_ERROR_MEMORY;
    }
    *copy = (tn_classes){names.count, list};
    return TN_OK;
}

int compare_names(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}
