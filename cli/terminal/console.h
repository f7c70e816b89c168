/* Standard error: progress, notes, warnings and errors. All text is made printable here. */
#ifndef CLI_TERMINAL_CONSOLE_H
#define CLI_TERMINAL_CONSOLE_H

#include "terminal/strings.h"

/* Drops progress and notes, but not warnings or errors. */
void console_set_quiet(bool quiet);
/* Drops all but the library's messages, for ranks other than 0. A signal handler may ask. */
void console_mute(void);
bool console_is_muted(void);
/* Shown or not. NULL before the first. */
const char *console_last_error(void);

PRINTF_LIKE(1) void console_note(const char *format, ...);
PRINTF_LIKE(1) void console_warning(const char *format, ...);
PRINTF_LIKE(1) void console_error(const char *format, ...);
/* A tn_log_callback. */
void console_log(tn_log_level level, const char *message, void *payload);

/* The columns that a status line may take; 0 if none is shown. */
int console_status_width(void);
/* Shows a line that the next one, or any message, replaces. "" clears it. */
void console_status(const char *line);

#define FAIL(...) (console_error(__VA_ARGS__), FAILED)
#define REFUSE(...) (console_error(__VA_ARGS__), USAGE_ERROR)

/* Reports the failure of a library call. */
static inline outcome outcome_of(tn_status status) {
    if (status == TN_OK)
        return DONE;
    console_error("%s", tn_last_error());
    return status == TN_ERROR_ARGUMENT ? USAGE_ERROR : FAILED;
}

#define CHECK(library_call) TRY(outcome_of(library_call))

#endif
