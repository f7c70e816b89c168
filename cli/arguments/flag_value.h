/* Parses the text of a flag's value, and checks it against the flag's range. */
#ifndef CLI_ARGUMENTS_FLAG_VALUE_H
#define CLI_ARGUMENTS_FLAG_VALUE_H

#include "arguments/command_line.h"

/* Fills the fields that the kind of `value->flag` calls for. */
outcome value_parse(flag_value *value, const char *text);

#endif
