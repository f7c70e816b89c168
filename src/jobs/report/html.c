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
