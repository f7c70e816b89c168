#include "data/tokens/sequences.h"

#include <math.h>

#include "base/checked.h"
#include "base/memory.h"
#include "graph/dtype.h"
#include "model/model.h"

enum {
    IGNORED = -100 /* The label of a token that has none. */
};

/* Where the data does not go by the model's own names. */
static const char *const USUAL_NAMES[] = {[TEXT_TOKENS] = TOKEN_NAMES,
                                          [TEXT_MASK] = "attention_mask",
                                          [TEXT_TOKEN_TYPES] = "token_type_ids",
                                          [TEXT_POSITIONS] = "position_ids"};

static const stored_array *array_for(const graph *g, const source *s, const edge *input) {
    const stored_array *named = input ? find_named_array(s, input->name) : NULL;
    text_role role = input ? text_role_of(g, input) : TEXT_OTHER;
    if (named || role == TEXT_OTHER || role >= TEXT_CACHE)
        return named;
    for (const stored_array *array = s->arrays; array; array = array->next)
        if (is_one_of(array->name, USUAL_NAMES[role]))
            return array;
    return NULL;
}

bool holds_sequences(const tn_model *model, const source *s, bool wanted) {
    const graph *g = model->graph;
    const stored_array *tokens = s->photos || s->table ? NULL : array_for(g, s, token_input(g));
    if (!stored_has_rows(tokens) ||
        (!tokens->starts && (size_t)tokens->tensor.shape.dims[0] != s->count))
        return false;
    for (size_t i = 0; i < g->inputs.count; i++) {
        const edge *e = g->inputs.items[i];
        text_role role = text_role_of(g, e);
        /* The mask and the positions of a cache that is given reach back into it. */
        if ((role == TEXT_CACHE || role == TEXT_CACHE_POSITION) && array_for(g, s, e))
            return false;
        wanted |= role > TEXT_TOKENS && !array_for(g, s, e);
    }
    return wanted || s->lines;
}

typedef struct stored_row {
    const stored_array *array;
    size_t length;
    byte_buffer *elements;
} stored_row;

static tn_status row_read(stored_row *row, const stored_array *array, size_t index,
                          byte_buffer *room) {
    *row = (stored_row){array, stored_row_length(array, index), room};
    TRY(buffer_resize(room, (row->length + 1) * tn_dtype_size(array->tensor.dtype)));
    size_t first = array->starts ? array->starts[index] : index * row->length;
    tn_status status = stored_read(array, first, row->length, room->data);
    return status == TN_OK ? TN_OK : FAIL_WITHIN(status, "%s", array->file);
}

static double row_element(const stored_row *row, size_t place) {
    return element_get_real(row->array->tensor.dtype, row->elements->data, place);
}

/* The first sample for which the two differ in length, or the count. */
static size_t first_misfit(const source *s, const stored_array *array, const stored_array *tokens) {
    if (!stored_has_rows(array) || (size_t)array->tensor.shape.dims[0] != s->count)
        return 0;
    size_t index = 0;
    while (index < s->count && stored_row_length(array, index) == stored_row_length(tokens, index))
        index++;
    return index;
}

static tn_status check_along(const source *s, const stored_array *array,
                             const stored_array *tokens) {
    size_t index = first_misfit(s, array, tokens);
    if (index == s->count)
        return TN_OK;
    if (!array->starts)
        TRY(source_check_array(s, array));
    return FAIL(TN_ERROR_MISMATCH, "%s: \"%s\" needs an entry for each of the %zu tokens in \"%s\"",
                sample_place(s, array, index).text, array->name, stored_row_length(tokens, index),
                tokens->name);
}

/* `rows` is 0 where the table is not known, and the input may then be no index at all. */
static tn_status check_indices(const source *s, const stored_array *array, size_t rows,
                               const char *kind, byte_buffer *room) {
    double limit = (double)rows;
    for (size_t index = 0; rows && index < s->count; index++) {
        stored_row row;
        TRY(row_read(&row, array, index, room));
        for (size_t i = 0; i < row.length; i++) {
            double id = row_element(&row, i);
            if (!(id >= 0 && id < limit && id == floor(id)))
                return FAIL(TN_ERROR_MISMATCH,
                            "%s: the model has no %s %.15g: they are whole numbers from 0 to %.0f. "
                            "Use the model's own tokenizer",
                            sample_place(s, array, index).text, kind, id, limit - 1);
        }
    }
    return TN_OK;
}

static tn_status check_length(const token_limits *limits, const source *s,
                              const stored_array *tokens, size_t index, size_t length) {
    if (!length)
        return FAIL(TN_ERROR_MISMATCH, "%s has no tokens; remove it",
                    sample_place(s, tokens, index).text);
    if (length > (limits->longest ? limits->longest : INT32_MAX))
        return FAIL(TN_ERROR_MISMATCH,
                    "%s has %zu tokens, and the model takes at most %zu; have the tokenizer "
                    "truncate to that",
                    sample_place(s, tokens, index).text, length, limits->longest);
    if (limits->is_fixed && length < limits->longest && !limits->has_mask && !limits->has_pad_token)
        return FAIL(TN_ERROR_MISMATCH,
                    "%s has %zu tokens, and the model takes exactly %zu. It has no attention mask, "
                    "so padding would change its answers; pad the ids as for its training",
                    sample_place(s, tokens, index).text, length, limits->longest);
    return TN_OK;
}

/* With `trims`, up to the last token that the mask lets through, if there is one. */
static tn_status apply_mask(size_t *length, bound_source *bound, size_t index, bool trims,
                            byte_buffer *room) {
    stored_row row;
    TRY(row_read(&row, bound->mask, index, room));
    size_t end = row.length;
    while (trims && end && row_element(&row, end - 1) == 0)
        end--;
    *length = end ? end : *length;
    for (size_t i = 0; i < *length; i++)
        bound->has_own_padding |= row_element(&row, i) == 0;
    return TN_OK;
}

/* A mask of ones would be wrong for rows that were padded to one length. */
static tn_status refuse_unmarked_padding(const source *s, const stored_array *tokens,
                                         const char *mask, byte_buffer *room) {
    size_t padded = 0;
    for (size_t index = 0; !tokens->starts && index < s->count; index++) {
        stored_row row;
        TRY(row_read(&row, tokens, index, room));
        padded += row.length > 2 && row_element(&row, row.length - 1) != row_element(&row, 0) &&
                  row_element(&row, row.length - 1) == row_element(&row, row.length - 2) &&
                  row_element(&row, row.length - 1) == row_element(&row, row.length - 3);
    }
    if (4 * padded <= s->count)
        return TN_OK;
    return FAIL(TN_ERROR_MISMATCH,
                "%s has no array for the model's input \"%s\", and its tokens end in what looks "
                "like padding; add the mask, or give the tokens without padding, as JSON Lines",
                s->path, mask);
}

static tn_status measure_lengths(const binder *b, bound_source *bound, byte_buffer *room) {
    const graph *g = b->model->graph;
    const source *s = bound->source;
    const stored_array *tokens = bound->tokens;
    const edge *mask = input_with_role(g, TEXT_MASK);
    const stored_array *types = array_for(g, s, input_with_role(g, TEXT_TOKEN_TYPES));
    bound->mask = array_for(g, s, mask);
    if (mask)
        TRY(bound->mask ? check_along(s, bound->mask, tokens)
                        : refuse_unmarked_padding(s, tokens, mask->name, room));
    TRY(check_indices(s, tokens, b->limits->vocabulary, "token", room));
    if (types) {
        TRY(check_along(s, types, tokens));
        TRY(check_indices(s, types, b->limits->types, "token type", room));
    }
    for (size_t index = 0; index < s->count; index++) {
        size_t length = stored_row_length(tokens, index);
        if (bound->mask)
            TRY(apply_mask(&length, bound, index, b->trims_padding && !b->limits->is_fixed, room));
        TRY(check_length(b->limits, s, tokens, index, length));
        bound->lengths[index] = (uint32_t)(b->limits->is_fixed ? b->limits->longest : length);
    }
    return TN_OK;
}

tn_status bind_lengths(const binder *b, bound_source *bound) {
    bound->tokens = array_for(b->model->graph, bound->source, token_input(b->model->graph));
    bound->count = bound->source->count;
    if (!(bound->lengths = region_alloc(b->memory, bound->count, sizeof *bound->lengths)))
        return TN_ERROR_MEMORY;
    byte_buffer room = {0};
    tn_status status = measure_lengths(b, bound, &room);
    mem_free(room.data);
    return status;
}

/* Ahead of the first token there is no cache to read, and the places count from 0. Each batch takes
 * as many of those as it has tokens. */
static tn_status supply_setting(const binder *b, const bound_source *bound, const edge *e,
                                feed *f) {
    size_t count = 1;
    for (size_t i = 0; f->role == TEXT_CACHE_POSITION && i < bound->count; i++)
        count = MAX(count, bound->lengths[i]);
    f->stored_dtype = f->dtype;
    f->setting = (tn_tensor){f->dtype, .shape = e->shape.rank ? SHAPE((int64_t)count) : e->shape,
                             .data = region_alloc(b->memory, count, tn_dtype_size(f->dtype))};
    for (size_t i = 0; f->setting.data && i < count; i++)
        element_set_integer(f->dtype, f->setting.data, i, (int64_t)i);
    return f->setting.data ? TN_OK : TN_ERROR_MEMORY;
}

tn_status bind_sequence_input(const binder *b, const bound_source *bound, size_t input, feed *f) {
    const graph *g = b->model->graph;
    const edge *e = g->inputs.items[input];
    const stored_array *array = array_for(g, bound->source, e);
    text_role role = text_role_of(g, e);
    if (role == TEXT_CACHE_POSITION || role == TEXT_CACHE_SWITCH) {
        f->role = role;
        return supply_setting(b, bound, e, f);
    }
    if (role == TEXT_CACHE) {
        tn_shape shape = empty_cache_shape(e, 1);
        f->role = role;
        f->fit.shape = sample_shape_of(&shape);
        f->count = tn_shape_count(&f->fit.shape);
        f->stored_dtype = f->dtype;
        return TN_OK;
    }
    bool is_open_row = e->shape.rank == 2 && e->shape.dims[1] < 0;
    if (role == TEXT_OTHER &&
        !(is_open_row && first_misfit(bound->source, array, bound->tokens) == bound->source->count))
        return TN_END;
    if (array)
        TRY(check_along(bound->source, array, bound->tokens));
    f->role = role;
    f->array = array;
    f->stored_dtype = array ? array->tensor.dtype : f->dtype;
    f->along_tokens = true;
    f->padding = role == TEXT_TOKENS ? b->limits->pad_token : 0;
    return TN_OK;
}

/* Hugging Face's decoders take the tokens themselves for labels, and shift them. */
static tn_status find_repeats(bool *repeats, const bound_source *bound, const stored_array *labels,
                              byte_buffer rooms[2]) {
    *repeats = true;
    for (size_t index = 0; *repeats && index < bound->count; index++) {
        stored_row given, tokens;
        TRY(row_read(&given, labels, index, &rooms[0]));
        TRY(row_read(&tokens, bound->tokens, index, &rooms[1]));
        for (size_t i = 0; i < given.length; i++)
            *repeats &= row_element(&given, i) == IGNORED ||
                        row_element(&given, i) == row_element(&tokens, i);
    }
    return TN_OK;
}

static bool gives_embeddings(const tn_model *model) {
    const char *name = tn_model_output(model, model->main_output)->name;
    return strcasestr(name, "embed") || strcasestr(name, "pool") || strcasestr(name, "hidden");
}

tn_status bind_sequence_labels(const binder *b, bound_source *bound, const stored_array *labels) {
    const source *s = bound->source;
    bool is_one_each = !labels->starts && labels->tensor.shape.rank == 1;
    if (s->lines && is_one_each && (b->limits->answers_by_token || gives_embeddings(b->model)))
        return TN_OK;
    if (!labels->starts && (!b->limits->answers_by_token || labels->tensor.shape.rank != 2))
        return TN_END;
    TRY(check_along(s, labels, bound->tokens));
    feed *f = &bound->feeds[bound->feed_count++];
    *f = (feed){TN_TARGET,
                FEED_VALUES,
                b->target_dtype,
                labels,
                labels->tensor.dtype,
                .along_tokens = true,
                .padding = IGNORED};
    if (!b->limits->is_language_model)
        return TN_OK;
    byte_buffer rooms[2] = {{0}};
    tn_status status = find_repeats(&f->is_shifted, bound, labels, rooms);
    mem_free(rooms[0].data);
    mem_free(rooms[1].data);
    return status;
}

tn_status feed_sequence(const feed *f, const bound_source *bound, size_t index, size_t length,
                        feed_scratch *scratch, void *to) {
    size_t own = MIN(stored_row_length(bound->tokens, index), bound->lengths[index]);
    bool counts_by_mask = !f->array && f->role == TEXT_POSITIONS && bound->mask;
    stored_row row = {0};
    if (f->array || counts_by_mask)
        TRY(row_read(&row, f->array ? f->array : bound->mask, index, &scratch->stored));
    double position = 0;
    for (size_t i = 0; i < length; i++) {
        double element = i + f->is_shifted >= own    ? f->padding
                         : f->array                  ? row_element(&row, i + f->is_shifted)
                         : f->role == TEXT_POSITIONS ? position
                                                     : f->role == TEXT_MASK;
        if (!isfinite((float)element) || (!dtype_is_float(f->dtype) && element != floor(element)))
            return FAIL(TN_ERROR_MISMATCH, "%s: it holds %g, which \"%s\" cannot take",
                        sample_place(bound->source, f->array, index).text, element, f->name);
        position += !counts_by_mask || (i < own && row_element(&row, i) != 0);
        element_set_real(f->dtype, to, i, element);
    }
    return TN_OK;
}
