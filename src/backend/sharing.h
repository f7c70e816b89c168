/* Copy-on-write for the values of parameters, so that a clone of a model takes memory only for what
 * it changes. Those that share an array form a ring, in which all but one have a spare array. A
 * spare has no pages until it is written, and is there so that an edit cannot fail. */
#ifndef BACKEND_SHARING_H
#define BACKEND_SHARING_H

#include "backend/store.h"

/* `p` takes the values of `source`, and keeps its own array as the spare. */
void sharing_join(parameter *p, parameter *source);

/* Afterwards `p->values` is an array of its own. What it holds is kept only if asked. */
void sharing_leave(parameter *p, bool keeps_values);

#endif
