/* A header, like a title or a row of units, has text where the rows below it have numbers. */
#include "data/table/layout.h"

#include "base/checked.h"
#include "base/memory.h"
#include "data/columns/table.h"
#include "data/table/cell.h"

enum {
    SAMPLED_ROWS = 100
};

typedef struct row_census {
    size_t numbers, words, missing, dashes;
    size_t misfits; /* Words in columns of numbers. */
    size_t variety; /* Words that differ from the cell before them. */
    bool misfit_has_digit;
    bool counts_from_zero; /* Its numbers are 0, 1, 2 and so on. */
    bool names_label;
} row_census;

typedef struct search {
    const reading *reading;
    const char *path;
    table_layout *layout;
    int *lead; /* By column: how many more numbers than words the first samples have. */
    size_t sampled_rows;
    size_t label_words; /* Rows with numbers, and with a word such as "target". */
    bool has_fractions;
    row_census header;
    size_t flawed_line; /* The first since the header that is like a sample but for its gaps. */
} search;

static bool is_word(cell_kind kind) {
    return kind == CELL_TEXT || kind == CELL_QUANTITY;
}

static row_census take_census(const search *s, const table_row *row) {
    const char *label = s->reading->label_column;
    row_census census = {.counts_from_zero = true};
    for (size_t i = 0; i < row->width; i++) {
        const char *cell = row->cells[i];
        cell_form form = cell_examine(cell);
        if (form.kind == CELL_NUMBER || form.kind == CELL_TRUTH) {
            census.counts_from_zero &= !form.mark && cell_value(cell, 0) == (double)census.numbers;
            census.numbers++;
        } else if (is_word(form.kind)) {
            bool is_misfit = i < s->layout->dialect.width && s->lead[i] > 0;
            census.words++;
            census.misfits += is_misfit;
            census.misfit_has_digit |= is_misfit && strpbrk(cell, "0123456789");
            census.variety += !i || strcmp(cell, row->cells[i - 1]) != 0;
            census.names_label |=
                (label && strcmp(cell, label) == 0) || (s->label_words < 2 && means_label(cell));
        }
        census.missing += form.kind == CELL_MISSING || form.kind == CELL_ERROR;
        census.dashes += strcmp(cell, "-") == 0;
    }
    return census;
}

static tn_status sample_row(const table_row *row, void *payload) {
    search *s = payload;
    bool has_label_word = false;
    if (row->width <= s->layout->dialect.width && take_census(s, row).numbers)
        for (size_t i = 0; i < row->width; i++) {
            cell_form form = cell_examine(row->cells[i]);
            cell_kind kind = form.kind;
            s->has_fractions |= form.mark != 0;
            s->lead[i] += (kind == CELL_NUMBER || kind == CELL_TRUTH) - is_word(kind);
            has_label_word |= means_label(row->cells[i]);
        }
    s->label_words += has_label_word;
    return ++s->sampled_rows == SAMPLED_ROWS ? TN_END : TN_OK;
}

/* Headings may be numbers: wavelengths, say, or the 0, 1, 2 that pandas makes up. */
static bool looks_like_header(const search *s, const table_row *row, const row_census *census) {
    if (census->misfits > MIN(census->numbers, 1) || census->names_label ||
        census->words + !*row->cells[0] == row->width)
        return true;
    size_t telling = !*row->cells[0] ? 2 : s->has_fractions && !census->words ? 3 : 4;
    return census->counts_from_zero && census->numbers >= telling;
}

/* Below a header. One word with digits in it is rather a number that was typed wrong. */
static bool is_no_sample(const row_census *census) {
    if (census->misfits == 1 && census->misfit_has_digit)
        return false;
    bool is_dashes = census->dashes > 1 && census->dashes == census->missing && !census->numbers &&
                     !census->words;
    return census->misfits > census->numbers || is_dashes ||
           (census->names_label && census->counts_from_zero && census->numbers > 1);
}

/* Whether the header so far was only a title, or named groups of columns. Else this row has units.
 */
static bool replaces_header(const search *s, const table_row *row, const row_census *census) {
    if (census->names_label != s->header.names_label)
        return census->names_label;
    if (census->variety != s->header.variety)
        return census->variety > s->header.variety;
    return row->line > s->layout->header.line + 1;
}

/* R writes no heading for the names of the rows, so the others are `shift` cells to the left. */
static tn_status keep_header(search *s, const table_row *row, const row_census *census,
                             size_t shift) {
    region *memory = &s->reading->store->small;
    const char **cells = region_alloc(memory, row->width + shift, sizeof *cells);
    if (!cells)
        return TN_ERROR_MEMORY;
    cells[0] = "";
    for (size_t i = 0; i < row->width; i++) {
        /* np.savetxt writes the header as a comment. */
        size_t comment = i == 0 ? strspn(row->cells[0], "# ") : 0;
        if (!(cells[i + shift] = region_copy_text(memory, row->cells[i] + comment)))
            return TN_ERROR_MEMORY;
    }
    size_t lone_mark = s->layout->dialect.delimiter == ' ' && !shift && !*cells[0];
    s->flawed_line = 0;
    s->header = *census;
    s->layout->header = (table_row){row->line, row->width + shift - lone_mark, cells + lone_mark};
    s->layout->has_names = census->words || !census->counts_from_zero;
    return TN_OK;
}

/* A row that may be a title or a sample with gaps is a title if a header follows. */
static tn_status find_start(const table_row *row, void *payload) {
    search *s = payload;
    size_t width = s->layout->dialect.width;
    bool has_header = s->layout->header.width > 0, full = row->width >= width;
    row_census census = take_census(s, row);
    if (has_header && is_no_sample(&census))
        return full && replaces_header(s, row, &census) ? keep_header(s, row, &census, 0) : TN_OK;
    bool is_header = !has_header && full && looks_like_header(s, row, &census);
    if (!has_header && full && census.counts_from_zero && census.numbers > 2 && !census.words &&
        *row->cells[0] && !s->has_fractions)
        context_log(s->reading->context, TN_LOG_NOTE, "%s: taking the 0, 1, 2 of line %zu as %s",
                    s->path, row->line, is_header ? "the header" : "a sample, not a header");
    if (is_header)
        return keep_header(s, row, &census, 0);
    if (!has_header && row->width + 1 == width && census.words == row->width && census.words > 1 &&
        census.misfits)
        return keep_header(s, row, &census, 1);
    bool is_sample = full && census.numbers;
    if (!s->flawed_line && (has_header || full || census.numbers + census.missing > census.words))
        s->flawed_line = row->line;
    return is_sample ? TN_END : TN_OK;
}

static tn_status find_rows(search *s, byte_span text) {
    const table_dialect *dialect = &s->layout->dialect;
    tn_status status = rows_walk(text, dialect, sample_row, s);
    if (status == TN_OK || status == TN_END)
        status = rows_walk(text, dialect, find_start, s);
    if (status == TN_OK)
        return FAIL(TN_ERROR_FORMAT,
                    "the file is not IDX, .npy or .npz, and as CSV it has no rows of numbers. "
                    "Text is read only for a model that takes tokens, or with a tokenizer");
    return status == TN_END ? TN_OK : status;
}

tn_status table_find_layout(const reading *r, const char *path, byte_span text,
                            table_layout *layout) {
    *layout = (table_layout){0};
    TRY(rows_guess_dialect(text, &layout->dialect));
    search s = {r, path, layout, mem_alloc(layout->dialect.width, sizeof *s.lead)};
    tn_status status = s.lead ? find_rows(&s, text) : TN_ERROR_MEMORY;
    mem_free(s.lead);
    layout->first_line = s.flawed_line;
    layout->dialect.width = MAX(layout->dialect.width, layout->header.width);
    return status;
}
