#include "cpu/direct/direct.h"

#include "base/error.h"
#include "cpu/dense.h"
#include "cpu/direct/kernels.h"

enum {
    /* Of the panels that a thread keeps in its L2 cache, for each lane of one. Processors with
     * AVX-512 have a megabyte or more. */
    PANEL_LANE_CACHE_BYTES = 12 << 10,
    /* Of the constant panels that are fetched while those before them are multiplied. */
    FETCHED_BYTES = 128 << 10,
    MOST_BAND_BYTES = 4 << 20,
    /* In a cycle: of weights times one pixel, of weights from memory, and of a layer's tensors if
     * they change hands. */
    MULTIPLIED_BYTES = 64,
    STREAMED_BYTES = 16,
    EXCHANGED_BYTES = 3,
    /* Less work than this, in multiply-adds, does not pay for waking the threads. */
    LEAST_PARALLEL_WORK = 1 << 18,
    TASKS_OF_THREAD = 16,
    /* With fewer pixels to a thread, it costs too much that each packs or sums all the weights. */
    MANY_PIXELS = 768,
    MOST_PARTIAL_SUM_BYTES = 16 << 20,
    /* The weight gradient does not pack filters with so few input channels. */
    MOST_THIN_CHANNELS = 24,
    /* With fewer, packing the weights of a dense layer on each run loses to oneDNN. */
    PIXELS_WORTH_PACKING = 256
};

/* The distance between taps if they lie evenly in raster order, else 0. */
static int64_t tap_stride(const conv_params *p) {
    int64_t stride = 1, taps = 1;
    for (int axis = WIDTH; axis >= DEPTH; taps *= p->window.kernel[axis--]) {
        if (p->window.kernel[axis] == 1)
            continue;
        if (taps == 1)
            stride = p->strides.tap[axis];
        else if (p->strides.tap[axis] != stride * taps)
            return 0;
    }
    return stride;
}

static weight_view view_of(const conv_params *p, bool backward, cpu_isa isa) {
    int64_t groups = conv_is_depthwise(p) ? 1 : p->groups;
    int64_t out = p->out_channels / groups, in = p->in_channels / p->groups;
    bool swapped = backward && !conv_is_depthwise(p);
    int64_t lanes = swapped ? in : out;
    bool wide = isa >= ISA_AVX512 && lanes > NARROW_PANEL_LANES;
    return (weight_view){.groups = groups,
                         .lanes = lanes,
                         .depth = swapped ? out : in,
                         .taps = volume(p->window.kernel),
                         .group_stride = out * p->strides.out,
                         .lane_stride = swapped ? p->strides.in : p->strides.out,
                         .depth_stride = swapped ? p->strides.out : p->strides.in,
                         .tap_stride = tap_stride(p),
                         .panel_lanes = wide ? WIDE_PANEL_LANES : NARROW_PANEL_LANES,
                         .depthwise = conv_is_depthwise(p),
                         .flipped = backward};
}

static int64_t pixel_count(const conv_params *p) {
    return p->window.batch * volume(p->window.out);
}

static size_t panel_bytes(const weight_view *v, int64_t count) {
    return (size_t)(count * panel_floats(v)) * sizeof(float);
}

static tn_status cut_tiles(direct_state *self, const conv_params *p) {
    bool backward = self->weights.flipped;
    self->tiles.source_channels = backward ? p->out_channels : p->in_channels;
    self->tiles.result_channels = backward ? p->in_channels : p->out_channels;
    self->tiles.depth = self->weights.depth;
    self->own_bytes = run_list_bytes(&self->weights);
    return tiling_init(&self->tiles, &p->window, backward);
}

static void share_layer(direct_state *self) {
    const weight_view *v = &self->weights;
    int64_t panels = panel_count(v), tiles = self->tiles.tile_count, threads = self->threads;
    int64_t cache_bytes = (int64_t)PANEL_LANE_CACHE_BYTES * v->panel_lanes;
    int64_t parts = divide_up(panels, MAX(cache_bytes / (int64_t)panel_bytes(v, 1), 1));
    bool panels_share_evenly = panels % threads == 0 || panels >= 4 * threads;
    if (panels_share_evenly && !v->depthwise && tiles * TILE_ROWS < MANY_PIXELS * threads) {
        self->weight_parts = MIN(divide_up(parts, threads) * threads, panels);
        self->pixel_parts = 1;
    } else {
        self->weight_parts = parts;
        self->pixel_parts = MIN(TASKS_OF_THREAD, divide_up(tiles, 16 * threads)) * threads;
    }
}

/* For inference on tensors that the caches hold. A thread keeps to one band of the image from layer
 * to layer, unless reading all the weights costs more than taking over the others' pixels. */
static void share_in_bands(direct_state *self, const conv_params *p, int64_t tensor_bytes) {
    const weight_view *v = &self->weights;
    int64_t panels = panel_count(v), least = INT64_MAX, weight_shares = 1;
    for (int64_t shares = 1; shares <= MIN(self->threads, panels); shares++) {
        int64_t bands = self->threads / shares;
        int64_t bytes = (int64_t)panel_bytes(v, divide_up(panels, shares));
        int64_t tiles = divide_up(self->tiles.tile_count, bands);
        if (bands > 1 && !is_pointwise(p)) /* The tiles that a band's ends cut short. */
            tiles++;
        int64_t cycles = bytes * tiles * TILE_ROWS / MULTIPLIED_BYTES + bytes / STREAMED_BYTES +
                         (shares > 1 ? tensor_bytes / bands / EXCHANGED_BYTES : 0);
        if (cycles < least) {
            least = cycles;
            weight_shares = shares;
        }
    }
    int64_t together = MAX(FETCHED_BYTES / (int64_t)panel_bytes(v, 1), 1);
    self->weight_parts = MIN(divide_up(panels, together * weight_shares) * weight_shares, panels);
    self->pixel_parts = self->threads / weight_shares;
    self->in_bands = true;
}

typedef struct packing {
    const direct_state *layer;
    const instruction *what;
    weight_view view;
    const float *weights;
    float *panels;
} packing;

static void pack_panel(void *payload, size_t panel, int part) {
    (void)part;
    const packing *job = payload;
    job->layer->pack(job->panels + (int64_t)panel * panel_floats(&job->view), &job->view,
                     (int64_t)panel, 1, job->weights, constant_scale(job->what));
}

/* For the rare file whose taps do not lie evenly. Gives them as [out][in][taps], to be freed. */
static float *put_taps_in_order(packing *job) {
    conv_params p = *(const conv_params *)job->what->params;
    const int64_t *size = p.window.kernel, depth = p.in_channels / p.groups;
    float *plain = mem_alloc_aligned((size_t)conv_weight_count(&p), sizeof *plain);
    for (int64_t i = 0; plain && i < conv_weight_count(&p); i++) {
        weight_place at = conv_weight_place(&p, i);
        plain[(at.out * depth + at.in % depth) * volume(size) + conv_tap_index(&p, &at)] =
            job->weights[i];
    }
    p.strides = (weight_strides){
        depth * volume(size), volume(size), {size[HEIGHT] * size[WIDTH], size[WIDTH], 1}};
    int lanes = job->view.panel_lanes;
    job->view = view_of(&p, job->view.flipped, ISA_PORTABLE);
    job->view.panel_lanes = lanes;
    job->weights = plain;
    return plain;
}

static tn_status pack_constants(prepared *out, void *payload) {
    packing *job = payload;
    TRY(prepared_allocate(out, panel_bytes(&job->view, panel_count(&job->view))));
    job->panels = out->data;
    float *plain = NULL;
    if (!job->view.tap_stride && !(plain = put_taps_in_order(job)))
        return TN_ERROR_MEMORY;
    parallel_for_each(job->layer->threads, (size_t)panel_count(&job->view), pack_panel, job);
    mem_free(plain);
    return TN_OK;
}

static tn_status set_up_layer(direct_state *self, const instruction *what) {
    const conv_params *p = what->params;
    const weight_view *v = &self->weights;
    self->clamp = v->flipped ? NO_CLAMP : p->clamp;
    TRY(cut_tiles(self, p));
    size_t tensor_bytes = value_bytes(what->inputs[CONV_X]) + value_bytes(what->outputs[0]);
    if (conv_has_constant_weights(what) && tensor_bytes / (size_t)self->threads <= MOST_BAND_BYTES)
        share_in_bands(self, p, (int64_t)tensor_bytes);
    else
        share_layer(self);
    if (!conv_has_constant_weights(what)) {
        self->own_bytes += panel_bytes(v, divide_up(panel_count(v), self->weight_parts));
        return TN_OK;
    }
    weight_key key = {2, {v->flipped, (uint64_t)v->panel_lanes}};
    conv_add_weights_to_key(&key, what, true);
    return weights_get((const void **)&self->packed, what->program->weights, &key, pack_constants,
                       &(packing){self, what, *v, what->inputs[CONV_W]->data});
}

static bool is_thin(const weight_view *v) {
    return v->depth <= MOST_THIN_CHANNELS;
}

static tn_status set_up_grad_weights(direct_state *self, const conv_params *p) {
    const weight_view *v = &self->weights;
    size_t bytes = panel_bytes(v, panel_count(v));
    int64_t threads = self->threads, strips = v->groups * blocks_in_group(v) * strip_count(v);
    if (is_thin(v) || (pixel_count(p) >= MANY_PIXELS * threads &&
                       bytes <= MOST_PARTIAL_SUM_BYTES / (size_t)threads))
        self->weight_parts = 1;
    else
        self->weight_parts = MIN(threads, strips);
    self->pixel_parts = MIN(threads / self->weight_parts, pixel_count(p));
    self->shared_bytes = bytes * (size_t)self->pixel_parts;
    self->own_bytes = sizeof(gradient_scratch);
    return is_thin(v) ? cut_tiles(self, p) : TN_OK;
}

static void destroy(void *state) {
    direct_state *self = state;
    tiling_release(&self->tiles);
    mem_free(self);
}

static int useful_threads(const weight_view *v, const conv_params *p, int threads) {
    int64_t weights = panel_count(v) * panel_floats(v);
    return MAX(pixel_count(p), TILE_ROWS) >= LEAST_PARALLEL_WORK / weights ? threads : 1;
}

static const char *name_of(bool depthwise, cpu_isa isa) {
    if (isa >= ISA_AVX512)
        return depthwise ? "depthwise_conv_avx512" : "direct_conv_avx512";
    if (depthwise)
        return isa >= ISA_AVX2 ? "depthwise_conv_avx2" : "depthwise_conv_portable";
    return isa >= ISA_AVX2 ? "direct_conv_avx2" : "direct_conv_portable";
}

tn_status direct_prepare(kernel *out, const instruction *what, cpu_isa isa, int threads) {
    const conv_params *p = what->params;
    if (!is_dense_conv(what) || (!tap_stride(p) && !conv_has_constant_weights(what)))
        return TN_OK;
    direct_state *self = mem_alloc(1, sizeof *self);
    if (!self)
        return TN_ERROR_MEMORY;
    const weight_view *v = &self->weights;
    self->weights = view_of(p, what->primitive == &prim_conv_grad_input, isa);
    if (v->panel_lanes == NARROW_PANEL_LANES)
        isa = MIN(isa, ISA_AVX2);
    self->pack = ISA_SELECT(isa, panels_pack);
    self->unpack = ISA_SELECT(isa, panels_unpack);
    self->threads = useful_threads(v, p, threads);
    bool layer = what->primitive != &prim_conv_grad_weights;
    tn_status status = layer ? set_up_layer(self, what) : set_up_grad_weights(self, p);
    if (status != TN_OK) {
        destroy(self);
        return status;
    }
    *out = (kernel){.name = name_of(v->depthwise, isa),
                    .run = layer        ? ISA_SELECT_WIDE(isa, direct_layer)
                           : is_thin(v) ? ISA_SELECT_WIDE(isa, direct_thin_gradient)
                                        : ISA_SELECT_WIDE(isa, direct_gradient),
                    .state = self,
                    .destroy = destroy,
                    .state_bytes = sizeof *self,
                    .scratch_bytes = self->shared_bytes + (size_t)self->threads * self->own_bytes};
    return TN_OK;
}

static bool has_epilogue(const instruction *what) {
    const conv_params *p = what->params;
    return what->inputs[CONV_BIAS] || what->inputs[CONV_RESIDUAL] ||
           (what->primitive == &prim_conv && clamp_is_set(p->clamp));
}

/* As measured against oneDNN 2.6 and 3.13 on AMD processors. Its products read the weights where
 * they lie and its depthwise kernels are quicker, but it needs a second pass for an epilogue. */
bool direct_beats_onednn(const instruction *what, int threads) {
    const conv_params *p = what->params;
    if (!is_dense_conv(what))
        return false;
    if (!tap_stride(p))
        return conv_has_constant_weights(what);
    /* Our threads share oneDNN's convolutions out by samples. */
    if (!is_pointwise(p) && 2 * p->window.batch <= threads)
        return true;
    if (what->primitive == &prim_conv_grad_weights && p->groups > 1)
        return false;
    if (conv_is_depthwise(p))
        return volume(p->window.kernel) <= 3 * 3 && has_epilogue(what);
    return conv_has_constant_weights(what) || !is_pointwise(p) ||
           pixel_count(p) >= PIXELS_WORTH_PACKING;
}
