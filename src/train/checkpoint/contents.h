/* What a checkpoint holds. Its arrays are borrowed, from the trainer or from the file. */
#ifndef TRAIN_CHECKPOINT_CONTENTS_H
#define TRAIN_CHECKPOINT_CONTENTS_H

#include <thinnet/quantizer.h>

#include "backend/codebook.h"
#include "train/checkpoint/archive.h"
#include "train/fit_state.h"
#include "train/snapshot.h"
#include "train/trainer.h"

typedef struct saved_variable {
    bool frozen;
    float l1, l2;
    variable progress; /* Only its updates and its survey. */
    bool has_state, has_book;
    const float *state;
    codebook book; /* Without what follows from its centroids and latent values. */
} saved_variable;

/* Of a quantizer with a fixed range. The others follow from parameters. */
typedef struct saved_range {
    edge *tensor;
    tn_quantizer settings;
} saved_range;

/* The kind that the first batch settled for an automatic loss. */
typedef struct saved_guess {
    const edge *tensor;
    tn_loss_kind kind;
    bool guessed;
} saved_guess;

typedef struct contents {
    const graph *graph;
    size_t epoch_batches;
    int state_slots;

    const char *description;
    size_t description_length;
    tn_trainer_state state;
    pruner pruner;                /* Only its schedule. */
    const uint8_t *kept_channels; /* A flag for each channel that the model had at first. */
    size_t channel_count;
    tn_snapshot *weights;
    saved_variable *variables;
    saved_range *ranges;
    size_t range_count;
    saved_guess *guesses;
    size_t guess_count, most_guesses;
    uint64_t epoch;
    size_t batch;
    fit_state fit;
    log_position logs;
} contents;

/* Those up to SECTION_DATA are always there. */
enum {
    SECTION_SETUP,
    SECTION_STEP,
    SECTION_CHANNELS,
    SECTION_WEIGHTS,
    SECTION_OPTIMIZER,
    SECTION_CODEBOOKS,
    SECTION_RANGES,
    SECTION_LOSSES,
    SECTION_DATA,
    SECTION_FIT,
    SECTION_BEST,
    SECTION_LOGS,
    SECTION_COUNT
};

/* Their payload is a `contents`, filled from a trainer even when they are to be read. */
extern const section checkpoint_sections[SECTION_COUNT];

#endif
