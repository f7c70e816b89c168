/* Which of a graph's inputs hold samples, and how many. */
#ifndef QUERY_INPUTS_H
#define QUERY_INPUTS_H

#include "graph/graph.h"

/* Whether it is an input that has no batch axis, though another has: a single number, or a vector
 * of fixed length where the batch is open. Such are a sampling rate and the scales of noise. */
bool input_is_setting(const graph *g, const edge *e);

/* Two more such, of decoders, which are known by their names. The first has the place of each token
 * and is as long as they are. The second says whether there is a cache to read. */
bool input_is_cache_position(const edge *e);
bool input_is_cache_switch(const edge *e);

/* Whether it is an input that has its samples along the second axis, though the first input has
 * them along the first: the state of a recurrent network, [layers, batch, hidden]. */
bool input_is_state(const graph *g, const edge *e);

/* The batch size that the file fixes, or 0. */
size_t graph_fixed_batch(const graph *g);

#endif
