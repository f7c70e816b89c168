#include "data/table/cell.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "data/columns/table.h"

enum {
    LONGEST_NUMBER = 400,
    LARGEST_EXPONENT = 9999
};

static const char DIGITS[] = "0123456789";

static bool take(const char **text, const char *prefix) {
    size_t length = strlen(prefix);
    if (strncmp(*text, prefix, length) != 0)
        return false;
    *text += length;
    return true;
}

/* Whether the number is negative. */
static bool take_sign(const char **text) {
    return !take(text, "+") && (take(text, "-") || take(text, "\u2212"));
}

static void take_spaces(const char **text) {
    while (take(text, " ") || take(text, "\u00a0") || take(text, "\u202f"))
        continue;
}

/* With the spaces around it. */
static void take_currency(const char **text) {
    static const char *const signs[] = {"$", "\u20ac", "\u00a3", "\u00a5", "\u20b9"};
    if (!**text || (**text >= '0' && **text <= '9'))
        return;
    take_spaces(text);
    for (size_t i = 0; i < COUNT_OF(signs) && !take(text, signs[i]); i++)
        continue;
    take_spaces(text);
}

/* What may stand before the digits. Gives whether the number is negative. */
static bool take_prefix(const char **text) {
    const char *start = *text;
    bool negative = take_sign(text), has_sign = *text != start;
    take_currency(text);
    return has_sign ? negative : take_sign(text);
}

/* Gives '.', ',', or ' ' for what only ever sets off thousands; 0 if there is none. */
static char take_separator(const char **text) {
    if (**text == '.' || **text == ',')
        return *(*text)++;
    bool gap = take(text, " ") || take(text, "'") || take(text, "\u00a0") || take(text, "\u202f") ||
               take(text, "\u2019");
    return gap ? ' ' : 0;
}

static size_t take_digits(const char **text) {
    size_t count = strspn(*text, DIGITS);
    *text += count;
    return count;
}

static bool is_exponent_or_end(const char *text) {
    if (take(&text, "e") || take(&text, "E")) {
        take_sign(&text);
        if (!take_digits(&text))
            return false;
    }
    take_currency(&text);
    return !*text;
}

/* Digits, groups of three that one kind of separator sets off, a fraction and an exponent. */
static cell_form examine_number(const char *text) {
    take_prefix(&text);
    bool may_group = *text != '0';
    size_t digits = take_digits(&text), groups = 0;
    may_group = may_group && digits >= 1 && digits <= 3;
    char grouping = 0;
    for (const char *ahead = text; may_group; text = ahead, groups++) {
        char separator = take_separator(&ahead);
        if (!separator || (grouping && separator != grouping) || take_digits(&ahead) != 3)
            break;
        grouping = separator;
    }
    cell_form form = {CELL_NUMBER};
    if ((*text == '.' || *text == ',') && *text != grouping) {
        form.mark = *text++;
        digits += take_digits(&text);
    } else if (grouping == '.' || grouping == ',') {
        form.doubtful = groups == 1 && !*text;
        form.mark = (grouping == '.') == (groups == 1) ? '.' : ',';
    }
    if (!digits)
        return (cell_form){CELL_TEXT};
    return is_exponent_or_end(text) ? form : (cell_form){CELL_QUANTITY};
}

cell_form cell_examine(const char *text) {
    size_t length = strlen(text);
    if (!length)
        return (cell_form){CELL_EMPTY};
    cell_form form = length < LONGEST_NUMBER ? examine_number(text) : (cell_form){CELL_TEXT};
    if (form.kind != CELL_TEXT)
        return form;
    if (means_missing(text))
        return (cell_form){CELL_MISSING};
    if (means_error(text))
        return (cell_form){CELL_ERROR};
    if (is_among(text, length, "true false"))
        return (cell_form){CELL_TRUTH};
    return text[0] == '(' && strspn(text + 1, DIGITS) ? (cell_form){CELL_QUANTITY} : form;
}

/* strtod() gets "12345e-3" for "12.345", which every locale reads alike. */
double cell_value(const char *text, char mark) {
    if (is_among(text, 1, "t f"))
        return is_among(text, 1, "t");
    char plain[LONGEST_NUMBER + 16];
    size_t length = 0;
    plain[length++] = take_prefix(&text) ? '-' : '+';
    long exponent = 0;
    for (bool in_fraction = false; *text && *text != 'e' && *text != 'E'; text++) {
        in_fraction |= *text == mark;
        if (*text >= '0' && *text <= '9') {
            plain[length++] = *text;
            exponent -= in_fraction;
        }
    }
    if (*text++) {
        bool negative = take_sign(&text);
        long size = strtol(text, NULL, 10);
        exponent += (negative ? -1 : 1) * MIN(size, LARGEST_EXPONENT);
    }
    plain[length] = '\0';
    if (exponent)
        snprintf(plain + length, sizeof plain - length, "e%ld", exponent);
    return strtod(plain, NULL);
}
