/* An integer layer on the sparse kernels' sweep, with a word of four weights for a survivor. */
#include <string.h>

#include "base/memory.h"
#include "base/parallel.h"
#include "cpu/integer/word_conv.h"
#include "cpu/sparse/sweep.h"

enum {
    /* Of the words that one position can need: see take_word(). */
    MOST_REPEATS = 4
};

/* A tensor as rows, each with the channels of one group. Where those are not whole words, the sweep
 * works on a padded copy in the scratch. */
typedef struct padded_copy {
    size_t rows, row_bytes;
    size_t bytes; /* 0 if there is no need for one. */
} padded_copy;

typedef struct word_conv {
    sparse_layout layout;
    const sparse_index *index;
    sparse_views views;
    region memory; /* Of the views. */
    const packing_routines *packing;
    convert_routine *convert;
    const channel_terms *terms;
    _Alignas(float) uint8_t padding[STRETCH * WORD_BYTES];
    padded_copy x, y; /* The residual goes through y's. */
    size_t worker_bytes;
} word_conv;

static padded_copy plan_copy(const value *v, int64_t groups) {
    size_t row_bytes = (size_t)(shape_last(&v->shape) / groups), rows = value_count(v) / row_bytes;
    bool needed = v->dtype == TN_UINT8 && row_bytes % WORD_BYTES;
    return (padded_copy){rows, row_bytes,
                         needed ? round_up(rows * round_up(row_bytes, WORD_BYTES), CACHE_LINE) : 0};
}

/* What pads a row only meets weights of zero, so it may be the start of the next. */
static const void *pad_rows(const padded_copy *c, uint8_t *to, const uint8_t *from) {
    if (!c->bytes || !from)
        return from;
    size_t padded = round_up(c->row_bytes, WORD_BYTES), total = c->rows * c->row_bytes;
    uint8_t *row = to;
    size_t at = 0;
    for (; at + padded <= total; at += c->row_bytes, row += padded)
        for (size_t i = 0; i < padded; i += WORD_BYTES)
            memcpy(row + i, from + at + i, WORD_BYTES);
    for (; at < total; at += c->row_bytes, row += padded)
        memcpy(memset(row, 0, padded), from + at, c->row_bytes);
    return to;
}

static void unpad_rows(const padded_copy *c, uint8_t *to, const uint8_t *from) {
    size_t padded = round_up(c->row_bytes, WORD_BYTES);
    for (size_t row = 0; c->bytes && row < c->rows; row++)
        memcpy(to + row * c->row_bytes, from + row * padded, c->row_bytes);
}

static size_t shared_bytes(const word_conv *s) {
    return s->x.bytes + s->y.bytes + queues_bytes(&s->layout);
}

typedef struct sweep_call {
    const kernel_call *call;
    const sweep *job;
} sweep_call;

static void run_worker(void *payload, int worker) {
    const sweep_call *c = payload;
    const sparse_layout *l = c->job->layout;
    sparse_sweep(c->job, worker / l->panel_shares, worker % l->panel_shares, NULL,
                 worker_scratch(c->call, shared_bytes(c->call->state), worker,
                                l->tile_shares * l->panel_shares));
}

static tn_status run(const kernel_call *call) {
    const word_conv *s = call->state;
    const sparse_layout *l = &s->layout;
    uint8_t *padded_x = call->scratch, *padded_y = padded_x + s->x.bytes;
    const sweep job = {
        .layout = l,
        .index = s->index,
        .views = &s->views,
        .packing = s->packing,
        .source = pad_rows(&s->x, padded_x, call->in[CONV_X].data),
        .padding = (const float *)s->padding,
        .weights = s->index->weights,
        .result = s->y.bytes ? (void *)padded_y : call->out[0].data,
        .finish = {.residual = pad_rows(&s->y, padded_y, call->in[CONV_RESIDUAL].data)},
        .convert = s->convert,
        .payload = &(word_epilogue){call->params, s->terms},
        .queues = queues_fill(padded_y + s->y.bytes, l)};
    parallel_for(l->tile_shares * l->panel_shares, run_worker, &(sweep_call){call, &job});
    unpad_rows(&s->y, call->out[0].data, padded_y);
    return TN_OK;
}

static void destroy(void *state) {
    word_conv *s = state;
    region_release(&s->memory);
    mem_free(s);
}

/* Only the number of entries matters to a layout, not their positions. */
static bool choose_layout(sparse_layout *out, const integer_conv_params *p, size_t entries,
                          cpu_isa isa, int threads) {
    static const uint32_t unread = 0;
    conv_params words = word_shape(p);
    words.pattern = (pattern){&unread, entries};
    return sparse_layout_choose(out, &words, p->requantizes ? PASS_FORWARD_TO_WORDS : PASS_FORWARD,
                                &ISA_SELECT_DOT(isa, word_tiles)->tiles, threads, true);
}

bool word_conv_takes(const integer_conv_params *p, cpu_isa isa) {
    if (p->conv.groups > 1 && p->conv.in_channels / p->conv.groups < WORD_BYTES)
        return false;
    conv_params words = word_shape(p);
    sparse_layout layout;
    return choose_layout(&layout, p, MOST_REPEATS * (size_t)conv_weight_count(&words), isa, 1);
}

static tn_status couple_words(sparse_index *index, const sparse_layout *l, int pair_limit) {
    size_t rows = index->blocks[(size_t)l->groups * l->strips * panel_blocks(l)].first_row;
    index->coupled = region_alloc(&index->memory, rows, sizeof *index->coupled);
    if (!index->coupled)
        return TN_ERROR_MEMORY;
    for (size_t row = 0, entry = 0; row < rows; entry += index->rows[row++].count)
        index->coupled[row] =
            (uint16_t)words_couple((uint32_t *)index->weights + entry, index->offsets + entry,
                                   index->rows[row].count, pair_limit);
    return TN_OK;
}

typedef struct indexing {
    word_filters *filters;
    size_t entries;
    const sparse_layout *layout;
} indexing;

static tn_status index_words(prepared *out, void *payload) {
    const indexing *job = payload;
    word_filters *f = job->filters;
    TRY(word_filters_read(f));
    TRY(sparse_index_new(out));
    sparse_index *index = out->data;
    uint32_t *positions = region_alloc(&f->memory, job->entries, 3 * sizeof *positions);
    uint32_t *words = index->weights = region_alloc(&index->memory, job->entries, sizeof *words);
    if (!positions || !words)
        return TN_ERROR_MEMORY;
    uint32_t *listed = positions + job->entries;
    sparse_links links = {.entry_of_survivor = listed + job->entries};
    conv_params layer = f->shape;
    layer.pattern = (pattern){positions, word_filters_list(positions, listed, f)};
    TRY(sparse_index_build(index, &links, &layer, job->layout));
    for (size_t i = 0; i < job->entries; i++)
        words[links.entry_of_survivor[i]] = listed[i];
    if (f->routines->pair_limit < 2 * -INT8_MIN)
        TRY(couple_words(index, job->layout, f->routines->pair_limit));
    out->bytes += index->memory.bytes;
    return TN_OK;
}

static tn_status copy_terms(prepared *out, void *payload) {
    word_filters *f = payload;
    TRY(word_filters_read(f));
    TRY(prepared_allocate(out, (size_t)f->shape.out_channels * sizeof *f->terms));
    memcpy(out->data, f->terms, out->bytes);
    return TN_OK;
}

static tn_status get_weights(word_conv *s, word_filters *filters, size_t entries) {
    held_weights *holder = filters->layer->program->weights;
    weight_key key = word_filters_key(filters);
    TRY(weights_get((const void **)&s->terms, holder, &key, copy_terms, filters));
    sparse_layout_add_to_key(&key, &s->layout);
    TRY(weights_get((const void **)&s->index, holder, &key, index_words,
                    &(indexing){filters, entries, &s->layout}));
    return sparse_views_build(&s->views, &s->memory, &s->layout);
}

tn_status word_conv_prepare(kernel *out, word_filters *filters, const word_census *census,
                            cpu_isa isa, int threads) {
    const instruction *what = filters->layer;
    const integer_conv_params *p = what->params;
    word_conv *s = mem_alloc(1, sizeof *s);
    if (!s)
        return TN_ERROR_MEMORY;
    *s = (word_conv){.packing = ISA_SELECT_WIDE(isa, sparse_packing),
                     .convert = ISA_SELECT_WIDE(isa, word_convert),
                     .x = plan_copy(what->inputs[CONV_X], p->conv.groups),
                     .y = plan_copy(what->outputs[0], p->conv.groups)};
    memset(s->padding, p->x_zero, sizeof s->padding);
    choose_layout(&s->layout, p, census->entries, isa, threads);
    tn_status status = get_weights(s, filters, census->entries);
    if (status != TN_OK) {
        destroy(s);
        return status;
    }
    s->worker_bytes = sparse_sweep_scratch_bytes(&s->layout);
    size_t workers = (size_t)s->layout.tile_shares * (size_t)s->layout.panel_shares;
    bool is_sparse = 2 * census->entries <= (size_t)conv_weight_count(&filters->shape);
    *out = (kernel){.name = filters->routines->tiles.names[is_sparse],
                    .run = run,
                    .state = s,
                    .destroy = destroy,
                    .state_bytes = sizeof *s + s->memory.bytes,
                    .scratch_bytes = shared_bytes(s) + workers * s->worker_bytes};
    return TN_OK;
}
