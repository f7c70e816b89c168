/* --help, from the tables of commands and flags. */
#ifndef CLI_ARGUMENTS_HELP_H
#define CLI_ARGUMENTS_HELP_H

#include "arguments/command.h"
#include <stdio.h>

void help_program(FILE *out);
void help_command(const command *chosen);

#endif
