#include "session/interrupt.h"

#include "session/ranks.h"
#include "system/clock.h"
#include "terminal/console.h"
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Atomic, as the handler may run on any of the library's threads. */
static atomic_bool is_held, is_deferred, output_is_written;
static atomic_int pending_signal;
static _Atomic double pending_since;

/* `timeout` and `mpirun` deliver one signal twice. */
static const double INSISTENCE_SECONDS = 1;

static void leave(int number) {
    const char *message = output_is_written
                              ? "\nthinnet: interrupted; the output was already written in full\n"
                              : "\nthinnet: interrupted; nothing was written\n";
    ssize_t unheeded = write(STDERR_FILENO, message, console_is_muted() ? 0 : strlen(message));
    (void)unheeded;
    _exit(128 + number);
}

static void on_signal(int number) {
    if (!pending_signal)
        pending_since = seconds_now();
    pending_signal = number;
    if (!is_held && (!is_deferred || seconds_now() - pending_since >= INSISTENCE_SECONDS))
        leave(number);
}

void interrupt_install(void) {
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    sigfillset(&action.sa_mask);
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    struct sigaction inherited; /* nohup has it ignored. */
    if (sigaction(SIGHUP, NULL, &inherited) == 0 && inherited.sa_handler != SIG_IGN)
        sigaction(SIGHUP, &action, NULL);
    signal(SIGPIPE, SIG_IGN);
    /* A file size limit then fails the write, which cleans up after itself. */
    signal(SIGXFSZ, SIG_IGN);
}

void interrupt_hold(void) {
    is_held = true;
    if (pending_signal && !is_deferred)
        leave(pending_signal);
}

void interrupt_release(bool wrote_output) {
    if (wrote_output)
        output_is_written = true;
    is_held = is_deferred = false;
    if (pending_signal)
        leave(pending_signal);
}

void interrupt_note_output(void) {
    output_is_written = true;
}

void interrupt_defer(void) {
    is_deferred = true;
}

bool interrupt_is_pending(void) {
    return pending_signal != 0;
}

void interrupt_leave(const char *message) {
    console_status("");
    char *printable = text_printable(message, false);
    if (!console_is_muted())
        fprintf(stderr, "\nthinnet: %s\n", printable);
    ranks_end(FAILED);
    /* The signal may have gone to another rank. */
    _exit(128 + (pending_signal ? pending_signal : SIGINT));
}

bool interrupt_is_unread(void) {
    struct pollfd output = {STDOUT_FILENO};
    return poll(&output, 1, 0) == 1 && (output.revents & (POLLERR | POLLHUP));
}

void interrupt_leave_if_unread(void) {
    if (!interrupt_is_unread())
        return;
    console_status("");
    signal(SIGPIPE, SIG_DFL);
    raise(SIGPIPE);
}
