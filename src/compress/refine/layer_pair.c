/* Follows the channels through the primitives, where each activation and pool has one spelling. */
#include "compress/refine/layer_pair.h"

#include "ops/elementwise.h"
#include "ops/layers/conv.h"
#include "ops/layers/pool.h"
#include "ops/movement.h"
#include "ops/reduce.h"
#include "query/recurrent_layers.h"

/* A layer's channels on their way: element i of `at` belongs to channel i / run % channels. */
typedef struct trail {
    const value *at;
    int64_t channels, run;
} trail;

static trail trail_from(const graph_map *map, const weight_layer *l) {
    const value *result = map->values[l->result->index];
    return (trail){result, l->outputs, channel_run(&result->shape, l->result_trailing)};
}

/* The axis that counts the channels and nothing else, or -1. */
static int trail_axis(const trail *t) {
    const tn_shape *shape = &t->at->shape;
    for (int axis = shape->rank - 1; axis >= 0; axis--)
        if (shape->dims[axis] == t->channels &&
            shape_product(shape, axis + 1, shape->rank) == t->run)
            return axis;
    return -1;
}

/* Moves to a value that has the channels on `axis`. */
static void trail_move(trail *t, const value *to, int axis) {
    t->at = to;
    t->run = shape_product(&to->shape, axis + 1, to->shape.rank);
}

/* Steps over reshapes and transposes, and gives the only reader of what they lead to, or NULL. */
static const instruction *trail_advance(const graph_map *map, trail *t) {
    for (;;) {
        const instruction *next = map->readers[t->at->id];
        if (next && next->primitive == &prim_reshape) {
            t->at = next->outputs[0];
        } else if (next && next->primitive == &prim_transpose && trail_axis(t) >= 0) {
            int axis = 0;
            while (((const transpose_params *)next->params)->order[axis] != trail_axis(t))
                axis++;
            trail_move(t, next->outputs[0], axis);
        } else {
            return next;
        }
    }
}

clamp layer_activation(const graph_map *map, const weight_layer *l) {
    trail t = trail_from(map, l);
    const instruction *next = trail_advance(map, &t);
    if (matrix_has_foreign_terms(l) || !next || next->primitive != &prim_unary)
        return NO_CLAMP;
    const unary_params *p = next->params;
    return p->kind == UNARY_CLAMP && p->alpha < p->beta ? (clamp){p->alpha, p->beta} : NO_CLAMP;
}

static bool is_padded(const window *w) {
    for (int axis = 0; w && axis < WINDOW_AXES; axis++)
        if (w->pad_begin[axis] || w->pad_end[axis])
            return true;
    return false;
}

static bool passes_activation(layer_pair *c, const unary_params *p) {
    if (p->kind == UNARY_CLAMP && (p->alpha == 0 || p->alpha == -INFINITY) && p->beta > 0)
        c->ceiling = fminf(c->ceiling, p->beta);
    else if (p->kind != UNARY_LEAKY_RELU)
        return false;
    return true;
}

static bool passes_mixing(layer_pair *c, const instruction *self, int axis) {
    const tn_shape *in = &self->inputs[0]->shape;
    if (self->primitive == &prim_max_pool)
        return axis == in->rank - 1 && self->output_count == 1;
    if (self->primitive == &prim_average_pool) {
        const pool_params *p = self->params;
        c->sees_zeros |= p->count_padding && is_padded(&p->window);
        return axis == in->rank - 1;
    }
    if (self->primitive == &prim_reduce) {
        const reduce_params *p = self->params;
        return (p->kind == REDUCE_MEAN || p->kind == REDUCE_MAX) && !(p->axes >> axis & 1);
    }
    c->sees_zeros = true;
    return self->primitive == &prim_unslice && self->outputs[0]->shape.dims[axis] == c->channels &&
           ((const slice_params *)self->params)->step[axis] == 1;
}

static const weight_layer *layer_at(const graph_map *map, const instruction *self) {
    bool is_product = self->primitive == &prim_conv || self->primitive == &prim_conv_grad_input;
    for (size_t i = 0; is_product && i < map->layer_count; i++)
        if (map->layers[i].node == self->origin)
            return layer_is_recurrent(&map->layers[i]) ? NULL : &map->layers[i];
    return NULL;
}

bool pair_find(const graph_map *map, const weight_layer *from, layer_pair *c) {
    *c = (layer_pair){.from = from, .channels = from->outputs, .ceiling = INFINITY};
    trail t = trail_from(map, from);
    if (layer_is_recurrent(from) || matrix_has_foreign_terms(from) || c->channels < 2)
        return false;
    for (;;) {
        const instruction *next = trail_advance(map, &t);
        if (!next || next->inputs[0] != t.at)
            return false;
        c->to = layer_at(map, next);
        if (c->to)
            break;
        int axis = trail_axis(&t);
        if (next->primitive == &prim_unary && passes_activation(c, next->params)) {
            t.at = next->outputs[0];
            c->rectified = true;
        } else if (axis >= 0 && passes_mixing(c, next, axis)) {
            trail_move(&t, next->outputs[0], axis);
        } else {
            return false;
        }
    }
    c->run = t.run;
    c->sees_zeros |= c->to->kind == PRODUCT_TRANSPOSED_CONVOLUTION || is_padded(c->to->window);
    return c->to->inputs % (c->run * c->channels) == 0;
}
