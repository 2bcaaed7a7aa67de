// How large a part of the outputs one launch can take. Sizes here are doubles, which cannot overflow and are
// exact up to the limits.
#include <math.h>

#include "conv/args.h"
#include "ops/conv/conv.h"

enum { ELEMENT_BYTES = 2, MAX_INDEX = 1 << 30, PACKED_INPUT_BYTES = 1 << 29, PACKED_WEIGHT_BYTES = 1 << 28 };
enum { OVERSHOOT_BYTES = 4 * PIECE_BYTES }; // loads are whole pieces, and a buffer ends short of its reach

static bool is_tiled(const ConvPlan *plan) { return plan->tiles.variant != NULL; }

double packed_weight_bytes(const ConvPlan *plan) {
    const int64_t *extent = plan->extent.along;
    const int64_t filters = plan->path == DEPTHWISE_CHANNELS ? round_up(extent[GROUPS], PIECE_ELEMENTS)
                                                             : extent[GROUPS] * extent[FILTERS];
    return plan->packs_weight ? (double)filters * (double)plan->filter_elements * ELEMENT_BYTES : 0;
}

double packed_input_bytes(const Conv *conv, const ConvPlan *plan) {
    const int64_t *extent = plan->extent.along;
    double bytes =
        (double)extent[IMAGES] * (double)extent[GROUPS] * (double)plan->tap_channels * ELEMENT_BYTES;
    for (int axis = 0; axis < CONV_AXES; axis++)
        bytes *= (double)kept_size(conv, axis, extent[PIXELS + axis]);
    return plan->packs_input ? bytes : 0;
}

// From the corner of a part's first window to the end of its last. A tile's base is its own group's.
static double input_span_bytes(const Conv *conv, const ConvPlan *plan) {
    const int64_t *extent = plan->extent.along;
    const bool packs = plan->packs_input;
    const double channels = (double)(is_tiled(plan) ? 1 : extent[GROUPS]) * (double)plan->tap_channels;
    double span = 1 + (channels - 1) * (packs ? 1 : fabs((double)conv->input.channel));
    double packed_stride = (double)extent[GROUPS] * (double)plan->tap_channels;
    for (int axis = WIDTH; axis >= 0; axis--) {
        const int64_t reach = padded_reach(conv->axes[axis], extent[PIXELS + axis]);
        if (reach > MAX_INDEX && plan->path != ON_CPU) return INFINITY;
        span += (double)(reach - 1) * (packs ? packed_stride : fabs((double)conv->input.along[axis]));
        packed_stride *= (double)kept_size(conv, axis, extent[PIXELS + axis]);
    }
    span += (double)(extent[IMAGES] - 1) * (packs ? packed_stride : fabs((double)conv->input.outer));
    return span * ELEMENT_BYTES + OVERSHOOT_BYTES;
}

static ConvPlan with_one_window(ConvPlan plan) {
    for (int axis = 0; axis < PART_AXES; axis++) plan.extent.along[axis] = 1;
    return plan;
}

// A huge window is allowed more workspace, or each of very many parts would pack nearly the same pixels.
static bool input_fits(const Conv *conv, const Device *device, const ConvPlan *plan) {
    if (plan->path == DIRECT) return true;
    const double packed = packed_input_bytes(conv, plan);
    if (input_span_bytes(conv, plan) > (double)device->reach) return false;
    if (packed <= PACKED_INPUT_BYTES) return true;
    const ConvPlan least = with_one_window(*plan);
    return packed <= 4 * packed_input_bytes(conv, &least);
}

static bool columns_fit(const Device *device, const ConvPlan *plan) {
    const int64_t *extent = plan->extent.along;
    if (plan->path == ON_CPU) return true;
    if (is_tiled(plan) &&
        larger(extent[GROUPS], ceil_div(extent[FILTERS], SMALLEST_TILE_SIDE)) > device->max_grid)
        return false;
    return extent[GROUPS] * extent[FILTERS] <= smaller(MAX_INDEX, (int64_t)device->max_grid * CONV_THREADS) &&
           packed_weight_bytes(plan) <= fmin(PACKED_WEIGHT_BYTES, (double)device->reach);
}

static bool grid_fits(const Device *device, const ConvPlan *plan) {
    const int64_t *extent = plan->extent.along;
    const double grid = device->max_grid;
    if (is_tiled(plan))
        return (double)ceil_div(extent_rows(plan->extent), SMALLEST_TILE_SIDE) *
                   (double)ceil_div(extent[FILTERS], SMALLEST_TILE_SIDE) <=
               grid;
    return plan->path == ON_CPU ||
           (double)extent_rows(plan->extent) * (double)(extent[GROUPS] * extent[FILTERS]) <=
               fmin(MAX_INDEX, grid * grid * CONV_THREADS);
}

// Runs of channels or pixels stay whole pieces for as long as they can.
static bool halve(Extent *extent, int axis) {
    const int64_t size = extent->along[axis];
    const bool has_pieces = (axis < IMAGES || axis == PIXELS + WIDTH) && size > PIECE_ELEMENTS;
    extent->along[axis] = round_up(ceil_div(size, 2), has_pieces ? PIECE_ELEMENTS : 1);
    return size > 1;
}

// Images and groups share no input, so they go first. Then the outermost axis in which many windows fit side
// by side, since halving one with few mostly repeats its halo.
static bool shrink_rows(const Conv *conv, const Device *device, ConvPlan *plan) {
    enum { MANY_WINDOWS = 8 };
    Extent *extent = &plan->extent;
    if (halve(extent, IMAGES)) return true;
    const bool spans_groups = plan->packs_input || (!is_tiled(plan) && plan->path != DEPTHWISE_CHANNELS);
    if (spans_groups && !(is_tiled(plan) && input_fits(conv, device, plan)) && halve(extent, GROUPS))
        return true;
    int best = -1;
    double most = 0;
    for (int axis = 0; axis < CONV_AXES; axis++) {
        const int64_t outputs = extent->along[PIXELS + axis];
        const double windows =
            fmin((double)padded_reach(conv->axes[axis], outputs) / (double)padded_reach(conv->axes[axis], 1),
                 MANY_WINDOWS);
        if (outputs == 1 || windows <= most) continue;
        best = axis;
        most = windows;
    }
    return best >= 0 ? halve(extent, PIXELS + best) : halve(extent, GROUPS);
}

bool fit_part(const Conv *conv, const Device *device, ConvPlan *plan) {
    plan->extent = whole_extent(conv);
    while (!columns_fit(device, plan) && (halve(&plan->extent, GROUPS) || halve(&plan->extent, FILTERS)))
        continue;
    if (grid_fits(device, plan) && input_fits(conv, device, plan)) return true;
    // A window that takes most of the reach would leave a part only a few outputs.
    const ConvPlan least = with_one_window(*plan);
    if (plan->path != DIRECT && 2 * input_span_bytes(conv, &least) > (double)device->reach) return false;
    while (shrink_rows(conv, device, plan))
        if (grid_fits(device, plan) && input_fits(conv, device, plan)) return true;
    return false;
}
