/* A program for given input shapes, with a kernel for each instruction and a place for each tensor.
 * It never changes, so threads share it. It keeps only what running needs, since a model with
 * inputs of many lengths has many.
 *
 * Where the data decides shapes, a run is a chain of them: a probe for each such decision
 * (segments.h), and a last one for the taps. A probe's answer picks the next among its children. */
#ifndef PLAN_SCHEDULE_H
#define PLAN_SCHEDULE_H

#include "backend/timesheet.h"
#include "plan/allocate.h"
#include "plan/segments.h"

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
    const char *name; /* NULL for a carried tensor. */
    operand operand;  /* Not in the arena, if it is only to be checked. */
    size_t carried_at;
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
    size_t own_bytes;              /* Of its memory and its kernels' state. */
    name_map missing_gradients;    /* From a parameter's name to the reason, or "" if it has one. */
    const carried_tensor *carried; /* For each tap of a probe; NULL in any other schedule. */
    size_t carried_bytes;          /* With those of the probes before it. */

    /* The cache's, under its lock. */
    struct schedule *parent; /* The probe before it, which outlives it. */
    const void *answer;      /* What that must have given. */
    struct schedule *older;  /* Among its parent's children. */
    struct schedule *newest_child;
    size_t users;
} schedule;

/* These three need the back end's `compiling` lock. The spec must outlive the schedule. */
tn_status schedule_new(schedule **out, backend *device, const plan_spec *spec);
/* Optimizes a lowered program, whose lasting memory and weights are the new schedule's. */
void schedule_fill(builder *b, schedule *s, backend *device, compilation *c);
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
    char *carried; /* The tensors that go from segment to segment. */
    size_t carried_capacity;
    tn_tensor *arguments; /* Room for a step's inputs. */
    size_t argument_capacity;
    uint64_t random_key;
    plan *next_idle;
    tn_tensor taps[];
};

static inline bool takes_decisions(const backend *device, const plan_spec *spec) {
    return device->decider && !spec->without_data;
}

/* Runs the plan's schedule, which is a probe, and keeps what it carries. */
tn_status plan_run_probe(plan *p, const tn_batch *inputs);
/* Puts a new schedule in the cache as the one after the plan's, if it has any, and moves the plan
 * on to it. On failure the schedule is still the caller's. */
tn_status plan_adopt(plan *p, schedule *s);
/* Makes the rest of the chain. The plan has no schedule, or a probe that it has run. This needs
 * the `compiling` lock, and lets go of it while probes run. */
tn_status plan_complete(plan *p, const plan_spec *spec, uint64_t graph_identity,
                        const tn_batch *inputs);

#endif
