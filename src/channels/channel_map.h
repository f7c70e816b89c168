/* Where each channel of a model shows up. A channel here is all that must go together: an output
 * of a layer, what is added to it, its scales and statistics, and the weights that read it. */
#ifndef CHANNELS_CHANNEL_MAP_H
#define CHANNELS_CHANNEL_MAP_H

#include "model/model.h"

enum {
    NO_CHANNEL = -1
};

/* An axis of a tensor that has channels. */
typedef struct carrier {
    struct carrier *next;
    edge *edge;
    int axis;
    size_t length;
    int32_t *channels; /* At each index. */
} carrier;

/* `kept` has a byte for each channel. */
static inline bool carrier_keeps(const carrier *c, size_t index, const uint8_t *kept) {
    return c->channels[index] == NO_CHANNEL || kept[c->channels[index]];
}

enum {
    GROUP_ATTRIBUTE = -1 /* Or a recurrent layer's hidden size. */
};

/* A number in the graph that counts the indices [from, to) of a carrier. */
typedef struct size_setting {
    struct size_setting *next;
    node *node;
    int input;               /* Or GROUP_ATTRIBUTE. */
    size_t position, length; /* Its place in that operand, and the operand's length. */
    tn_dtype dtype;
    bool whole; /* Its neighbours in the list set all the rest of the operand. */
    /* It counts something else too, as [batch * heads] does, so the number that the graph computes
     * is scaled and not replaced. */
    bool scales;
    const carrier *counted;
    size_t from, to;
    edge *own; /* From the first removal on: a constant with it that no other node reads. */
} size_setting;

/* The indices of a carrier that a Gather or a channel shuffle takes, in their new order. */
typedef struct index_setting {
    struct index_setting *next;
    node *node; /* The Gather, or the shuffle's last Reshape until a removal replaces it. */
    const carrier *picked;
    int64_t *indices;
    size_t count;
    edge *own; /* From the first removal on: a constant with them that no other node reads. */
} index_setting;

/* One whose scale and shift are parameters that nothing else reads. */
typedef struct group_norm {
    struct group_norm *next;
    const carrier *channels; /* Of its input. */
    size_t groups;
    float epsilon;
    parameter *scale, *shift;
} group_norm;

typedef enum use_kind {
    USE_WRITES,
    USE_READS,
    USE_MULTIPLIES,
    USE_DIVIDES,
    USE_IS_VARIANCE
} use_kind;

/* What a node does to channels with a parameter. */
typedef struct channel_use {
    struct channel_use *next;
    use_kind kind;
    const carrier *weights; /* On the operand, as the node sees it. */
    parameter *parameter;
    size_t spread; /* The layer's inputs or outputs at each index: 1, unless they have two axes. */
} channel_use;

/* Channels that show up on the same carriers, as often as each other. */
typedef struct channel_group {
    const char *name;
    size_t first, count; /* Among the map's channels. */
    size_t kept;
    /* The indices that one of them takes: in a grouped convolution its groups, and for a head the
     * inputs that it gives the next layer. */
    size_t width;
    bool is_heads;
    bool is_scattered; /* A shuffle mixes them with other groups. */
    uint64_t parameters;
    const char *pinned; /* The reason, or NULL. */
    parameter **weights;
    size_t weight_count;
} channel_group;

/* The lists follow the order of the nodes. Channels keep their numbers as others go. */
typedef struct channel_map {
    region memory;
    tn_model *model;
    carrier *carriers;
    size_setting *settings;
    index_setting *index_settings;
    group_norm *norms;
    channel_use *uses;
    channel_group *groups;
    size_t group_count, channel_count;
    uint8_t *kept;     /* For each channel. */
    bool squeezes_any; /* A Squeeze names no axes, and so would take any that shrinks to 1. */
} channel_map;

typedef enum head_handling {
    FOLLOW_HEADS,
    /* And shuffles and group norms, to number the channels as checkpoints of release 0.1.0 do. */
    PIN_HEADS
} head_handling;

/* `sample_shape` may be NULL. Release the map whatever the outcome. */
tn_status channel_map_init(channel_map *map, tn_model *model, const tn_shape *sample_shape,
                           head_handling heads);
void channel_map_release(channel_map *map);

/* `kept` has a byte for each channel, and brings none back. The first takes the others out of the
 * model, which is unusable if memory runs out meanwhile. The second only masks their weights. */
tn_status channels_remove(channel_map *map, const uint8_t *kept);
tn_status channels_mask(const channel_map *map, const uint8_t *kept);

#endif
