#include "session/training_options.h"

#include "terminal/console.h"
#include <ctype.h>
#include <string.h>

/* `bench` trains on noise, so its rate is only there to be applied: too low to ever diverge. */
static const double BENCH_RATE = 1e-12, BENCH_MOMENTUM = 0.9;

/* Without punctuation, so that PyTorch's and Keras's spellings both match. */
static const struct {
    const char *name;
    tn_loss_kind kind;
} losses[] = {
    {"auto", TN_LOSS_AUTO},
    {"ce", TN_LOSS_CROSS_ENTROPY},
    {"crossentropy", TN_LOSS_CROSS_ENTROPY},
    {"categoricalcrossentropy", TN_LOSS_CROSS_ENTROPY},
    {"sparsecategoricalcrossentropy", TN_LOSS_CROSS_ENTROPY},
    {"bce", TN_LOSS_BINARY_CROSS_ENTROPY},
    {"binarycrossentropy", TN_LOSS_BINARY_CROSS_ENTROPY},
    {"mse", TN_LOSS_MEAN_SQUARED_ERROR},
    {"meansquarederror", TN_LOSS_MEAN_SQUARED_ERROR},
};

/* TN_LOSS_CUSTOM for a name that is not known. */
tn_loss_kind training_loss_kind(const command_line *c) {
    if (!given(c, FLAG_LOSS))
        return TN_LOSS_AUTO;
    phrase bare = {""};
    size_t length = 0;
    for (const char *at = text_or_null(c, FLAG_LOSS); *at && length + 1 < sizeof bare.text; at++)
        if (*at != '-' && *at != '_')
            bare.text[length++] = (char)tolower((unsigned char)*at);
    for (size_t i = 0; i < COUNT_OF(losses); i++)
        if (strcmp(bare.text, losses[i].name) == 0)
            return losses[i].kind;
    return TN_LOSS_CUSTOM;
}

static tn_optimizer_options optimizer_options(const command_line *c) {
    bool is_bench = c->command->bit == BENCH;
    tn_optimizer_options options;
    tn_optimizer_options_init(&options, sizeof options);
    if (is_bench || given(c, FLAG_MOMENTUM))
        options.kind = TN_OPTIMIZER_SGD;
    options.kind = (tn_optimizer_kind)integer_or(c, FLAG_OPTIMIZER, options.kind);
    if (is_bench) {
        options.learning_rate = BENCH_RATE;
        options.momentum = options.kind == TN_OPTIMIZER_SGD ? BENCH_MOMENTUM : 0;
    }
    options.learning_rate = number_or(c, FLAG_LR, options.learning_rate);
    options.momentum = number_or(c, FLAG_MOMENTUM, options.momentum);
    options.nesterov = given(c, FLAG_NESTEROV);
    options.weight_decay = number_or(c, FLAG_WEIGHT_DECAY, options.weight_decay);
    options.clip_norm = number_or(c, FLAG_CLIP_NORM, options.clip_norm);
    if (given(c, FLAG_LR_SCHEDULE))
        options.schedule =
            (tn_rate_schedule)(TN_RATE_CONSTANT + integer_or(c, FLAG_LR_SCHEDULE, 0));
    options.warmup_steps = signed_or(c, FLAG_WARMUP_STEPS, options.warmup_steps);
    options.decay_steps = signed_or(c, FLAG_DECAY_STEPS, options.decay_steps);
    options.decay_factor = number_or(c, FLAG_DECAY_FACTOR, options.decay_factor);
    return options;
}

static bool is_adam(tn_optimizer_kind kind) {
    return kind == TN_OPTIMIZER_ADAM || kind == TN_OPTIMIZER_ADAMW;
}

outcome training_check_flags(const command_line *c) {
    tn_optimizer_options optimizer = optimizer_options(c);
    if (is_adam(optimizer.kind))
        TRY(refuse_idle(c, FLAG_MOMENTUM, "on adam and adamw, only on sgd and rmsprop"));
    if (optimizer.kind != TN_OPTIMIZER_SGD || optimizer.momentum == 0)
        TRY(refuse_idle(c, FLAG_NESTEROV, "without sgd and a --momentum above 0"));
    if (optimizer.schedule != TN_RATE_STEP) {
        TRY(refuse_idle(c, FLAG_DECAY_STEPS, "without --lr-schedule step"));
        TRY(refuse_idle(c, FLAG_DECAY_FACTOR, "without --lr-schedule step"));
    }
    if (training_loss_kind(c) == TN_LOSS_CUSTOM)
        return REFUSE("--loss got \"%s\", but takes cross-entropy, binary-cross-entropy or mse",
                      text_or_null(c, FLAG_LOSS));
    return DONE;
}

int training_optimizer_slots(const command_line *c) {
    tn_optimizer_options options = optimizer_options(c);
    if (is_adam(options.kind))
        return 2;
    return (options.kind == TN_OPTIMIZER_RMSPROP) + (options.momentum > 0);
}

static outcome set_frozen(const flag_value *globs, tn_model *model, bool frozen) {
    for (size_t i = 0; i < globs->text_count; i++)
        CHECK(tn_model_set_frozen(model, globs->texts[i], frozen));
    return DONE;
}

outcome training_apply_freezing(const command_line *c, tn_model *model) {
    TRY(set_frozen(&c->values[FLAG_FREEZE], model, true));
    return set_frozen(&c->values[FLAG_UNFREEZE], model, false);
}

void training_set_up(training_setup *out, const session *s, tn_loss_kind loss_kind) {
    const command_line *c = s->arguments;
    tn_loss_options *loss = &out->loss;
    tn_loss_options_init(loss, sizeof *loss);
    loss->kind = loss_kind;
    loss->label_smoothing = number_or(c, FLAG_LABEL_SMOOTHING, loss->label_smoothing);
    borrow_numbers(c, FLAG_CLASS_WEIGHTS, &loss->class_weights, &loss->class_count);
    loss->teacher = s->teacher;
    loss->teacher_share = number_or(c, FLAG_TEACHER_SHARE, loss->teacher_share);
    loss->temperature = number_or(c, FLAG_TEMPERATURE, loss->temperature);

    out->optimizer = optimizer_options(c);
    tn_trainer_options *options = &out->trainer;
    tn_trainer_options_init(options, sizeof *options);
    options->optimizer = &out->optimizer;
    options->loss = loss;
    options->seed = integer_or(c, FLAG_SEED, 0);
    options->dropout = !given(c, FLAG_NO_DROPOUT);
    options->freeze_statistics = given(c, FLAG_FREEZE_STATISTICS);
    options->log_dir = text_or_null(c, FLAG_LOG_DIR);
    options->log_gradients = given(c, FLAG_LOG_GRADIENTS);
    options->log_every = signed_or(c, FLAG_LOG_EVERY, options->log_every);
}

outcome training_new_trainer(session *s, tn_loss_kind loss_kind) {
    training_setup setup;
    training_set_up(&setup, s, loss_kind);
    return outcome_of(tn_trainer_new(&s->trainer, s->model, &setup.trainer));
}
