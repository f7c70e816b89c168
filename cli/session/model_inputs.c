#include "session/model_inputs.h"

#include "terminal/console.h"
#include <stdlib.h>
#include <string.h>

enum {
    MOST_COLOURS = 4
};

bool port_shape(const tn_port *port, int64_t batch, const tn_shape *sample, tn_shape *shape) {
    *shape = port->shape;
    shape->dims[0] = batch;
    if (!tn_port_is_open(port))
        return true;
    if (!tn_port_accepts(port, sample))
        return false;
    shape->rank = sample->rank + 1;
    for (int i = 0; i < sample->rank; i++)
        shape->dims[i + 1] = sample->dims[i];
    return true;
}

bool inputs_open_shape(const command_line *c, const tn_model *model, tn_shape *sample) {
    return tn_model_sample_shape(model, shape_or_null(c, FLAG_INPUT_SHAPE), sample) &&
           tn_port_is_open(tn_model_shaped_input(model));
}

static outcome apply_input_shape(const command_line *c, const tn_model *model,
                                 tn_preprocess *preprocess) {
    const tn_port *port = tn_model_shaped_input(model);
    tn_shape sample = *shape_or_null(c, FLAG_INPUT_SHAPE);
    if (!port)
        return refuse_idle(c, FLAG_INPUT_SHAPE, "on a model without inputs");
    if (!tn_model_sample_shape(model, shape_or_null(c, FLAG_INPUT_SHAPE), &sample))
        return FAIL(
            "--input-shape %s does not fit the input \"%s\", which is %s with the batch first",
            as_shape(&sample).text, port->name, as_shape(&port->shape).text);
    bool first = sample.dims[0] <= MOST_COLOURS, last = sample.dims[2] <= MOST_COLOURS;
    if (tn_port_is_open(port) && sample.rank == 3 && (first || last)) {
        preprocess->height = (int)sample.dims[first];
        preprocess->width = (int)sample.dims[first + 1];
    }
    return DONE;
}

static outcome amend(const command_line *c, tn_model *model, tn_preprocess *preprocess) {
    /* What a job found for pixels is no part of a formula that the flags give. */
    if (preprocess->pixels_only &&
        (given(c, FLAG_SCALE) || given(c, FLAG_MEAN) || given(c, FLAG_STD))) {
        CHECK(tn_preprocess_preset(preprocess, "raw"));
        preprocess->scale = 0;
    }
    if (given(c, FLAG_PREPROCESS))
        CHECK(tn_preprocess_preset(preprocess, text_or_null(c, FLAG_PREPROCESS)));
    if (given(c, FLAG_INPUT_SHAPE))
        TRY(apply_input_shape(c, model, preprocess));
    preprocess->scale = (float)number_or(c, FLAG_SCALE, preprocess->scale);
    borrow_numbers(c, FLAG_MEAN, &preprocess->mean, &preprocess->mean_count);
    borrow_numbers(c, FLAG_STD, &preprocess->std, &preprocess->std_count);
    preprocess->bgr |= given(c, FLAG_BGR);
    preprocess->resize = (tn_resize)integer_or(c, FLAG_RESIZE, preprocess->resize);
    preprocess->filter = (tn_filter)integer_or(c, FLAG_FILTER, preprocess->filter);
    preprocess->crop = (float)number_or(c, FLAG_CROP, preprocess->crop);
    return outcome_of(tn_model_set_preprocess(model, preprocess));
}

/* Cuts `list` into names, in place. A backslash keeps the next character as it is. */
static size_t split_names(char *list, const char **names) {
    size_t count = 0;
    char *to = list;
    names[count++] = to;
    for (const char *from = list; *from; from++)
        if (*from == ',') {
            *to++ = '\0';
            names[count++] = to;
        } else {
            from += from[0] == '\\' && from[1];
            *to++ = *from;
        }
    *to = '\0';
    return count;
}

static bool tells_apart(const tn_port *output, int64_t classes) {
    bool can = output->shape.rank < 0;
    int64_t scores = 1;
    for (int axis = 1; axis < output->shape.rank; axis++) {
        can |= output->shape.dims[axis] < 0 || output->shape.dims[axis] == classes;
        scores = output->shape.dims[axis] > scores ? output->shape.dims[axis] : scores;
    }
    return can || (scores == 1 && classes == 2);
}

static outcome set_classes(tn_model *model, const tn_classes *classes) {
    for (size_t i = 0; i < classes->count; i++) {
        if (!*classes->names[i])
            return REFUSE("--class-names has an empty name, for class %zu", i);
        for (size_t earlier = 0; earlier < i; earlier++)
            if (strcmp(classes->names[earlier], classes->names[i]) == 0)
                return REFUSE("--class-names has \"%s\" twice", classes->names[i]);
    }
    const tn_port *output = tn_model_output(model, tn_model_main_output(model));
    if (output && !tells_apart(output, (int64_t)classes->count))
        return FAIL("--class-names has %s, but the output \"%s\" is %s: give one for each score",
                    as_count_of(classes->count, "name").text, output->name,
                    as_shape(&output->shape).text);
    return outcome_of(tn_model_set_classes(model, classes));
}

static outcome apply_class_names(tn_model *model, const char *given_list) {
    char *list = strdup(given_list);
    const char **names = calloc(strlen(given_list) + 1, sizeof *names);
    outcome result = list && names
                         ? set_classes(model, &(tn_classes){split_names(list, names), names})
                         : FAIL("out of memory");
    free(list);
    free(names);
    return result;
}

outcome inputs_apply_flags(const command_line *c, tn_model *model) {
    if (given(c, FLAG_CLASS_NAMES))
        TRY(apply_class_names(model, text_or_null(c, FLAG_CLASS_NAMES)));
    bool any = false;
    for (flag_id id = 0; id < FLAG_COUNT; id++)
        any |= given(c, id) && (c->values[id].flag->traits & PREPROCESSES);
    if (!any)
        return DONE;

    tn_preprocess *preprocess;
    CHECK(tn_preprocess_new(&preprocess, model));
    outcome result = amend(c, model, preprocess);
    tn_preprocess_free(preprocess);
    return result;
}
