#include "cpu/peak.h"

#include "backend/timesheet.h"
#include "base/checked.h"
#include "base/parallel.h"

enum {
    /* The best of many short trials is the one that nothing interrupted. */
    TRIALS = 40,
    BURSTS = 16
};

typedef struct peak_trial {
    peak_loop *burst;
    bool integers;
    double products; /* Of one part. */
} peak_trial;

static void run_bursts(void *payload, int part) {
    peak_trial *t = payload;
    double products = 0;
    for (int i = 0; i < BURSTS; i++)
        products += t->burst(t->integers);
    if (part == 0)
        t->products = products;
}

double cpu_measure_peak(cpu_isa isa, bool integers, int threads) {
    peak_trial t = {ISA_SELECT_DOT(isa, peak_burst), integers};
    double best = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        double start = work_clock(threads);
        parallel_for(threads, run_bursts, &t);
        double seconds = work_clock(threads) - start;
        if (seconds > 0)
            best = MAX(best, threads * t.products / seconds);
    }
    return best;
}
