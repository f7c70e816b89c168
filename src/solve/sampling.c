#include "solve/sampling.h"

#include <math.h>

#include "base/checked.h"
#include "data/loader.h"

enum {
    MOST_INPUT_ELEMENTS = 1 << 20, /* In one batch, unless it is a single sample. */
    ENOUGH_ROWS = 16384,
    FEWEST_SAMPLES = 32
};

static const double AFFORDABLE_WORK = 5e11;

double multiply_adds_of(const graph_map *map) {
    double work = 0;
    for (const weight_layer *l = map->layers; l < map->layers + map->layer_count; l++)
        work += (double)l->rows * (double)l->weights->info.count;
    return work;
}

size_t usual_samples(const graph_map *map, const tn_loader *loader) {
    double work = fmax(multiply_adds_of(map), 1), weights = 0;
    for (size_t i = 0; i < map->layer_count; i++)
        weights += (double)map->layers[i].weights->info.count;
    double wanted = fmax(AFFORDABLE_WORK, ENOUGH_ROWS * weights) / work;
    return MIN((size_t)fmin(fmax(wanted, FEWEST_SAMPLES), ENOUGH_ROWS),
               loader_affordable_samples(loader, tn_loader_sample_count(loader)));
}

sample_pass sampling_pass(const sampling *s, const graph_map *map) {
    size_t samples = s->samples ? MIN(s->samples, tn_loader_sample_count(s->loader))
                                : usual_samples(map, s->loader);
    return (sample_pass){map->model, s->loader, samples, .most_elements = MOST_INPUT_ELEMENTS,
                         .splits_padded = true};
}

tn_status sampling_report(const sampling *s, const tn_context *context, size_t index, double done,
                          double work) {
    if ((index + 1) % (size_t)context->ranks.count)
        return TN_OK;
    return s->report ? s->report(fmin(done, 1), work, s->payload) : context_poll(context);
}
