/* The time that each kernel has taken, while a profile is on. */
#ifndef BACKEND_TIMESHEET_H
#define BACKEND_TIMESHEET_H

#include <thinnet/profile.h>

#include "ir/program.h"

/* It holds nothing of a plan's, since plans come and go. */
typedef struct timesheet_entry {
    tn_kernel_time time;
    size_t position;
    bool integers;
} timesheet_entry;

typedef struct timesheet {
    int threads;
    region names;
    timesheet_entry *entries;
    size_t count, capacity, last;
    tn_kernel_time update;
} timesheet;

tn_status timesheet_new(timesheet **out, int threads);
void timesheet_free(timesheet *sheet);

/* In seconds. One thread is given its CPU time, which other programs disturb less. */
double work_clock(int threads);

static inline double timesheet_clock(const timesheet *sheet) {
    return sheet ? work_clock(sheet->threads) : 0;
}

/* With no calls yet, and the graph's own names. `position` is that within its plan. */
timesheet_entry timesheet_describe(size_t position, const instruction *what, const char *kernel);
tn_status timesheet_add(timesheet *sheet, const timesheet_entry *what, double seconds);
void timesheet_add_update(timesheet *sheet, double start);

#endif
