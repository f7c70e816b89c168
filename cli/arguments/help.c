#include "arguments/help.h"

#include "arguments/flags.h"
#include <string.h>

enum {
    INDENT = 28,
    LINE_WIDTH = 100
};

void help_program(FILE *out) {
    fputs("thinnet prunes, clusters and quantizes ONNX networks while it fine-tunes them.\n\n"
          "Usage: thinnet COMMAND [ARGUMENT...]\n\n",
          out);
    for (size_t i = 0; i < command_count; i++)
        fprintf(out, "  %-10s%s\n", commands[i]->name, commands[i]->summary);
    fputs("\n`thinnet COMMAND --help` lists a command's flags. `thinnet --version` names the "
          "release.\n",
          out);
}

static void print_flag(const flag *f) {
    int column = printf("  %s", flag_usage(f).text);
    if (column > INDENT - 2) {
        putchar('\n');
        column = 0;
    }
    for (const char *word = f->help; *word; word += strspn(word, " ")) {
        int length = (int)strcspn(word, " ");
        if (column + 1 + length > LINE_WIDTH) {
            putchar('\n');
            column = 0;
        }
        column += printf("%*s%.*s", MAX(INDENT - column, 1), "", length, word);
        word += length;
    }
    putchar('\n');
}

void help_command(const command *chosen) {
    printf("Usage: thinnet %s %s\n\n%s.\n", chosen->name, chosen->usage, chosen->summary);
    const char *heading = NULL; /* Held back until the command has a flag under it. */
    for (const flag *f = flags; f < flags + flag_count; f++) {
        if (!f->name) {
            heading = f->help;
        } else if (f->commands & chosen->bit) {
            if (heading)
                printf("\n%s:\n", heading);
            heading = NULL;
            print_flag(f);
        }
    }
    printf("\nExample:\n  thinnet %s %s\n", chosen->name, chosen->example);
}
