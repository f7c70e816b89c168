#include "ir/elements.h"

#include "graph/dtype.h"

enum {
    /* The instructions through which one guess is traced back. */
    MOST_TRACED = 64
};

void build_detach(builder *b, value *v) {
    instruction *producer = v->producer;
    for (int i = 0; producer && i < producer->output_count; i++)
        if (producer->outputs[i] == v) {
            producer->outputs[i] = build_value(b, v->dtype, &v->shape);
            producer->outputs[i]->producer = producer;
        }
    v->producer = NULL;
}

static void make_constant(builder *b, value *v, const void *elements) {
    v->data = build_constant(b, v->dtype, &v->shape, elements)->data;
    build_detach(b, v);
}

static bool is_like_sizes(const value *v) {
    return !v || (v->dtype == TN_INT64 && v->shape.rank <= 1 && value_count(v) <= TN_MAX_RANK);
}

static bool is_arithmetic_on_sizes(const instruction *self) {
    bool is = self && self->output_count == 1 && is_like_sizes(self->outputs[0]) &&
              self->input_count <= PADDED_OPERANDS && !(self->primitive->flags & PRIMITIVE_RANDOM);
    for (int i = 0; is && i < self->input_count; i++)
        is = is_like_sizes(self->inputs[i]);
    return is;
}

/* A shape is often joined from known sizes and one that is not. Only that one is guessed. */
static void make_guess(builder *b, value *v, double guess, int *traced) {
    const instruction *producer = v->producer;
    if (is_arithmetic_on_sizes(producer) && ++*traced <= MOST_TRACED) {
        for (int i = 0; i < producer->input_count; i++)
            if (producer->inputs[i] && !producer->inputs[i]->data)
                make_guess(b, producer->inputs[i], guess, traced);
        const instruction *folded = build_instruction(b, producer->primitive, producer->params,
                                                      producer->inputs, producer->input_count);
        make_constant(b, v, folded->outputs[0]->data);
        return;
    }
    make_constant(b, v, NULL);
    for (size_t i = 0; i < value_count(v); i++)
        element_set_real(v->dtype, (void *)v->data, i, guess);
}

const void *build_elements(builder *b, const value *v, const char *what, double guess) {
    if (v->data)
        return v->data;
    SUPPORT(b, value_count(v) <= MOST_ASKED_ELEMENTS,
            "takes %zu values for its %s from the data; the limit is %d", value_count(v), what,
            MOST_ASKED_ELEMENTS);
    SUPPORT(b, !v->learns, "takes its %s from floats that are being trained", what);
    value *known = (value *)v; /* It means what it meant. */
    element_source *source = b->program->source;
    if (!value_count(v)) {
        make_constant(b, known, NULL);
    } else if (source) {
        make_constant(b, known, source->compute(source, b, v));
    } else {
        b->program->guesses++;
        make_guess(b, known, guess, &(int){0});
    }
    return v->data;
}

int64_t build_count(builder *b, const value *v, const char *what, int64_t guess) {
    REQUIRE(b, value_count(v) == 1, "has %zu values for its %s, not one", value_count(v), what);
    return element_get_integer(v->dtype, build_elements(b, v, what, (double)guess), 0);
}
