/* Reads JSON Lines, or one JSON array of samples, in two passes: one finds the keys, and the other
 * their values. A list of numbers becomes an array, whose rows may differ in length, and a string,
 * a number or a truth value becomes a column of a table. */
#include <jansson.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>

#include "base/checked.h"
#include "base/memory.h"
#include "data/columns/table.h"
#include "data/text.h"
#include "data/tokens/texts.h"
#include "data/tokens/windows.h"

#define SPACE " \t\r\n"

enum {
    MOST_KEYS = 256
};

typedef struct field {
    const char *key;
    bool is_list, has_words;
    size_t column; /* Of one that is no list. */
    const char **words;
    size_t *starts;
    double *values;
    size_t capacity;
    const char *flaw; /* Why the list cannot be used. It only matters if it is wanted. */
} field;

typedef struct json_reader {
    const reading *reading;
    source *source;
    size_t rows, row;
    field fields[MOST_KEYS];
    size_t field_count, width; /* The second counts those that are no lists. */
} json_reader;

bool is_json_lines(const char *path, byte_span text) {
    if (has_format(path, "jsonl ndjson json"))
        return true;
    size_t line = 0;
    byte_span first = text_next_line(&text, &line);
    if (has_format(path, "txt csv tsv") || first.size < 2)
        return false;
    uint8_t last = first.data[first.size - 1];
    return (*first.data == '{' && last == '}') || (*first.data == '[' && last == ']');
}

/* A sample that is a bare list or string stands for an object with this one key. */
static const char *bare_key(const json_t *root) {
    return json_is_array(root) ? "input_ids" : "text";
}

static const json_t *value_of(const json_t *root, const char *key) {
    if (json_is_object(root))
        return json_object_get(root, key);
    return strcmp(key, bare_key(root)) == 0 ? root : NULL;
}

/* A key's first value that says anything decides what it is. */
static tn_status note_key(json_reader *j, const char *key, const json_t *given) {
    bool is_list = json_is_number(json_array_get(given, 0));
    if (!is_list && !json_is_string(given) && !json_is_number(given) && !json_is_boolean(given))
        return TN_OK;
    for (size_t i = 0; i < j->field_count; i++)
        if (strcmp(j->fields[i].key, key) == 0)
            return TN_OK;
    if (j->field_count == MOST_KEYS)
        return FAIL(TN_ERROR_UNSUPPORTED, "the samples have more than %d keys", MOST_KEYS);
    field *f = &j->fields[j->field_count++];
    *f = (field){region_copy_text(&j->reading->store->small, key), is_list, json_is_string(given),
                 j->width};
    j->width += !is_list;
    return f->key ? TN_OK : TN_ERROR_MEMORY;
}

static tn_status note_keys(json_reader *j, json_t *root, size_t line) {
    (void)line;
    j->rows++;
    if (!json_is_object(root))
        return note_key(j, bare_key(root), root);
    for (void *at = json_object_iter(root); at; at = json_object_iter_next(root, at))
        TRY(note_key(j, json_object_iter_key(at), json_object_iter_value(at)));
    return TN_OK;
}

static tn_status make_table(json_reader *j) {
    storage *kept = j->reading->store;
    data_table *t = table_new(j->reading, j->source, j->source->path, j->rows, j->width);
    if (!t || !(t->lines = storage_alloc(kept, j->rows, sizeof *t->lines)))
        return TN_ERROR_MEMORY;
    t->has_names = true;
    for (field *f = j->fields; f < j->fields + j->field_count; f++) {
        if (f->is_list && !(f->starts = region_alloc(&kept->small, j->rows + 1, sizeof *f->starts)))
            return TN_ERROR_MEMORY;
        if (f->has_words && !(f->words = region_alloc(&kept->small, j->rows, sizeof *f->words)))
            return TN_ERROR_MEMORY;
        if (!f->is_list)
            t->columns[f->column] =
                (table_column){f->key, {.names = f->words}, .is_text = f->has_words};
    }
    return TN_OK;
}

static tn_status note_flaw(const json_reader *j, const char **flaw, const char *key,
                           const char *what) {
    if (!*flaw)
        *flaw = region_format(&j->reading->store->small, "line %zu: \"%.80s\" %s",
                              j->source->table->lines[j->row], key, what);
    return *flaw ? TN_OK : TN_ERROR_MEMORY;
}

static tn_status add_list(const json_reader *j, field *f, const json_t *list) {
    size_t first = f->starts[j->row], count = json_array_size(list);
    f->starts[j->row + 1] = first + count;
    if (!json_is_array(list))
        return note_flaw(j, &f->flaw, f->key, list ? "is not a list of numbers" : "is missing");
    TRY(mem_reserve(&f->values, &f->capacity, first + count, sizeof *f->values));
    for (size_t i = 0; i < count; i++) {
        if (!json_is_number(json_array_get(list, i)))
            TRY(note_flaw(j, &f->flaw, f->key, "holds something other than numbers"));
        f->values[first + i] = json_number_value(json_array_get(list, i));
    }
    return TN_OK;
}

static tn_status add_cell(const json_reader *j, field *f, const json_t *given) {
    data_table *t = j->source->table;
    table_column *c = &t->columns[f->column];
    double *cell = &t->cells[j->row * t->width + f->column];
    *cell = json_is_number(given)    ? json_number_value(given)
            : json_is_boolean(given) ? (double)json_is_true(given)
                                     : NAN;
    if (json_is_array(given) || json_is_object(given))
        return note_flaw(j, &c->flaw, f->key, "is neither a string nor a number");
    if (!json_is_string(given) && isnan(*cell))
        return TN_OK;
    if (json_is_string(given) != c->is_text) {
        *cell = NAN;
        return note_flaw(j, &c->flaw, f->key, "is a string on some lines and a number on others");
    }
    if (!c->is_text)
        return TN_OK;
    *cell = (double)c->words.count;
    f->words[c->words.count] =
        region_copy_text(&j->reading->store->small, json_string_value(given));
    return f->words[c->words.count++] ? TN_OK : TN_ERROR_MEMORY;
}

static tn_status add_values(json_reader *j, json_t *root, size_t line) {
    j->source->table->lines[j->row] = line;
    for (field *f = j->fields; f < j->fields + j->field_count; f++)
        TRY((f->is_list ? add_list : add_cell)(j, f, value_of(root, f->key)));
    j->row++;
    return TN_OK;
}

static tn_status add_array(const json_reader *j, const field *f) {
    storage *store = j->reading->store;
    name_parts parts = parse_array_name(f->key);
    snprintf(parts.stem, sizeof parts.stem, "%s", f->key);
    stored_array *array = source_add(j->source, store, &parts, j->source->path, f->key);
    double *values = array ? storage_alloc(store, f->starts[j->rows], sizeof *values) : NULL;
    if (!values)
        return TN_ERROR_MEMORY;
    if (f->starts[j->rows])
        memcpy(values, f->values, f->starts[j->rows] * sizeof *values);
    if (!f->flaw) {
        stored_set_rows(array, TN_FLOAT64, values, f->starts, j->rows);
        return TN_OK;
    }
    array->problem = f->flaw;
    array->origin = array->file;
    return TN_OK;
}

typedef struct cursor {
    byte_span rest;
    size_t line;
} cursor;

static void advance(cursor *c, size_t bytes) {
    for (const uint8_t *byte = c->rest.data; byte < c->rest.data + bytes; byte++)
        c->line += *byte == '\n' ||
                   (*byte == '\r' && (byte + 1 == c->rest.data + c->rest.size || byte[1] != '\n'));
    c->rest = (byte_span){c->rest.data + bytes, c->rest.size - bytes};
}

/* Gives the byte after them, or 0 at the end. */
static uint8_t skip_any(cursor *c, const char *bytes) {
    while (c->rest.size && strchr(bytes, *c->rest.data))
        advance(c, 1);
    return c->rest.size ? *c->rest.data : 0;
}

/* Steps into an array that holds all the samples, as against being the first of them. */
static bool enter_array(cursor *c) {
    cursor inside = *c;
    if (skip_any(&inside, SPACE) != '[')
        return false;
    advance(&inside, 1);
    uint8_t first = skip_any(&inside, SPACE);
    *c = first == '{' || first == '[' ? inside : *c;
    return first == '{' || first == '[';
}

typedef tn_status sample_reader(json_reader *j, json_t *root, size_t line);

static tn_status walk(json_reader *j, byte_span text, sample_reader *read) {
    const size_t flags =
        JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_REJECT_DUPLICATES | JSON_DISABLE_EOF_CHECK;
    cursor c = {text, 1};
    bool is_in_array = enter_array(&c);
    for (uint8_t next; (next = skip_any(&c, is_in_array ? SPACE "," : SPACE)) || is_in_array;) {
        if (is_in_array && next == ']') {
            is_in_array = false;
            advance(&c, 1);
            continue;
        }
        json_error_t error;
        json_t *root =
            json_loadb((const char *)c.rest.data, MIN(c.rest.size, INT_MAX), flags, &error);
        if (!root)
            return FAIL(TN_ERROR_FORMAT, "line %zu is not a sample in JSON: %s", c.line,
                        error.text);
        tn_status status = json_is_object(root) || json_is_array(root) || json_is_string(root)
                               ? read(j, root, c.line)
                               : FAIL(TN_ERROR_FORMAT,
                                      "line %zu is neither an object, a list nor a string", c.line);
        json_decref(root);
        TRY(status);
        advance(&c, (size_t)error.position);
    }
    return TN_OK;
}

static tn_status read_samples(json_reader *j, byte_span text) {
    TRY(walk(j, text, note_keys));
    if (!j->rows)
        return FAIL(TN_ERROR_FORMAT, "the file has only blank lines");
    TRY(make_table(j));
    TRY(walk(j, text, add_values));
    for (const field *f = j->fields; f < j->fields + j->field_count; f++)
        if (f->is_list && !names_include(&j->reading->ignored, f->key))
            TRY(add_array(j, f));
    return TN_OK;
}

tn_status json_lines_read(const reading *r, source *s, const char *path, byte_span text) {
    json_reader *j = mem_alloc(1, sizeof *j);
    if (!j)
        return TN_ERROR_MEMORY;
    j->reading = r;
    j->source = s;
    s->path = path;
    tn_status status = read_samples(j, text);
    for (size_t i = 0; i < j->field_count; i++)
        mem_free(j->fields[i].values);
    mem_free(j);
    TRY(status);
    TRY(sequences_from_table(r, s, true));
    return cut_long_sequences(r, s);
}
