/* Lottery tickets: train, prune the smallest survivors, rewind the rest, and repeat. */
#ifndef THINNET_LOTTERY_H
#define THINNET_LOTTERY_H

#include <thinnet/fit.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tn_lottery tn_lottery;

typedef enum tn_rewind {
    TN_REWIND_WEIGHTS = 0,      /* The values and the learning rate's schedule. */
    TN_REWIND_LEARNING_RATE = 1 /* Only the schedule: survivors keep their trained values. */
} tn_rewind;

typedef struct tn_lottery_options {
    size_t size;
    double rate; /* The share of the survivors that each round removes, in (0, 1). Default 0.2. */
    /* In [0, 1): a rate of their own for the weights that come last before an output, however few
     * they are. Negative, the default, treats them like the others. */
    double output_rate;
    /* Of these, only the scope, `embeddings` and the patterns that select tensors are read. */
    const tn_prune_options *selection;
    tn_rewind rewind;
    /* Later rounds begin at this step of round 0, and take the rest of the run. Default 0. */
    int64_t rewind_step;
    uint64_t seed; /* Of the controls. */
} tn_lottery_options;

TN_API void tn_lottery_options_init(tn_lottery_options *options, size_t size);
/* Works on copies of the model, which stays as it is. */
TN_API tn_status tn_lottery_new(tn_lottery **out, const tn_model *model,
                                const tn_lottery_options *options);
TN_API void tn_lottery_free(tn_lottery *lottery);

/* How to train. Give the same for every round. */
typedef struct tn_round_options {
    size_t size;
    /* Each round has a new trainer, which logs to a folder of its own inside `log_dir`. */
    const tn_trainer_options *trainer;
    /* Its `resume` and `overwrite` hold for the files of `folder` too, so that a finished round is
     * read instead of trained. A `checkpoint` is the start of each round's checkpoint's name. */
    const tn_fit_options *fit;
    /* Made if need be. It gets ticket-NN.onnx, from which a round starts, round-NN.onnx, and
     * checkpoints while a round is under way. NULL writes nothing. */
    const char *folder;
    const tn_save_options *save;
} tn_round_options;

TN_API void tn_round_options_init(tn_round_options *options, size_t size);

typedef struct tn_round {
    int64_t index;    /* 0 is the model as it was given. */
    double remaining; /* The share of the selected weights that survive. */
    tn_fit_result fit;
    bool trained;                   /* False if an earlier result was taken. */
    tn_model *model;                /* The trained network. It may be run, saved and cloned. */
    const char *path, *ticket_path; /* NULL without a folder. */
} tn_round;

/* Prunes and rewinds the last round's network, unless this is round 0, and trains it. The round
 * lasts until this call next succeeds; after a failure it may be tried again. It moves the loader,
 * to an order of the data that depends on the round. */
TN_API tn_status tn_lottery_next(tn_lottery *lottery, tn_loader *loader,
                                 const tn_round_options *options, const tn_round **round);

typedef enum tn_control {
    /* The ticket's masks, with each value drawn anew from its tensor's initial values. */
    TN_CONTROL_REINIT = 0,
    /* The rewound values, under random masks with as many survivors in each tensor. */
    TN_CONTROL_RANDOM_MASK = 1
} tn_control;

/* Trains a control to compare the last round with; that of round 0 is the round itself. It needs a
 * folder of its own, has no effect on later rounds, and lasts until this call next succeeds. */
TN_API tn_status tn_lottery_control(tn_lottery *lottery, tn_control control, tn_loader *loader,
                                    const tn_round_options *options, const tn_round **round);

#ifdef __cplusplus
}
#endif
#endif
