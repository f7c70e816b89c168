/* Text and tables in a page. Markup goes in by buffer_add(), and whatever comes from a file or the
 * user by these. */
#ifndef JOBS_REPORT_HTML_H
#define JOBS_REPORT_HTML_H

#include "text/buffer.h"
#include "text/phrase.h"

/* Any bytes, so that they show as text. */
void html_text(text_buffer *page, const char *text);
/* The same inside an element. `attributes` is markup, and is empty or starts with a space. */
void html_element(text_buffer *page, const char *tag, const char *attributes, const char *text);

/* Each takes a heading or a text for each column. `columns` has a letter for each: 'l' or 'r'. */
void table_open(text_buffer *page, const char *columns, const char *const *headings);
void table_add_row(text_buffer *page, const char *columns, const char *const *cells);
void table_close(text_buffer *page);

#endif
