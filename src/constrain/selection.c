#include "constrain/selection.h"

#include <string.h>

#include "base/checked.h"
#include "base/error.h"
#include "base/memory.h"

static int literal_characters(const char *glob) {
    int count = 0;
    for (; *glob; glob++)
        count += !strchr("*?[]", *glob);
    return count;
}

bool pattern_takes(const char *glob, const parameter *p) {
    return parameter_matches(p, glob) &&
           (!p->info.fixed_reason || !strpbrk(glob, "*?") || strcmp(glob, p->info.name) == 0);
}

tn_status refuse_wildcard(const char *glob, const parameter *p) {
    return FAIL(TN_ERROR_ARGUMENT,
                "the pattern \"%s\" matches only fixed tensors, which a wildcard passes over "
                "(\"%s\" is %s); give that name in full to change it",
                glob, p->info.name, p->info.fixed_reason);
}

static int exactness(const char *glob, bool matches) {
    return matches ? 1 + literal_characters(glob) : 0;
}

void best_matches_add(best_matches *m, const parameter *p, const tn_prune_options *options) {
    const char *const *include = options->include, *const *exclude = options->exclude;
    for (size_t i = 0; i < options->include_count; i++)
        m->included = MAX(m->included, exactness(include[i], pattern_takes(include[i], p)));
    for (size_t i = 0; i < options->exclude_count; i++)
        m->excluded = MAX(m->excluded, exactness(exclude[i], parameter_matches(p, exclude[i])));
    for (size_t i = 0; i < options->target_count; i++) {
        const char *glob = options->targets[i].glob;
        int match = exactness(glob, pattern_takes(glob, p));
        if (match > m->targeted) {
            m->targeted = match;
            m->target = &options->targets[i];
        }
    }
}

const char *best_matches_reason(const best_matches *m, const char *otherwise) {
    if (MAX(m->included, m->targeted) > m->excluded)
        return NULL;
    return m->excluded ? "excluded" : otherwise;
}

static const char UNASKED[] = "an embedding table, whose zeros save no time";

const char *selection_dense_reason(const parameter *p, const tn_prune_options *options) {
    best_matches m = {0};
    best_matches_add(&m, p, options);
    bool is_unasked = p->info.kind == TN_PARAMETER_EMBEDDING && !options->embeddings;
    const char *own = p->info.dense_reason;
    return best_matches_reason(&m, !own && is_unasked ? UNASKED : own);
}

bool selection_lacks_embedding(const parameter *p, const tn_prune_options *options) {
    return selection_dense_reason(p, options) == UNASKED;
}

tn_status selection_check_glob(const store *s, const char *glob, const char *list) {
    const parameter *example = NULL, *passed_over = NULL;
    bool excludes = strcmp(list, "exclude") == 0;
    for (size_t i = 0; i < s->count; i++) {
        const parameter *p = s->items[i];
        if (!example && parameter_is_prunable(p))
            example = p;
        if (!(parameter_is_prunable(p) || excludes) || !parameter_matches(p, glob))
            continue;
        if (excludes || pattern_takes(glob, p))
            return TN_OK;
        passed_over = p;
    }
    if (passed_over)
        return refuse_wildcard(glob, passed_over);
    return FAIL(TN_ERROR_ARGUMENT, "the %s pattern \"%s\" matches no weight or layer%s%s%s", list,
                glob, example ? "; names look like \"" : "",
                !example               ? ""
                : example->info.module ? example->info.module
                                       : example->info.name,
                example ? "\"" : "");
}

static tn_status check_globs(const store *s, const char *const *globs, size_t count,
                             const char *list) {
    for (size_t i = 0; i < count; i++) {
        if (!globs || !globs[i])
            return FAIL(TN_ERROR_ARGUMENT, "%s pattern %zu is NULL", list, i);
        TRY(selection_check_glob(s, globs[i], list));
    }
    return TN_OK;
}

tn_status selection_check(const store *s, const tn_prune_options *options) {
    for (size_t i = 0; i < options->target_count; i++) {
        const tn_prune_target *target = options->targets ? &options->targets[i] : NULL;
        if (!target || !target->glob)
            return FAIL(TN_ERROR_ARGUMENT, "target %zu has no name", i);
        if (!(target->sparsity >= 0 && target->sparsity < 1))
            return FAIL(TN_ERROR_ARGUMENT,
                        "the target of \"%s\" is %g, but must be at least 0 and below 1",
                        target->glob, target->sparsity);
        if (options->pattern != TN_PRUNE_CHANNELS) /* There it may name a group. */
            TRY(selection_check_glob(s, target->glob, "target"));
    }
    TRY(check_globs(s, options->include, options->include_count, "include"));
    return check_globs(s, options->exclude, options->exclude_count, "exclude");
}

tn_status selection_make(selection *out, const store *s, const tn_prune_options *options) {
    TRY(selection_check(s, options));
    *out = (selection){.items = mem_alloc(s->count, sizeof *out->items)};
    if (!out->items)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < s->count; i++) {
        parameter *p = s->items[i];
        if (parameter_is_prunable(p) && p->info.count && !selection_dense_reason(p, options))
            out->items[out->count++] = p;
    }
    return TN_OK;
}

void selection_release(selection *chosen) {
    for (size_t i = 0; chosen->layouts && i < chosen->count; i++)
        mem_free(chosen->layouts[i].places);
    mem_free(chosen->layouts);
    mem_free(chosen->items);
    *chosen = (selection){0};
}

size_t selection_elements(const selection *chosen) {
    size_t total = 0;
    for (size_t i = 0; i < chosen->count; i++)
        total += chosen->items[i]->info.count;
    return total;
}

size_t selection_survivors(const selection *chosen) {
    size_t total = 0;
    for (size_t i = 0; i < chosen->count; i++)
        total += chosen->items[i]->info.survivors;
    return total;
}

double selection_sparsity(const selection *chosen) {
    size_t elements = selection_elements(chosen);
    return elements ? (double)(elements - selection_survivors(chosen)) / (double)elements : 0;
}
