/* How far a long job is: a bar on a terminal, and now and then a plain line elsewhere. */
#ifndef CLI_TERMINAL_PROGRESS_H
#define CLI_TERMINAL_PROGRESS_H

#include "terminal/console.h"

typedef struct progress {
    uint64_t total;
    int width; /* Of the bar's line; 0 for plain lines. */
    double started, shown;
} progress;

progress progress_start(uint64_t total);
/* Whether it is time for progress_show, which spares callers the work of describing each step. */
bool progress_is_due(const progress *bar);
/* `label` and `detail` are ASCII. */
void progress_show(progress *bar, uint64_t done, const char *label, const char *detail);
void progress_finish(void);

#endif
