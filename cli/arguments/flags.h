/* Every flag of every command, in one table that drives parsing, checking and the help. */
#ifndef CLI_ARGUMENTS_FLAGS_H
#define CLI_ARGUMENTS_FLAGS_H

#include "terminal/strings.h"

/* One id may have a row for each of several commands. */
typedef enum flag_id {
    NO_FLAG,
    FLAG_ACCUMULATE,
    FLAG_ACTIVATION_BITS,
    FLAG_ACTIVATIONS,
    FLAG_ADAROUND,
    FLAG_ADAROUND_ITERATIONS,
    FLAG_ARCH,
    FLAG_AUGMENT,
    FLAG_BATCH,
    FLAG_BEGIN_STEP,
    FLAG_BGR,
    FLAG_BLOCK_SIZE,
    FLAG_CALIBRATION_SAMPLES,
    FLAG_CENTROIDS,
    FLAG_CHANNEL_MULTIPLE,
    FLAG_CHECKPOINT,
    FLAG_CHECKPOINT_EVERY,
    FLAG_CLASS_NAMES,
    FLAG_CLASS_WEIGHTS,
    FLAG_CLASSES,
    FLAG_CLIP_NORM,
    FLAG_CLUSTERS,
    FLAG_CONFIG,
    FLAG_CONTROL,
    FLAG_CORRECT_BIASES,
    FLAG_CROP,
    FLAG_CUT,
    FLAG_DATA,
    FLAG_DECAY_FACTOR,
    FLAG_DECAY_STEPS,
    FLAG_DROP_MASKS,
    FLAG_EFFORT,
    FLAG_EMBEDDINGS,
    FLAG_ENCODINGS,
    FLAG_END_STEP,
    FLAG_EPOCHS,
    FLAG_EQUALIZE,
    FLAG_EXCLUDE,
    FLAG_EXTERNAL_DATA,
    FLAG_FILTER,
    FLAG_FREEZE,
    FLAG_FREEZE_STATISTICS,
    FLAG_FREQUENCY,
    FLAG_FROM,
    FLAG_FULL_RANGE,
    FLAG_GOAL,
    FLAG_HELD_OUT,
    FLAG_HELP,
    FLAG_IGNORE,
    FLAG_INCLUDE,
    FLAG_INIT,
    FLAG_INITIAL_SPARSITY,
    FLAG_INPUT,
    FLAG_INPUT_SHAPE,
    FLAG_JSON,
    FLAG_LABEL,
    FLAG_LABEL_SMOOTHING,
    FLAG_LAYERS,
    FLAG_LEARN_RANGES,
    FLAG_LOAD_ENCODINGS,
    FLAG_LOG_DIR,
    FLAG_LOG_EVERY,
    FLAG_LOG_GRADIENTS,
    FLAG_LOSS,
    FLAG_LR,
    FLAG_LR_SCHEDULE,
    FLAG_MAX_DROP,
    FLAG_MEAN,
    FLAG_METRIC,
    FLAG_MIN_DELTA,
    FLAG_MOMENTUM,
    FLAG_MONITOR,
    FLAG_NESTEROV,
    FLAG_NO_DROPOUT,
    FLAG_NO_LABELS,
    FLAG_OPTIMIZER,
    FLAG_OUTPUT,
    FLAG_OUTPUT_RATE,
    FLAG_OVERWRITE,
    FLAG_OVERRIDE,
    FLAG_PACKED,
    FLAG_PATIENCE,
    FLAG_PATTERN,
    FLAG_PER_TENSOR,
    FLAG_PERCENTILE,
    FLAG_POWER,
    FLAG_PREPROCESS,
    FLAG_PROFILE,
    FLAG_ALL,
    FLAG_QUIET,
    FLAG_RATE,
    FLAG_REPORT,
    FLAG_RESIZE,
    FLAG_RESUME,
    FLAG_REWIND,
    FLAG_REWIND_STEP,
    FLAG_ROUND_TO_NEAREST,
    FLAG_ROUNDS,
    FLAG_SCALE,
    FLAG_SCHEDULE,
    FLAG_SCHEME,
    FLAG_SCOPE,
    FLAG_SEED,
    FLAG_SENSITIVITY,
    FLAG_SIMULATION,
    FLAG_SPARSITY,
    FLAG_STD,
    FLAG_STEPS,
    FLAG_TEACHER,
    FLAG_TEACHER_SHARE,
    FLAG_TEMPERATURE,
    FLAG_TEST,
    FLAG_THREADS,
    FLAG_TICKETS,
    FLAG_TIME_LIMIT,
    FLAG_TIME_TRAINING,
    FLAG_TOKENIZER,
    FLAG_TOP,
    FLAG_TRAIN,
    FLAG_UNFREEZE,
    FLAG_VAL,
    FLAG_VALIDATE_EVERY,
    FLAG_WARMUP_STEPS,
    FLAG_WEIGHT_BITS,
    FLAG_WEIGHT_DECAY,
    FLAG_COUNT
} flag_id;

typedef enum flag_kind {
    SWITCH,
    TEXT,
    TEXTS,  /* May be repeated. */
    CHOICE, /* One of the words in `value`, which has '|' between them. */
    INTEGER,
    NUMBER,
    NUMBERS,
    SHAPE
} flag_kind;

enum {
    REQUIRED = 1 << 0,
    NAMES_INPUT = 1 << 1,  /* A path that the output must not replace. */
    PREPROCESSES = 1 << 2, /* Goes into the model's preprocessing. */
    TRAINS = 1 << 3,       /* Has no effect unless a training step is taken. */
    READS_DATA = 1 << 4,   /* Has no effect without data. */
    NAMES_OUTPUT = 1 << 5  /* A file that is written, and so is checked before work starts. */
};

typedef struct range {
    double least, most;
    const char *wanted; /* Follows "takes". */
    bool open_below, open_above;
} range;

/* A row with no name is a heading. */
typedef struct flag {
    flag_id id;
    unsigned commands;
    const char *name;
    flag_kind kind;
    const char *value; /* What stands for it in the help. */
    const char *help;
    const range *range; /* Of each number. */
    unsigned traits;
    flag_id needs, excludes[3];
    char letter;
} flag;

extern const flag flags[];
extern const size_t flag_count;

const char *flag_name(flag_id id);
/* As in "-o, --output PATH". */
phrase flag_usage(const flag *f);

#endif
