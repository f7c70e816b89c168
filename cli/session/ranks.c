#include "session/ranks.h"

#include "terminal/console.h"
#include <errno.h>
#include <stdio.h>
#include <string.h>

static const unsigned SHARED_COMMANDS =
    TRAIN | PRUNE | CLUSTER | QUANTIZE | LOTTERY | COMPRESS | EVAL | COMPARE;

/* NULL for a process on its own. */
static tn_context *context;

outcome ranks_begin(const session *s) {
    if (tn_context_ranks(s->context)->count == 1)
        return DONE;
    context = s->context;
    if (!ranks_leads()) {
        console_mute();
        if (!freopen("/dev/null", "w", stdout))
            return FAIL("cannot open /dev/null: %s", strerror(errno));
    }
    if (!(s->arguments->command->bit & SHARED_COMMANDS))
        return REFUSE("%s runs in one process: start it without mpirun, or set THINNET_MPI=0 if "
                      "each process has a job of its own",
                      s->arguments->command->name);
    return DONE;
}

outcome ranks_end(outcome own) {
    if (!context)
        return own;
    fflush(stdout); /* The launcher ends all ranks as soon as one has exited with an error. */
    /* The others take a cancellation for a signal. */
    tn_status failure = console_last_error() ? TN_ERROR_DEVICE : TN_CANCELLED;
    tn_status status =
        tn_context_leave(context, own == DONE ? TN_OK : failure, console_last_error());
    context = NULL;
    return own == DONE && status != TN_OK ? FAIL("%s", tn_last_error()) : own;
}

int ranks_count(void) {
    return context ? tn_context_ranks(context)->count : 1;
}

bool ranks_leads(void) {
    return !context || tn_context_ranks(context)->rank == 0;
}
