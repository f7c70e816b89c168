/* Quotes the command line for a shell, so that a report can say how to repeat the run. */
#ifndef CLI_ARGUMENTS_SHELL_QUOTING_H
#define CLI_ARGUMENTS_SHELL_QUOTING_H

#include "arguments/command_line.h"

/* For the caller to free. */
char *shell_command(const command_line *c, int threads);

#endif
