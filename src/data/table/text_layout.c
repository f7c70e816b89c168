/* Finds the delimiter and the header of a table of texts, where no columns of numbers show them. */
#include <stdio.h>

#include "base/checked.h"
#include "data/columns/table.h"
#include "data/table/cell.h"
#include "data/table/layout.h"
#include "data/text.h"
#include "data/tokens/texts.h"

enum {
    MOST_TEXT_COLUMNS = 64,
    LONGEST_HEADING = 32
};

typedef struct width_census {
    size_t rows, of_width[MOST_TEXT_COLUMNS + 1]; /* Wider rows count for the last. */
    size_t width;                                 /* The commonest. */
    bool is_sound;                                /* It parses to its end. */
} width_census;

static tn_status count_row(const table_row *row, void *payload) {
    width_census *c = payload;
    size_t width = MIN(row->width, MOST_TEXT_COLUMNS);
    c->rows++;
    if (++c->of_width[width] > c->of_width[c->width])
        c->width = width;
    return TN_OK;
}

static tn_status take_census(width_census *c, byte_span text, const table_dialect *dialect) {
    *c = (width_census){0};
    tn_status status = rows_walk(text, dialect, count_row, c);
    c->is_sound = status == TN_OK;
    return status == TN_ERROR_MEMORY ? status : TN_OK;
}

/* Most rows, less those that are wider: a delimiter in the text makes such rows, and one between
 * the cells does not. */
static double fit_of(const width_census *c) {
    double fit = (double)c->of_width[c->width];
    for (size_t width = c->width + 1; width <= MOST_TEXT_COLUMNS; width++)
        fit -= (double)c->of_width[width];
    return c->width > 1 && 2 * fit > (double)c->rows ? fit : 0;
}

/* TSV is written both with CSV's quoting and with none. Quotation marks are text unless they parse
 * as quoting, and do not join lines that are whole rows. */
static tn_status find_tab_dialect(table_dialect *dialect, width_census *c, byte_span text) {
    table_dialect plain = {'\t', .has_no_quoting = true};
    width_census literal;
    *dialect = (table_dialect){'\t'};
    TRY(take_census(c, text, dialect));
    TRY(take_census(&literal, text, &plain));
    if (!c->is_sound ||
        (literal.rows > c->rows && literal.of_width[literal.width] == literal.rows)) {
        *dialect = plain;
        *c = literal;
    }
    return TN_OK;
}

/* A table of one column, whose text may have any delimiter in it, shows itself by its heading. */
static bool starts_with_lone_heading(byte_span text) {
    size_t line = 0;
    byte_span first = text_next_line(&text, &line);
    char heading[LONGEST_HEADING + 1];
    snprintf(heading, sizeof heading, "%.*s", (int)MIN(first.size, LONGEST_HEADING), first.data);
    return means_text(heading);
}

/* With no delimiter, the table is one column, whose cells may be quoted. A .txt file is a table
 * only if all its lines are rows with tabs. */
static tn_status find_dialect(table_dialect *best, const char *path, byte_span text) {
    width_census c;
    TRY(find_tab_dialect(best, &c, text));
    double best_fit = fit_of(&c);
    bool is_txt = has_format(path, "txt");
    best->width = best_fit > 0 && (!is_txt || c.of_width[c.width] == c.rows) ? c.width : 1;
    if (is_txt || (best_fit > 0 && has_format(path, "tsv")) || starts_with_lone_heading(text))
        return TN_OK;
    for (const char *mark = ";|,"; *mark; mark++) {
        table_dialect dialect = {*mark};
        TRY(take_census(&c, text, &dialect));
        if (fit_of(&c) > best_fit) {
            best_fit = fit_of(&c);
            *best = (table_dialect){*mark, c.width};
        }
    }
    return TN_OK;
}

typedef struct search {
    const reading *reading;
    table_layout *layout;
    table_row first;
    size_t second_line;
    size_t rows, numbers[MOST_TEXT_COLUMNS]; /* Below the first row. */
} search;

static bool is_heading(const reading *r, const char *cell) {
    return means_text(cell) || means_label(cell) ||
           (cell_examine(cell).kind != CELL_NUMBER &&
            ((r->label_column && strcmp(cell, r->label_column) == 0) ||
             names_include(&r->ignored, cell)));
}

static tn_status keep_first(search *s, const table_row *row) {
    region *memory = &s->reading->store->small;
    const char **cells = region_alloc(memory, row->width, sizeof *cells);
    for (size_t i = 0; cells && i < row->width; i++)
        if (!(cells[i] = region_copy_text(memory, row->cells[i])))
            return TN_ERROR_MEMORY;
    s->first = (table_row){row->line, row->width, cells};
    return cells ? TN_OK : TN_ERROR_MEMORY;
}

/* Titles above the table have one cell. */
static tn_status look_at_row(const table_row *row, void *payload) {
    search *s = payload;
    if (!s->first.width)
        return row->width == 1 && s->layout->dialect.width > 1 ? TN_OK : keep_first(s, row);
    s->second_line = s->rows++ ? s->second_line : row->line;
    for (size_t i = 0; i < MIN(row->width, MOST_TEXT_COLUMNS); i++)
        s->numbers[i] += cell_examine(row->cells[i]).kind == CELL_NUMBER;
    return TN_OK;
}

/* A header has a word that headings have, or a word above a column of numbers. */
static bool has_header(const search *s) {
    bool has = false;
    for (size_t i = 0; i < MIN(s->first.width, MOST_TEXT_COLUMNS); i++) {
        const char *cell = s->first.cells[i];
        if (strlen(cell) > LONGEST_HEADING)
            return false;
        has |= is_heading(s->reading, cell) ||
               (cell_examine(cell).kind == CELL_TEXT && 2 * s->numbers[i] > s->rows);
    }
    return has;
}

tn_status text_find_layout(const reading *r, const char *path, byte_span text,
                           table_layout *layout) {
    *layout = (table_layout){0};
    TRY(find_dialect(&layout->dialect, path, text));
    if (layout->dialect.width == MOST_TEXT_COLUMNS ||
        (layout->dialect.width == 1 && !has_format(path, "csv tsv")))
        return TN_END;
    search s = {r, layout};
    TRY(rows_walk(text, &layout->dialect, look_at_row, &s));
    layout->has_names = has_header(&s);
    if (layout->has_names)
        layout->header = s.first;
    layout->first_line = layout->has_names ? s.second_line : s.first.line;
    layout->dialect.width = MAX(layout->dialect.width, layout->header.width);
    return layout->first_line ? TN_OK : FAIL(TN_ERROR_FORMAT, "the file has no rows of text");
}
