#include "base/plain_text.h"

#include <fnmatch.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Gives the thread's own locale. The "C" one is built in, so this allocates nothing; and if it did
 * fail, uselocale() would take the null for a mere question. */
static locale_t enter_plain_locale(void) {
    return uselocale(newlocale(LC_ALL_MASK, "C", (locale_t)0));
}

static void return_to(locale_t own) {
    locale_t plain = uselocale(own);
    if (plain != own)
        freelocale(plain);
}

int plain_vsnprintf(char *text, size_t capacity, const char *format, va_list arguments) {
    locale_t own = enter_plain_locale();
    int length = vsnprintf(text, capacity, format, arguments);
    return_to(own);
    return length;
}

int plain_snprintf(char *text, size_t capacity, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = plain_vsnprintf(text, capacity, format, arguments);
    va_end(arguments);
    return length;
}

double plain_strtod(const char *text, char **end) {
    locale_t own = enter_plain_locale();
    double number = strtod(text, end);
    return_to(own);
    return number;
}

bool glob_matches(const char *glob, const char *name) {
    locale_t own = enter_plain_locale();
    bool matches = strcmp(glob, name) == 0 || fnmatch(glob, name, 0) == 0;
    return_to(own);
    return matches;
}

bool words_include(const char *words, const char *word) {
    for (size_t length; *words; words += length + (words[length] == ' ')) {
        length = strcspn(words, " ");
        if (strncmp(word, words, length) == 0 && !word[length])
            return true;
    }
    return false;
}
