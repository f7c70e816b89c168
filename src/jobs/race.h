/* Lets labels choose among ways to prepare pixels, by racing (Maron and Moore, 1994). All run on
 * the same samples, in rounds of growing size, and a paired test drops those that are clearly
 * behind. */
#ifndef JOBS_RACE_H
#define JOBS_RACE_H

#include "jobs/data_survey.h"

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

/* The first candidate wins a proven tie. One without a name must win clearly. */
typedef struct race_field {
    candidate items[MOST_CANDIDATES];
    size_t count;
    size_t favourite;       /* The likeliest before any sample is seen. */
    bool is_favourite_firm; /* An undecided race goes to it even if another is somewhat ahead. */
} race_field;

typedef enum race_evidence {
    BY_OUTPUTS,
    BY_FEATURES /* Those before the classifier, for labels that it does not know. */
} race_evidence;

typedef enum race_ending {
    RACE_WON,
    RACE_TIED,    /* Another did better, but not by a margin that matters. */
    RACE_OPEN,    /* The samples or the time ran out, and the winner is the likeliest. */
    RACE_DISPUTED /* Likewise, but the samples speak against the firm favourite, which wins. */
} race_ending;

typedef struct race_result {
    const candidate *winner; /* NULL if none does better than guessing. */
    size_t samples;
    race_ending ending;
} race_result;

/* The survey's loader must give pixels as they are stored. */
tn_status run_race(race_result *out, const data_survey *survey, const race_field *field,
                   race_evidence evidence);

#endif
