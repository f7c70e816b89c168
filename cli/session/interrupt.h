/* Ctrl-C, SIGTERM and SIGHUP end the program at once, with status 128 + the signal, except while a
 * file is being written. A reader of its messages who goes away does not end it. */
#ifndef CLI_SESSION_INTERRUPT_H
#define CLI_SESSION_INTERRUPT_H

#include "system/outcome.h"

void interrupt_install(void);
/* A signal that comes between these two waits for the second. */
void interrupt_hold(void);
void interrupt_release(bool wrote_output);

/* The same for long work, which should ask now and then whether to wind up. A second signal, a
 * second or more after the first, does not wait. */
void interrupt_defer(void);
bool interrupt_is_pending(void);
/* For the message with which a signal ends the program. */
void interrupt_note_output(void);

/* Prints the message and ends the program with the pending signal's status. */
_Noreturn void interrupt_leave(const char *message);

/* Whether standard output is a pipe that nobody reads any more, or a terminal that has hung up. */
bool interrupt_is_unread(void);
/* For work whose only result is what it prints: ends the program by SIGPIPE, as a filter would. */
void interrupt_leave_if_unread(void);

#endif
