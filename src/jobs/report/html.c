#include "jobs/report/html.h"

#include <stdlib.h>
#include <string.h>

void html_text(text_buffer *page, const char *text) {
    text_buffer printable = {0};
    buffer_add_printable(&printable, text, false);
    page->failed |= printable.failed;
    for (const char *at = printable.text; at && *at; at++) {
        if (strchr("&<>\"'", *at))
            buffer_add(page, "&#%d;", *at);
        else
            buffer_append(page, at, 1);
    }
    free(printable.text);
}

void html_element(text_buffer *page, const char *tag, const char *attributes, const char *text) {
    buffer_add(page, "<%s%s>", tag, attributes);
    html_text(page, text);
    buffer_add(page, "</%s>", tag);
}

static void add_cells(text_buffer *page, const char *tag, const char *columns,
                      const char *const *cells) {
    buffer_add(page, "<tr>");
    for (size_t i = 0; columns[i]; i++)
        html_element(page, tag, columns[i] == 'r' ? " class='r'" : "", cells[i]);
    buffer_add(page, "</tr>\n");
}

void table_open(text_buffer *page, const char *columns, const char *const *headings) {
    buffer_add(page, "<div class='scroll'><table><thead>");
    add_cells(page, "th", columns, headings);
    buffer_add(page, "</thead><tbody>\n");
}

void table_add_row(text_buffer *page, const char *columns, const char *const *cells) {
    add_cells(page, "td", columns, cells);
}

void table_close(text_buffer *page) {
    buffer_add(page, "</tbody></table></div>\n");
}
