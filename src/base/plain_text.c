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

enum {
    LONGEST_PIECE = 1023 /* Ahead of a range. */
};

static const char DIGITS[] = "0123456789";

/* "{least..most}" in a pattern. */
typedef struct number_range {
    const char *start, *end;
    unsigned long least, most;
} number_range;

static bool find_range(number_range *r, const char *glob) {
    for (r->start = glob; (r->start = strchr(r->start, '{')); r->start++) {
        const char *dots = r->start + 1 + strspn(r->start + 1, DIGITS);
        if (dots == r->start + 1 || strncmp(dots, "..", 2) != 0)
            continue;
        const char *close = dots + 2 + strspn(dots + 2, DIGITS);
        if (close == dots + 2 || *close != '}')
            continue;
        *r = (number_range){r->start, close + 1, strtoul(r->start + 1, NULL, 10),
                            strtoul(dots + 2, NULL, 10)};
        return true;
    }
    return false;
}

static bool wildcards_match(const char *glob, const char *name) {
    return strcmp(glob, name) == 0 || fnmatch(glob, name, 0) == 0;
}

static bool pieces_match(const char *glob, size_t glob_length, const char *name, size_t length) {
    char pieces[2][LONGEST_PIECE + 1];
    if (glob_length > LONGEST_PIECE || length > LONGEST_PIECE)
        return false;
    *(char *)mempcpy(pieces[0], glob, glob_length) = '\0';
    *(char *)mempcpy(pieces[1], name, length) = '\0';
    return wildcards_match(pieces[0], pieces[1]);
}

/* The first range is tried on each whole number in the name. */
static bool ranges_match(const char *glob, const char *name) {
    number_range r;
    if (!find_range(&r, glob))
        return wildcards_match(glob, name);
    for (const char *at = name; (at = strpbrk(at, DIGITS)); at += strspn(at, DIGITS)) {
        unsigned long found = strtoul(at, NULL, 10);
        if (found >= r.least && found <= r.most &&
            pieces_match(glob, (size_t)(r.start - glob), name, (size_t)(at - name)) &&
            ranges_match(r.end, at + strspn(at, DIGITS)))
            return true;
    }
    return false;
}

bool glob_matches(const char *glob, const char *name) {
    locale_t own = enter_plain_locale();
    bool matches = strcmp(glob, name) == 0 || ranges_match(glob, name);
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
