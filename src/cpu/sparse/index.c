/* A counting sort of the survivors into cells, a cell being one row of one block. */
#include "cpu/sparse/index.h"

#include <string.h>

#include "base/checked.h"

/* The axes of the weights. */
enum {
    WEIGHT_OUT,
    WEIGHT_IN,
    WEIGHT_TAP, /* DOWN and ACROSS follow from here. */
    WEIGHT_AXES = WEIGHT_TAP + PLANE_AXES,
    /* A block has up to 2,048 vectors, and a row of integer weights may
     * read each of them four times. */
    LONGEST_ROW = 4 * 2048,
    SCAN_STRIDE = 16
};

/* Each field of a survivor's place is the sum of one term for each axis of the weights. */
typedef struct place {
    uint32_t cell, offset, output;
} place;

typedef struct weight_axis {
    int64_t stride;
    uint32_t size;
    place *terms; /* [size] */
} weight_axis;

typedef struct sorter {
    const sparse_layout *layout;
    const pattern *pattern;
    sparse_index *index;
    region memory;
    weight_axis axes[WEIGHT_AXES];
    /* The axis of the greatest stride, and all the others as one. Positions ascend, so a walk along
     * these two needs no division. */
    weight_axis outer, inner;
    uint32_t *run_ends; /* For each inner position: the next that lies in another cell. */
    size_t block_count;
    uint32_t *cells; /* First their counts, then where their next entries go. */
} sorter;

static tn_status add_axis(sorter *s, int which, int64_t size, int64_t stride) {
    weight_axis *axis = &s->axes[which];
    *axis = (weight_axis){stride, (uint32_t)size,
                          region_alloc(&s->memory, (size_t)size, sizeof(place))};
    return axis->terms ? TN_OK : TN_ERROR_MEMORY;
}

static void fill_channel_terms(sorter *s) {
    const sparse_layout *l = s->layout;
    uint32_t rows = (uint32_t)strip_rows(l), strip_cells = rows * (uint32_t)panel_blocks(l);
    uint32_t strip = (uint32_t)l->strip_channels, block = (uint32_t)l->block_channels;
    uint32_t channel_bytes = (uint32_t)(l->pitch * l->lanes) * sizeof(float);
    for (int which = WEIGHT_OUT; which <= WEIGHT_IN; which++) {
        bool is_source = (which == WEIGHT_OUT) == is_transposed(l->pass);
        uint32_t group_size = (uint32_t)(is_source ? l->source_channels : l->target_channels);
        for (uint32_t i = 0; i < s->axes[which].size; i++) {
            uint32_t c = i % group_size;
            place term = is_source ? (place){c / block * rows, c % block * channel_bytes}
                                   : (place){c / strip * strip_cells + c % strip};
            term.cell += i / group_size * (uint32_t)l->strips * strip_cells;
            term.output = which == WEIGHT_OUT ? i : 0;
            s->axes[which].terms[i] = term;
        }
    }
}

static tn_status fill_tap_terms(sorter *s, int which) {
    const sparse_layout *l = s->layout;
    const layout_axis *axis = &l->axes[which];
    tap_place *taps = region_alloc(&s->memory, (size_t)axis->taps, sizeof *taps);
    if (!taps)
        return TN_ERROR_MEMORY;
    for (int32_t piece = 0; piece < axis->pieces; piece++)
        sparse_layout_piece(axis, piece, NULL, taps);
    const layout_axis inner =
        which == DOWN ? l->axes[ACROSS] : (layout_axis){.phases = 1, .pieces = 1, .slots = 1};
    for (int32_t tap = 0; tap < axis->taps; tap++) {
        int32_t block = tap / axis->piece_taps * inner.pieces * l->blocks;
        int32_t row = taps[tap].phase * inner.phases * l->strip_channels;
        s->axes[WEIGHT_TAP + which].terms[tap] =
            (place){.cell = (uint32_t)(block * strip_rows(l) + row),
                    .offset = (uint32_t)(taps[tap].slot * inner.slots * l->lanes) * sizeof(float)};
    }
    return TN_OK;
}

static void sort_axes_by_stride(weight_axis *axes) {
    for (int i = 1; i < WEIGHT_AXES; i++)
        for (int j = i; j > 0 && axes[j].stride < axes[j - 1].stride; j--) {
            weight_axis later = axes[j - 1];
            axes[j - 1] = axes[j];
            axes[j] = later;
        }
}

static place add_places(place a, place b) {
    return (place){a.cell + b.cell, a.offset + b.offset, a.output + b.output};
}

static tn_status merge_axes(sorter *s) {
    int outer = WEIGHT_AXES - 1;
    while (outer > 0 && s->axes[outer].size == 1)
        outer--;
    s->outer = s->axes[outer];
    size_t size = 1;
    for (int i = 0; i < outer; i++)
        size *= s->axes[i].size;
    place *terms = region_alloc(&s->memory, size, sizeof *terms);
    if (!terms)
        return TN_ERROR_MEMORY;
    s->inner = (weight_axis){1, 1, terms};
    for (int i = 0; i < WEIGHT_AXES; i++) {
        if (i == outer)
            continue;
        /* Backwards, as the first slice is both read and written. */
        for (size_t slice = s->axes[i].size; slice-- > 0;)
            for (size_t at = 0; at < s->inner.size; at++)
                terms[slice * s->inner.size + at] = add_places(terms[at], s->axes[i].terms[slice]);
        s->inner.size *= s->axes[i].size;
    }
    return TN_OK;
}

static tn_status find_runs(sorter *s) {
    s->run_ends = region_alloc(&s->memory, s->inner.size, sizeof *s->run_ends);
    if (!s->run_ends)
        return TN_ERROR_MEMORY;
    for (uint32_t at = s->inner.size, end = at; at-- > 0;) {
        s->run_ends[at] = end;
        if (at && s->inner.terms[at - 1].cell != s->inner.terms[at].cell)
            end = at;
    }
    return TN_OK;
}

static tn_status describe_axes(sorter *s, const conv_params *conv) {
    TRY(add_axis(s, WEIGHT_OUT, conv->out_channels, conv->strides.out));
    TRY(add_axis(s, WEIGHT_IN, conv->in_channels / conv->groups, conv->strides.in));
    fill_channel_terms(s);
    for (int i = 0; i < PLANE_AXES; i++) {
        TRY(add_axis(s, WEIGHT_TAP + i, s->layout->axes[i].taps, conv->strides.tap[HEIGHT + i]));
        TRY(fill_tap_terms(s, i));
    }
    sort_axes_by_stride(s->axes);
    TRY(merge_axes(s));
    return find_runs(s);
}

/* Neighbouring survivors that share a cell. Taking them together spares each a wait for the cell's
 * counter, which the one before has just written. */
typedef struct run {
    size_t begin, end;
    uint32_t cell;
    const place *outer;
    size_t slice_start;
} run;

/* The first survivor from `begin` whose position is at least `limit`. */
static inline size_t first_from(const pattern *p, size_t begin, size_t limit) {
    if (begin == p->count || p->positions[begin] >= limit)
        return begin;
    while (begin + SCAN_STRIDE <= p->count && p->positions[begin + SCAN_STRIDE - 1] < limit)
        begin += SCAN_STRIDE;
    if (begin + SCAN_STRIDE > p->count) {
        while (begin < p->count && p->positions[begin] < limit)
            begin++;
        return begin;
    }
#pragma GCC unroll 4
    for (size_t step = SCAN_STRIDE / 2; step; step /= 2)
        begin += step * (p->positions[begin + step - 1] < limit);
    return begin;
}

static inline bool next_run(const sorter *s, run *r) {
    r->begin = r->end;
    if (r->begin == s->pattern->count)
        return false;
    uint32_t position = s->pattern->positions[r->begin];
    for (; position - r->slice_start >= s->inner.size; r->slice_start += s->inner.size)
        r->outer++;
    size_t at = position - r->slice_start;
    r->cell = r->outer->cell + s->inner.terms[at].cell;
    r->end = first_from(s->pattern, r->begin + 1, r->slice_start + s->run_ends[at]);
    return true;
}

/* The count below which a block leaves a row out. */
static uint32_t shortest_row(const sparse_layout *l, size_t block) {
    return !multiplies(l->pass) || block % (size_t)panel_blocks(l) != 0;
}

/* Lists a block's rows, longest first, and returns how many there are. */
static uint32_t sort_rows(sparse_row *rows, const uint32_t *counts, uint32_t cells,
                          uint32_t shortest) {
    uint32_t longest = 0, listed = 0, starts[LONGEST_ROW + 1];
    for (uint32_t i = 0; i < cells; i++)
        longest = MAX(longest, counts[i]);
    memset(starts, 0, (longest + 1) * sizeof *starts);
    for (uint32_t i = 0; i < cells; i++)
        starts[counts[i]]++;
    for (uint32_t count = longest + 1; count-- > shortest;) {
        uint32_t alike = starts[count];
        starts[count] = listed;
        listed += alike;
    }
    for (uint32_t i = 0; i < cells; i++)
        if (counts[i] >= shortest)
            rows[starts[counts[i]]++] = (sparse_row){(uint16_t)i, (uint16_t)counts[i]};
    return listed;
}

static tn_status list_rows(sorter *s) {
    const sparse_layout *l = s->layout;
    sparse_index *index = s->index;
    uint32_t cells = (uint32_t)strip_rows(l);
    size_t row_count = 0;
    for (size_t b = 0; b < s->block_count; b++)
        for (uint32_t i = 0, shortest = shortest_row(l, b); i < cells; i++)
            row_count += s->cells[b * cells + i] >= shortest;
    index->blocks = region_alloc(&index->memory, s->block_count + 1, sizeof *index->blocks);
    index->rows = region_alloc(&index->memory, row_count, sizeof *index->rows);
    if (!index->blocks || !index->rows)
        return TN_ERROR_MEMORY;

    uint32_t padding = correlates(l->pass) ? GRADIENT_RUN - 1 : 0;
    sparse_block next = {0};
    for (size_t b = 0; b < s->block_count; b++) {
        sparse_row *rows = index->rows + next.first_row;
        uint32_t *block_cells = s->cells + b * cells;
        uint32_t listed = sort_rows(rows, block_cells, cells, shortest_row(l, b));
        for (uint32_t i = 0; i < listed; i++) {
            block_cells[rows[i].target] = next.first_entry;
            next.first_entry += (rows[i].count + padding) & ~padding;
        }
        next.first_row += listed;
        index->blocks[b + 1] = next;
    }
    index->entries = next.first_entry;
    return TN_OK;
}

static inline void place_run(const sorter *s, const run *r, sparse_links links) {
    const uint32_t *positions = s->pattern->positions;
    const place outer = *r->outer, *inner = s->inner.terms;
    uint16_t *offsets = s->index->offsets;
    uint32_t entry = s->cells[r->cell];
    for (size_t i = r->begin; i < r->end; i++, entry++) {
        const place *term = &inner[positions[i] - r->slice_start];
        offsets[entry] = (uint16_t)(outer.offset + term->offset);
        if (links.entry_of_survivor)
            links.entry_of_survivor[i] = entry;
        if (links.survivor_of_entry)
            links.survivor_of_entry[entry] = (uint32_t)i;
        if (links.output_of_entry)
            links.output_of_entry[entry] = outer.output + term->output;
    }
    s->cells[r->cell] = entry;
}

static tn_status place_survivors(sorter *s, sparse_links links) {
    s->index->offsets = region_alloc(&s->index->memory, s->index->entries, sizeof(uint16_t));
    if (!s->index->offsets)
        return TN_ERROR_MEMORY;
    if (s->layout->pass == PASS_GRADS) {
        links.survivor_of_entry = s->index->survivors =
            region_alloc(&s->index->memory, s->index->entries, sizeof(uint32_t));
        if (!links.survivor_of_entry)
            return TN_ERROR_MEMORY;
    }
    for (run r = {.outer = s->outer.terms}; next_run(s, &r);)
        place_run(s, &r, links);
    return TN_OK;
}

static tn_status sort_survivors(sorter *s, const sparse_links *links, const conv_params *conv) {
    TRY(describe_axes(s, conv));
    s->cells =
        region_alloc(&s->memory, s->block_count * (size_t)strip_rows(s->layout), sizeof *s->cells);
    if (!s->cells)
        return TN_ERROR_MEMORY;
    for (run r = {.outer = s->outer.terms}; next_run(s, &r);)
        s->cells[r.cell] += (uint32_t)(r.end - r.begin);
    TRY(list_rows(s));
    return place_survivors(s, *links);
}

tn_status sparse_index_build(sparse_index *out, const sparse_links *links, const conv_params *conv,
                             const sparse_layout *layout) {
    sorter s = {.layout = layout,
                .pattern = &conv->pattern,
                .index = out,
                .block_count = (size_t)layout->groups * layout->strips * panel_blocks(layout)};
    tn_status status = sort_survivors(&s, links, conv);
    region_release(&s.memory);
    return status;
}

static void destroy(void *index) {
    region_release(&((sparse_index *)index)->memory);
    mem_free(index);
}

tn_status sparse_index_new(prepared *out) {
    *out = (prepared){mem_alloc(1, sizeof(sparse_index)), sizeof(sparse_index), destroy};
    return out->data ? TN_OK : TN_ERROR_MEMORY;
}
