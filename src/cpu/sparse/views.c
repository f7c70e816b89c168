#include "cpu/sparse/views.h"

#include "base/checked.h"

/* One tile's step of the source's pixels. Where a group of tiles takes its upper halo over from the
 * group before, those are the last. */
static void find_fresh_pixels(view_axis *fresh, const view_axis *source, bool follows_on) {
    int32_t count = source->pieces * source->slots, first = 0;
    for (int32_t i = 0; follows_on && i < count; i++)
        first = MAX(first, source->offsets[i] + 1 - source->tile_step);
    int32_t *is_read = fresh->offsets; /* The list then overwrites these marks from the front. */
    for (int32_t i = 0; i < count; i++)
        if (source->offsets[i] >= first && source->offsets[i] - first < source->tile_step)
            is_read[source->offsets[i] - first] = true;
    for (int32_t i = 0; i < source->tile_step; i++)
        if (is_read[i])
            fresh->offsets[fresh->slots++] = first + i;
}

static void space_out(view_axis *axis, int32_t spacing) {
    axis->tile_step = 1;
    for (int i = 0; i < axis->slots; i++)
        axis->offsets[i] *= spacing;
}

static tn_status build_axis(sparse_views *views, region *memory, const sparse_layout *l,
                            int which) {
    const layout_axis *axis = &l->axes[which];
    view_axis *source = &views->source.axes[which], *target = &views->target.axes[which];
    view_axis *fresh = &views->fresh.axes[which];
    int32_t step = axis->tile * axis->source_step, targets = axis->tile * axis->phases;
    size_t sources = (size_t)axis->pieces * (size_t)axis->slots;
    int32_t *offsets =
        region_alloc(memory, sources + (size_t)targets + (size_t)step, sizeof *offsets);
    if (!offsets)
        return TN_ERROR_MEMORY;
    *source = (view_axis){axis->source_size, step, axis->pieces, axis->slots, offsets};
    *target = (view_axis){axis->target_size, targets, axis->phases, axis->tile, offsets + sources};
    *fresh = (view_axis){axis->source_size, step, 1, 0, offsets + sources + targets};
    for (int32_t piece = 0; piece < axis->pieces; piece++)
        sparse_layout_piece(axis, piece, source->offsets + piece * axis->slots, NULL);
    for (int32_t i = 0; i < targets; i++)
        target->offsets[i] = i % axis->tile * axis->phases + i / axis->tile;
    find_fresh_pixels(fresh, source,
                      which == DOWN && l->axes[DOWN].tiles * l->axes[ACROSS].tiles > l->lanes);
    if (axis->spacing > 1) {
        space_out(source, axis->spacing);
        space_out(target, axis->spacing);
        space_out(fresh, axis->spacing);
    }
    return TN_OK;
}

tn_status sparse_views_build(sparse_views *out, region *memory, const sparse_layout *layout) {
    out->source.channels = out->fresh.channels = layout->groups * layout->source_channels;
    out->target.channels = layout->groups * layout->target_channels / sums_in_target(layout);
    TRY(build_axis(out, memory, layout, DOWN));
    return build_axis(out, memory, layout, ACROSS);
}
