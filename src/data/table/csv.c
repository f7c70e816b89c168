/* Reads CSV in two passes: one learns what each column holds and how its numbers are spelled, and
 * the other converts the cells. */
#include <float.h>
#include <math.h>

#include "base/checked.h"
#include "base/memory.h"
#include "base/name_map.h"
#include "data/columns/table.h"
#include "data/table/cell.h"
#include "data/table/layout.h"

enum {
    MOST_CELLS_PER_BYTE = 8 /* More only come of rows that are far shorter than the header. */
};

/* Whether numbers with each decimal mark appear: by whether they are doubtful, and by whether they
 * have a comma. */
typedef struct marks {
    bool seen[2][2];
} marks;

typedef struct column_reader {
    size_t kinds[CELL_KIND_COUNT];
    marks marks;
    bool has_words, has_truths;
    char usual_mark; /* For doubtful numbers; 0 if the table does not tell. */
    name_map word_numbers;
    const char **words;
    size_t word_capacity;
} column_reader;

typedef struct csv_reader {
    const reading *reading;
    bool of_texts;
    table_layout layout;
    column_reader *columns;
    size_t row_count;
    size_t footer_line, footer_rows; /* Of the totals and notes at the end; else 0. */
    bool has_seen_totals;
    data_table *table;
    size_t next_row;
} csv_reader;

static bool says_total(const table_row *row) {
    const char *const *cell = row->cells;
    while (!**cell)
        cell++;
    const char *word = is_among(*cell, strcspn(*cell, " "), "grand") ? *cell + 5 : *cell;
    word += strspn(word, " ");
    size_t length = strcspn(word, ":");
    return is_among(word, length, "total totals sum");
}

/* To predict on, a sample without any value keeps its place like one that lacks some. */
static size_t empty_samples_above(const csv_reader *r, const table_row *row) {
    bool is_first = row->line == r->layout.first_line && !r->layout.header.width;
    return r->reading->unlabelled && !is_first ? row->empty_rows : 0;
}

/* Such as "Source: census", alone in the first of several columns. */
static bool is_note(const csv_reader *r, const table_row *row) {
    return row->width == 1 && r->layout.dialect.width > 1 &&
           cell_examine(row->cells[0]).kind == CELL_TEXT;
}

static tn_status survey_row(const table_row *row, void *payload) {
    csv_reader *r = payload;
    size_t width = r->layout.dialect.width;
    if (row->line < r->layout.first_line)
        return TN_OK;
    if (row->width > width)
        return FAIL(TN_ERROR_FORMAT, "line %zu has %zu cells, and the table has %zu columns",
                    row->line, row->width, width);
    bool is_footer = r->row_count && !r->of_texts &&
                     (is_note(r, row) || (!r->has_seen_totals && says_total(row)));
    size_t rows = 1 + empty_samples_above(r, row);
    r->row_count += rows;
    r->footer_rows = is_footer ? r->footer_rows + rows : 0;
    r->footer_line = !is_footer ? 0 : r->footer_line ? r->footer_line : row->line;
    r->has_seen_totals = r->has_seen_totals || says_total(row);
    for (size_t i = 0; !is_footer && i < row->width; i++) {
        cell_form form = cell_examine(row->cells[i]);
        r->columns[i].kinds[form.kind]++;
        if (form.mark)
            r->columns[i].marks.seen[form.doubtful][form.mark == ','] = true;
    }
    return TN_OK;
}

/* Numbers that leave no doubt decide. Failing that, a point is decimal, and so is a comma between
 * semicolons. */
static char usual_mark(const marks *m, char delimiter) {
    const bool *sure = m->seen[false], *doubtful = m->seen[true];
    if (sure[0] || sure[1])
        return (char)(sure[0] == sure[1] ? 0 : sure[0] ? '.' : ',');
    if (!doubtful[1])
        return '.';
    return !doubtful[0] && delimiter == ';' ? ',' : 0;
}

/* A word among many numbers is a slip, which the column's flaw will point out. */
static void classify_column(const csv_reader *r, column_reader *from, table_column *to) {
    const size_t *kinds = from->kinds;
    size_t text = kinds[CELL_TEXT] + kinds[CELL_QUANTITY], numbers = kinds[CELL_NUMBER];
    size_t values = numbers + kinds[CELL_TRUTH];
    from->has_words = text > r->row_count / 20 + (numbers > 1) || (text && !values);
    from->has_truths = kinds[CELL_TRUTH] && !numbers && !from->has_words;
    to->is_text = kinds[CELL_TEXT] > numbers + kinds[CELL_QUANTITY] && from->has_words;
    if (r->of_texts)
        to->is_text = from->has_words = text > values;
    to->is_blank = !*to->heading && !text && !values && !kinds[CELL_MISSING] && !kinds[CELL_ERROR];
}

static void classify_columns(csv_reader *r) {
    data_table *t = r->table;
    marks all = {0};
    for (size_t i = 0; i < t->width; i++) {
        t->columns[i].heading = row_cell(&r->layout.header, i);
        classify_column(r, &r->columns[i], &t->columns[i]);
        for (int kind = 0; !r->columns[i].has_words && kind < 4; kind++)
            all.seen[kind / 2][kind % 2] |= r->columns[i].marks.seen[kind / 2][kind % 2];
    }
    for (column_reader *c = r->columns; c < r->columns + t->width; c++) {
        bool is_sure = c->marks.seen[false][0] || c->marks.seen[false][1];
        c->usual_mark = usual_mark(is_sure ? &c->marks : &all, r->layout.dialect.delimiter);
    }
}

/* Only the first is kept, since a column with a flaw may never be wanted. */
static tn_status note_flaw(const csv_reader *r, size_t column, const char *cell, const char *flaw) {
    table_column *c = &r->table->columns[column];
    if (!c->flaw)
        c->flaw = region_format(&r->reading->store->small, "%s: \"%.80s\" %s",
                                cell_place(r->table, r->next_row, column).text, cell, flaw);
    return c->flaw ? TN_OK : TN_ERROR_MEMORY;
}

typedef struct numbered_word {
    size_t number;
    char text[];
} numbered_word;

static tn_status number_word(const csv_reader *r, size_t column, const char *cell, double *value) {
    column_reader *c = &r->columns[column];
    tn_classes *words = &r->table->columns[column].words;
    numbered_word *word = name_map_get(&c->word_numbers, cell);
    if (!word) {
        size_t size = strlen(cell) + 1;
        word = region_alloc(&r->reading->store->small, 1, sizeof *word + size);
        if (!word)
            return TN_ERROR_MEMORY;
        memcpy(word->text, cell, size);
        word->number = words->count;
        TRY(mem_reserve(&c->words, &c->word_capacity, words->count + 1, sizeof *c->words));
        c->words[words->count++] = word->text;
        TRY(name_map_put(&c->word_numbers, word->text, word));
    }
    *value = (double)word->number;
    return TN_OK;
}

/* As a label, a column of truth values has two classes, under the first spelling of each. */
static tn_status name_truth(const csv_reader *r, size_t column, const char *cell, bool truth) {
    static const char *const USUAL[] = {"false", "true"};
    column_reader *c = &r->columns[column];
    if (!c->words) {
        TRY(mem_reserve(&c->words, &c->word_capacity, COUNT_OF(USUAL), sizeof *c->words));
        memcpy(c->words, USUAL, sizeof USUAL);
        r->table->columns[column].words.count = COUNT_OF(USUAL);
    }
    if (c->words[truth] == USUAL[truth])
        c->words[truth] = region_copy_text(&r->reading->store->small, cell);
    return c->words[truth] ? TN_OK : TN_ERROR_MEMORY;
}

static tn_status convert_cell(const csv_reader *r, size_t column, const char *cell, double *value) {
    const column_reader *c = &r->columns[column];
    cell_form form = cell_examine(cell);
    *value = NAN;
    if (form.kind == CELL_TEXT || form.kind == CELL_QUANTITY || form.kind == CELL_ERROR)
        TRY(note_flaw(r, column, cell, "is not a number"));
    if (c->has_words && form.kind != CELL_EMPTY)
        return number_word(r, column, cell, value);
    if (form.kind != CELL_NUMBER && form.kind != CELL_TRUTH)
        return TN_OK;
    if (form.doubtful && !c->usual_mark)
        return note_flaw(r, column, cell,
                         "may mark decimals or thousands; save the numbers with a decimal point "
                         "and no thousands separator");
    *value = cell_value(cell, (char)(form.doubtful ? c->usual_mark : form.mark));
    if (c->has_truths)
        return name_truth(r, column, cell, *value != 0);
    return fabs(*value) > FLT_MAX ? note_flaw(r, column, cell, "is too large for float32") : TN_OK;
}

static tn_status add_row(csv_reader *r, const table_row *row) {
    data_table *t = r->table;
    t->lines[r->next_row] = row->line;
    double *values = t->cells + r->next_row * t->width;
    for (size_t i = 0; i < t->width; i++) {
        TRY(convert_cell(r, i, row_cell(row, i), &values[i]));
        t->columns[i].has_gaps |= isnan(values[i]);
    }
    r->next_row++;
    return TN_OK;
}

static tn_status convert_row(const table_row *row, void *payload) {
    csv_reader *r = payload;
    if (row->line < r->layout.first_line || (r->footer_line && row->line >= r->footer_line))
        return TN_OK;
    for (size_t above = empty_samples_above(r, row); above > 0; above--)
        TRY(add_row(r, &(table_row){row->line - above}));
    return add_row(r, row);
}

static tn_status convert(csv_reader *r, source *s, const char *path, byte_span text) {
    storage *store = r->reading->store;
    size_t width = r->layout.dialect.width;
    if (r->row_count / MOST_CELLS_PER_BYTE > text.size / width)
        return FAIL(TN_ERROR_FORMAT, "most rows have far fewer cells than the table's %zu columns",
                    width);
    data_table *t = r->table = table_new(r->reading, s, path, r->row_count, width);
    if (!t || !(t->lines = storage_alloc(store, r->row_count, sizeof *t->lines)))
        return TN_ERROR_MEMORY;
    t->has_names = r->layout.has_names;
    classify_columns(r);
    TRY(rows_walk(text, &r->layout.dialect, convert_row, r));
    for (size_t i = 0; i < width; i++) {
        tn_classes *words = &t->columns[i].words;
        if (words->count && !(words->names = region_copy(&store->small, r->columns[i].words,
                                                         words->count, sizeof(char *))))
            return TN_ERROR_MEMORY;
    }
    return TN_OK;
}

static tn_status read_text(csv_reader *r, source *s, const char *path, byte_span text,
                           storage *scratch) {
    TRY((r->of_texts ? text_find_layout : table_find_layout)(r->reading, path, text, &r->layout));
    if (!(r->columns = region_alloc(&scratch->small, r->layout.dialect.width, sizeof *r->columns)))
        return TN_ERROR_MEMORY;
    TRY(rows_walk(text, &r->layout.dialect, survey_row, r));
    r->row_count -= r->footer_rows;
    return convert(r, s, path, text);
}

tn_status table_read(const reading *r, source *s, const char *path, byte_span text, bool of_texts) {
    csv_reader csv = {r, of_texts};
    storage scratch = {0};
    tn_status status = read_text(&csv, s, path, text, &scratch);
    for (size_t i = 0; csv.columns && i < csv.layout.dialect.width; i++) {
        name_map_release(&csv.columns[i].word_numbers);
        mem_free(csv.columns[i].words);
    }
    storage_release(&scratch);
    return status;
}
