/* Runs a model on samples and shows its tensors, without their padding. Calibration ranges, second
 * moments and the inputs of layer-wise methods all come from here. */
#ifndef COLLECT_COLLECTOR_H
#define COLLECT_COLLECTOR_H

#include "collect/activation_cache.h"
#include "collect/pass.h"

typedef struct collector collector;

/* Copies the taps. If one is differentiated, the plan also has a backward pass. The model's
 * parameters and quantizers may change while the collector lives, but not its graph. */
tn_status collector_new(collector **out, const tn_model *model, const tap *taps, size_t count);
/* For the one pass that `cache` has begun, which it starts at the cached tensors. */
tn_status collector_new_cached(collector **out, const tn_model *model, const tap *taps,
                               size_t count, activation_cache *cache);
void collector_free(collector *c);

/* `tensors` gets one for each tap, which last until the next run. A tap of `any_order` loses all
 * its padding, and any other keeps its last axis whole. Padded tokens are only found in a single
 * sample: see `splits_padded`. */
tn_status collector_run(const tn_tensor **tensors, collector *c, const tn_batch *batch);

/* The plan of the last run, whose taps still have their padding. */
plan *collector_plan(const collector *c);

/* A whole pass, with a collector of its own. */
typedef tn_status tensor_visitor(sample_pass *pass, const tn_tensor *tensors, void *payload);
tn_status collect_tensors(sample_pass *pass, const tap *taps, size_t count, tensor_visitor *visit,
                          void *payload);

#endif
