/* Following channels through a graph. Each index of each axis is a slot, and a node's rule ties
 * together the slots that can only go together, or pins an axis that must keep its length. Ties
 * have no direction, so they also lead back through whatever is done to a weight.
 *
 * Failures unwind, as in a lowering. */
#ifndef CHANNELS_TRACER_H
#define CHANNELS_TRACER_H

#include "channels/channel_map.h"
#include "query/usage.h"

typedef struct pin {
    const node *node; /* May be NULL. */
    const char *why;  /* Follows the node's name, if there is one. NULL if there is no pin. */
} pin;

/* A node of a union-find. The other fields count only at a root. */
typedef struct slot {
    struct slot *parent;
    const pin *pin;
    uint64_t signature; /* Of the axes that it is on. */
    int32_t number;     /* Its channel's plus 1, or 0. */
    bool written;       /* A layer makes it. */
    bool stacked;       /* It may count the matrices in a product of data by data. */
    bool is_head;       /* A Reshape has made a head of attention of it. */
} slot;

typedef struct traced_axis {
    slot *slots; /* NULL until it is tied. Axes that are tied whole may share theirs. */
    pin pin;
    carrier *carrier;
} traced_axis;

/* An axis of an edge. */
typedef struct axis_of {
    const edge *edge;
    int axis;
} axis_of;

#define AXIS(e, index) ((axis_of){(e), (index)})

/* A use, a setting or a norm, with the axis whose carrier it will get. */
typedef struct note {
    struct note *next;
    axis_of subject;
    union {
        channel_use use;
        size_setting setting;
        index_setting picks;
        group_norm norm;
    };
} note;

typedef struct notes {
    note *first, *last;
} notes;

typedef struct tracer {
    builder *b;
    graph *graph;
    bool follows_shuffles; /* And group norms. */
    /* These five are by edge index. */
    const tn_tensor *tensors;
    const tn_tensor *resized; /* For inputs of other sizes. NULL unless heads are followed. */
    const edge_usage *usage;
    traced_axis (*axes)[TN_MAX_RANK];
    bool *skipped; /* The rule of an earlier node has covered its producer. */
    node *node;    /* Whose rule is running. */
    notes uses, settings, index_settings, norms;
    struct regrouping *first_waiting, *last_waiting;
} tracer;

static inline const tn_shape *shape_of(const tracer *t, const edge *e) {
    static const tn_shape left_out = {.rank = -1};
    return e ? &t->tensors[e->index].shape : &left_out;
}

static inline int rank_of(const tracer *t, const edge *e) {
    return shape_of(t, e)->rank;
}

static inline int64_t length_of(const tracer *t, axis_of a) {
    return t->tensors[a.edge->index].shape.dims[a.axis];
}

static inline traced_axis *traced(const tracer *t, axis_of a) {
    return &t->axes[a.edge->index][a.axis];
}

static inline bool is_data(const tracer *t, const edge *e) {
    return e && t->usage[e->index].from_data;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the first argument is declared. */
#define FOR_EACH_TIED_AXIS(a, t)                                                                   \
    for (size_t edge_ = 0; edge_ < (t)->graph->edges.count; edge_++)                               \
        for (axis_of a = AXIS((t)->graph->edges.items[edge_], 0); (a).axis < rank_of(t, (a).edge); \
             (a).axis++)                                                                           \
            if (traced(t, a)->slots)
/* NOLINTEND(bugprone-macro-parentheses) */

slot *slot_root(slot *s);
slot *slot_at(tracer *t, axis_of a, int64_t index);

/* For two axes of one length. */
void tie(tracer *t, axis_of a, axis_of b);
void tie_index(tracer *t, axis_of a, int64_t in_a, axis_of b, int64_t in_b);
/* All of `part` with the indices of `whole` from `start` on. */
void tie_part(tracer *t, axis_of part, axis_of whole, int64_t start);
/* Each index of `whole` with that of `part` that is left of it after dividing by `period`. */
void tie_repeats(tracer *t, axis_of whole, axis_of part, int64_t period);

/* `why` continues `Softmax "name" `. An axis keeps its first pin. */
void pin_axis(tracer *t, axis_of a, const char *why);
/* The axes from `first` on. The edge may be NULL. */
void pin_from(tracer *t, const edge *e, int first, const char *why);
/* The other axes of the same edge. */
void pin_all_but(tracer *t, axis_of a, const char *why);
/* All inputs and outputs of the current node. */
void pin_operands(tracer *t, const char *why);
/* Hands the pins of axes to the roots of their slots. */
void spread_pins(tracer *t);

/* Whether a layer makes any of its indices, as far as the rules have got. */
bool has_channels(const tracer *t, axis_of a);

/* The caller fills it in, but for its carrier. */
note *add_note(tracer *t, notes *list, axis_of subject);
/* Copies the use, but for its carrier. */
void note_use(tracer *t, axis_of weights, channel_use use);
/* Notes that use on each axis of an operand, if it is a parameter. */
void note_factor(tracer *t, const edge *operand, use_kind kind);
/* Notes a setting: an element of the current node's input counts the indices [from, to). */
void note_range(tracer *t, axis_of counted, int input, int position, int64_t from, int64_t to);

static inline void note_length(tracer *t, axis_of counted, int input, int position) {
    note_range(t, counted, input, position, 0, length_of(t, counted));
}

/* The element is some multiple of the axis's length. */
void note_proportion(tracer *t, axis_of counted, int input, int position);

static inline void skip_node(tracer *t, const node *n) {
    t->skipped[n->outputs[0]->index] = true;
}

/* An element of an operand that is known without data; `fallback` if there is none such. */
int64_t known_integer(const tracer *t, const edge *e, size_t index, int64_t fallback);
/* The number of elements; 0 for NULL. */
size_t count_of(const tracer *t, const edge *e);

/* The part of an axis that a Slice takes. */
typedef struct slice_range {
    int64_t start, step;
    int position; /* In the node's operands, or -1 if they leave the axis out. */
} slice_range;

slice_range slice_along(const tracer *t, const node *n, int axis);

/* Applies the rule of the current node. */
void trace_node(tracer *t);
/* The rule of Reshape and its like. Where heads may be split off or merged, it waits for the
 * second call, which comes after the rules of all the data. */
void trace_reshape(tracer *t);
void settle_heads(tracer *t);
/* Notes the sizes that the current node, a Reshape, is given. */
void note_reshape_sizes(tracer *t);

/* The rule of LSTM, GRU and RNN. */
void trace_recurrent(tracer *t);

/* The rules of DepthToSpace and SpaceToDepth, and of GroupNormalization. */
void trace_pixel_blocks(tracer *t);
void trace_group_normalization(tracer *t);
/* Each is false unless the current node, a Reshape, is the first of three that spell that out. */
bool trace_channel_shuffle(tracer *t);
bool trace_spelled_group_norm(tracer *t);
/* If the current node begins a pixel shuffle by splitting `a`: its output's axis that stays one of
 * channels. Else -1. */
int pixel_shuffle_axis(const tracer *t, axis_of a);
/* False unless the current node, a Gather, takes a constant list of the channels on `a`. */
bool trace_picked_channels(tracer *t, axis_of a);

/* After the rules: pins the axes whose length is read for anything but a setting. */
void pin_measured_axes(tracer *t);

#endif
