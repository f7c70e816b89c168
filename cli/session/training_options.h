/* The training flags, as the library's options. */
#ifndef CLI_SESSION_TRAINING_OPTIONS_H
#define CLI_SESSION_TRAINING_OPTIONS_H

#include "session/session.h"

/* Refuses those that contradict each other, or that another makes idle. */
outcome training_check_flags(const command_line *c);

/* Floats of optimizer state for each weight. */
int training_optimizer_slots(const command_line *c);
/* The kind of --loss, once the flags are checked. */
tn_loss_kind training_loss_kind(const command_line *c);

outcome training_apply_freezing(const command_line *c, tn_model *model);

/* `trainer` points into the rest, so this must not be copied. */
typedef struct training_setup {
    tn_trainer_options trainer;
    tn_optimizer_options optimizer;
    tn_loss_options loss;
} training_setup;

void training_set_up(training_setup *out, const session *s, tn_loss_kind loss_kind);
/* Fills `s->trainer` likewise. */
outcome training_new_trainer(session *s, tn_loss_kind loss_kind);

#endif
