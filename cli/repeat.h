/* The command that repeats a run, as a shell reads it. */
#ifndef CLI_REPEAT_H
#define CLI_REPEAT_H

#include "call.h"

/* For the caller to free. */
char *repeat_command(const call *c, int threads);

#endif
