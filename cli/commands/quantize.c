/* `thinnet quantize`: the flags as options of tn_job_quantize(). */
#include "session/job_request.h"
#include "system/memory.h"
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static const struct {
    const char *name;
    tn_scheme scheme;
    bool learns;
} schemes[] = {
    {"min_max", TN_SCHEME_MIN_MAX},
    {"tf", TN_SCHEME_MIN_MAX},
    {"post_training_tf", TN_SCHEME_MIN_MAX},
    {"tf_enhanced", TN_SCHEME_TF_ENHANCED},
    {"post_training_tf_enhanced", TN_SCHEME_TF_ENHANCED},
    {"percentile", TN_SCHEME_PERCENTILE},
    {"post_training_percentile", TN_SCHEME_PERCENTILE},
    {"training_range_learning_with_tf_init", TN_SCHEME_MIN_MAX, true},
    {"training_range_learning_with_tf_enhanced_init", TN_SCHEME_TF_ENHANCED, true},
};

/* Any of these replaces the quantizers that a model has. */
static const flag_id placing_flags[] = {FLAG_WEIGHT_BITS, FLAG_ACTIVATION_BITS, FLAG_OVERRIDE,
                                        FLAG_EXCLUDE,     FLAG_PER_TENSOR,      FLAG_FULL_RANGE,
                                        FLAG_CONFIG,      FLAG_EQUALIZE,        FLAG_MAX_DROP,
                                        FLAG_ACTIVATIONS, FLAG_BLOCK_SIZE};
/* With these, weights go to the nearest integer. */
static const flag_id nearest_flags[] = {FLAG_ROUND_TO_NEAREST, FLAG_CONFIG, FLAG_ENCODINGS,
                                        FLAG_LOAD_ENCODINGS, FLAG_SIMULATION};
static const flag_id calibrating_flags[] = {FLAG_SCHEME, FLAG_PERCENTILE};
static const flag_id sampling_flags[] = {FLAG_ADAROUND, FLAG_CORRECT_BIASES, FLAG_EQUALIZE,
                                         FLAG_SENSITIVITY, FLAG_MAX_DROP};

/* `method` points into the rest. */
typedef struct quantizing {
    tn_quantize_method method;
    tn_quantize_options options;
    tn_calibration_options calibration;
    tn_layer_bits *overrides;
} quantizing;

static bool any_given(const command_line *c, const flag_id *ids, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (given(c, ids[i]))
            return true;
    return false;
}

static outcome read_scheme(const command_line *c, quantizing *asked) {
    const char *name = text_or_null(c, FLAG_SCHEME);
    if (!name) {
        asked->calibration.scheme =
            given(c, FLAG_PERCENTILE) ? TN_SCHEME_PERCENTILE : TN_SCHEME_AUTO;
        return DONE;
    }
    for (size_t i = 0; i < COUNT_OF(schemes); i++) {
        if (strcasecmp(name, schemes[i].name) != 0)
            continue;
        asked->calibration.scheme = schemes[i].scheme;
        asked->options.learn_ranges = asked->options.learn_ranges || schemes[i].learns;
        return schemes[i].scheme == TN_SCHEME_PERCENTILE
                   ? DONE
                   : refuse_idle(c, FLAG_PERCENTILE, "with another --scheme");
    }
    return REFUSE("--scheme got \"%s\", but takes min_max, tf_enhanced or percentile", name);
}

static bool is_width(long bits) {
    return (bits >= 2 && bits <= 16) || bits == TN_STAY_FLOAT;
}

/* 0 where there is no number, and -1 for one that is no width. */
static int read_width(const char **at) {
    if (!isdigit((unsigned char)**at))
        return 0;
    char *end;
    long bits = strtol(*at, &end, 10);
    *at = end;
    return is_width(bits) ? (int)bits : -1;
}

static outcome read_override(const char *text, tn_layer_bits *out) {
    const char *equals = strrchr(text, '='), *at = equals ? equals + 1 : "";
    out->glob = text_format("%.*s", equals ? (int)(equals - text) : 0, text);
    out->weight_bits = read_width(&at);
    if (*at == '/') {
        at++;
        out->activation_bits = read_width(&at);
    }
    if (!*out->glob || *at || MIN(out->weight_bits, out->activation_bits) < 0 ||
        (!out->weight_bits && !out->activation_bits))
        return REFUSE("--override got \"%s\", but takes GLOB=W, GLOB=W/A or GLOB=/A, with 2 to 16 "
                      "bits or 32 for float",
                      text);
    return DONE;
}

static outcome read_overrides(const command_line *c, quantizing *asked) {
    const flag_value *widths = &c->values[FLAG_OVERRIDE], *excluded = &c->values[FLAG_EXCLUDE];
    size_t *count = &asked->options.override_count;
    asked->overrides =
        allocate(widths->text_count + excluded->text_count + 1, sizeof *asked->overrides);
    asked->options.overrides = asked->overrides;
    for (size_t i = 0; i < widths->text_count; i++)
        TRY(read_override(widths->texts[i], &asked->overrides[(*count)++]));
    for (size_t i = 0; i < excluded->text_count; i++)
        asked->overrides[(*count)++] =
            (tn_layer_bits){text_format("%s", excluded->texts[i]), TN_STAY_FLOAT};
    return DONE;
}

static outcome check_flags(const command_line *c, const tn_quantize_options *options) {
    for (size_t i = 0; options->load_encodings && i < COUNT_OF(placing_flags); i++)
        TRY(refuse_idle(c, placing_flags[i], "with --load-encodings"));
    for (size_t i = 0; options->load_encodings && i < COUNT_OF(calibrating_flags); i++)
        TRY(refuse_idle(c, calibrating_flags[i], "with --load-encodings"));
    if (options->config) {
        TRY(refuse_idle(c, FLAG_PER_TENSOR, "with --config, which decides that"));
        TRY(refuse_idle(c, FLAG_FULL_RANGE, "with --config, which never narrows weights"));
    }
    if (given(c, FLAG_ADAROUND))
        TRY(refuse_idle(c, FLAG_CORRECT_BIASES, "after --adaround, which leaves no mean error"));
    if (given(c, FLAG_EQUALIZE) && given(c, FLAG_SIMULATION))
        console_warning("--equalize folds batch norm, so the simulation will have none");
    if (!is_width(signed_or(c, FLAG_WEIGHT_BITS, TN_STAY_FLOAT)) ||
        !is_width(signed_or(c, FLAG_ACTIVATION_BITS, TN_STAY_FLOAT)))
        return REFUSE("--weight-bits and --activation-bits take 2 to 16, or 32 for float");
    return DONE;
}

static outcome read_options(const command_line *c, quantizing *asked) {
    tn_quantize_options *options = &asked->options;
    tn_calibration_options *calibration = &asked->calibration;
    tn_quantize_options_init(options, sizeof *options);
    tn_calibration_options_init(calibration, sizeof *calibration);
    calibration->percentile = number_or(c, FLAG_PERCENTILE, calibration->percentile);
    calibration->samples = integer_or(c, FLAG_CALIBRATION_SAMPLES, calibration->samples);
    options->calibration = calibration;
    options->weight_bits = (int)signed_or(c, FLAG_WEIGHT_BITS, options->weight_bits);
    options->activation_bits = (int)signed_or(c, FLAG_ACTIVATION_BITS, options->activation_bits);
    if (given(c, FLAG_ACTIVATIONS))
        options->activations =
            (tn_activations)(TN_ACTIVATIONS_STATIC + integer_or(c, FLAG_ACTIVATIONS, 0));
    options->block_size = integer_or(c, FLAG_BLOCK_SIZE, 0);
    options->config = text_or_null(c, FLAG_CONFIG);
    options->load_encodings = text_or_null(c, FLAG_LOAD_ENCODINGS);
    options->per_tensor = given(c, FLAG_PER_TENSOR);
    options->full_range = given(c, FLAG_FULL_RANGE);
    options->keep_batch_norm = given(c, FLAG_SIMULATION);
    options->learn_ranges = given(c, FLAG_LEARN_RANGES);
    TRY(read_scheme(c, asked));
    TRY(read_overrides(c, asked));
    return check_flags(c, options);
}

static void read_method(const command_line *c, quantizing *asked) {
    tn_quantize_method *m = &asked->method;
    tn_quantize_method_init(m, sizeof *m);
    m->quantizers = &asked->options;
    m->max_drop = number_or(c, FLAG_MAX_DROP, m->max_drop);
    m->keep_quantizers =
        !given(c, FLAG_LOAD_ENCODINGS) && !any_given(c, placing_flags, COUNT_OF(placing_flags));
    m->equalize = given(c, FLAG_EQUALIZE);
    m->sensitivity = given(c, FLAG_SENSITIVITY);
    m->adaround = given(c, FLAG_ADAROUND);
    m->adaround_iterations = signed_or(c, FLAG_ADAROUND_ITERATIONS, 0);
    m->round_to_nearest = given(c, FLAG_ROUND_TO_NEAREST);
    m->correct_biases = given(c, FLAG_CORRECT_BIASES);
    m->encodings = text_or_null(c, FLAG_ENCODINGS);
}

static outcome check_samples(const session *s, const quantizing *asked) {
    const command_line *c = s->arguments;
    tn_quantization *found;
    CHECK(tn_quantization_new(&found, s->model));
    bool keeps = asked->method.keep_quantizers && found->activation_count;
    tn_quantization_free(found);
    bool calibrates =
        keeps ? any_given(c, calibrating_flags, COUNT_OF(calibrating_flags))
              : !asked->options.load_encodings && asked->options.activation_bits != TN_STAY_FLOAT;
    bool rounds = !keeps && !any_given(c, nearest_flags, COUNT_OF(nearest_flags));
    if (calibrates || rounds || any_given(c, sampling_flags, COUNT_OF(sampling_flags)))
        return DONE;
    return refuse_idle(c, FLAG_CALIBRATION_SAMPLES, "when nothing is calibrated");
}

static outcome quantize(session *s, quantizing *asked) {
    TRY(read_options(s->arguments, asked));
    read_method(s->arguments, asked);
    TRY(tuning_load(s));
    TRY(check_samples(s, asked));
    request r;
    TRY(request_prepare(&r, s));
    return request_finish(&r, s, tn_job_quantize(&s->job, s->model, &asked->method, &r.options));
}

static outcome run(session *s) {
    quantizing asked = {0};
    outcome result = quantize(s, &asked);
    for (size_t i = 0; i < asked.options.override_count; i++)
        free((char *)asked.overrides[i].glob);
    free(asked.overrides);
    return result;
}

const command command_quantize = {
    .name = "quantize",
    .bit = QUANTIZE,
    .usage = "MODEL --data D -o OUT",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Calibrate and write integers, with optional quantization-aware training",
    .example = "net.onnx --data photos/ -o int8.onnx",
    .run = run,
};
