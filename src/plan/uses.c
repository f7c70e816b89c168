/* Counts the uses of each value, and removes what has none: dead-code elimination. */
#include "plan/compilation.h"

static use_counts count_results(builder *b, const compilation *c) {
    use_counts uses = {.size = b->program->value_count};
    uses.of = build_alloc(b, uses.size, sizeof *uses.of);
    for (size_t i = 0; i < c->spec->tap_count; i++)
        uses.of[c->taps[i].value->id]++;
    for (size_t i = 0; i < c->parameter_count; i++)
        if (c->parameters[i].gradient)
            uses.of[c->parameters[i].gradient->id]++;
    return uses;
}

static void count_inputs(use_counts *uses, const instruction *reader) {
    for (int i = 0; i < reader->input_count; i++)
        if (reader->inputs[i])
            uses->of[reader->inputs[i]->id]++;
}

use_counts count_uses(builder *b, const compilation *c) {
    use_counts uses = count_results(b, c);
    FOR_EACH_INSTRUCTION (i, b->program)
        if (i->stage != STAGE_STATISTICS)
            count_inputs(&uses, i);
    return uses;
}

void pass_remove_unused(builder *b, compilation *c) {
    use_counts uses = count_results(b, c);
    FOR_EACH_INSTRUCTION_REVERSED (i, b->program) {
        bool used = i->stage == STAGE_STATISTICS;
        for (int k = 0; k < i->output_count; k++)
            used |= uses.of[i->outputs[k]->id] > 0;
        if (used)
            count_inputs(&uses, i);
        else
            program_remove(b->program, i);
    }
}
