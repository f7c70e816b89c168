/* Reads JSON Lines. The first line's keys decide: a list of numbers becomes an array, whose rows
 * may differ in length, and a string, a number or a truth value becomes a column of a table. */
#include <jansson.h>
#include <math.h>
#include <stdio.h>

#include "base/checked.h"
#include "base/memory.h"
#include "data/columns/table.h"
#include "data/text.h"
#include "data/tokens/texts.h"

enum {
    MOST_KEYS = 256
};

typedef struct field {
    const char *key;
    bool is_list;
    size_t column;      /* Of one that is no list. */
    const char **words; /* By row, as far as the values are strings. */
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
    size_t field_count;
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

/* A line that is a bare list or string stands for an object with one key. */
static const json_t *value_of(const json_t *root, const char *key) {
    return json_is_object(root) ? json_object_get(root, key) : root;
}

static tn_status add_field(json_reader *j, const char *key, const json_t *given, size_t *width) {
    bool is_list = json_is_array(given);
    if (json_is_object(given) || j->field_count == MOST_KEYS ||
        (is_list && json_array_size(given) && !json_is_number(json_array_get(given, 0))))
        return TN_OK;
    storage *store = j->reading->store;
    field *f = &j->fields[j->field_count++];
    *f = (field){region_copy_text(&store->small, key), is_list, *width};
    *width += !is_list;
    if (is_list)
        f->starts = region_alloc(&store->small, j->rows + 1, sizeof *f->starts);
    else
        f->words = region_alloc(&store->small, j->rows, sizeof *f->words);
    return f->key && (f->starts || f->words) ? TN_OK : TN_ERROR_MEMORY;
}

static tn_status find_fields(json_reader *j, json_t *root) {
    size_t width = 0;
    if (!json_is_object(root))
        TRY(add_field(j, json_is_array(root) ? "input_ids" : "text", root, &width));
    for (void *at = json_object_iter(root); at; at = json_object_iter_next(root, at))
        TRY(add_field(j, json_object_iter_key(at), json_object_iter_value(at), &width));
    data_table *t = table_new(j->reading, j->source, j->source->path, j->rows, width);
    if (!t || !(t->lines = storage_alloc(j->reading->store, j->rows, sizeof *t->lines)))
        return TN_ERROR_MEMORY;
    t->has_names = true;
    for (const field *f = j->fields; f < j->fields + j->field_count; f++)
        if (!f->is_list)
            t->columns[f->column] = (table_column){f->key, {.names = f->words}};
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
    /* The column's first value decides whether it has words. */
    c->is_text |= json_is_string(given) && c->is_blank;
    c->is_blank = false;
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

static tn_status add_line(json_reader *j, json_t *root, size_t line) {
    if (!j->row)
        TRY(find_fields(j, root));
    data_table *t = j->source->table;
    t->lines[j->row] = line;
    for (size_t i = 0; !j->row && i < t->width; i++)
        t->columns[i].is_blank = true;
    for (field *f = j->fields; f < j->fields + j->field_count; f++) {
        const json_t *given =
            f == j->fields || json_is_object(root) ? value_of(root, f->key) : NULL;
        TRY((f->is_list ? add_list : add_cell)(j, f, given));
    }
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

static tn_status read_lines(json_reader *j, byte_span text) {
    j->rows = text_count_lines(text);
    if (!j->rows)
        return FAIL(TN_ERROR_FORMAT, "the file has only blank lines");
    for (size_t line = 0; j->row < j->rows; j->row++) {
        byte_span next = text_next_line(&text, &line);
        json_error_t error;
        json_t *root =
            json_loadb((const char *)next.data, next.size,
                       JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_REJECT_DUPLICATES, &error);
        if (!root)
            return FAIL(TN_ERROR_FORMAT,
                        "line %zu, column %d: %s. In JSON Lines, each line holds one whole sample",
                        line, error.column, error.text);
        tn_status status = add_line(j, root, line);
        json_decref(root);
        TRY(status);
    }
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
    tn_status status = read_lines(j, text);
    for (size_t i = 0; i < j->field_count; i++)
        mem_free(j->fields[i].values);
    mem_free(j);
    return status == TN_OK ? sequences_from_table(r, s, true) : status;
}
