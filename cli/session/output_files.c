#include "session/output_files.h"

#include "session/interrupt.h"
#include "session/ranks.h"
#include "terminal/console.h"
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* A model of this size, or near it, is saved with external data whatever the flags say. */
static const uint64_t ONE_FILE_BYTES = 2000000000;

static bool is_regular_file(const char *path) {
    struct stat file;
    return stat(path, &file) == 0 && S_ISREG(file.st_mode);
}

static bool is_same_file(const char *a, const char *b) {
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

static bool is_inside(const char *path, const char *folder) {
    char *inner = realpath(path, NULL), *outer = realpath(folder, NULL);
    bool inside =
        inner && outer && strncmp(inner, outer, strlen(outer)) == 0 && inner[strlen(outer)] == '/';
    free(inner);
    free(outer);
    return inside;
}

static phrase spelling(const flag *f) {
    return f->letter ? phrase_format("-%c", f->letter) : phrase_format("--%s", f->name);
}

static bool has_trait(const command_line *c, flag_id id, unsigned trait) {
    return given(c, id) && (c->values[id].flag->traits & trait);
}

/* An earlier model or report in a data folder is surely not data. */
static outcome protect(const command_line *c, const char *input, flag_id id, const char *output) {
    phrase name = spelling(c->values[id].flag);
    if (!is_regular_file(output))
        return DONE;
    if (is_same_file(output, input))
        return REFUSE("%s %s is the input %s, which thinnet never changes; choose another name",
                      name.text, output, input);
    if (is_inside(output, input) && !text_ends_with(output, ".onnx") &&
        !text_ends_with(output, ".html") && !(id == FLAG_CHECKPOINT && given(c, FLAG_RESUME)))
        return REFUSE("%s %s would replace a file of the input folder %s", name.text, output,
                      input);
    return DONE;
}

/* Whether two paths name one file, even if it is not there yet. */
static bool is_same_place(const char *a, const char *b) {
    const char *slash_a = strrchr(a, '/'), *slash_b = strrchr(b, '/');
    const char *name_a = slash_a ? slash_a + 1 : a, *name_b = slash_b ? slash_b + 1 : b;
    char *folder_a = text_format("%.*s.", (int)(name_a - a), a);
    char *folder_b = text_format("%.*s.", (int)(name_b - b), b);
    bool same = strcmp(name_a, name_b) == 0 && is_same_file(folder_a, folder_b);
    free(folder_a);
    free(folder_b);
    return same || is_same_file(a, b);
}

static bool names_folder(const command_line *c, flag_id id) {
    return given(c, id) &&
           (id == FLAG_LOG_DIR || (id == FLAG_OUTPUT && c->command->bit == LOTTERY));
}

/* What follows `folder` and its slashes in `path`, by their spelling; NULL if it is elsewhere. */
static const char *part_below(const char *path, const char *folder) {
    size_t length = strlen(folder);
    while (length && folder[length - 1] == '/')
        length--;
    bool is_below = strncmp(path, folder, length) == 0 && (path[length] == '/' || !path[length]);
    return is_below ? path + length + strspn(path + length, "/") : NULL;
}

/* The job makes its folders before it trains, and fails then if it cannot. */
static bool awaits_its_folder(const command_line *c, const char *output) {
    for (flag_id id = 0; id < FLAG_COUNT; id++) {
        const char *name = names_folder(c, id) ? part_below(output, text_or_null(c, id)) : NULL;
        if (name && !strchr(name, '/') && access(text_or_null(c, id), F_OK) != 0)
            return true;
    }
    return false;
}

static bool takes_place_of(const command_line *c, flag_id id, const char *output) {
    if (names_folder(c, id) && part_below(text_or_null(c, id), output))
        return true;
    return (names_folder(c, id) || has_trait(c, id, NAMES_OUTPUT)) &&
           is_same_place(text_or_null(c, id), output);
}

/* `output` is the flag's own path, or one that follows from it. */
static outcome check_output(const command_line *c, flag_id id, const char *output) {
    for (size_t i = 0; i < c->operand_count; i++)
        TRY(protect(c, c->operands[i], id, output));
    for (flag_id other = 0; other < FLAG_COUNT; other++) {
        if (has_trait(c, other, NAMES_INPUT))
            TRY(protect(c, text_or_null(c, other), id, output));
        if (other != id && takes_place_of(c, other, output))
            return REFUSE("%s and %s both name %s", spelling(c->values[id].flag).text,
                          spelling(c->values[other].flag).text, output);
    }
    if (awaits_its_folder(c, output))
        return DONE;

    interrupt_hold();
    tn_status status = tn_check_writable(output);
    interrupt_release(false);
    return outcome_of(status);
}

static outcome check_external_data(const command_line *c) {
    const char *output = text_or_null(c, FLAG_OUTPUT);
    if (access(output, F_OK) == 0 && !is_regular_file(output))
        return FAIL("cannot write %s: a device or pipe takes no external data", output);
    char *weights = text_format("%s.data", output);
    outcome result = check_output(c, FLAG_OUTPUT, weights);
    free(weights);
    return result;
}

static bool writes_one_model(const command_line *c) {
    return has_trait(c, FLAG_OUTPUT, NAMES_OUTPUT) && c->command->bit != PREDICT;
}

outcome output_check(const command_line *c) {
    if (!ranks_leads())
        return DONE;
    for (flag_id id = 0; id < FLAG_COUNT; id++)
        if (has_trait(c, id, NAMES_OUTPUT))
            TRY(check_output(c, id, text_or_null(c, id)));
    return writes_one_model(c) && given(c, FLAG_EXTERNAL_DATA) ? check_external_data(c) : DONE;
}

outcome output_check_model(const command_line *c, const tn_model *model) {
    const char *output = text_or_null(c, FLAG_OUTPUT);
    if (!output)
        return DONE;
    if (ranks_leads() && writes_one_model(c) && tn_model_file_bytes(model) >= ONE_FILE_BYTES)
        TRY(check_external_data(c));
    /* A save may put the weights in a second file. */
    char *weights = text_format("%s.data", output);
    outcome result = DONE;
    for (size_t i = 0; result == DONE && tn_model_external_path(model, i); i++) {
        const char *input = tn_model_external_path(model, i);
        for (flag_id id = 0; result == DONE && id < FLAG_COUNT; id++)
            if (has_trait(c, id, NAMES_OUTPUT))
                result = protect(c, input, id, text_or_null(c, id));
        if (result == DONE && is_same_file(weights, input))
            result = REFUSE("-o %s could replace the input %s; choose another name", output, input);
    }
    free(weights);
    return result;
}

tn_save_options output_save_options(const command_line *c) {
    tn_save_options options;
    tn_save_options_init(&options, sizeof options);
    options.external_data = given(c, FLAG_EXTERNAL_DATA);
    options.simulation = given(c, FLAG_SIMULATION);
    options.packed = given(c, FLAG_PACKED);
    return options;
}

outcome output_save_model(session *s) {
    const char *path = text_or_null(s->arguments, FLAG_OUTPUT);
    tn_save_options options = output_save_options(s->arguments);
    interrupt_hold();
    outcome result = outcome_of(tn_model_save(s->model, path, &options));
    interrupt_release(result == DONE);
    /* A device or a pipe gives nothing back. */
    if (result != DONE || !is_regular_file(path))
        return result;
    tn_model_free(s->model);
    return outcome_of(tn_model_load(&s->model, s->context, path));
}
