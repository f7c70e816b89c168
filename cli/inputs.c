#include "inputs.h"

#include "console.h"

enum {
    MOST_COLOURS = 4
};

bool port_is_open(const tn_port *port) {
    bool open = port->shape.rank < 0;
    for (int i = 1; i < port->shape.rank; i++)
        open |= port->shape.dims[i] < 0;
    return open;
}

static bool port_accepts(const tn_port *port, const tn_shape *sample) {
    if (port->shape.rank < 0)
        return true;
    bool fits = port->shape.rank == sample->rank + 1;
    for (int i = 0; fits && i < sample->rank; i++)
        fits = port->shape.dims[i + 1] < 0 || port->shape.dims[i + 1] == sample->dims[i];
    return fits;
}

bool port_shape(const tn_port *port, int64_t batch, const tn_shape *sample, tn_shape *shape) {
    *shape = port->shape;
    shape->dims[0] = batch;
    if (!port_is_open(port))
        return true;
    if (!sample || !port_accepts(port, sample))
        return false;
    shape->rank = sample->rank + 1;
    for (int i = 0; i < sample->rank; i++)
        shape->dims[i + 1] = sample->dims[i];
    return true;
}

/* The first open input, else the first. */
static const tn_port *shaped_input(const tn_model *model) {
    for (size_t i = 0; i < tn_model_input_count(model); i++)
        if (port_is_open(tn_model_input(model, i)))
            return tn_model_input(model, i);
    return tn_model_input(model, 0);
}

bool inputs_open_shape(const call *c, const tn_model *model, tn_shape *sample) {
    return tn_model_sample_shape(model, shape_or_null(c, FLAG_INPUT_SHAPE), sample) &&
           port_is_open(shaped_input(model));
}

static outcome apply_input_shape(const call *c, const tn_model *model, tn_preprocess *preprocess) {
    const tn_port *port = shaped_input(model);
    tn_shape sample = *shape_or_null(c, FLAG_INPUT_SHAPE);
    if (!port)
        return refuse_idle(c, FLAG_INPUT_SHAPE, "on a model without inputs");
    if (!tn_model_sample_shape(model, shape_or_null(c, FLAG_INPUT_SHAPE), &sample))
        return FAIL(
            "--input-shape %s does not fit the input \"%s\", which is %s with the batch first",
            as_shape(&sample).text, port->name, as_shape(&port->shape).text);
    bool first = sample.dims[0] <= MOST_COLOURS, last = sample.dims[2] <= MOST_COLOURS;
    if (port_is_open(port) && sample.rank == 3 && (first || last)) {
        preprocess->height = (int)sample.dims[first];
        preprocess->width = (int)sample.dims[first + 1];
    }
    return DONE;
}

static outcome amend(const call *c, tn_model *model, tn_preprocess *preprocess) {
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

outcome inputs_apply_flags(const call *c, tn_model *model) {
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
