#include "backend/store.h"

#include <string.h>

#include "backend/codebook.h"
#include "backend/sharing.h"
#include "base/memory.h"
#include "base/plain_text.h"

static float *zeros(store *s, size_t count) {
    float *buffer = s->backend->allocate(s->backend, count * sizeof *buffer);
    return buffer ? memset(buffer, 0, count * sizeof *buffer) : NULL;
}

static void release_arrays(store *s, parameter *p) {
    store_end_training(s, p);
    sharing_leave(p, false);
    s->backend->release(s->backend, (void *)p->values);
    mem_free((void *)p->positions);
    codebook_free(p->codebook);
}

static void free_parameter(store *s, parameter *p) {
    release_arrays(s, p);
    mem_free(p);
}

tn_status store_adopt(parameter **out, store *s, const tn_parameter_info *info,
                      const float *values) {
    size_t count = tn_shape_count(&info->shape);
    if (count > UINT32_MAX)
        return FAIL(TN_ERROR_UNSUPPORTED, "parameter \"%s\" has %zu elements; the limit is %u",
                    info->name, count, UINT32_MAX);
    TRY(mem_reserve(&s->items, &s->capacity, s->count + 1, sizeof *s->items));
    parameter *p = mem_alloc(1, sizeof *p);
    if (!p || name_map_put(&s->by_name, info->name, p) != TN_OK) {
        mem_free(p);
        return TN_ERROR_MEMORY;
    }
    *p = (parameter){.info = *info, .values = values, .version = identity_new()};
    p->info.count = p->info.survivors = count;
    *out = s->items[s->count++] = p;
    return TN_OK;
}

tn_status store_add(parameter **out, store *s, const tn_parameter_info *info, const float *values) {
    size_t bytes = tn_shape_count(&info->shape) * sizeof *values;
    float *copy = s->backend->allocate(s->backend, bytes);
    if (!copy)
        return TN_ERROR_MEMORY;
    s->backend->upload(s->backend, copy, values, bytes);
    tn_status status = store_adopt(out, s, info, copy);
    if (status != TN_OK)
        s->backend->release(s->backend, copy);
    return status;
}

tn_status store_add_like(parameter **out, store *s, const tn_parameter_info *info,
                         parameter *source) {
    size_t survivors = source->info.survivors;
    float *spare = s->backend->allocate(s->backend, survivors * sizeof *spare);
    uint32_t *positions =
        source->positions ? mem_alloc_aligned(survivors, sizeof *positions) : NULL;
    bool has_memory = spare && (positions || !source->positions);
    tn_status status = has_memory ? store_adopt(out, s, info, spare) : TN_ERROR_MEMORY;
    if (status != TN_OK) {
        s->backend->release(s->backend, spare);
        mem_free(positions);
        return status;
    }
    parameter *p = *out;
    p->info.survivors = survivors;
    p->is_marked_learned = source->is_marked_learned;
    if (positions) {
        p->positions = memcpy(positions, source->positions, survivors * sizeof *positions);
        p->mask_version = identity_new();
    }
    sharing_join(p, source);
    /* The caller may be an optimizer's callback, which has yet to write the source's values. */
    if (source->gradient)
        sharing_leave(p, true);
    return TN_OK;
}

void store_remove(store *s, parameter *p) {
    size_t kept = 0;
    for (size_t i = 0; i < s->count; i++)
        if (s->items[i] != p)
            s->items[kept++] = s->items[i];
    s->count = kept;
    store_forget(s, p);
    free_parameter(s, p);
}

void store_forget(store *s, const parameter *p) {
    name_map_forget(&s->by_name, p->info.name);
}

void store_sweep(store *s) {
    size_t kept = 0;
    for (size_t i = 0; i < s->count; i++)
        if (store_find(s, s->items[i]->info.name))
            s->items[kept++] = s->items[i];
        else
            free_parameter(s, s->items[i]);
    s->count = kept;
}

parameter *store_find(const store *s, const char *name) {
    return name_map_get(&s->by_name, name);
}

size_t store_bytes(const store *s) {
    size_t survivors = 0;
    for (size_t i = 0; i < s->count; i++)
        survivors += s->items[i]->info.survivors;
    return survivors * sizeof(float);
}

void store_release(store *s) {
    for (size_t i = 0; i < s->count; i++)
        free_parameter(s, s->items[i]);
    mem_free(s->items);
    name_map_release(&s->by_name);
    *s = (store){.backend = s->backend};
}

/* Exporters put brackets in names, so a name also matches itself. */
bool parameter_matches(const parameter *p, const char *glob) {
    return glob_matches(glob, p->info.name) || glob_matches(glob, p->info.layer) ||
           (p->info.module && glob_matches(glob, p->info.module));
}

float *parameter_edit(parameter *p) {
    sharing_leave(p, true);
    p->version = identity_new();
    return (float *)p->values;
}

void parameter_assign(parameter *p, const float *dense) {
    parameter_collect(p, parameter_edit(p), dense);
}

uint32_t *parameter_reshape(parameter *p, const tn_shape *shape) {
    p->info.shape = *shape;
    p->info.count = tn_shape_count(shape);
    p->version = identity_new();
    p->mask_version = identity_new();
    if (p->info.survivors == p->info.count) {
        mem_free((void *)p->positions);
        p->positions = NULL;
    }
    return (uint32_t *)p->positions;
}

void parameter_spread(const parameter *p, const float *flat, float *dense) {
    if (!p->positions) {
        memcpy(dense, flat, p->info.count * sizeof *dense);
        return;
    }
    memset(dense, 0, p->info.count * sizeof *dense);
    for (size_t i = 0; i < p->info.survivors; i++)
        dense[p->positions[i]] = flat[i];
}

void parameter_collect(const parameter *p, float *flat, const float *dense) {
    for (size_t i = 0; i < p->info.survivors; i++)
        flat[i] = dense[p->positions ? p->positions[i] : i];
}

/* For each survivor of a new mask: its place among the old ones. */
typedef struct origins {
    const uint32_t *places;
    size_t count;
} origins;

static const uint32_t NO_ORIGIN = UINT32_MAX;

static void find_origins(uint32_t *places, const uint32_t *positions, size_t count,
                         const parameter *from) {
    size_t old = 0, old_count = from->info.survivors;
    for (size_t i = 0; i < count; i++) {
        size_t position = positions ? positions[i] : i;
        while (old < old_count && survivor_position(from, old) < position)
            old++;
        bool found = old < old_count && survivor_position(from, old) == position;
        places[i] = found ? (uint32_t)old : NO_ORIGIN;
    }
}

static void carry_over(float *to, const float *from, origins of) {
#pragma GCC unroll 4
    for (size_t i = 0; i < of.count; i++)
        to[i] = of.places[i] == NO_ORIGIN ? 0 : from[of.places[i]];
}

/* `rows` arrays, one after the other. NULL if there is no memory. */
static float *carried(store *s, const float *from, size_t rows, size_t old_count, origins of) {
    float *to = s->backend->allocate(s->backend, rows * of.count * sizeof *to);
    for (size_t row = 0; to && row < rows; row++)
        carry_over(to + row * of.count, from + row * old_count, of);
    return to;
}

/* Reads a codebook from the carried values, and then gives it what the old one had learned. */
static tn_status carry_codebook(parameter *to, const parameter *from, origins of) {
    codebook *book, *old = codebook_is_current(from) ? from->codebook : NULL;
    TRY(codebook_find(&book, to, to->info.clusters));
    if (!book)
        return TN_OK;
    if (old) {
        carry_over(book->latent, old->latent, of);
        if (old->count == book->count) {
            book->state = old->state;
            book->state_slots = old->state_slots;
            old->state = NULL;
        }
    }
    codebook_attach(to, book);
    return TN_OK;
}

void store_set_clusters(parameter *p, size_t clusters) {
    codebook_free(p->codebook);
    p->codebook = NULL;
    p->info.clusters = clusters;
}

static bool has_mask(const parameter *p, const uint32_t *positions, size_t count) {
    if (!positions || !p->positions)
        return !positions && !p->positions;
    return count == p->info.survivors &&
           !memcmp(positions, p->positions, count * sizeof *positions);
}

/* Takes `positions`, which is NULL for no mask. */
static tn_status replace_mask(store *s, parameter *p, uint32_t *positions, origins of) {
    size_t old_count = p->info.survivors;
    parameter next = {.info = p->info,
                      .positions = positions,
                      .values = carried(s, p->values, 1, old_count, of),
                      .version = identity_new(),
                      .mask_version = identity_new()};
    next.info.survivors = of.count;
    if (p->gradient) {
        next.gradient = carried(s, p->gradient, 1, old_count, of);
        next.state = carried(s, p->state, (size_t)p->state_slots, old_count, of);
        next.state_slots = p->state_slots;
    }
    if (!next.values || (p->gradient && (!next.gradient || !next.state)) ||
        (p->info.clusters && carry_codebook(&next, p, of) != TN_OK)) {
        release_arrays(s, &next);
        return TN_ERROR_MEMORY;
    }
    release_arrays(s, p);
    *p = next;
    return TN_OK;
}

tn_status store_set_mask(store *s, parameter *p, const uint32_t *positions, size_t count) {
    if (!positions || count == p->info.count) {
        positions = NULL;
        count = p->info.count;
    }
    if (has_mask(p, positions, count))
        return TN_OK;
    uint32_t *places = mem_alloc_aligned(count, sizeof *places);
    uint32_t *copy = places && positions ? mem_alloc_aligned(count, sizeof *copy) : NULL;
    tn_status status = TN_ERROR_MEMORY;
    if (places && (copy || !positions)) {
        if (copy)
            memcpy(copy, positions, count * sizeof *copy);
        find_origins(places, positions, count, p);
        status = replace_mask(s, p, copy, (origins){places, count});
    }
    mem_free(places);
    return status;
}

tn_status store_keep_survivors(store *s, parameter *p, const uint32_t *places, size_t count) {
    if (count == p->info.survivors)
        return TN_OK;
    uint32_t *positions = mem_alloc_aligned(count, sizeof *positions);
    if (!positions)
        return TN_ERROR_MEMORY;
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i++)
        positions[i] = (uint32_t)survivor_position(p, places[i]);
    return replace_mask(s, p, positions, (origins){places, count});
}

tn_status store_begin_training(store *s, parameter *p, int slots) {
    store_end_training(s, p);
    p->gradient = zeros(s, p->info.survivors);
    p->state = zeros(s, (size_t)slots * p->info.survivors);
    p->state_slots = slots;
    if (p->gradient && p->state)
        return TN_OK;
    store_end_training(s, p);
    return TN_ERROR_MEMORY;
}

void store_end_training(store *s, parameter *p) {
    s->backend->release(s->backend, p->gradient);
    s->backend->release(s->backend, p->state);
    p->gradient = p->state = NULL;
    p->state_slots = 0;
    if (p->codebook)
        codebook_drop_state(p->codebook);
}
