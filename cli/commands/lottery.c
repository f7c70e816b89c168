/* `thinnet lottery`: the flags as options of tn_job_lottery(). */
#include "session/job_request.h"
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

static bool is_same_folder(const char *a, const char *b) {
    char *first = realpath(a, NULL), *second = realpath(b, NULL);
    bool same = first && second ? strcmp(first, second) == 0 : strcmp(a, b) == 0;
    free(first);
    free(second);
    return same;
}

/* The library would replace a file of its own name, and a ticket is a likely input. */
static outcome protect_input(const char *input, const char *folder) {
    char *file = input ? realpath(input, NULL) : NULL;
    if (!file)
        return DONE;
    char *name = strrchr(file, '/');
    *name++ = '\0';
    bool at_risk = is_same_folder(file, folder) && (fnmatch("round-[0-9]*.onnx", name, 0) == 0 ||
                                                    fnmatch("ticket-[0-9]*.onnx", name, 0) == 0 ||
                                                    strcmp(name, "rewind.onnx") == 0);
    free(file);
    if (at_risk)
        return REFUSE(
            "the folder %s holds the input %s, which thinnet never changes; choose another", folder,
            input);
    return DONE;
}

static outcome check_folders(const command_line *c) {
    const char *output = text_or_null(c, FLAG_OUTPUT), *tickets = text_or_null(c, FLAG_TICKETS);
    if (tickets && is_same_folder(tickets, output))
        return REFUSE("the controls would replace the rounds in --tickets %s; choose another -o",
                      tickets);
    char *inner = text_format("%s%s", output, given(c, FLAG_CONTROL) ? "/tickets" : "");
    const char *inputs[] = {c->operands[0], text_or_null(c, FLAG_TEACHER)};
    outcome result = DONE;
    for (size_t i = 0; result == DONE && i < COUNT_OF(inputs); i++) {
        result = protect_input(inputs[i], output);
        if (result == DONE)
            result = protect_input(inputs[i], tickets ? tickets : inner);
    }
    free(inner);
    return result;
}

static outcome run(session *s) {
    const command_line *c = s->arguments;
    if (tuning_is_skipped(c))
        return REFUSE("a round of the lottery needs at least one step");
    TRY(check_folders(c));

    tn_prune_options selection;
    tn_prune_options_init(&selection, sizeof selection);
    selection.scope = (tn_prune_scope)integer_or(c, FLAG_SCOPE, selection.scope);
    selection.include = c->values[FLAG_INCLUDE].texts;
    selection.include_count = c->values[FLAG_INCLUDE].text_count;
    selection.exclude = c->values[FLAG_EXCLUDE].texts;
    selection.exclude_count = c->values[FLAG_EXCLUDE].text_count;
    selection.embeddings = given(c, FLAG_EMBEDDINGS);

    tn_lottery_options options;
    tn_lottery_options_init(&options, sizeof options);
    options.rate = number_or(c, FLAG_RATE, options.rate);
    options.output_rate = number_or(c, FLAG_OUTPUT_RATE, options.output_rate);
    options.selection = &selection;
    options.rewind = (tn_rewind)integer_or(c, FLAG_REWIND, options.rewind);
    options.rewind_step = signed_or(c, FLAG_REWIND_STEP, options.rewind_step);
    options.seed = integer_or(c, FLAG_SEED, 0);

    tn_lottery_method method;
    tn_lottery_method_init(&method, sizeof method);
    method.lottery = &options;
    method.rounds = signed_or(c, FLAG_ROUNDS, 0);
    method.with_controls = given(c, FLAG_CONTROL);
    method.control = (tn_control)integer_or(c, FLAG_CONTROL, 0);
    method.tickets = text_or_null(c, FLAG_TICKETS);

    TRY(tuning_load(s));
    request r;
    TRY(request_prepare(&r, s));
    return request_finish(&r, s, tn_job_lottery(&s->job, s->model, &method, &r.options));
}

const command command_lottery = {
    .name = "lottery",
    .bit = LOTTERY,
    .usage = "MODEL --data D --rounds N -o DIR",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Find lottery tickets: train, prune, rewind, and repeat",
    .example = "lenet.onnx --data mnist/ --rounds 7 --output-rate 0.1 --patience 3 -o tickets/",
    .run = run,
};
