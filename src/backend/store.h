/* The one owner of a model's live values, gradients and optimizer state. */
#ifndef BACKEND_STORE_H
#define BACKEND_STORE_H

#include <thinnet/parameter.h>

#include "backend/backend.h"

/* `values`, `gradient` and each slot of `state` are flat arrays of info.survivors floats, in the
 * order of the file's elements with the pruned ones left out. A new mask moves them. */
typedef struct parameter {
    tn_parameter_info info;
    const uint32_t *positions; /* Of the survivors, ascending; NULL if there is no mask. */
    const float *values;       /* Written only through parameter_edit(). */
    float *gradient;           /* NULL until a trainer asks for it. */
    float *state;              /* Slot s starts at s * info.survivors. */
    int state_slots;
    bool is_marked_learned;    /* It trains, though by its looks it would not. */
    struct codebook *codebook; /* See codebook.h. May be NULL even with info.clusters. */
    /* The identities (ir/prepared.h) of the values with their mask, and of the mask alone. */
    uint64_t version, mask_version;
    struct parameter *next_sharer; /* These two belong to sharing.h. */
    float *spare;
} parameter;

typedef struct store {
    backend *backend;
    parameter **items;
    size_t count, capacity;
    name_map by_name;
} store;

/* Among all the parameter's elements. */
static inline size_t survivor_position(const parameter *p, size_t survivor) {
    return p->positions ? p->positions[survivor] : survivor;
}

static inline bool parameter_trains(const parameter *p) {
    return !p->info.frozen && p->info.kind != TN_PARAMETER_STATISTIC;
}

static inline bool parameter_is_prunable(const parameter *p) {
    return p->info.kind == TN_PARAMETER_WEIGHT || p->info.kind == TN_PARAMETER_EMBEDDING;
}

/* Adds a dense parameter with a copy of `values`. It borrows the strings in `info`, and sets
 * `count` and `survivors` from the shape. */
tn_status store_add(parameter **out, store *s, const tn_parameter_info *info, const float *values);
/* The same with no copy: on success the store owns `values`, which are from mem_alloc_aligned(). */
tn_status store_adopt(parameter **out, store *s, const tn_parameter_info *info,
                      const float *values);
/* Adds a parameter with the mask of another store's, whose values it shares until either changes
 * them. `info` is that one's, with strings of its own. */
tn_status store_add_like(parameter **out, store *s, const tn_parameter_info *info,
                         parameter *source);
/* Frees the parameter; the others keep their order. */
void store_remove(store *s, parameter *p);
/* The same for many, in linear time: forget each, and then sweep. */
void store_forget(store *s, const parameter *p);
void store_sweep(store *s);
parameter *store_find(const store *s, const char *name);
/* Of the values. */
size_t store_bytes(const store *s);
void store_release(store *s);

/* Whether a shell pattern matches the parameter's name or its layer's. */
bool parameter_matches(const parameter *p, const char *glob);

/* The values, to be written before the model next runs. They may move, and what was prepared from
 * them is dropped. */
float *parameter_edit(parameter *p);
/* Sets the values from the file's layout. Those of pruned elements are not read. */
void parameter_assign(parameter *p, const float *dense);
/* Gives the tensor a shape that still has room for its survivors. Returns their positions, which
 * the caller moves to match, or NULL if they now fill it. */
uint32_t *parameter_reshape(parameter *p, const tn_shape *shape);

/* Between one of the parameter's flat arrays and the file's layout, where pruned elements are 0. */
void parameter_spread(const parameter *p, const float *flat, float *dense);
void parameter_collect(const parameter *p, float *flat, const float *dense);

/* Keeps `count` ascending `positions`, which are copied; NULL keeps all and drops the mask. Values,
 * gradient and state follow their elements, and an element that comes back starts from zero. A
 * clustered parameter keeps to its number of values. On failure nothing has changed. */
tn_status store_set_mask(store *s, parameter *p, const uint32_t *positions, size_t count);
/* The same for a mask that only shrinks. `places` count among today's survivors, and ascend. */
tn_status store_keep_survivors(store *s, parameter *p, const uint32_t *places, size_t count);

/* Sets info.clusters and drops the codebook, leaving the values. */
void store_set_clusters(parameter *p, size_t clusters);

/* Gives the parameter a zeroed gradient and `slots` zeroed arrays of state, replacing any. */
tn_status store_begin_training(store *s, parameter *p, int slots);
void store_end_training(store *s, parameter *p);

#endif
