/* Static memory planning: decides where every value lives, by best fit in one arena. */
#ifndef PLAN_ALLOCATE_H
#define PLAN_ALLOCATE_H

#include "plan/compilation.h"

typedef struct location {
    enum {
        IN_ARENA,
        IN_CONSTANT,
        IN_PARAMETER,
        IN_GRADIENT
    } kind;
    union {
        size_t offset;
        const void *constant;
        parameter *parameter; /* Its arrays are looked up when they are needed. */
    };
} location;

typedef struct memory_map {
    location *locations; /* By value id. */
    size_t arena_bytes, scratch_bytes;
} memory_map;

/* The arena starts with `scratch_bytes` that no value takes. */
memory_map allocate_values(builder *b, const compilation *c, size_t scratch_bytes, int threads);

#endif
