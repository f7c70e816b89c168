#include "cpu/recurrent/recurrent.h"

#include "base/parallel.h"
#include "cpu/recurrent/routines.h"
#include "ops/recurrent/sweep.h"

enum {
    MOST_SWEEP_ROWS = 48, /* Their states and sums stay in the cache beside R. */
    /* Less work than this, in multiply-adds, does not pay for a thread: in a whole call, and in a
     * product that threads must meet after. */
    LEAST_THREAD_WORK = 1 << 18,
    LEAST_STEP_WORK = 1 << 16
};

typedef struct recurrent_state {
    const recurrence_params *params;
    bool backward;
    /* For each product of a step: its matrix, and where that starts in a direction's panels. */
    weight_view views[2];
    int64_t starts[2], direction_floats;
    const float *packed; /* NULL if R changes. It is then packed at the start of the scratch. */
    size_t shared_bytes;
    /* Threads take whole sweeps, of which each direction has `blocks`. Where there are too few,
     * they share the columns of each product. One of the two counts of parts is 1. */
    int64_t blocks;
    int sweep_parts, column_parts;
    pack_function *pack;
    panel_multiplier *multiply;
    gate_activation *activate;
} recurrent_state;

static void pack_all(const recurrent_state *self, float *panels, const float *weights) {
    const recurrence_params *p = self->params;
    for (int d = 0; d < p->directions; d++, panels += self->direction_floats)
        for (int i = 0; i < step_products(p->cell); i++)
            self->pack(panels + self->starts[i], &self->views[i], 0, panel_count(&self->views[i]),
                       weights + step_matrix_of(p, d, (step_product)i, self->backward).start, NULL);
}

typedef struct tuned_sweep {
    sweep common; /* First, so that the two share an address. */
    const float *panels;
    bool descends[2];
    panel_product product; /* The one that is under way. */
} tuned_sweep;

static void multiply_columns(void *payload, int part) {
    const tuned_sweep *s = payload;
    const recurrent_state *self = s->common.call->state;
    int64_t grains = divide_up(s->product.columns, COLUMN_GRAIN), parts = self->column_parts;
    self->multiply(&s->product, grains * part / parts * COLUMN_GRAIN,
                   MIN(grains * (part + 1) / parts * COLUMN_GRAIN, s->product.columns));
}

/* Each step reads the panels in the opposite order to the one before. It thus starts with those
 * that are still in the cache, even if the whole matrix does not fit. */
static void multiply_step(sweep *common, step_product which, const float *left, float *out) {
    tuned_sweep *s = (tuned_sweep *)common;
    const recurrent_state *self = common->call->state;
    const weight_view *v = &self->views[which];
    s->descends[which] = !s->descends[which];
    s->product = (panel_product){out,
                                 left,
                                 s->panels + self->starts[which],
                                 common->rows,
                                 v->depth,
                                 v->lanes,
                                 s->descends[which]};
    if (self->column_parts > 1)
        parallel_for(self->column_parts, multiply_columns, s);
    else
        self->multiply(&s->product, 0, v->lanes);
}

static void run_sweeps(void *payload, int part) {
    const kernel_call *call = payload;
    const recurrent_state *self = call->state;
    const int64_t samples = call->in[RECURRENCE_X].shape.dims[1], blocks = self->blocks;
    const int64_t sweeps = self->params->directions * blocks, parts = self->sweep_parts;
    const float *panels = self->packed ? self->packed : call->scratch;
    for (int64_t i = sweeps * part / parts; i < sweeps * (part + 1) / parts; i++) {
        int64_t direction = i / blocks, first = samples * (i % blocks) / blocks;
        tuned_sweep s = {{call, self->backward, (int)direction, first,
                          samples * (i % blocks + 1) / blocks - first,
                          worker_scratch(call, self->shared_bytes, part, self->sweep_parts),
                          multiply_step, self->activate},
                         panels + direction * self->direction_floats};
        sweep_run(&s.common);
    }
}

static tn_status run(const kernel_call *call) {
    const recurrent_state *self = call->state;
    TRY(sweep_check_lengths(call));
    if (!self->packed)
        pack_all(self, call->scratch, call->in[RECURRENCE_R].data);
    if (self->sweep_parts > 1)
        parallel_for(self->sweep_parts, run_sweeps, (void *)call);
    else
        run_sweeps((void *)call, 0);
    return TN_OK;
}

static void lay_out_panels(recurrent_state *self, int panel_lanes) {
    for (int i = 0; i < step_products(self->params->cell); i++) {
        step_matrix m = step_matrix_of(self->params, 0, (step_product)i, self->backward);
        self->views[i] = (weight_view){.groups = 1,
                                       .lanes = m.columns,
                                       .depth = m.depth,
                                       .taps = 1,
                                       .lane_stride = m.column_stride,
                                       .depth_stride = m.depth_stride,
                                       .tap_stride = 1,
                                       .panel_lanes = panel_lanes};
        self->starts[i] = self->direction_floats;
        self->direction_floats += panel_count(&self->views[i]) * panel_floats(&self->views[i]);
    }
}

static size_t packed_bytes(const recurrent_state *self) {
    return (size_t)(self->params->directions * self->direction_floats) * sizeof(float);
}

typedef struct packing {
    const recurrent_state *state;
    const float *weights;
} packing;

static tn_status pack_constants(prepared *out, void *payload) {
    const packing *job = payload;
    TRY(prepared_allocate(out, packed_bytes(job->state)));
    pack_all(job->state, out->data, job->weights);
    return TN_OK;
}

static tn_status prepare_weights(recurrent_state *self, const instruction *what) {
    value *r = what->inputs[RECURRENCE_R];
    const recurrence_params *p = self->params;
    if (!r->data) {
        self->shared_bytes = packed_bytes(self);
        return TN_OK;
    }
    weight_key key = {0};
    KEY_ADD(&key, (uintptr_t)what->primitive, p->cell, p->directions, p->units,
            self->views[0].panel_lanes, value_identity(r));
    return weights_get((const void **)&self->packed, what->program->weights, &key, pack_constants,
                       &(packing){self, r->data});
}

static void share_work(recurrent_state *self, const instruction *what, int64_t threads) {
    const int64_t samples = what->inputs[RECURRENCE_X]->shape.dims[1];
    const int64_t directions = self->params->directions;
    const weight_view *v = &self->views[0];
    threads = MIN(threads, (int64_t)(what->primitive->multiply_adds(what) / LEAST_THREAD_WORK) + 1);
    int64_t by_sweeps = MIN(threads, directions * samples);
    int64_t by_columns =
        MIN(MIN(threads, divide_up(v->lanes, COLUMN_GRAIN)), v->depth * v->lanes / LEAST_STEP_WORK);
    self->sweep_parts = by_columns > by_sweeps ? 1 : (int)by_sweeps;
    self->column_parts = by_columns > by_sweeps ? (int)by_columns : 1;
    int64_t each = divide_up(self->sweep_parts, directions);
    self->blocks = MIN(divide_up(samples, each * MOST_SWEEP_ROWS) * each, samples);
}

static const char *name_of(cpu_isa isa) {
    return isa >= ISA_AVX512 ? "recurrence_avx512"
           : isa >= ISA_AVX2 ? "recurrence_avx2"
                             : "recurrence_portable";
}

tn_status recurrent_prepare(kernel *out, const instruction *what, cpu_isa isa, int threads) {
    bool backward = what->primitive == &prim_recurrence_grad;
    if ((!backward && what->primitive != &prim_recurrence) || !value_count(what->outputs[0]))
        return TN_OK;
    recurrent_state state = {what->params, backward, .pack = ISA_SELECT(isa, panels_pack),
                             .multiply = ISA_SELECT_WIDE(isa, recurrent_multiply),
                             .activate = ISA_SELECT_WIDE(isa, recurrent_activate)};
    lay_out_panels(&state, isa >= ISA_AVX512 ? WIDE_PANEL_LANES : NARROW_PANEL_LANES);
    share_work(&state, what, threads);
    TRY(prepare_weights(&state, what));
    recurrent_state *self = mem_alloc(1, sizeof *self);
    if (!self)
        return TN_ERROR_MEMORY;
    *self = state;
    int64_t rows = divide_up(what->inputs[RECURRENCE_X]->shape.dims[1], state.blocks);
    size_t own_bytes = round_up(sweep_room(state.params, rows) * sizeof(float), CACHE_LINE);
    *out = (kernel){.name = name_of(isa),
                    .run = run,
                    .state = self,
                    .destroy = mem_free,
                    .state_bytes = sizeof *self,
                    .scratch_bytes = state.shared_bytes + (size_t)state.sweep_parts * own_bytes};
    return TN_OK;
}
