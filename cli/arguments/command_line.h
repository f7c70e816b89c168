/* The parsed command line: a command's operands and flags, checked against the table of flags. */
#ifndef CLI_ARGUMENTS_COMMAND_LINE_H
#define CLI_ARGUMENTS_COMMAND_LINE_H

#include "arguments/command.h"
#include "arguments/flags.h"

/* One flag as given. `texts` has each time that it was; the rest is read from the last. */
typedef struct flag_value {
    const flag *flag; /* NULL if it was not given. */
    const char **texts;
    size_t text_count;
    uint64_t integer; /* For a choice, its place in the list. */
    double number;
    float *numbers; /* Of a list. */
    size_t number_count;
    tn_shape shape;
} flag_value;

typedef struct command_line {
    const command *command;
    char *const *words; /* All that follow its name. */
    size_t word_count;
    const char **operands;
    size_t operand_count;
    flag_value values[FLAG_COUNT];
} command_line;

/* argv[0] is the command's name. Free `c` whatever the outcome. */
outcome command_line_parse(command_line *c, const command *chosen, int argc, char **argv);
void command_line_free(command_line *c);

static inline bool given(const command_line *c, flag_id id) {
    return c->values[id].flag != NULL;
}

static inline const char *text_or_null(const command_line *c, flag_id id) {
    return given(c, id) ? c->values[id].texts[c->values[id].text_count - 1] : NULL;
}

static inline uint64_t integer_or(const command_line *c, flag_id id, uint64_t fallback) {
    return given(c, id) ? c->values[id].integer : fallback;
}

/* For a flag with a range, which keeps it small. */
static inline int64_t signed_or(const command_line *c, flag_id id, int64_t fallback) {
    return given(c, id) ? (int64_t)c->values[id].integer : fallback;
}

static inline double number_or(const command_line *c, flag_id id, double fallback) {
    return given(c, id) ? c->values[id].number : fallback;
}

static inline const tn_shape *shape_or_null(const command_line *c, flag_id id) {
    return given(c, id) ? &c->values[id].shape : NULL;
}

/* Changes nothing if the flag was not given. The list lasts as long as `c`. */
void borrow_numbers(const command_line *c, flag_id id, const float **numbers, size_t *count);
/* Whether the flag was given, with this text. */
bool given_as(const command_line *c, flag_id id, const char *text);
/* A usage error if the flag was given, as it "has no effect" in that `circumstance`. */
outcome refuse_idle(const command_line *c, flag_id id, const char *circumstance);
/* The same for all flags with one of these traits. */
outcome refuse_idle_traits(const command_line *c, unsigned traits, const char *circumstance);

#endif
