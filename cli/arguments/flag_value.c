#include "arguments/flag_value.h"

#include "system/memory.h"
#include "terminal/console.h"
#include <ctype.h>
#include <errno.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* These two move `*text` past what they read. */
static bool read_integer(const char **text, uint64_t *integer) {
    if (!isdigit((unsigned char)**text))
        return false;
    char *end;
    errno = 0;
    *integer = strtoull(*text, &end, 10);
    *text = end;
    return errno == 0;
}

/* A decimal, or a fraction such as 1/255, that a float can hold. */
static bool read_number(const char **text, double *number) {
    char *end;
    *number = strtod(*text, &end);
    if (end == *text)
        return false;
    if (*end == '/')
        *number /= strtod(end + 1, &end);
    *text = end;
    return *number == 0 || (fabs(*number) >= FLT_MIN && fabs(*number) <= FLT_MAX);
}

static bool is_within(const range *limits, double number) {
    if (!limits)
        return true;
    return (limits->open_below ? number > limits->least : number >= limits->least) &&
           (limits->open_above ? (float)number < limits->most : number <= limits->most);
}

static outcome refuse_value(const flag *f, const char *text, const char *otherwise) {
    const char *wanted = f->range ? f->range->wanted : otherwise;
    return REFUSE("--%s got \"%s\", but takes %s", f->name, text, wanted);
}

static outcome parse_integer(flag_value *value, const char *text) {
    const char *at = text;
    if (!read_integer(&at, &value->integer) || *at ||
        !is_within(value->flag->range, (double)value->integer))
        return refuse_value(value->flag, text, "a whole number, 0 or more");
    return DONE;
}

static outcome parse_number(flag_value *value, const char *text) {
    const char *at = text;
    if (!read_number(&at, &value->number) || *at || !is_within(value->flag->range, value->number))
        return refuse_value(value->flag, text, "a number");
    return DONE;
}

static outcome parse_numbers(flag_value *value, const char *text) {
    value->numbers = reallocate(value->numbers, strlen(text) / 2 + 1, sizeof *value->numbers);
    value->number_count = 0;
    double number;
    for (const char *at = text; read_number(&at, &number) && is_within(value->flag->range, number);
         at++) {
        value->numbers[value->number_count++] = (float)number;
        if (!*at)
            return DONE;
        if (*at != ',')
            break;
    }
    return refuse_value(value->flag, text, "numbers with commas between");
}

static outcome parse_shape(flag_value *value, const char *text) {
    tn_shape *shape = &value->shape;
    shape->rank = 0;
    uint64_t elements = 1, size;
    /* One axis is left for the batch. */
    for (const char *at = text; shape->rank < TN_MAX_RANK - 1; at++) {
        if (!read_integer(&at, &size) || size == 0)
            break;
        if (size > INT32_MAX / elements)
            return REFUSE("--%s %s is too large for one sample", value->flag->name, text);
        elements *= size;
        shape->dims[shape->rank++] = (int64_t)size;
        if (!*at)
            return DONE;
        if (!strchr("xX,", *at))
            break;
    }
    return refuse_value(value->flag, text, "the sizes of one sample, such as 3x224x224");
}

static outcome parse_choice(flag_value *value, const char *text) {
    const flag *f = value->flag;
    phrase choices = phrase_format("%s", f->value);
    near_miss search = {text};
    char *rest = choices.text;
    for (value->integer = 0; rest; value->integer++) {
        const char *choice = strsep(&rest, "|");
        if (strcmp(choice, text) == 0)
            return DONE;
        near_miss_consider(&search, choice);
    }
    if (search.best)
        return REFUSE("--%s got \"%s\"; did you mean %s?", f->name, text, search.best);
    return refuse_value(f, text, f->value);
}

outcome value_parse(flag_value *value, const char *text) {
    switch (value->flag->kind) {
    case SWITCH: break;
    case TEXT:
    case TEXTS: return *text ? DONE : REFUSE("--%s got an empty value", value->flag->name);
    case CHOICE: return parse_choice(value, text);
    case INTEGER: return parse_integer(value, text);
    case NUMBER: return parse_number(value, text);
    case NUMBERS: return parse_numbers(value, text);
    case SHAPE: return parse_shape(value, text);
    }
    return DONE;
}
