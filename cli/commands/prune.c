/* `thinnet prune`: the flags as options of tn_job_prune(). */
#include "session/job_request.h"
#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    LONGEST_SIDE = 1024
};

static tn_prune_options prune_options(const command_line *c) {
    tn_prune_options options;
    tn_prune_options_init(&options, sizeof options);
    options.sparsity = number_or(c, FLAG_SPARSITY, options.sparsity);
    options.scope = (tn_prune_scope)integer_or(c, FLAG_SCOPE, options.scope);
    options.include = c->values[FLAG_INCLUDE].texts;
    options.include_count = c->values[FLAG_INCLUDE].text_count;
    options.exclude = c->values[FLAG_EXCLUDE].texts;
    options.exclude_count = c->values[FLAG_EXCLUDE].text_count;
    options.embeddings = given(c, FLAG_EMBEDDINGS);
    options.schedule = (tn_prune_schedule)integer_or(c, FLAG_SCHEDULE, options.schedule);
    options.initial_sparsity = number_or(c, FLAG_INITIAL_SPARSITY, options.initial_sparsity);
    options.begin_step = signed_or(c, FLAG_BEGIN_STEP, options.begin_step);
    options.end_step = signed_or(c, FLAG_END_STEP, options.end_step);
    options.frequency = signed_or(c, FLAG_FREQUENCY, options.frequency);
    options.power = number_or(c, FLAG_POWER, options.power);
    options.channel_multiple =
        (int)MIN(signed_or(c, FLAG_CHANNEL_MULTIPLE, options.channel_multiple), INT32_MAX);
    return options;
}

/* Two small numbers with `between` between them, and nothing else. */
static bool read_pair(const char *text, char between, int *first, int *second) {
    char *end;
    long a = isdigit((unsigned char)*text) ? strtol(text, &end, 10) : 0;
    if (a < 1 || a > LONGEST_SIDE || *end != between || !isdigit((unsigned char)end[1]))
        return false;
    long b = strtol(end + 1, &end, 10);
    *first = (int)a;
    *second = (int)MIN(b, LONGEST_SIDE);
    return b >= 1 && b <= LONGEST_SIDE && !*end;
}

static outcome read_pattern(const command_line *c, tn_prune_options *o) {
    static const char block[] = "block:";
    const char *text = text_or_null(c, FLAG_PATTERN);
    if (!text || strcmp(text, "unstructured") == 0)
        o->pattern = TN_PRUNE_UNSTRUCTURED;
    else if (strcmp(text, "channels") == 0)
        o->pattern = TN_PRUNE_CHANNELS;
    else if (strncmp(text, block, strlen(block)) == 0 &&
             read_pair(text + strlen(block), 'x', &o->block_outputs, &o->block_inputs))
        o->pattern = TN_PRUNE_BLOCKS;
    else if (read_pair(text, ':', &o->n, &o->m) && o->n < o->m)
        o->pattern = TN_PRUNE_N_OF_M;
    else
        return REFUSE("--pattern takes unstructured, channels, block:OUTxIN such as block:1x4, or "
                      "N:M with N below M such as 2:4, not \"%s\"",
                      text);
    if (o->pattern != TN_PRUNE_CHANNELS)
        TRY(refuse_idle(c, FLAG_CHANNEL_MULTIPLE, "without --pattern channels"));
    else
        TRY(refuse_idle(c, FLAG_EMBEDDINGS, "with --pattern channels"));
    if (o->pattern != TN_PRUNE_N_OF_M)
        return given(c, FLAG_SPARSITY) ? DONE : REFUSE("prune needs --sparsity S");
    o->sparsity = (double)(o->m - o->n) / o->m;
    if (fabs(number_or(c, FLAG_SPARSITY, o->sparsity) - o->sparsity) > 0.01)
        return REFUSE("--pattern %s keeps %d of every %d weights, so its --sparsity is %.3g", text,
                      o->n, o->m, o->sparsity);
    return tuning_is_skipped(c) ? refuse_idle(c, FLAG_SCOPE, "on N:M when no step is taken") : DONE;
}

static outcome check_flags(const command_line *c, const tn_prune_options *options) {
    if (options->schedule == TN_PRUNE_CONSTANT) {
        TRY(refuse_idle(c, FLAG_INITIAL_SPARSITY, "on the constant schedule"));
        TRY(refuse_idle(c, FLAG_POWER, "on the constant schedule"));
    } else if (tuning_is_skipped(c)) {
        TRY(refuse_idle(c, FLAG_SCHEDULE, "when no step is taken"));
    }
    if (options->initial_sparsity > options->sparsity)
        return REFUSE(
            "--initial-sparsity is above --sparsity, but pruned weights do not come back");
    if (given(c, FLAG_END_STEP) && options->end_step < options->begin_step)
        return REFUSE("--end-step comes before --begin-step");
    return DONE;
}

static outcome run(session *s) {
    tn_prune_options method = prune_options(s->arguments);
    TRY(read_pattern(s->arguments, &method));
    TRY(check_flags(s->arguments, &method));
    TRY(tuning_load(s));
    request r;
    TRY(request_prepare(&r, s));
    return request_finish(&r, s, tn_job_prune(&s->job, s->model, &method, &r.options));
}

const command command_prune = {
    .name = "prune",
    .bit = PRUNE,
    .usage = "MODEL --data D --sparsity S -o OUT",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Remove weights, blocks or channels while fine-tuning",
    .example = "net.onnx --data mnist/ --sparsity 0.9 -o thin.onnx",
    .run = run,
};
