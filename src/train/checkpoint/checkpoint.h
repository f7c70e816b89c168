/* Checkpoints, with what tn_fit() adds to them. */
#ifndef TRAIN_CHECKPOINT_CHECKPOINT_H
#define TRAIN_CHECKPOINT_CHECKPOINT_H

#include "train/description.h"
#include "train/fit_state.h"

/* `loader` and `fit` may be NULL. */
tn_status checkpoint_write(const char *path, const description *setup, const tn_trainer *trainer,
                           const tn_loader *loader, const fit_state *fit);
/* With `fit`, the run may have been planned longer than the file's was, and stays so. */
tn_status checkpoint_read(const char *path, description *setup, tn_trainer *trainer,
                          tn_loader *loader, fit_state *fit);

/* Fills only the description. It stays empty if there is no file or a damaged one, which is for
 * checkpoint_read() to report. */
tn_status checkpoint_peek(description *setup, const tn_context *context, const char *path);

#endif
