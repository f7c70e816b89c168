#include "text/table.h"

#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "text/phrase.h"

enum {
    GAP = 3
};

void table_row(text_table *rows, const char *const *cells) {
    text_buffer *all = &rows->cells;
    for (size_t i = 0; i < MOST_TABLE_COLUMNS && rows->columns[i]; i++) {
        size_t start = all->length;
        buffer_add_printable(all, cells[i], false);
        buffer_append(all, "", 1);
        if (!all->failed)
            rows->widths[i] = MAX(rows->widths[i], text_width(all->text + start));
    }
}

/* Gives the next row's first cell. */
static const char *add_row(text_buffer *b, const text_table *rows, const char *cell) {
    size_t blanks = 0; /* Held back until text follows, so that no line ends in any. */
    for (size_t i = 0; rows->columns[i]; i++, cell += strlen(cell) + 1) {
        size_t slack = rows->widths[i] - text_width(cell);
        blanks += rows->columns[i] == 'r' ? slack : 0;
        if (*cell) {
            buffer_add(b, "%*s%s", (int)blanks, "", cell);
            blanks = 0;
        }
        blanks += GAP + (rows->columns[i] == 'r' ? 0 : slack);
    }
    buffer_add_gap(b);
    return cell;
}

void buffer_add_table(text_buffer *b, text_table *rows) {
    const text_buffer *all = &rows->cells;
    b->failed |= all->failed;
    for (const char *cell = all->text; !b->failed && cell && cell < all->text + all->length;)
        cell = add_row(b, rows, cell);
    free(all->text);
}

enum {
    MOST_NAMES = 4
};

/* Names the first few with the reason of `findings[0]`, as a large network has dozens. */
static void add_reason(text_table *rows, const tn_finding *const *findings, size_t count) {
    phrase heading = phrase_format("  %s", findings[0]->reason);
    size_t found = 0;
    for (size_t i = 0; i < count; i++)
        if (strcmp(findings[i]->reason, findings[0]->reason) == 0 && found++ < MOST_NAMES)
            TABLE_ROW(rows, i ? "" : heading.text, findings[i]->name);
    if (found > MOST_NAMES)
        TABLE_ROW(rows, "",
                  phrase_format("and %zu more, which --json lists", found - MOST_NAMES).text);
}

void buffer_add_findings(text_buffer *b, const char *heading, const tn_finding *const *findings,
                         size_t count) {
    if (!count)
        return;
    text_table rows = {"ll"};
    for (size_t i = 0; i < count; i++) {
        size_t first = 0;
        while (strcmp(findings[first]->reason, findings[i]->reason) != 0)
            first++;
        if (first == i)
            add_reason(&rows, findings + i, count - i);
    }
    buffer_add_gap(b);
    buffer_add_line(b, "%s", heading);
    buffer_add_table(b, &rows);
}
