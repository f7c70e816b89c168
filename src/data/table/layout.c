#include "data/table/layout.h"

#include <stdlib.h>

#include "base/checked.h"
#include "data/table/cell.h"

/* In order of preference. "y" is last, as it may be a coordinate, and is also a common label. */
static const char *const LABEL_HEADINGS[] = {"label labels", "target targets", "class", "y"};

typedef struct search {
    reading *reading;
    const char *path;
    table_layout *layout;
    size_t skipped_rows;
    bool header_names_label;
    size_t flawed_line; /* The first since the header that is like a sample but for its gaps. */
    size_t word_column; /* The last that holds a word in the first row of data, or SIZE_MAX. */
} search;

typedef struct row_census {
    size_t numbers, words, missing;
    bool counts_from_zero; /* Its numbers are 0, 1, 2 and so on. */
    bool names_label;
} row_census;

static bool is_heading(const char *cell, const char *words) {
    return is_among(cell, strlen(cell), words);
}

static row_census take_census(const table_row *row, const char *label_column) {
    row_census census = {.counts_from_zero = true};
    for (size_t i = 0; i < row->width; i++) {
        const char *cell = row->cells[i];
        cell_form form = cell_examine(cell);
        if (form.kind == CELL_NUMBER || form.kind == CELL_TRUTH) {
            census.counts_from_zero &= !form.mark && cell_value(cell, 0) == (double)census.numbers;
            census.numbers++;
        } else if (form.kind == CELL_TEXT) {
            census.words++;
            census.names_label |= label_column && strcmp(cell, label_column) == 0;
            for (size_t rank = 0; rank + 1 < COUNT_OF(LABEL_HEADINGS); rank++)
                census.names_label |= is_heading(cell, LABEL_HEADINGS[rank]);
        }
        census.missing += form.kind == CELL_MISSING;
    }
    return census;
}

/* A sample has one word at most, its label. Headings may be numbers: wavelengths, say, or the
 * 0, 1, 2 that pandas makes up. */
static bool looks_like_header(const table_row *row, const row_census *census) {
    bool only_words = census->words + !*row->cells[0] == row->width;
    if (only_words || census->words > MAX(census->numbers, 1) || census->names_label)
        return true;
    return census->counts_from_zero && census->numbers >= (*row->cells[0] ? 4 : 2);
}

/* Whether the header so far was only a title. "target" may be a class, and a row of units must not
 * hide where the label is. */
static bool replaces_header(const search *s, const table_row *row, const row_census *census) {
    if (!census->numbers)
        return census->words >= MIN(row->width, 2) &&
               (census->names_label || !s->header_names_label);
    return census->names_label && !s->header_names_label &&
           (census->words > 1 || (census->counts_from_zero && census->numbers > 1));
}

static tn_status keep_header(search *s, const table_row *row, const row_census *census) {
    region *memory = &s->reading->store->small;
    const char **cells = region_alloc(memory, row->width, sizeof *cells);
    if (!cells)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < row->width; i++) {
        /* np.savetxt writes the header as a comment. */
        size_t comment = i == 0 ? strspn(row->cells[0], "# ") : 0;
        if (!(cells[i] = region_copy_text(memory, row->cells[i] + comment)))
            return TN_ERROR_MEMORY;
    }
    size_t lone_mark = s->layout->dialect.delimiter == ' ' && !*cells[0];
    s->skipped_rows += s->layout->header.width > 0 || s->flawed_line;
    s->flawed_line = 0;
    s->header_names_label = census->names_label;
    s->layout->header = (table_row){row->line, row->width - lone_mark, cells + lone_mark};
    return TN_OK;
}

static bool is_index_heading(const char *heading) {
    return !*heading || strncmp(heading, "Unnamed: ", 9) == 0 || is_heading(heading, "id index");
}

static size_t find_heading(const table_row *header, const char *name, bool exact) {
    size_t column = 0;
    while (column < header->width && !(exact ? strcmp(header->cells[column], name) == 0
                                             : is_heading(header->cells[column], name)))
        column++;
    return column < header->width ? column : SIZE_MAX;
}

static tn_status find_named_column(const table_layout *layout, const char *name, size_t *column) {
    *column = find_heading(&layout->header, name, true);
    if (*column == SIZE_MAX)
        *column = find_heading(&layout->header, name, false);
    if (*column == SIZE_MAX && *name && !name[strspn(name, "0123456789")])
        *column = strtoull(name, NULL, 10);
    if (*column < layout->dialect.width)
        return TN_OK;
    if (!layout->header.width)
        return FAIL(
            TN_ERROR_MISMATCH,
            "there is no header to look up the column \"%s\" in; give a number from 0 to %zu", name,
            layout->dialect.width - 1);
    return FAIL(TN_ERROR_MISMATCH,
                "there is no column \"%s\"; the %zu headings run from \"%s\" to \"%s\"", name,
                layout->header.width, layout->header.cells[0],
                layout->header.cells[layout->header.width - 1]);
}

static tn_status classify_columns(search *s, const table_row *first) {
    table_layout *layout = s->layout;
    size_t width = layout->dialect.width = MAX(layout->dialect.width, layout->header.width);
    layout->first_line = s->flawed_line ? s->flawed_line : first->line;
    layout->uses = region_alloc(&s->reading->store->small, width, sizeof *layout->uses);
    if (!layout->uses)
        return TN_ERROR_MEMORY;
    s->word_column = SIZE_MAX;
    bool leading = layout->header.width > 0;
    for (size_t i = 0; i + 1 < width; i++) {
        const char *heading = row_cell(&layout->header, i);
        if (!*heading && !*row_cell(first, i))
            layout->uses[i] = COLUMN_BLANK;
        else if (leading && is_index_heading(heading))
            layout->uses[i] = COLUMN_INDEX;
        else
            leading = false;
    }
    for (size_t i = 0, column; i < s->reading->ignored.count; i++) {
        TRY(find_named_column(layout, s->reading->ignored.names[i], &column));
        layout->uses[column] = COLUMN_INDEX;
    }
    for (size_t i = 0; i < width; i++)
        if (layout->uses[i] == COLUMN_INPUT && cell_examine(row_cell(first, i)).kind == CELL_TEXT)
            s->word_column = i;
    return TN_END;
}

/* Titles and notes are narrower than the table, or have no numbers. A row that may be a title or a
 * sample with gaps is a title if a header follows. Otherwise the data starts there, to be refused
 * like a gap in any later row. */
static tn_status find_start(const table_row *row, void *payload) {
    search *s = payload;
    bool has_header = s->layout->header.width > 0;
    row_census census = take_census(row, s->reading->label_column);
    bool full = row->width >= s->layout->dialect.width;
    bool is_header =
        full && (has_header ? replaces_header(s, row, &census) : looks_like_header(row, &census));
    if (!has_header && census.counts_from_zero && census.numbers > 2 && !census.words &&
        *row->cells[0])
        context_log(s->reading->context, TN_LOG_NOTE, "%s: taking the 0, 1, 2 of line %zu as %s",
                    s->path, row->line, is_header ? "the header" : "a sample, not a header");
    if (is_header)
        return keep_header(s, row, &census);
    if (full && census.numbers)
        return classify_columns(s, row);
    bool is_like_sample =
        census.words <= 1 && (has_header || full || census.numbers + census.missing > census.words);
    if (!is_like_sample)
        s->skipped_rows++;
    else if (!s->flawed_line)
        s->flawed_line = row->line;
    return TN_OK;
}

static tn_status choose_label(const search *s) {
    const reading *r = s->reading;
    const table_layout *layout = s->layout;
    size_t column = SIZE_MAX;
    if (r->label_column)
        TRY(find_named_column(layout, r->label_column, &column));
    for (size_t rank = 0; column == SIZE_MAX && rank < COUNT_OF(LABEL_HEADINGS) - r->unlabelled;
         rank++)
        column = find_heading(&layout->header, LABEL_HEADINGS[rank], false);
    if (column == SIZE_MAX && r->unlabelled)
        column = s->word_column;
    if (column == SIZE_MAX && !r->unlabelled) {
        column = MIN(s->word_column, layout->dialect.width - 1);
        context_log(r->context, TN_LOG_NOTE, "%s: taking column %zu of %zu as the label", s->path,
                    column + 1, layout->dialect.width);
    }
    if (column != SIZE_MAX)
        layout->uses[column] = r->unlabelled ? COLUMN_INDEX : COLUMN_LABEL;
    return TN_OK;
}

tn_status table_find_layout(reading *r, const char *path, byte_span text, table_layout *layout) {
    *layout = (table_layout){0};
    TRY(rows_guess_dialect(text, &layout->dialect));
    search s = {r, path, layout};
    tn_status status = rows_walk(text, layout->dialect.delimiter, find_start, &s);
    if (status != TN_OK && status != TN_END)
        return status;
    if (status == TN_OK || !layout->dialect.width)
        return FAIL(TN_ERROR_FORMAT,
                    "the file is not IDX, .npy or .npz, and as CSV it has no rows of numbers");
    if (s.skipped_rows)
        context_log(r->context, TN_LOG_NOTE, "%s: the data starts at line %zu", path,
                    layout->first_line);
    TRY(choose_label(&s));
    for (size_t i = 0; i < layout->dialect.width; i++) {
        layout->input_count += layout->uses[i] == COLUMN_INPUT;
        if (layout->uses[i] == COLUMN_INDEX)
            context_log(r->context, TN_LOG_NOTE, "%s: column %zu (\"%s\") is not taken as an input",
                        path, i + 1, row_cell(&layout->header, i));
    }
    if (!layout->input_count)
        return FAIL(TN_ERROR_FORMAT, "the table has no column of inputs beside the label");
    return TN_OK;
}
