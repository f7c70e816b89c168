/* The program: finds the command, parses its arguments and runs it in a session. */
#include "arguments/help.h"
#include "session/interrupt.h"
#include "session/ranks.h"
#include "terminal/console.h"
#include <errno.h>
#include <string.h>

static outcome find_command(const char *name, const command **found) {
    near_miss search = {name};
    for (size_t i = 0; i < command_count; i++) {
        *found = commands[i];
        if (strcmp(name, commands[i]->name) == 0)
            return DONE;
        near_miss_consider(&search, commands[i]->name);
    }
    if (search.best)
        return REFUSE("there is no command \"%s\"; did you mean %s?", name, search.best);
    return REFUSE("there is no command \"%s\"; `thinnet --help` lists them", name);
}

static outcome run_parsed(const command_line *c) {
    if (given(c, FLAG_HELP)) {
        help_command(c->command);
        return DONE;
    }
    console_set_quiet(given(c, FLAG_QUIET));
    session s;
    outcome result = session_start(&s, c);
    if (result == DONE)
        result = c->command->run(&s);
    result = ranks_end(result);
    session_finish(&s);
    return result;
}

static outcome run_command(int argc, char **argv) {
    const command *chosen;
    TRY(find_command(argv[0], &chosen));
    command_line c;
    outcome result = command_line_parse(&c, chosen, argc, argv);
    if (result == DONE)
        result = run_parsed(&c);
    else
        fprintf(stderr, "See `thinnet %s --help`.\n", chosen->name);
    command_line_free(&c);
    return result;
}

static outcome run_help(const char *name) {
    if (!name) {
        help_program(stdout);
        return DONE;
    }
    const command *chosen;
    TRY(find_command(name, &chosen));
    help_command(chosen);
    return DONE;
}

static outcome dispatch(int argc, char **argv) {
    if (argc < 2) {
        help_program(stderr);
        return USAGE_ERROR;
    }
    const char *first = argv[1];
    if (strcmp(first, "--version") == 0) {
        printf("thinnet %s\n", tn_version());
        return DONE;
    }
    if (strcmp(first, "--help") == 0 || strcmp(first, "-h") == 0 || strcmp(first, "help") == 0)
        return run_help(argv[2]);
    if (first[0] == '-')
        return REFUSE("a command must come before %s; `thinnet --help` lists them", first);
    return run_command(argc - 1, argv + 1);
}

int main(int argc, char **argv) {
    interrupt_install();
    outcome result = dispatch(argc, argv);
    if (result == DONE && (fflush(stdout) != 0 || ferror(stdout)) && !interrupt_is_unread())
        result = FAIL("cannot write to standard output: %s", strerror(errno));
    return (int)result;
}
