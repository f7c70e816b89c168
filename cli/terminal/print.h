/* Standard output: lines and tables for people, and one JSON object for programs. */
#ifndef CLI_TERMINAL_PRINT_H
#define CLI_TERMINAL_PRINT_H

#include "terminal/strings.h"
#include "text/json.h"
#include "text/table.h"

PRINTF_LIKE(1) void print_line(const char *format, ...);
void print_gap(void);
/* These free what they print. */
void table_print(text_table *rows);
void result_print(json_t *result);

/* An object with no keys. From the first call on, Jansson cannot run out of memory unnoticed. */
json_t *result_new(void);

#endif
