#include "console.h"
#include "inputs.h"
#include "output.h"
#include "print.h"

static outcome check_flags(const call *c) {
    if (given(c, FLAG_ARCH))
        return DONE;
    if (given(c, FLAG_FROM) && given(c, FLAG_CUT) && !given(c, FLAG_LAYERS))
        return refuse_idle(c, FLAG_INIT, "without --layers");
    if (given(c, FLAG_LAYERS) && (given(c, FLAG_INPUT) || given(c, FLAG_FROM)))
        return DONE;
    return REFUSE("new needs --arch NAME, or --input SHAPE and --layers SPEC, or --from MODEL and "
                  "--layers SPEC");
}

static outcome replace_head(job *work, const tn_layers_options *options) {
    const call *c = work->call;
    TRY(job_load_model(work, text_or_null(c, FLAG_FROM)));
    /* What is cut off need not be supported. */
    CHECK(tn_model_cut(work->model, text_or_null(c, FLAG_CUT)));
    CHECK(tn_model_check(work->model));
    if (given(c, FLAG_LAYERS))
        CHECK(tn_model_add_layers(work->model, text_or_null(c, FLAG_LAYERS), options));
    return outcome_of(tn_model_set_classes(work->model, NULL));
}

static outcome make_model(job *work) {
    const call *c = work->call;
    tn_layers_options options;
    tn_layers_options_init(&options, sizeof options);
    options.seed = integer_or(c, FLAG_SEED, 0);
    options.initializer = text_or_null(c, FLAG_INIT);
    if (given(c, FLAG_FROM))
        return replace_head(work, &options);

    TRY(output_check(c));
    const tn_shape *input = shape_or_null(c, FLAG_INPUT);
    if (given(c, FLAG_LAYERS))
        return outcome_of(tn_model_new(&work->model, work->context, input,
                                       text_or_null(c, FLAG_LAYERS), &options));
    return outcome_of(tn_model_new_architecture(&work->model, work->context,
                                                text_or_null(c, FLAG_ARCH), input,
                                                (int)integer_or(c, FLAG_CLASSES, 0), &options));
}

static void print_result(const job *work) {
    const char *path = text_or_null(work->call, FLAG_OUTPUT);
    uint64_t parameters = work->inspection->parameters, bytes = tn_model_file_bytes(work->model);
    const tn_shape *output = &tn_model_output(work->model, 0)->shape;
    if (!given(work->call, FLAG_JSON)) {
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

static outcome run(job *work) {
    TRY(check_flags(work->call));
    TRY(make_model(work));
    TRY(inputs_apply_flags(work->call, work->model));
    TRY(job_inspect(work, 1));
    TRY(output_save_model(work));
    print_result(work);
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
