/* The kernels as the back end sees them: their state, their weights and their threads. */
#include "cpu/sparse/sparse.h"

#include <string.h>

#include "base/checked.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "cpu/sparse/sweep.h"
#include "ops/layers/conv_sums.h"

typedef struct sparse_conv {
    sparse_layout layout;
    const sparse_index *index;
    sparse_views views;
    region memory; /* Of the views. */
    const packing_routines *packing;
    size_t survivors;
    clamp clamp;
    /* The scratch holds arrays with a float for each entry: the gradients of each share of tiles,
     * and the weights. Any totals or queues follow, and then the workers' parts. */
    size_t gradient_arrays, value_arrays, value_bytes, totals_bytes, worker_bytes;
} sparse_conv;

typedef struct span {
    size_t begin, end;
} span;

static int worker_count(const sparse_conv *s) {
    return s->layout.tile_shares * s->layout.panel_shares;
}

static span own_span(const sparse_conv *s, int worker, size_t count) {
    size_t workers = (size_t)worker_count(s);
    return (span){count * (size_t)worker / workers, count * (size_t)(worker + 1) / workers};
}

static float *value_array(const sparse_conv *s, const kernel_call *call, size_t which) {
    return (float *)((char *)call->scratch + which * s->value_bytes);
}

static size_t shared_bytes(const sparse_conv *s) {
    return s->value_arrays * s->value_bytes + s->totals_bytes + queues_bytes(&s->layout);
}

static totals totals_of(const sparse_conv *s, const kernel_call *call, int tile_share) {
    if (!s->totals_bytes)
        return (totals){0};
    void *first = value_array(s, call, s->value_arrays);
    int64_t channels = s->views.target.channels;
    return (totals){(double *)first + 2 * channels * tile_share, channels};
}

static void gather_values(float *values, const sparse_links *links, const float *weights,
                          const float *scale, span entries) {
    const uint32_t *survivors = links->survivor_of_entry, *outputs = links->output_of_entry;
    if (outputs && scale)
        for (size_t i = entries.begin; i < entries.end; i++)
            values[i] = weights[survivors[i]] * scale[outputs[i]];
    else
#pragma GCC unroll 4
        for (size_t i = entries.begin; i < entries.end; i++)
            values[i] = weights[survivors[i]];
}

static void gather_share(void *payload, int worker) {
    const kernel_call *call = payload;
    const sparse_conv *s = call->state;
    gather_values(value_array(s, call, s->gradient_arrays), &s->index->links, call->in[CONV_W].data,
                  call->in[CONV_SCALE].data, own_span(s, worker, s->index->entries));
}

static void add_up_gradients(void *payload, int worker) {
    const kernel_call *call = payload;
    const sparse_conv *s = call->state;
    span survivors = own_span(s, worker, s->survivors);
    const uint32_t *entries = s->index->links.entry_of_survivor;
    float *dw = call->out[s->layout.pass == PASS_GRADS].data;
    const float *sums = value_array(s, call, 0);
#pragma GCC unroll 4
    for (size_t i = survivors.begin; i < survivors.end; i++)
        dw[i] = sums[entries[i]];
    for (size_t share = 1; share < s->gradient_arrays; share++) {
        sums = value_array(s, call, share);
#pragma GCC unroll 4
        for (size_t i = survivors.begin; i < survivors.end; i++)
            dw[i] += sums[entries[i]];
    }
}

typedef struct sweep_call {
    const kernel_call *call;
    sweep job;
} sweep_call;

static void run_worker(void *payload, int worker) {
    const kernel_call *call = ((const sweep_call *)payload)->call;
    const sparse_conv *s = call->state;
    sweep job = ((const sweep_call *)payload)->job;
    int tile_share = worker / s->layout.panel_shares;
    float *gradients = s->gradient_arrays ? value_array(s, call, (size_t)tile_share) : NULL;
    job.totals = totals_of(s, call, tile_share);
    sparse_sweep(&job, tile_share, worker % s->layout.panel_shares, gradients,
                 worker_scratch(call, shared_bytes(s), worker, worker_count(s)));
}

static tn_status run(const kernel_call *call) {
    const sparse_conv *s = call->state;
    const tn_tensor *in = call->in;
    sparse_pass pass = s->layout.pass;
    sweep job = {&s->layout, s->index, &s->views, s->packing, in[CONV_X].data};
    if (!s->gradient_arrays && !s->totals_bytes) /* Nothing is summed over tiles. */
        job.queues = queues_fill(value_array(s, call, s->value_arrays), &s->layout);
    if (multiplies(pass)) {
        if (!s->index->weights)
            parallel_for(worker_count(s), gather_share, (void *)call);
        job.weights =
            s->index->weights ? s->index->weights : value_array(s, call, s->gradient_arrays);
        job.result = call->out[0].data;
        job.finish = (epilogue){in[CONV_BIAS].data, in[CONV_RESIDUAL].data, s->clamp};
    }
    if (correlates(pass))
        job.factor = in[pass == PASS_GRADS ? CONV_GRADS_X : 1].data;
    if (pass == PASS_GRADS) {
        job.finish.gate = clamp_is_set(s->clamp) ? job.factor : NULL;
        job.normed = in[CONV_GRADS_NORMED].data;
        job.mean = in[CONV_GRADS_MEAN].data;
    }
    parallel_for(worker_count(s), run_worker, &(sweep_call){call, job});
    if (correlates(pass))
        parallel_for(worker_count(s), add_up_gradients, (void *)call);
    return TN_OK;
}

static tn_status run_with_totals(const kernel_call *call) {
    const sparse_conv *s = call->state;
    const tn_tensor *out = call->out;
    totals first = totals_of(s, call, 0);
    memset(value_array(s, call, s->value_arrays), 0, s->totals_bytes);
    TRY(run(call));
    if (s->layout.pass == PASS_GRADS)
        totals_give_sums(first, s->layout.tile_shares, out[CONV_GRADS_SUMS].data);
    else
        totals_give_statistics(first, s->layout.tile_shares,
                               shape_product(&out[0].shape, 0, out[0].shape.rank - 1), out[1].data,
                               out[2].data);
    return TN_OK;
}

static void destroy(void *state) {
    sparse_conv *s = state;
    region_release(&s->memory);
    mem_free(s);
}

typedef struct indexing {
    const instruction *what;
    const sparse_layout *layout;
    bool constant, scaled;
} indexing;

/* Builds the index, with the links that the pass needs in `memory`. */
static tn_status link_survivors(sparse_index *index, const indexing *job, region *memory) {
    const conv_params *conv = job->what->params;
    size_t survivors = conv->pattern.count;
    uint32_t *links = region_alloc(memory, survivors, (1 + job->scaled) * sizeof *links);
    if (!links)
        return TN_ERROR_MEMORY;
    index->links = correlates(job->layout->pass)
                       ? (sparse_links){.entry_of_survivor = links}
                       : (sparse_links){.survivor_of_entry = links,
                                        .output_of_entry = job->scaled ? links + survivors : NULL};
    TRY(sparse_index_build(index, &index->links, conv, job->layout));
    if (index->survivors)
        index->links.survivor_of_entry = index->survivors;
    return TN_OK;
}

static tn_status pack_constants(sparse_index *index, const indexing *job, region *temporary) {
    TRY(link_survivors(index, job, temporary));
    index->weights = region_alloc(&index->memory, index->entries, sizeof(float));
    if (!index->weights)
        return TN_ERROR_MEMORY;
    value *const *in = job->what->inputs;
    gather_values(index->weights, &index->links, in[CONV_W]->data,
                  job->scaled ? in[CONV_SCALE]->data : NULL, (span){0, index->entries});
    index->links = (sparse_links){0};
    return TN_OK;
}

static tn_status make_index(prepared *out, void *payload) {
    const indexing *job = payload;
    TRY(sparse_index_new(out));
    sparse_index *index = out->data;
    region temporary = {0};
    tn_status status = job->constant ? pack_constants(index, job, &temporary)
                                     : link_survivors(index, job, &index->memory);
    region_release(&temporary);
    out->bytes += index->memory.bytes;
    return status;
}

static tn_status fill_state(sparse_conv *s, const instruction *what, bool constant) {
    bool gradient = correlates(s->layout.pass), scaled = !gradient && what->inputs[CONV_SCALE];
    weight_key key = {1, {scaled}};
    conv_add_weights_to_key(&key, what, constant);
    sparse_layout_add_to_key(&key, &s->layout);
    TRY(weights_get((const void **)&s->index, what->program->weights, &key, make_index,
                    &(indexing){what, &s->layout, constant, scaled}));
    s->worker_bytes = sparse_sweep_scratch_bytes(&s->layout);
    s->gradient_arrays = gradient ? (size_t)s->layout.tile_shares : 0;
    s->value_arrays = s->gradient_arrays + (multiplies(s->layout.pass) && !constant);
    s->value_bytes = round_up(s->index->entries * sizeof(float), CACHE_LINE);
    return sparse_views_build(&s->views, &s->memory, &s->layout);
}

typedef struct variant {
    const primitive *primitive;
    sparse_pass pass;
    bool has_clamp, has_totals;
} variant;

static const variant *find_variant(const primitive *what) {
    static const variant variants[] = {
        {&prim_conv, PASS_FORWARD, .has_clamp = true},
        {&prim_conv_statistics, PASS_FORWARD, .has_clamp = true, .has_totals = true},
        {&prim_conv_grad_input, PASS_GRAD_INPUT},
        {&prim_conv_grad_weights, PASS_GRAD_WEIGHTS},
        {&prim_conv_grads, PASS_GRADS},
        {&prim_conv_grads_sums, PASS_GRADS, .has_clamp = true, .has_totals = true}};
    for (size_t i = 0; i < COUNT_OF(variants); i++)
        if (variants[i].primitive == what)
            return &variants[i];
    return NULL;
}

tn_status sparse_prepare(kernel *out, const instruction *what, cpu_isa isa, int threads) {
    const tile_routines *tiles = ISA_SELECT_WIDE(isa, sparse_tiles);
    const variant *kind = find_variant(what->primitive);
    bool constant = kind && !correlates(kind->pass) && conv_has_constant_weights(what);
    sparse_layout layout;
    if (!kind || !sparse_layout_choose(&layout, what->params, kind->pass, tiles, threads, constant))
        return TN_OK;
    sparse_conv *s = mem_alloc(1, sizeof *s);
    if (!s)
        return TN_ERROR_MEMORY;
    const conv_params *conv = what->params;
    *s = (sparse_conv){.layout = layout,
                       .packing = ISA_SELECT_WIDE(isa, sparse_packing),
                       .survivors = conv->pattern.count,
                       .clamp = kind->has_clamp ? conv->clamp : NO_CLAMP};
    tn_status status = fill_state(s, what, constant);
    if (status != TN_OK) {
        destroy(s);
        return status;
    }
    size_t sums = 2 * (size_t)s->views.target.channels * (size_t)layout.tile_shares;
    s->totals_bytes = kind->has_totals ? round_up(sums * sizeof(double), CACHE_LINE) : 0;
    *out = (kernel){.name = tiles->names[kind->pass],
                    .run = kind->has_totals ? run_with_totals : run,
                    .state = s,
                    .destroy = destroy,
                    .state_bytes = sizeof *s + s->memory.bytes,
                    .scratch_bytes = shared_bytes(s) + (size_t)worker_count(s) * s->worker_bytes};
    return TN_OK;
}
