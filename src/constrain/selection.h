/* Selects the parameters that a constraint applies to, from the include, exclude and target
 * patterns of its options. */
#ifndef CONSTRAIN_SELECTION_H
#define CONSTRAIN_SELECTION_H

#include <thinnet/prune.h>

#include "constrain/pattern.h"

typedef struct selection {
    parameter **items;
    size_t count;
    mask_pattern pattern;
    weight_layout *layouts; /* For each item, unless the pattern is unstructured. */
} selection;

static inline selection selection_part(const selection *whole, size_t first, size_t count) {
    return (selection){whole->items + first, count, whole->pattern,
                       whole->layouts ? whole->layouts + first : NULL};
}

/* Whether a pattern that thaws or includes parameters does so for this one. A wildcard passes over
 * a fixed one, as `*` or `backbone.*` is not written with the filter bank in mind. */
bool pattern_takes(const char *glob, const parameter *p);
/* The error for a pattern that matches `p` and takes nothing. */
tn_status refuse_wildcard(const char *glob, const parameter *p);

/* How the options' patterns match some parameters. It starts zeroed. */
typedef struct best_matches {
    int included, excluded, targeted; /* How exact the best match of each kind is; 0 for none. */
    const tn_prune_target *target;
} best_matches;

void best_matches_add(best_matches *m, const parameter *p, const tn_prune_options *options);
/* Why the patterns leave the parameters alone, or `otherwise` if they say nothing. */
const char *best_matches_reason(const best_matches *m, const char *otherwise);

/* Fails for a pattern that matches nothing. */
tn_status selection_check(const store *s, const tn_prune_options *options);
/* The same for one, from the `list` called "include", "exclude" or "target". */
tn_status selection_check_glob(const store *s, const char *glob, const char *list);
/* Checks the patterns first. The selection may be empty. */
tn_status selection_make(selection *out, const store *s, const tn_prune_options *options);
void selection_release(selection *chosen);

/* Why checked options leave a prunable parameter dense, or NULL if they select it. */
const char *selection_dense_reason(const parameter *p, const tn_prune_options *options);
/* Whether they would select it if they asked for embeddings, and only then. */
bool selection_lacks_embedding(const parameter *p, const tn_prune_options *options);

size_t selection_elements(const selection *chosen);
size_t selection_survivors(const selection *chosen);
/* The share of elements that masks have removed. */
double selection_sparsity(const selection *chosen);

#endif
