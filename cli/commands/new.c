/* `thinnet new`: builds a fresh network, or puts a new head on a trained one. */
#include "session/model_inputs.h"
#include "session/output_files.h"
#include "terminal/console.h"
#include "terminal/print.h"

static outcome check_flags(const command_line *c) {
    if (given(c, FLAG_ARCH))
        return DONE;
    if (given(c, FLAG_FROM) && given(c, FLAG_CUT) && !given(c, FLAG_LAYERS))
        return refuse_idle(c, FLAG_INIT, "without --layers");
    if (given(c, FLAG_LAYERS) && (given(c, FLAG_INPUT) || given(c, FLAG_FROM)))
        return DONE;
    return REFUSE("new needs --arch NAME, or --input SHAPE and --layers SPEC, or --from MODEL and "
                  "--layers SPEC");
}

static outcome replace_head(session *s, const tn_layers_options *options) {
    const command_line *c = s->arguments;
    TRY(session_load_model(s, text_or_null(c, FLAG_FROM)));
    /* What is cut off need not be supported. */
    CHECK(tn_model_cut(s->model, text_or_null(c, FLAG_CUT)));
    CHECK(tn_model_check(s->model));
    if (given(c, FLAG_LAYERS))
        CHECK(tn_model_add_layers(s->model, text_or_null(c, FLAG_LAYERS), options));
    return outcome_of(tn_model_set_classes(s->model, NULL));
}

static outcome make_model(session *s) {
    const command_line *c = s->arguments;
    tn_layers_options options;
    tn_layers_options_init(&options, sizeof options);
    options.seed = integer_or(c, FLAG_SEED, 0);
    options.initializer = text_or_null(c, FLAG_INIT);
    if (given(c, FLAG_FROM))
        return replace_head(s, &options);

    TRY(output_check(c));
    const tn_shape *input = shape_or_null(c, FLAG_INPUT);
    if (given(c, FLAG_LAYERS))
        return outcome_of(
            tn_model_new(&s->model, s->context, input, text_or_null(c, FLAG_LAYERS), &options));
    return outcome_of(tn_model_new_architecture(&s->model, s->context, text_or_null(c, FLAG_ARCH),
                                                input, (int)integer_or(c, FLAG_CLASSES, 0),
                                                &options));
}

static void print_result(const session *s) {
    const char *path = text_or_null(s->arguments, FLAG_OUTPUT);
    uint64_t parameters = s->inspection->parameters, bytes = tn_model_file_bytes(s->model);
    const tn_shape *output = &tn_model_output(s->model, 0)->shape;
    if (!given(s->arguments, FLAG_JSON)) {
        print_line("Wrote %s: %s parameters, output %s, %s", path, as_count(parameters).text,
                   as_shape(output).text, as_bytes(bytes).text);
        return;
    }
    json_t *result = result_new();
    put_text(result, "path", path);
    put_count(result, "parameters", parameters);
    put_shape(result, "output_shape", output);
    put_count(result, "bytes", bytes);
    result_print(result);
}

static outcome run(session *s) {
    TRY(check_flags(s->arguments));
    TRY(make_model(s));
    TRY(inputs_apply_flags(s->arguments, s->model));
    TRY(session_inspect(s, 1));
    TRY(output_save_model(s));
    print_result(s);
    return DONE;
}

const command command_new = {
    .name = "new",
    .bit = NEW,
    .usage = "(--arch NAME | --input SHAPE --layers SPEC | --from MODEL --layers SPEC) -o OUT",
    .summary = "Make a fresh network, or give a trained one a new head",
    .example = "--from resnet50.onnx --layers gap,dense:5 --preprocess imagenet -o flowers.onnx",
    .run = run,
};
