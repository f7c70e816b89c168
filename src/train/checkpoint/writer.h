/* The checkpoint of one call of tn_fit(): resumes from the file, and decides when to write it. */
#ifndef TRAIN_CHECKPOINT_WRITER_H
#define TRAIN_CHECKPOINT_WRITER_H

#include "train/checkpoint/checkpoint.h"

/* Start with the first four fields. Without a path in the options, the calls do nothing. */
typedef struct checkpoint_writer {
    const tn_fit_options *options;
    tn_trainer *trainer;
    tn_loader *loader;
    fit_state *fit;

    description setup;
    bool owns_file; /* Whether what is at the path may be replaced. */
    bool told_of_failure;
    int64_t saved_step;
    double started, due; /* In seconds. */
} checkpoint_writer;

/* Once the run is planned. Resumes, or else writes the first checkpoint. */
tn_status checkpoint_writer_start(checkpoint_writer *w);
tn_status checkpoint_writer_save(checkpoint_writer *w);
/* Saves if it is time to. A failure only warns. */
void checkpoint_writer_save_if_due(checkpoint_writer *w, bool at_any_step);
void checkpoint_writer_release(checkpoint_writer *w);

#endif
