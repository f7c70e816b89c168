/* Walks the program as it will run, giving each result the smallest gap in the arena that fits it,
 * and taking memory back after its last reader. */
#include "plan/allocate.h"

#include <string.h>

#include "base/memory.h"

/* Large tensors of one size would otherwise lie a multiple of 4 KiB apart, and a loop over several
 * would find them all in the same cache sets. */
enum {
    STAGGERED_FROM = 4096,
    STAGGER = 5 * CACHE_LINE
};

/* Threads share out a tensor in equal parts. Where one of another size has lain, each finds its
 * part in its neighbour's cache, and between some cores that is slower than memory. So for
 * inference tensors follow only those of their own size, if the arena then still has a chance to be
 * cached. */
enum {
    MOST_BYTES_BY_SIZE = 32 << 20
};

#define FOREVER SIZE_MAX

typedef struct gap {
    size_t offset, bytes;
} gap;

typedef struct allocator {
    memory_map map;
    value **owners;    /* By value id: whose memory it is, views seen through. */
    size_t *last_read; /* By the owner's id: the instruction's position, or FOREVER. */
    bool *held;        /* By the owner's id: whether it has arena memory now. */
    gap *gaps;         /* In order of offset, and never adjacent unless `by_size`. */
    size_t gap_count;
    bool by_size; /* Whether gaps are neither split nor joined. */
} allocator;

static size_t footprint(const value *v) {
    size_t bytes = round_up(MAX(value_bytes(v), 1), CACHE_LINE);
    return bytes >= STAGGERED_FROM ? bytes + STAGGER : bytes;
}

static void remove_gap(allocator *a, size_t index) {
    a->gap_count--;
    memmove(&a->gaps[index], &a->gaps[index + 1], (a->gap_count - index) * sizeof *a->gaps);
}

static size_t take(allocator *a, size_t bytes) {
    gap *best = NULL, *end = a->gaps + a->gap_count;
    for (gap *g = a->gaps; g < end; g++)
        if ((a->by_size ? g->bytes == bytes : g->bytes >= bytes) &&
            (!best || g->bytes < best->bytes))
            best = g;
    if (!best) { /* The arena grows, from the last gap if that reaches its end. */
        size_t offset = a->map.arena_bytes;
        if (!a->by_size && a->gap_count && end[-1].offset + end[-1].bytes == offset)
            offset = a->gaps[--a->gap_count].offset;
        a->map.arena_bytes = offset + bytes;
        return offset;
    }
    size_t offset = best->offset;
    *best = (gap){offset + bytes, best->bytes - bytes};
    if (!best->bytes)
        remove_gap(a, (size_t)(best - a->gaps));
    return offset;
}

static void join_with_next(allocator *a, size_t index) {
    gap *g = &a->gaps[index];
    if (!a->by_size && index + 1 < a->gap_count && g->offset + g->bytes == g[1].offset) {
        g->bytes += g[1].bytes;
        remove_gap(a, index + 1);
    }
}

static void give_back(allocator *a, gap freed) {
    size_t index = a->gap_count++;
    for (; index > 0 && a->gaps[index - 1].offset > freed.offset; index--)
        a->gaps[index] = a->gaps[index - 1];
    a->gaps[index] = freed;
    join_with_next(a, index);
    if (index > 0)
        join_with_next(a, index - 1);
}

static value *owner_of(const allocator *a, value *v) {
    return a->owners[v->id] ? a->owners[v->id] : v;
}

static void hold(allocator *a, const value *v) {
    a->map.locations[v->id] = (location){.kind = IN_ARENA, .offset = take(a, footprint(v))};
    a->held[v->id] = true;
}

static void release_if_done(allocator *a, value *v, size_t position) {
    const value *owner = v ? owner_of(a, v) : NULL;
    if (owner && a->held[owner->id] && a->last_read[owner->id] <= position) {
        give_back(a, (gap){a->map.locations[owner->id].offset, footprint(owner)});
        a->held[owner->id] = false;
    }
}

/* The input whose memory an output can have: this is its last reader, and reads it in no other way.
 */
static const value *overwritable_input(const allocator *a, const instruction *self, int output,
                                       size_t position) {
    for (int i = 0; i < MIN(self->input_count, PADDED_OPERANDS); i++) {
        if (!instruction_may_overwrite(self, output, i))
            continue;
        const value *owner = owner_of(a, self->inputs[i]);
        bool free_to_take = a->held[owner->id] && a->last_read[owner->id] == position;
        for (int k = 0; k < self->input_count; k++)
            free_to_take &= k == i || !self->inputs[k] || owner_of(a, self->inputs[k]) != owner;
        if (free_to_take)
            return owner;
    }
    return NULL;
}

static void locate_outside(allocator *a, const value *v) {
    if (v && v->data)
        a->map.locations[v->id] = (location){.kind = IN_CONSTANT, .constant = v->data};
    else if (v && v->parameter)
        a->map.locations[v->id] = (location){.kind = IN_PARAMETER, .parameter = v->parameter};
}

static void allocate_outputs(allocator *a, const instruction *self, size_t position) {
    location *locations = a->map.locations;
    for (int i = 0; i < self->input_count; i++)
        locate_outside(a, self->inputs[i]);
    if (self->primitive->flags & PRIMITIVE_VIEW) {
        locations[self->outputs[0]->id] = locations[self->inputs[0]->id];
        return;
    }
    for (int i = self->output_count; i-- > 0;) { /* Output 0 has more inputs to choose from. */
        const value *output = self->outputs[i];
        if (locations[output->id].kind == IN_GRADIENT)
            continue;
        const value *reused = overwritable_input(a, self, i, position);
        if (reused) {
            locations[output->id] = locations[reused->id];
            a->held[reused->id] = false;
            a->held[output->id] = true;
        } else {
            hold(a, output);
        }
    }
}

static void find_lifetimes(allocator *a, const program *p, const compilation *c) {
    size_t position = 0;
    FOR_EACH_INSTRUCTION (self, p) {
        position++;
        if (self->primitive->flags & PRIMITIVE_VIEW)
            a->owners[self->outputs[0]->id] = owner_of(a, self->inputs[0]);
        for (int i = 0; i < self->input_count; i++)
            if (self->inputs[i])
                a->last_read[owner_of(a, self->inputs[i])->id] = position;
    }
    for (size_t i = 0; i < c->spec->tap_count; i++) {
        a->last_read[owner_of(a, c->taps[i].value)->id] = FOREVER;
        locate_outside(a, c->taps[i].value);
    }
    for (size_t i = 0; i < c->parameter_count; i++)
        if (c->parameters[i].gradient)
            a->map.locations[owner_of(a, c->parameters[i].gradient)->id] =
                (location){.kind = IN_GRADIENT, .parameter = c->parameters[i].parameter};
}

static memory_map lay_out_arena(builder *b, const compilation *c, size_t scratch_bytes,
                                bool by_size) {
    size_t size = b->program->value_count;
    allocator a = {.map = {build_alloc(b, size, sizeof(location)),
                           round_up(scratch_bytes, CACHE_LINE), scratch_bytes},
                   .owners = build_alloc(b, size, sizeof *a.owners),
                   .last_read = build_alloc(b, size, sizeof *a.last_read),
                   .held = build_alloc(b, size, sizeof *a.held),
                   .gaps = build_alloc(b, size + 1, sizeof *a.gaps),
                   .by_size = by_size};
    find_lifetimes(&a, b->program, c);
    for (size_t i = 0; i < c->input_count; i++)
        if (c->inputs[i].value)
            hold(&a, c->inputs[i].value);
    for (size_t i = 0; i < c->spec->tap_count; i++)
        if (c->taps[i].gradient)
            hold(&a, c->taps[i].gradient);

    size_t position = 0;
    FOR_EACH_INSTRUCTION (self, b->program) {
        allocate_outputs(&a, self, ++position);
        for (int i = 0; i < self->input_count; i++)
            release_if_done(&a, self->inputs[i], position);
        for (int i = 0; i < self->output_count; i++)
            release_if_done(&a, self->outputs[i], position);
    }
    return a.map;
}

memory_map allocate_values(builder *b, const compilation *c, size_t scratch_bytes, int threads) {
    if (!c->spec->training && threads > 1) {
        memory_map map = lay_out_arena(b, c, scratch_bytes, true);
        if (map.arena_bytes <= MOST_BYTES_BY_SIZE)
            return map;
    }
    return lay_out_arena(b, c, scratch_bytes, false);
}
