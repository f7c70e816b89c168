#include "data/sample_shape.h"

#include <thinnet/preprocess.h>

#include "base/checked.h"
#include "data/shape_match.h"

bool tn_port_is_open(const tn_port *port) {
    if (!port)
        return false;
    bool open = port->shape.rank < 0;
    for (int i = 1; i < port->shape.rank; i++)
        open |= port->shape.dims[i] < 0;
    return open;
}

bool tn_port_accepts(const tn_port *port, const tn_shape *sample) {
    if (!port || !sample || !port->shape.rank)
        return false;
    tn_shape wanted = sample_shape_of(&port->shape);
    return close_shape(&wanted, sample);
}

const tn_port *tn_model_shaped_input(const tn_model *model) {
    for (size_t i = 0; i < tn_model_input_count(model); i++)
        if (tn_port_is_open(tn_model_input(model, i)))
            return tn_model_input(model, i);
    return tn_model_input(model, 0);
}

/* An image's shape may be given with its channels at either end. */
static bool fit_layout(const tn_port *port, tn_shape *sample) {
    const int64_t *d = sample->dims;
    const tn_shape layouts[] = {*sample, {3, {d[1], d[2], d[0]}}, {3, {d[2], d[0], d[1]}}};
    const bool plausible[] = {true, d[0] <= MOST_COLOURS, d[2] <= MOST_COLOURS};
    for (size_t i = 0; i < (sample->rank == 3 ? COUNT_OF(layouts) : 1); i++) {
        if (plausible[i] && tn_port_accepts(port, &layouts[i])) {
            *sample = layouts[i];
            return true;
        }
    }
    return false;
}

bool tn_model_sample_shape(const tn_model *model, const tn_shape *asked, tn_shape *sample) {
    const tn_port *port = tn_model_shaped_input(model);
    if (!port || !sample)
        return false;
    if (asked) {
        *sample = *asked;
        return fit_layout(port, sample);
    }
    tn_preprocess *stored;
    if (!tn_port_is_open(port) || port->shape.rank != 4 ||
        tn_preprocess_new(&stored, model) != TN_OK)
        return false;
    int64_t channels = MAX(port->shape.dims[1], port->shape.dims[3]);
    *sample = (tn_shape){3, {channels, stored->height, stored->width}};
    tn_preprocess_free(stored);
    return channels > 0 && sample->dims[1] && fit_layout(port, sample);
}

bool model_open_shape(const tn_model *model, const tn_shape *asked, tn_shape *sample) {
    return tn_port_is_open(tn_model_shaped_input(model)) &&
           tn_model_sample_shape(model, asked, sample);
}
