#include "terminal/console.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum {
    REMEMBERED_WARNINGS = 8
};

static bool is_quiet;
static atomic_bool is_muted;
static bool status_is_shown;
static char *last_error;

void console_set_quiet(bool quiet) {
    is_quiet = quiet;
}

void console_mute(void) {
    is_muted = true;
    is_quiet = true;
}

bool console_is_muted(void) {
    return is_muted;
}

const char *console_last_error(void) {
    return last_error;
}

int console_status_width(void) {
    const char *terminal = getenv("TERM");
    if (is_quiet || !isatty(STDERR_FILENO) || (terminal && strcmp(terminal, "dumb") == 0))
        return 0;
    struct winsize size;
    bool known = ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 1;
    return (known ? size.ws_col : 80) - 1;
}

void console_status(const char *line) {
    if (*line || status_is_shown)
        fprintf(stderr, "\r%s\033[K", line);
    status_is_shown = *line != '\0';
}

static void show(const char *prefix, const char *message) {
    char *printable = text_printable(message, true);
    console_status("");
    fprintf(stderr, "%s%s\n", prefix, printable);
    free(printable);
}

/* Gives the message, for the caller to free. */
__attribute__((format(printf, 2, 0))) static char *say(const char *prefix, const char *format,
                                                       va_list arguments) {
    char *message = text_vformat(format, arguments);
    if (!is_muted)
        show(prefix, message);
    return message;
}

void console_note(const char *format, ...) {
    if (is_quiet)
        return;
    va_list arguments;
    va_start(arguments, format);
    free(say("", format, arguments));
    va_end(arguments);
}

void console_warning(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    free(say("warning: ", format, arguments));
    va_end(arguments);
}

void console_error(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    free(last_error);
    last_error = say("thinnet: ", format, arguments);
    va_end(arguments);
}

/* Each loader of a job finds the same in the data. */
static bool was_just_said(const char *warning) {
    static char *recent[REMEMBERED_WARNINGS];
    static size_t next;
    for (size_t i = 0; i < REMEMBERED_WARNINGS; i++)
        if (recent[i] && strcmp(recent[i], warning) == 0)
            return true;
    free(recent[next]);
    recent[next] = text_format("%s", warning);
    next = (next + 1) % REMEMBERED_WARNINGS;
    return false;
}

void console_log(tn_log_level level, const char *message, void *payload) {
    (void)payload;
    if (level != TN_LOG_WARNING)
        console_note("note: %s", message);
    else if (!was_just_said(message))
        show("warning: ", message);
}
