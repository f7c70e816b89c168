/* How a step of the program ends. The values are its exit statuses. */
#ifndef CLI_SYSTEM_OUTCOME_H
#define CLI_SYSTEM_OUTCOME_H

#include "system/macros.h"
#include <thinnet/thinnet.h>

/* Whoever first returns another outcome than DONE has told the user why. */
typedef enum outcome {
    DONE = 0,
    FAILED = 1,
    USAGE_ERROR = 2
} outcome;

#define TRY(step)                                                                                  \
    do {                                                                                           \
        outcome tried_ = (step);                                                                   \
        if (tried_ != DONE)                                                                        \
            return tried_;                                                                         \
    } while (0)

#endif
