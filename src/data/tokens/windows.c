#include "data/tokens/windows.h"

#include "base/checked.h"
#include "model/model.h"

size_t longest_or(const reading *r, const token_limits *limits, size_t usual) {
    size_t longest = r->text.most_tokens ? MAX(r->text.most_tokens, 2) : usual;
    bool is_limited = limits->is_fixed || (limits->longest && limits->longest < longest);
    return is_limited ? limits->longest : longest;
}

/* Positions that are given would go on counting, and any other array would lose its rows. */
static bool all_lie_along(const source *s, const stored_array *tokens) {
    for (const stored_array *array = s->arrays; array; array = array->next) {
        if (!stored_has_rows(array) || strstr(array->name, "position"))
            return false;
        for (size_t row = 0; row < s->count; row++)
            if (stored_row_length(array, row) != stored_row_length(tokens, row))
                return false;
    }
    return true;
}

static size_t windows_in(size_t length, size_t longest) {
    return MAX((length + longest - 1) / longest, 1);
}

tn_status cut_long_sequences(const reading *r, source *s) {
    const tn_model *model = r->text.model;
    const stored_array *tokens = s->arrays;
    if (!model || r->unlabelled || !token_input(model->graph) || !tokens ||
        !all_lie_along(s, tokens))
        return TN_OK;
    token_limits limits;
    TRY(token_limits_find(&limits, model));
    size_t longest = longest_or(r, &limits, USUAL_LONGEST), count = 0;
    for (size_t row = 0; row < s->count; row++)
        count += windows_in(stored_row_length(tokens, row), longest);
    if (!limits.is_language_model || count == s->count)
        return TN_OK;
    size_t *starts = storage_alloc(r->store, count + 1, 2 * sizeof *starts);
    if (!starts)
        return TN_ERROR_MEMORY;
    size_t *lines = starts + count + 1, made = 0;
    starts[0] = 0;
    for (size_t row = 0; row < s->count; row++) {
        size_t length = stored_row_length(tokens, row), end = starts[made] + length;
        for (size_t left = windows_in(length, longest); left > 0; left--, made++) {
            lines[made] = s->lines[row];
            starts[made + 1] = MIN(starts[made] + longest, end);
        }
    }
    context_log(r->context, TN_LOG_NOTE,
                "%s: its %zu sequences are cut into %zu of up to %zu tokens", s->path, s->count,
                count, longest);
    for (stored_array *array = s->arrays; array; array = array->next)
        stored_set_rows(array, array->tensor.dtype, array->tensor.data, starts, count);
    s->count = count;
    s->lines = lines;
    return TN_OK;
}
