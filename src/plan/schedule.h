/* A program for given input shapes, with a kernel for each instruction and a place for each tensor.
 * It never changes, so threads share it. It keeps only what running needs, since a model with
 * inputs of many lengths has many. */
#ifndef PLAN_SCHEDULE_H
#define PLAN_SCHEDULE_H

#include "backend/timesheet.h"
#include "plan/allocate.h"

/* One that is left out is a constant with no data. */
typedef struct operand {
    const tn_tensor *form; /* Its type and shape, which many share. */
    location location;
} operand;

typedef struct step {
    kernel kernel;
    const void *params;
    const operand *in, *out;
    int input_count, output_count;
    stage stage;
    timesheet_entry description;
} step;

typedef struct scheduled_input {
    const char *name;
    operand operand;
} scheduled_input;

typedef struct scheduled_tap {
    operand operand;
    location gradient;
} scheduled_tap;

/* A parameter's state when the schedule was made. */
typedef struct assumption {
    const parameter *parameter;
    uint64_t version, mask_version;
    bool is_constant, trains;
} assumption;

typedef struct schedule {
    const plan_spec *spec;
    region memory;
    held_weights weights;
    step *steps; /* In the order of their stages. */
    scheduled_input *inputs;
    scheduled_tap *taps;
    assumption *assumptions;
    size_t step_count, input_count, assumption_count;
    uint64_t quantizer_version;
    int most_inputs; /* Of a step, and at least PADDED_OPERANDS. */
    size_t arena_bytes, scratch_bytes;
    size_t own_bytes;           /* Of its memory and its kernels' state. */
    name_map missing_gradients; /* From a parameter's name to the reason, or "" if it has one. */

    /* The cache's, under its lock. */
    struct schedule *older;
    size_t users;
} schedule;

/* These two need the back end's `compiling` lock. The spec must outlive the schedule. */
tn_status schedule_new(schedule **out, backend *device, const plan_spec *spec,
                       uint64_t graph_identity, const tn_batch *inputs);
void schedule_free(schedule *s);

bool schedule_fits(const schedule *s, const tn_batch *inputs);
/* See plan_is_current(). */
bool schedule_is_current(const schedule *s);

/* The run state: all that a call writes. It serves any of its cache's schedules in turn. */
struct plan {
    plan_cache *cache;
    backend *backend;
    schedule *schedule;
    char *arena; /* It only grows. */
    size_t arena_bytes;
    tn_tensor *arguments; /* Room for a step's inputs. */
    size_t argument_capacity;
    uint64_t random_key;
    plan *next_idle;
    tn_tensor taps[];
};

#endif
