/* HTML tables, and the report's sections that are made of them. */
#include "jobs/report/sections.h"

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
