/* Lets labels choose among ways to prepare pixels. All run on the same samples, in rounds of
 * growing size, and a paired test drops those that are clearly behind. */
#ifndef JOBS_RACE_H
#define JOBS_RACE_H

#include "jobs/first_look.h"

enum {
    MOST_CANDIDATES = 6,
    MOST_CHANNELS = 4
};

/* (x * scale - mean) / std, for each channel. */
typedef struct candidate {
    const char *name; /* NULL for the data's own mean and deviation. */
    float scale, mean[MOST_CHANNELS], std[MOST_CHANNELS];
    bool swaps_colours;
} candidate;

/* Of a tie, the earlier candidate wins. The first, and one without a name, count as tied with any
 * other until a difference is clear. */
typedef struct race_field {
    candidate items[MOST_CANDIDATES];
    size_t count;
    size_t commonest; /* The best guess where there is no time to tell. */
} race_field;

typedef enum race_judge {
    BY_OUTPUTS,
    BY_FEATURES /* Those before the classifier, for labels that it does not know. */
} race_judge;

typedef struct race_result {
    const candidate *winner; /* NULL if none does better than guessing. */
    size_t samples;
    bool is_guess; /* The time ran out first. */
} race_result;

/* The look's loader must give pixels as they are stored. */
tn_status run_race(race_result *out, const first_look *look, const race_field *field,
                   race_judge judge);

#endif
