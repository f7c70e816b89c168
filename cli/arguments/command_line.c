#include "arguments/command_line.h"

#include "arguments/flag_value.h"
#include "system/memory.h"
#include "terminal/console.h"
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

enum {
    OPERAND = 1,    /* What getopt gives for one when its letters start with '-'. */
    FIRST_ROW = 256 /* Long options come back as this plus their row in the table. */
};

static bool applies(const flag *f, const command *chosen) {
    return f->name && (f->commands & chosen->bit);
}

static const flag *find_flag(const command *chosen, const char *name) {
    for (const flag *f = flags; f < flags + flag_count; f++)
        if (applies(f, chosen) && strcmp(f->name, name) == 0)
            return f;
    return NULL;
}

static const flag *find_letter(const command *chosen, int letter) {
    for (const flag *f = flags; f < flags + flag_count; f++)
        if (applies(f, chosen) && f->letter == letter)
            return f;
    return NULL;
}

/* Of "--name=value" or "-name". */
static phrase name_in(const char *word) {
    word += strspn(word, "-");
    return phrase_format("%.*s", (int)strcspn(word, "="), word);
}

static outcome refuse_unknown(const command *chosen, const char *word) {
    phrase name = name_in(word), owners = {""};
    for (size_t i = 0; i < command_count; i++)
        if (find_flag(commands[i], name.text))
            owners =
                phrase_format("%s%s%s", owners.text, *owners.text ? ", " : "", commands[i]->name);
    const flag *own = find_flag(chosen, name.text);
    if (own && word[1] == '-')
        return REFUSE("--%s takes no value here", own->name);
    if (!own && *owners.text)
        return REFUSE("--%s is not a flag of %s, only of %s", name.text, chosen->name, owners.text);

    near_miss search = {name.text};
    for (const flag *f = flags; f < flags + flag_count; f++)
        if (applies(f, chosen))
            near_miss_consider(&search, f->name);
    if (search.best)
        return REFUSE("%s has no flag %s; did you mean --%s?", chosen->name, word, search.best);
    return REFUSE("%s has no flag %s", chosen->name, word);
}

static outcome record(command_line *c, const flag *f, const char *text) {
    if (f->kind != SWITCH && (!text || strncmp(text, "--", 2) == 0))
        return REFUSE("--%s needs a value: %s", f->name, f->value);
    text = text ? text : "";
    if (given(c, f->id) && f->kind != TEXTS && !given_as(c, f->id, text))
        console_warning("--%s is given more than once; the last one counts", f->name);
    flag_value *value = &c->values[f->id];
    value->flag = f;
    value->texts = reallocate(value->texts, value->text_count + 1, sizeof *value->texts);
    value->texts[value->text_count++] = text;
    return value_parse(value, text);
}

static outcome read_words(command_line *c, int argc, char **argv, const char *letters,
                          const struct option *options) {
    opterr = 0;
    for (int at = optind, code; (code = getopt_long(argc, argv, letters, options, NULL)) != -1;
         at = optind) {
        if (code == OPERAND) {
            c->operands[c->operand_count++] = optarg;
            continue;
        }
        bool lacks_value = code == ':';
        code = lacks_value ? optopt : code;
        bool is_long = code >= FIRST_ROW;
        const flag *f = is_long ? &flags[code - FIRST_ROW] : find_letter(c->command, code);
        /* getopt takes abbreviations, which a later flag would break, and reads -optimizer as -o
         * with a value. */
        const flag *spelt = find_flag(c->command, name_in(argv[at]).text);
        if (!f || (is_long ? spelt != f : spelt != NULL))
            return refuse_unknown(c->command, argv[at]);
        TRY(record(c, f, lacks_value ? NULL : optarg));
    }
    while (optind < argc)
        c->operands[c->operand_count++] = argv[optind++];
    return DONE;
}

static outcome check_operands(const command_line *c) {
    const command *chosen = c->command;
    if (c->operand_count < chosen->least_operands)
        return REFUSE("too few arguments for: thinnet %s %s", chosen->name, chosen->usage);
    if (c->operand_count > chosen->most_operands)
        return REFUSE("%s did not expect \"%s\"", chosen->name, c->operands[chosen->most_operands]);
    return DONE;
}

static outcome check_relations(const command_line *c, const flag *f) {
    if (!given(c, f->id))
        return f->traits & REQUIRED ? REFUSE("%s needs %s", c->command->name, flag_usage(f).text)
                                    : DONE;
    if (f->needs && !given(c, f->needs))
        return REFUSE("--%s has no effect without --%s", f->name, flag_name(f->needs));
    for (size_t i = 0; i < COUNT_OF(f->excludes); i++)
        if (given(c, f->excludes[i]))
            return REFUSE("--%s and --%s do not go together", f->name, flag_name(f->excludes[i]));
    return DONE;
}

outcome command_line_parse(command_line *c, const command *chosen, int argc, char **argv) {
    *c = (command_line){chosen, argv + 1, (size_t)argc - 1,
                        allocate((size_t)argc, sizeof *c->operands)};
    struct option *options = allocate(flag_count + 1, sizeof *options), *next = options;
    phrase letters = {"-:"};
    for (const flag *f = flags; f < flags + flag_count; f++) {
        if (!applies(f, chosen))
            continue;
        bool has_value = f->kind != SWITCH;
        *next++ = (struct option){f->name, has_value, NULL, FIRST_ROW + (int)(f - flags)};
        if (f->letter)
            letters = phrase_format("%s%c%s", letters.text, f->letter, has_value ? ":" : "");
    }
    outcome read = read_words(c, argc, argv, letters.text, options);
    free(options);
    if (read != DONE || given(c, FLAG_HELP))
        return read;

    TRY(check_operands(c));
    for (const flag *f = flags; f < flags + flag_count; f++)
        if (applies(f, chosen))
            TRY(check_relations(c, f));
    return DONE;
}

void command_line_free(command_line *c) {
    for (size_t i = 0; i < FLAG_COUNT; i++) {
        free(c->values[i].texts);
        free(c->values[i].numbers);
    }
    free(c->operands);
}

void borrow_numbers(const command_line *c, flag_id id, const float **numbers, size_t *count) {
    if (!given(c, id))
        return;
    *numbers = c->values[id].numbers;
    *count = c->values[id].number_count;
}

bool given_as(const command_line *c, flag_id id, const char *text) {
    return given(c, id) && strcmp(text_or_null(c, id), text) == 0;
}

outcome refuse_idle(const command_line *c, flag_id id, const char *circumstance) {
    return given(c, id) ? REFUSE("--%s has no effect %s", flag_name(id), circumstance) : DONE;
}

outcome refuse_idle_traits(const command_line *c, unsigned traits, const char *circumstance) {
    for (const flag *f = flags; f < flags + flag_count; f++)
        if (applies(f, c->command) && (f->traits & traits))
            TRY(refuse_idle(c, f->id, circumstance));
    return DONE;
}
