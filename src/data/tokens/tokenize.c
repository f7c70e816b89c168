/* Has the host's tokenizer turn text into tokens, and fits those to the model: by truncation, or
 * for a language model by cutting them into windows. */
#include <unistd.h>

#include "base/callback.h"
#include "base/checked.h"
#include "base/path.h"
#include "data/text.h"
#include "data/tokens/limits.h"
#include "data/tokens/texts.h"
#include "data/tokens/windows.h"
#include "model/model.h"

enum {
    /* Many short windows tell more of a text than a few long ones. */
    USUAL_WINDOW = 256,
    /* Tokenizers are slow and greedy on one long string, so running text goes in pieces. */
    PIECE_BYTES = 1 << 14
};

typedef struct tokenizing {
    const reading *reading;
    token_limits limits;
    tn_tokens *results; /* For each sample, and last for an empty text. */
    size_t longest;
    int32_t *ids, *types;
    size_t *starts, *lines;
    size_t count, tokens;
    region memory;
} tokenizing;

static tn_status find_tokenizer(const reading *r, const char **path) {
    static const char *const PLACES[] = {"tokenizer.json", "../tokenizer.json"};
    if ((*path = r->text.tokenizer))
        return access(*path, R_OK) == 0
                   ? TN_OK
                   : FAIL(TN_ERROR_IO, "its tokenizer %s cannot be read", *path);
    for (size_t i = 0; r->text.model && i < COUNT_OF(PLACES); i++) {
        if (!(*path = path_beside(&r->store->small, r->text.model->label, PLACES[i])))
            return TN_ERROR_MEMORY;
        if (access(r->text.model->label, F_OK) == 0 && access(*path, R_OK) == 0)
            return TN_OK;
    }
    return FAIL(TN_ERROR_ARGUMENT, "it holds text, and there is no tokenizer.json beside the model "
                                   "or in the folder above; name one with --tokenizer");
}

static tn_status call_tokenizer(tokenizing *z, const text_samples *samples, size_t most_tokens) {
    const reading *r = z->reading;
    const char *path;
    if (!r->text.tokenize)
        return FAIL(TN_ERROR_UNSUPPORTED,
                    "it holds text, and this program has no tokenizer. Run the same command as "
                    "`python -m thinnet`, from thinnet's Python package; or give token ids as JSON "
                    "Lines, such as {\"input_ids\": [101, 2023, 102]}");
    TRY(find_tokenizer(r, &path));
    size_t count = samples->count;
    const char **texts = region_alloc(&z->memory, count + 1, 2 * sizeof *texts);
    if (!texts || !(z->results = region_alloc(&z->memory, count + 1, sizeof *z->results)))
        return TN_ERROR_MEMORY;
    memcpy(texts, samples->texts, count * sizeof *texts);
    texts[count] = "";
    if (samples->pairs)
        memcpy(texts + count + 1, samples->pairs, count * sizeof *texts);
    tn_status status = r->text.tokenize(path, texts, texts + count + 1, count + 1, most_tokens,
                                        z->results, r->text.payload);
    if (status == TN_OK || status == TN_CANCELLED)
        return callback_result(status, "the tokenizer");
    return FAIL(status, "it could not be tokenized by %s", path);
}

static void add_token(tokenizing *z, const tn_tokens *from, size_t place) {
    z->ids[z->tokens] = from->ids[place];
    z->types[z->tokens++] = from->types[place];
}

static void end_sample(tokenizing *z, size_t line) {
    z->lines[z->count++] = line;
    z->starts[z->count] = z->tokens;
}

/* Gives how many are as long as may be. */
static size_t add_whole(tokenizing *z, const text_samples *samples) {
    size_t full = 0;
    for (size_t text = 0; text < samples->count; text++) {
        for (size_t i = 0; i < z->results[text].count; i++)
            add_token(z, &z->results[text], i);
        end_sample(z, samples->lines[text]);
        full += z->results[text].count == z->longest;
    }
    return full;
}

/* Each window starts as an empty text does, with the token for a beginning if there is one. What
 * is left at the end is a shorter window, if it has a token to predict. */
static void add_windows(tokenizing *z, const text_samples *samples, size_t first, size_t end) {
    const tn_tokens *opening = &z->results[samples->count];
    size_t line = 0;
    for (size_t text = first; text < end; text++)
        for (size_t i = opening->count; i < z->results[text].count; i++) {
            if (z->tokens == z->starts[z->count]) {
                line = samples->lines[text];
                if (opening->count)
                    add_token(z, opening, 0);
            }
            add_token(z, &z->results[text], i);
            if (z->tokens - z->starts[z->count] >= z->longest)
                end_sample(z, line);
        }
    bool can_be_shorter = !z->limits.is_fixed || z->limits.has_mask;
    if (can_be_shorter && z->tokens - z->starts[z->count] > 1)
        end_sample(z, line);
    z->tokens = z->starts[z->count];
}

static tn_status add_array(const tokenizing *z, source *s, const char *name, int32_t *elements) {
    name_parts parts = parse_array_name(name);
    stored_array *array = source_add(s, z->reading->store, &parts, s->path, NULL);
    if (array)
        stored_set_rows(array, TN_INT32, elements, z->starts, z->count);
    return array ? TN_OK : TN_ERROR_MEMORY;
}

static tn_status reserve(tokenizing *z, size_t texts) {
    size_t tokens = 0;
    for (size_t i = 0; i < texts; i++)
        tokens += z->results[i].count;
    size_t samples = texts + tokens / MAX(z->longest - 1, 1) + 1;
    storage *kept = z->reading->store;
    z->ids = storage_alloc(kept, tokens + samples, 2 * sizeof *z->ids);
    z->starts = z->ids ? storage_alloc(kept, samples + 1, 2 * sizeof *z->starts) : NULL;
    if (!z->starts)
        return TN_ERROR_MEMORY;
    z->types = z->ids + tokens + samples;
    z->lines = z->starts + samples + 1;
    z->starts[0] = 0;
    return TN_OK;
}

static bool may_cut_windows(const tokenizing *z, const text_samples *samples) {
    return z->limits.is_language_model && !z->reading->unlabelled && !samples->keeps_places &&
           !samples->pairs;
}

static tn_status publish(const tokenizing *z, source *s) {
    if (!z->count)
        return FAIL(TN_ERROR_MISMATCH, "the text is too short to give the model one sample");
    s->count = z->count;
    s->lines = z->lines;
    TRY(add_array(z, s, "input_ids", z->ids));
    return add_array(z, s, "token_type_ids", z->types);
}

/* With `is_running_text`, the samples are pieces of one text. Gives TN_END for a masked language
 * model, whose tokenizer also closes each text, as a window would not. */
static tn_status cut_windows(tokenizing *z, source *s, const text_samples *samples,
                             bool is_running_text) {
    TRY(call_tokenizer(z, samples, 0));
    if (z->results[samples->count].count > 1)
        return TN_END;
    z->longest = longest_or(z->reading, &z->limits, USUAL_WINDOW);
    TRY(reserve(z, samples->count));
    size_t step = is_running_text ? samples->count : 1;
    for (size_t first = 0; first < samples->count; first += step)
        add_windows(z, samples, first, first + step);
    return publish(z, s);
}

static tn_status truncate_texts(tokenizing *z, source *s, const text_samples *samples) {
    z->longest = longest_or(z->reading, &z->limits, USUAL_LONGEST);
    TRY(call_tokenizer(z, samples, z->longest));
    TRY(reserve(z, samples->count));
    size_t full = add_whole(z, samples);
    if (full)
        context_log(z->reading->context, TN_LOG_NOTE, "%s: %zu of %zu texts are cut at %zu tokens",
                    s->path, full, samples->count, z->longest);
    return publish(z, s);
}

static tn_status begin(tokenizing *z, const reading *r) {
    *z = (tokenizing){r};
    const tn_model *model = r->text.model;
    if (model && !token_input(model->graph))
        return FAIL(TN_ERROR_MISMATCH, "it holds text, and %s has no input for tokens",
                    model->label);
    return model ? token_limits_find(&z->limits, model) : TN_OK;
}

tn_status tokenize_samples(const reading *r, source *s, const text_samples *samples) {
    tokenizing z;
    TRY(begin(&z, r));
    tn_status status = may_cut_windows(&z, samples) ? cut_windows(&z, s, samples, false) : TN_END;
    if (status == TN_END)
        status = truncate_texts(&z, s, samples);
    region_release(&z.memory);
    return status;
}

/* With Unix's line ends, which are those that models learn. */
static const char *copy_piece(region *memory, const uint8_t *start, const uint8_t *end) {
    char *copy = region_alloc(memory, (size_t)(end - start) + 1, 1), *to = copy;
    for (const uint8_t *byte = start; copy && byte < end; byte++)
        if (*byte != '\r' || byte + 1 == end || byte[1] != '\n')
            *to++ = (char)(*byte == '\r' ? '\n' : *byte);
    return copy;
}

/* Lines, or with `is_running_text` pieces that keep all white space and end where a line's text
 * does. */
static tn_status split_text(text_samples *samples, region *memory, byte_span text,
                            bool is_running_text) {
    size_t line = 0, lines = text_count_lines(text);
    if (!lines)
        return FAIL(TN_ERROR_FORMAT, "the file has only blank lines");
    *samples = (text_samples){region_alloc(memory, lines, sizeof *samples->texts),
                              .lines = region_alloc(memory, lines, sizeof *samples->lines)};
    if (!samples->texts || !samples->lines)
        return TN_ERROR_MEMORY;
    const uint8_t *start = text.data, *last = text.data + text.size;
    while (lines-- > 0) {
        byte_span next = text_next_line(&text, &line);
        const uint8_t *end = is_running_text && !lines ? last : next.data + next.size;
        start = is_running_text ? start : next.data;
        if (!samples->lines[samples->count])
            samples->lines[samples->count] = line;
        if (is_running_text && lines && end - start < PIECE_BYTES)
            continue;
        if (!(samples->texts[samples->count++] = copy_piece(memory, start, end)))
            return TN_ERROR_MEMORY;
        start = end;
    }
    return TN_OK;
}

static tn_status read_plain(tokenizing *z, source *s, byte_span text) {
    text_samples samples = {0};
    if (may_cut_windows(z, &samples)) {
        TRY(split_text(&samples, &z->memory, text, true));
        tn_status status = cut_windows(z, s, &samples, true);
        if (status != TN_END)
            return status;
    }
    TRY(split_text(&samples, &z->memory, text, false));
    return truncate_texts(z, s, &samples);
}

tn_status plain_text_read(const reading *r, source *s, const char *path, byte_span text) {
    tokenizing z;
    s->path = path;
    TRY(begin(&z, r));
    tn_status status = read_plain(&z, s, text);
    region_release(&z.memory);
    return status;
}
