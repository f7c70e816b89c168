/* What the outputs are for, in the front part of a model that was cut (cut.h). The graph's metadata
 * has a letter for each, so that clones and checkpoints keep them. */
#ifndef QUERY_OUTPUT_ROLES_H
#define QUERY_OUTPUT_ROLES_H

#include <string.h>

#include "graph/graph.h"

#define OUTPUT_ROLES_KEY "thinnet.output_roles"

typedef enum output_role {
    OUTPUT_OWN = 'o',      /* The whole model's. */
    OUTPUT_FINAL = 'f',    /* It stands for an answer, as no layer comes after it. */
    OUTPUT_INNER = 'i',    /* Features, which are judged by their noise alone. */
    OUTPUT_DECISION = 'd', /* It comes from the original: see plan/decider.h. */
    OUTPUT_PASSING = 'p'   /* The back part needs it, but it is not judged. */
} output_role;

static inline output_role graph_output_role(const graph *g, size_t index) {
    const char *roles = graph_metadata(g, OUTPUT_ROLES_KEY);
    return roles && strnlen(roles, index + 1) > index ? (output_role)roles[index] : OUTPUT_OWN;
}

static inline bool role_is_judged(output_role role) {
    return role != OUTPUT_DECISION && role != OUTPUT_PASSING;
}

#endif
