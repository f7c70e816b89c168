/* Makes the schedules that a call lacks. The graph is lowered once. Each question of the lowering
 * is answered by a probe that the call has already run, or else by a new one, which is scheduled
 * and run on the spot. What remains at the end is the last schedule. */
#include "ir/elements.h"
#include "plan/schedule.h"

enum {
    MOST_QUESTIONS = 4096
};

typedef struct planner {
    element_source source; /* First, so that the two share an address. */
    plan *plan;
    compilation whole;
    segmenter segments;
    const schedule **known; /* The probes that had run before, in order. */
    size_t known_count, questions;
    /* The one being made. It holds what is lowered meanwhile, which its successors may use too. */
    schedule *next;
    tn_status failure; /* Of a probe. A lowering may try another way, but there is none. */
} planner;

static tn_status begin_schedule(planner *job, program *p) {
    TRY(schedule_new(&job->next, job->plan->backend, job->whole.spec));
    p->lasting = &job->next->memory;
    p->weights = &job->next->weights;
    return TN_OK;
}

typedef struct question {
    planner *job;
    const program *whole;
    const value *asked;
} question;

static void make_probe(builder *b, void *payload) {
    const question *q = payload;
    planner *job = q->job;
    schedule *s = job->next;
    compilation probe = {.target = job->whole.target, .given = job->whole.given};
    s->carried = segments_cut_probe(b, &probe, &job->segments, q->whole, q->asked);
    s->carried_bytes = job->segments.carried_bytes;
    schedule_fill(b, s, job->plan->backend, &probe);
}

/* Other threads may make their schedules meanwhile. */
static tn_status run_unlocked(plan *p, const tn_batch *inputs) {
    backend *device = p->backend;
    device->leave(device);
    lock_give(&device->compiling);
    tn_status status = plan_run_probe(p, inputs);
    lock_take(&device->compiling);
    device->enter(device);
    return status;
}

static tn_status add_probe(planner *job, builder *whole, const value *asked) {
    program *from = whole->program;
    program p = {.lasting = from->lasting, .weights = from->weights, .most_work = from->most_work};
    tn_status status = builder_run(&(builder){.program = &p, .origin = whole->origin}, make_probe,
                                   &(question){job, from, asked});
    region_release(&p.memory);
    TRY(status);
    TRY(plan_adopt(job->plan, job->next));
    job->next = NULL;
    TRY(begin_schedule(job, from));
    return run_unlocked(job->plan, job->whole.given);
}

static const void *compute(element_source *self, builder *b, const value *asked) {
    planner *job = (planner *)self;
    SUPPORT(b, job->questions < MOST_QUESTIONS,
            "needs one more shape, count or condition that the data decides; the limit is %d",
            MOST_QUESTIONS);
    size_t index = job->questions++;
    segments_cover(b, &job->segments);
    if (job->failure == TN_OK && index >= job->known_count)
        job->failure = add_probe(job, b, asked);
    if (job->failure != TN_OK) {
        b->origin = NULL; /* The message has its own. */
        build_try(b, job->failure);
    }
    const schedule *probe = index < job->known_count ? job->known[index] : job->plan->schedule;
    segments_pass_probe(&job->segments, b->program, probe->carried, probe->spec->tap_count,
                        probe->carried_bytes);
    return job->plan->carried + probe->carried->offset;
}

static void make_schedules(builder *b, void *payload) {
    planner *job = payload;
    for (const schedule *s = job->plan->schedule; s; s = s->parent)
        job->known_count++;
    job->known = build_alloc(b, job->known_count, sizeof *job->known);
    size_t index = job->known_count;
    for (const schedule *s = job->plan->schedule; s; s = s->parent)
        job->known[--index] = s;

    pass_lower(b, &job->whole);
    build_try(b, job->failure);
    b->program->source = NULL;
    if (job->questions)
        segments_cut_rest(b, &job->segments);
    schedule_fill(b, job->next, job->plan->backend, &job->whole);
}

tn_status plan_complete(plan *p, const plan_spec *spec, uint64_t graph_identity,
                        const tn_batch *inputs) {
    backend *device = p->backend;
    planner job = {{compute}, p, {spec, &device->target, graph_identity, inputs}};
    job.segments.whole = &job.whole;
    program whole = {.source = spec->without_data ? NULL : &job.source};
    TRY(begin_schedule(&job, &whole));
    device->enter(device);
    tn_status status = builder_run(&(builder){.program = &whole}, make_schedules, &job);
    device->leave(device);
    region_release(&whole.memory);
    if (status == TN_OK)
        status = plan_adopt(p, job.next);
    if (status != TN_OK && job.next)
        schedule_free(job.next);
    return status;
}
