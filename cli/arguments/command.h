/* The commands. Each is a file in commands/, a bit here and a line in command.c. */
#ifndef CLI_ARGUMENTS_COMMAND_H
#define CLI_ARGUMENTS_COMMAND_H

#include "system/outcome.h"

enum {
    INSPECT = 1 << 0,
    NEW = 1 << 1,
    TRAIN = 1 << 2,
    PRUNE = 1 << 3,
    EVAL = 1 << 4,
    PREDICT = 1 << 5,
    BENCH = 1 << 6,
    QUANTIZE = 1 << 7,
    CLUSTER = 1 << 8,
    LOTTERY = 1 << 9,
    COMPRESS = 1 << 10,
    COMPARE = 1 << 11
};

typedef struct session session;

typedef struct command {
    const char *name;
    unsigned bit;
    const char *usage; /* What follows the name. */
    size_t least_operands, most_operands;
    const char *summary;
    const char *example; /* What follows the name. */
    outcome (*run)(session *s);
} command;

extern const command command_bench, command_cluster, command_compare, command_compress,
    command_eval, command_inspect, command_lottery, command_new, command_predict, command_prune,
    command_quantize, command_train;

/* In the order that the help lists them. */
extern const command *const commands[];
extern const size_t command_count;

#endif
