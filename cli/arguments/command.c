#include "arguments/command.h"

const command *const commands[] = {
    &command_compress, &command_prune,   &command_quantize, &command_cluster,
    &command_lottery,  &command_train,   &command_new,      &command_eval,
    &command_compare,  &command_predict, &command_inspect,  &command_bench,
};
const size_t command_count = COUNT_OF(commands);
