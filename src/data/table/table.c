/* Reads a CSV table in two passes: one checks the cells and learns how they are spelled, and the
 * other converts them. */
#include <float.h>
#include <math.h>

#include "base/memory.h"
#include "base/name_map.h"
#include "data/table/cell.h"
#include "data/table/layout.h"
#include "data/text.h"
#include "graph/shape.h"

#define MOST_TEXT_BYTES ((uint64_t)1 << 32)

enum {
    USUAL_CLASS = 5,  /* Where classes have so many samples, one with a single sample stands out. */
    TELLING_ROWS = 10 /* A column that counts so many rows does not do it by chance. */
};

typedef struct table {
    reading *reading;
    table_layout layout;
    size_t row_count;
    size_t label_kinds[CELL_TEXT + 1];
    bool shows_mark[2][2]; /* By whether the number is doubtful, and whether it has a comma. */

    bool has_words;
    char usual_mark; /* For doubtful numbers; 0 if the table does not tell. */
    float *next_input;
    double *next_label;
    name_map word_numbers;
    const char **words;
    size_t word_count, word_capacity;
} table;

static tn_status at_cell(tn_status status, const table *t, const table_row *row, size_t column) {
    const char *heading = row_cell(&t->layout.header, column);
    if (*heading)
        return FAIL_WITHIN(status, "line %zu, column \"%.80s\"", row->line, heading);
    return FAIL_WITHIN(status, "line %zu, column %zu", row->line, column + 1);
}

static tn_status survey_cell(table *t, column_use use, const char *cell) {
    if (use == COLUMN_BLANK && *cell)
        return FAIL(TN_ERROR_FORMAT, "the column is empty at line %zu, but not here",
                    t->layout.first_line);
    if (use != COLUMN_INPUT && use != COLUMN_LABEL)
        return TN_OK;
    cell_form form = cell_examine(cell);
    if (form.mark)
        t->shows_mark[form.doubtful][form.mark == ','] = true;
    if (form.kind == CELL_EMPTY)
        return FAIL(TN_ERROR_FORMAT, "the cell is empty; fill it in or remove the row");
    if (use == COLUMN_LABEL)
        t->label_kinds[form.kind]++;
    return TN_OK;
}

static tn_status survey_row(const table_row *row, void *payload) {
    table *t = payload;
    size_t width = t->layout.dialect.width;
    if (row->line < t->layout.first_line)
        return TN_OK;
    if (row->width > width)
        return FAIL(TN_ERROR_FORMAT, "line %zu has %zu cells, and the table has %zu columns",
                    row->line, row->width, width);
    for (size_t i = 0; i < width; i++) {
        tn_status status = survey_cell(t, t->layout.uses[i], row_cell(row, i));
        if (status != TN_OK)
            return at_cell(status, t, row, i);
    }
    t->row_count++;
    return TN_OK;
}

/* Numbers that leave no doubt decide. Failing that, a point is decimal, and so is a comma between
 * semicolons. */
static char usual_mark(const table *t) {
    const bool *sure = t->shows_mark[false], *doubtful = t->shows_mark[true];
    if (sure[0] || sure[1])
        return (char)(sure[0] == sure[1] ? 0 : sure[0] ? '.' : ',');
    if (!doubtful[1])
        return '.';
    return !doubtful[0] && t->layout.dialect.delimiter == ';' ? ',' : 0;
}

static tn_status read_number(const table *t, const char *cell, double *value) {
    cell_form form = cell_examine(cell);
    if (form.kind == CELL_MISSING)
        return FAIL(TN_ERROR_FORMAT,
                    "\"%s\" is not a finite number; fill in a value or remove the row", cell);
    if (form.kind == CELL_TEXT)
        return FAIL(TN_ERROR_FORMAT,
                    "\"%.80s\" is not a number; only a label column of words may hold text", cell);
    if (form.doubtful && !t->usual_mark)
        return FAIL(TN_ERROR_FORMAT,
                    "in \"%s\" the '%c' may mark decimals or thousands; save the numbers with a "
                    "decimal point and no thousands separator",
                    cell, form.mark);
    *value = cell_value(cell, (char)(form.doubtful ? t->usual_mark : form.mark));
    if (fabs(*value) > FLT_MAX)
        return FAIL(TN_ERROR_FORMAT, "%.80s is too large for float32", cell);
    return TN_OK;
}

typedef struct numbered_word {
    size_t number;
    char text[];
} numbered_word;

static tn_status read_word(table *t, const char *cell, double *value) {
    numbered_word *word = name_map_get(&t->word_numbers, cell);
    if (!word) {
        size_t size = strlen(cell) + 1;
        word = region_alloc(&t->reading->store->small, 1, sizeof *word + size);
        if (!word)
            return TN_ERROR_MEMORY;
        memcpy(word->text, cell, size);
        word->number = t->word_count;
        TRY(mem_reserve(&t->words, &t->word_capacity, t->word_count + 1, sizeof *t->words));
        t->words[t->word_count++] = word->text;
        TRY(name_map_put(&t->word_numbers, word->text, word));
    }
    *value = (double)word->number;
    return TN_OK;
}

static tn_status convert_cell(table *t, column_use use, const char *cell) {
    if (use == COLUMN_LABEL)
        return t->has_words ? read_word(t, cell, t->next_label++)
                            : read_number(t, cell, t->next_label++);
    if (use == COLUMN_INPUT) {
        double value;
        TRY(read_number(t, cell, &value));
        *t->next_input++ = (float)value;
    }
    return TN_OK;
}

static tn_status convert_row(const table_row *row, void *payload) {
    table *t = payload;
    for (size_t i = 0; row->line >= t->layout.first_line && i < row->width; i++) {
        tn_status status = convert_cell(t, t->layout.uses[i], row->cells[i]);
        if (status != TN_OK)
            return at_cell(status, t, row, i);
    }
    return TN_OK;
}

/* In place. */
static void make_integers_if_whole(tn_tensor *labels) {
    const double *values = labels->data;
    size_t count = tn_shape_count(&labels->shape);
    for (size_t i = 0; i < count; i++)
        if (values[i] != floor(values[i]) || fabs(values[i]) > 0x1p53)
            return;
    for (size_t i = 0; i < count; i++) {
        int64_t whole = (int64_t)values[i];
        memcpy((uint8_t *)labels->data + i * sizeof whole, &whole, sizeof whole);
    }
    labels->dtype = TN_INT64;
}

static tn_status keep_names(const table *t, source *s) {
    region *memory = &t->reading->store->small;
    const table_layout *layout = &t->layout;
    const char **columns = region_alloc(memory, layout->header.width, sizeof *columns);
    const char **words = region_alloc(memory, t->word_count, sizeof *words);
    if (!columns || !words)
        return TN_ERROR_MEMORY;
    s->columns.names = columns;
    for (size_t i = 0; i < layout->header.width; i++)
        if (layout->uses[i] == COLUMN_INPUT)
            columns[s->columns.count++] = layout->header.cells[i];
    for (size_t i = 0; i < layout->dialect.width; i++) {
        if (layout->uses[i] != COLUMN_LABEL)
            continue;
        const char *heading = row_cell(&layout->header, i);
        if (!(s->label_heading = *heading ? heading : region_format(memory, "%zu", i)))
            return TN_ERROR_MEMORY;
    }
    s->words = (tn_classes){t->word_count, words};
    for (size_t i = 0; i < t->word_count; i++)
        words[i] = t->words[i];
    return TN_OK;
}

static tn_status convert(table *t, const char *path, byte_span text) {
    storage *store = t->reading->store;
    size_t columns = t->layout.input_count;
    t->next_input = storage_alloc(store, t->row_count, columns * sizeof(float));
    t->next_label = storage_alloc(store, t->row_count, sizeof(double));
    if (!t->next_input || !t->next_label)
        return TN_ERROR_MEMORY;
    int64_t rows = (int64_t)t->row_count;
    tn_tensor inputs = {TN_FLOAT32, TN_DEVICE_CPU, SHAPE(rows, (int64_t)columns), t->next_input};
    tn_tensor labels = {TN_FLOAT64, TN_DEVICE_CPU, SHAPE(rows), t->next_label};
    TRY(rows_walk(text, t->layout.dialect.delimiter, convert_row, t));
    source *s = &t->reading->found[UNSPLIT];
    TRY(source_add_role(s, store, ROLE_INPUT, path, &inputs));
    if (!t->reading->unlabelled) {
        make_integers_if_whole(&labels);
        TRY(source_add_role(s, store, ROLE_LABEL, path, &labels));
    }
    return keep_names(t, s);
}

/* What is read one way, though it could be meant another. `labels` are the words' numbers. */
static void warn_of_doubtful_words(const table *t, const char *path, const int64_t *labels) {
    for (size_t i = 0; i < t->word_count; i++)
        if (cell_examine(t->words[i]).kind == CELL_MISSING)
            context_log(t->reading->context, TN_LOG_WARNING,
                        "%s: \"%s\" counts as a class; if it stands for a missing label, remove "
                        "its rows",
                        path, t->words[i]);
    const table_row *header = &t->layout.header;
    for (size_t i = 0; i < header->width; i++)
        if (t->layout.uses[i] == COLUMN_LABEL && name_map_get(&t->word_numbers, header->cells[i]))
            context_log(
                t->reading->context, TN_LOG_WARNING,
                "%s: line %zu counts as the header, though \"%s\" is also a class; if it is "
                "a sample, put a header above it",
                path, header->line, header->cells[i]);
    bool first_is_alone = !t->layout.header.width && t->row_count >= USUAL_CLASS * t->word_count;
    for (size_t row = 1; first_is_alone && row < t->row_count; row++)
        first_is_alone = labels[row] != labels[0];
    if (first_is_alone)
        context_log(t->reading->context, TN_LOG_WARNING,
                    "%s: line %zu counts as the one sample of \"%s\"; if it is the header, call "
                    "that column \"label\"",
                    path, t->layout.first_line, t->words[0]);
}

static bool counts_rows(const table *t, const float *column) {
    bool counts = t->row_count >= TELLING_ROWS && (*column == 0 || *column == 1);
    for (size_t row = 1; counts && row < t->row_count; row++)
        counts = column[row * t->layout.input_count] == (float)((size_t)*column + row);
    return counts;
}

/* An index with a name of its own, or under no header, cannot be told from a real input. */
static void warn_of_index(const table *t, const char *path, const float *column) {
    for (size_t i = 0; t->layout.input_count > 1 && i < t->layout.dialect.width; i++)
        if (t->layout.uses[i] == COLUMN_INPUT && counts_rows(t, column++))
            context_log(t->reading->context, TN_LOG_WARNING,
                        "%s: column %zu only counts the rows, and is taken as an input; if it is "
                        "an index, remove it",
                        path, i + 1);
}

/* A word among many numbers is a slip, which read_number() will point out. */
static bool labels_are_words(const table *t) {
    const size_t *kinds = t->label_kinds;
    return kinds[CELL_TEXT] + kinds[CELL_TRUTH] > t->row_count / 20 + (kinds[CELL_NUMBER] > 1);
}

static tn_status read_text(table *t, const char *path, byte_span text, storage *scratch) {
    if (is_gzip(text))
        TRY(storage_gunzip(scratch, text, (size_t)MOST_TEXT_BYTES, &text));
    if (text.size >= MOST_TEXT_BYTES)
        return FAIL(TN_ERROR_UNSUPPORTED, "the table has 4 GiB of text or more; save it as .npz");
    TRY(text_to_utf8(scratch, &text));
    TRY(table_find_layout(t->reading, path, text, &t->layout));
    TRY(rows_walk(text, t->layout.dialect.delimiter, survey_row, t));
    t->usual_mark = usual_mark(t);
    t->has_words = labels_are_words(t);
    TRY(convert(t, path, text));
    warn_of_index(t, path, t->next_input - t->row_count * t->layout.input_count);
    if (t->word_count)
        warn_of_doubtful_words(t, path, (const int64_t *)t->next_label - t->row_count);
    return TN_OK;
}

tn_status table_read(reading *r, const char *path, byte_span file) {
    table t = {r};
    storage scratch = {0};
    tn_status status = read_text(&t, path, file, &scratch);
    storage_release(&scratch);
    name_map_release(&t.word_numbers);
    mem_free(t.words);
    return status;
}
