/* Reads a model's output as class probabilities, the likeliest first. */
#ifndef CLI_RESULTS_RANKING_H
#define CLI_RESULTS_RANKING_H

#include "system/outcome.h"

typedef struct ranked_class {
    size_t index;
    double probability;
} ranked_class;

/* Start with it zeroed. */
typedef struct ranking {
    const tn_tensor *scores;
    size_t width;       /* Scores for each sample. One stands for two classes. */
    size_t class_count; /* 0 if the output is not one of classes. */
    bool are_probabilities;
    bool had_other_rows;   /* Some row so far was no distribution. */
    ranked_class *classes; /* Of the sample last ranked, the likeliest first. */
} ranking;

/* Moves on to the next batch. `name_count` is the number of class names that the model stores.
 * Values between 0 and 1 may be probabilities or small logits, which only the graph can tell. */
void ranking_read(ranking *order, const tn_tensor *scores, size_t name_count,
                  bool graph_gives_probabilities);
void ranking_free(ranking *order);
void ranking_rank(ranking *order, size_t sample);

#endif
