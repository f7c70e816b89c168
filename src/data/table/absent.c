/* What takes the place of this folder in a build without CSV. */
#include "base/plain_text.h"
#include "data/source.h"
#include "data/text.h"

tn_status table_read(const reading *r, source *s, const char *path, byte_span text, bool of_texts) {
    (void)r, (void)s, (void)text;
    if (of_texts && has_format(path, "txt"))
        return TN_END;
    return FAIL(TN_ERROR_UNSUPPORTED,
                "it has no arrays, and this build of thinnet reads no CSV (THINNET_CSV is off)");
}

char *text_normalize(region *memory, const char *text, bool fold_case) {
    char *copy = region_copy_text(memory, text);
    for (char *letter = copy; fold_case && letter && *letter; letter++)
        if (plain_isalpha(*letter))
            *letter |= 'a' - 'A';
    return copy;
}
