/* Normalizes Unicode text, with utf8proc. */
#include <utf8proc.h>

#include "data/text.h"

char *text_normalize(region *memory, const char *text, bool fold_case) {
    const utf8proc_uint8_t *bytes = (const utf8proc_uint8_t *)text;
    utf8proc_option_t options = UTF8PROC_NULLTERM | UTF8PROC_COMPAT | UTF8PROC_COMPOSE |
                                UTF8PROC_IGNORE | (fold_case ? UTF8PROC_CASEFOLD : 0);
    utf8proc_ssize_t count = utf8proc_decompose(bytes, 0, NULL, 0, options);
    if (count < 0)
        return region_copy_text(memory, text);
    utf8proc_int32_t *points = region_alloc(memory, (size_t)count + 1, sizeof *points);
    if (points) {
        utf8proc_decompose(bytes, 0, points, count, options);
        utf8proc_reencode(points, count, options); /* In place, to UTF-8. */
    }
    return (char *)points;
}
