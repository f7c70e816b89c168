/* The training flags, as the library's options. */
#ifndef CLI_TRAINING_H
#define CLI_TRAINING_H

#include "job.h"

/* Refuses those that contradict each other, or that another makes idle. */
outcome training_check_flags(const call *c);

/* Floats of optimizer state for each weight. */
int training_optimizer_slots(const call *c);
/* The kind of --loss, once the flags are checked. */
tn_loss_kind training_loss_kind(const call *c);

outcome training_apply_freezing(const call *c, tn_model *model);

/* `trainer` points into the rest, so this must not be copied. */
typedef struct training_setup {
    tn_trainer_options trainer;
    tn_optimizer_options optimizer;
    tn_loss_options loss;
} training_setup;

void training_set_up(training_setup *out, const job *work, tn_loss_kind loss_kind);
/* Fills `work->trainer` likewise. */
outcome training_new_trainer(job *work, tn_loss_kind loss_kind);

#endif
