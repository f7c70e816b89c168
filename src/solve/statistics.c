#include "solve/statistics.h"

#include "base/group.h"
#include "base/memory.h"
#include "base/random.h"

enum {
    HELD_BYTES = 448 << 20 /* Of covariances. */
};

/* What one or more layers read. */
typedef struct source {
    const weight_layer *layer; /* The first of them. */
    moments measured;
    moment_sums sums;
} source;

struct statistics {
    graph_map map;
    sampling from;
    blas kernels;
    source *sources;
    size_t count;
    name_map by_weights;
    /* Of the pass that is running, which measures the sources [first, end). */
    size_t first, end;
    collector *inputs;
    double forward_work;
};

static bool slide_alike(const window *a, const window *b) {
    bool same = true;
    for (int axis = 0; axis < WINDOW_AXES; axis++)
        same &= a->in[axis] == b->in[axis] && a->out[axis] == b->out[axis] &&
                a->kernel[axis] == b->kernel[axis] && a->stride[axis] == b->stride[axis] &&
                a->dilation[axis] == b->dilation[axis] && a->pad_begin[axis] == b->pad_begin[axis];
    return same;
}

static bool reads_alike(const weight_layer *a, const weight_layer *b) {
    return a->input == b->input && a->kind == b->kind && a->groups == b->groups &&
           a->columns == b->columns && a->input_trailing == b->input_trailing &&
           (!a->window || slide_alike(a->window, b->window));
}

static tn_status list_sources(statistics *s, layer_filter *wants, void *payload) {
    graph_map *map = &s->map;
    source **latest = region_alloc(&map->memory, map->edge_count, sizeof *latest);
    s->sources = region_alloc(&map->memory, map->layer_count, sizeof *s->sources);
    if (!latest || !s->sources)
        return TN_ERROR_MEMORY;
    for (const weight_layer *l = map->layers; l < map->layers + map->layer_count; l++) {
        if (wants && !wants(l, payload))
            continue;
        source **shared = &latest[l->input->index];
        if (!*shared || !reads_alike((*shared)->layer, l)) {
            *shared = &s->sources[s->count++];
            (*shared)->layer = l;
        }
        const char *name = region_copy_text(&map->memory, l->weights->info.name);
        TRY(name ? name_map_put(&s->by_weights, name, *shared) : TN_ERROR_MEMORY);
    }
    return TN_OK;
}

static tn_status add_batch(sample_pass *pass, void *payload) {
    statistics *s = payload;
    const tn_context *context = pass->model->context;
    double samples = (double)pass->most_samples, work = s->forward_work * (double)pass->count;
    if (is_own_turn(context, pass->index)) {
        const tn_tensor *inputs;
        TRY(collector_run(&inputs, s->inputs, pass->batch));
        for (size_t i = s->first; i < s->end; i++)
            work += moment_sums_add(&s->sources[i].sums, &s->kernels, (double)pass->count / samples,
                                    &inputs[i - s->first], NULL, NULL);
    }
    return sampling_report(&s->from, context, pass->index, (double)pass->seen / samples, work);
}

/* The sources up to `covered` get covariances. */
static tn_status run_pass(statistics *s, tap *taps, size_t covered) {
    for (size_t i = s->first; i < s->end; i++) {
        source *own = &s->sources[i];
        moments_release(&own->measured);
        taps[i - s->first].edge = own->layer->input;
        bool is_covered = i < covered && layer_is_solvable(own->layer);
        TRY(moment_sums_init(&own->sums, &own->measured, own->layer,
                             is_covered ? WITH_COVARIANCE : ONLY_VARIANCE,
                             random_bits(s->from.seed, i)));
    }
    TRY(collector_new(&s->inputs, s->map.model, taps, s->end - s->first));
    sample_pass pass = sampling_pass(&s->from, &s->map);
    return pass_run(&pass, add_batch, s);
}

static void drop_covariances(statistics *s) {
    for (size_t i = 0; i < s->count; i++)
        moments_drop_covariance(&s->sources[i].measured);
}

void statistics_make_room(statistics *s) {
    size_t bytes = 0;
    for (const source *own = s->sources; own < s->sources + s->count; own++)
        bytes += own->measured.covariance ? covariance_bytes(own->layer) : 0;
    if (bytes > HELD_BYTES / 2 + store_bytes(&s->map.model->store) / 2)
        drop_covariances(s);
}

static tn_status measure(statistics *s, size_t first, size_t covered, size_t end) {
    const tn_model *model = s->map.model;
    drop_covariances(s);
    s->first = first;
    s->end = end;
    tap *taps = mem_alloc(end - first, sizeof *taps);
    tn_status status = taps ? run_pass(s, taps, covered) : TN_ERROR_MEMORY;
    mem_free(taps);
    collector_free(s->inputs);
    s->inputs = NULL;
    status = group_agree(model->context, TOPIC_STATISTICS, status);
    for (source *own = s->sources + first; own < s->sources + end; own++) {
        if (status == TN_OK)
            status = moment_sums_finish(&own->sums, &s->kernels, model->context);
        moment_sums_release(&own->sums);
        if (status != TN_OK)
            moments_drop_covariance(&own->measured);
    }
    return status == TN_ERROR_NUMERIC ? FAIL_WITHIN(status, "%s", model->label) : status;
}

static size_t end_of_wave(const statistics *s, size_t first) {
    size_t end = first;
    for (size_t bytes = 0; end < s->count; end++) {
        const weight_layer *l = s->sources[end].layer;
        bytes += layer_is_solvable(l) ? covariance_bytes(l) : 0;
        if (bytes > HELD_BYTES)
            break;
    }
    return end;
}

static tn_status set_up(statistics *s, tn_model *model, statistics_extent extent,
                        layer_filter *wants, void *payload) {
    TRY(map_open(&s->map, model, s->from.loader));
    TRY(blas_init(&s->kernels, model->context->threads));
    TRY(list_sources(s, wants, payload));
    s->from.samples = sampling_pass(&s->from, &s->map).most_samples;
    s->forward_work = multiply_adds_of(&s->map);
    return s->count ? measure(s, 0, extent == COVARIANCES ? end_of_wave(s, 0) : 0, s->count)
                    : TN_OK;
}

tn_status statistics_new(statistics **out, tn_model *model, const sampling *from,
                         statistics_extent extent, layer_filter *wants, void *payload) {
    statistics *s = *out = mem_alloc(1, sizeof *s);
    if (!s)
        return TN_ERROR_MEMORY;
    s->from = *from;
    tn_status status = set_up(s, model, extent, wants, payload);
    if (status != TN_OK) {
        statistics_free(s);
        *out = NULL;
    }
    return status;
}

void statistics_free(statistics *s) {
    if (!s)
        return;
    for (size_t i = 0; i < s->count; i++)
        moments_release(&s->sources[i].measured);
    name_map_release(&s->by_weights);
    blas_release(&s->kernels);
    map_close(&s->map);
    mem_free(s);
}

const graph_map *statistics_map(const statistics *s) {
    return &s->map;
}

sampling *statistics_sampling(statistics *s) {
    return &s->from;
}

const moments *statistics_find(const statistics *s, const weight_layer *l) {
    const source *found = name_map_get(&s->by_weights, l->weights->info.name);
    bool fits = found && found->measured.groups == (size_t)l->groups &&
                found->measured.columns == (size_t)l->columns;
    return fits ? &found->measured : NULL;
}

tn_status statistics_covariance(const moments **out, statistics *s, const weight_layer *l) {
    *out = statistics_find(s, l);
    if (!*out || !layer_is_solvable(l))
        return FAIL(TN_ERROR_ARGUMENT, "the layer \"%s\" has no covariance", l->node->name);
    if ((*out)->covariance)
        return TN_OK;
    const source *found = name_map_get(&s->by_weights, l->weights->info.name);
    size_t first = (size_t)(found - s->sources), end = end_of_wave(s, first);
    return measure(s, first, end, end);
}
