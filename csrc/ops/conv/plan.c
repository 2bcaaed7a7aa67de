#include <inttypes.h>
#include <string.h>

#include "conv/args.h"
#include "ops/conv/conv.h"
#include "ops/workspace.h"

enum {
#define VARIANT(name, ...) name,
#include "conv/variants.def"
#undef VARIANT
    pointwise,
    pointwise_shallow,
    first_layer,
    VARIANT_COUNT
};

static const TileVariant variants[] = {
#define VARIANT(name, body, tiles, mixed) PLAIN_VARIANT("conv", name, tiles, true, STEP_ELEMENTS),
#include "conv/variants.def"
#undef VARIANT
#define VARIANT(name, body, tiles)                                                                           \
    PLAIN_VARIANT("conv", name, tiles, true,                                                                 \
                  (name) == pointwise ? (int)STEP_ELEMENTS : (int)SHALLOW_CHANNELS),
#include "conv/pointwise_variants.def"
#undef VARIANT
#define VARIANT(name, body, tiles, types) PLAIN_VARIANT("conv", name, tiles, false, FIRST_LAYER_K),
#include "conv/first_layer_variants.def"
#undef VARIANT
};

// In the order of ConvPath.
static const char *const narrow_names[] = {
#define VARIANT(name, ...) #name,
#include "conv/narrow_variants.def"
#undef VARIANT
};

enum { MAX_FILTER_ELEMENTS = 1 << 27, FEW_CHANNELS = 4, NARROW_GROUP = 16 };

const char *narrow_variant_name(ConvPath path) { return narrow_names[path - DEPTHWISE_CHANNELS]; }

static int64_t padded_channels(const Conv *conv, const TileVariant *variant) {
    return round_up(conv->channels,
                    variant == &variants[uniform] && tap_count(conv) > 1 ? STEP_ELEMENTS : PIECE_ELEMENTS);
}

// Uniform kernels have more tiles and a lighter loop: worth some zeros, but not a pass over the input.
static const TileVariant *choose_tiles(const Conv *conv, const Device *device) {
    const int64_t tight = padded_channels(conv, &variants[mixed]),
                  loose = padded_channels(conv, &variants[uniform]);
    const bool packs_anyway =
        tight != conv->channels || (!tiles_load_input(conv, device) && !device->is_batch_invariant);
    return &variants[loose == tight || (4 * loose <= 5 * tight && packs_anyway) ? uniform : mixed];
}

// Completes a plan whose path is set, short of its tile. False if that path cannot take the convolution.
static bool try_path(const Conv *conv, const Device *device, ConvPlan *plan) {
    plan->tap_channels = plan->path == TILES ? padded_channels(conv, plan->tiles.variant) : conv->channels;
    plan->filter_elements = tap_count(conv) * plan->tap_channels;
    plan->packs_input = plan->packs_weight = false;
    const bool is_shallow = plan->tiles.variant == &variants[pointwise_shallow];
    if (plan->path == TILES) {
        const bool pads = plan->tap_channels != conv->channels;
        plan->packs_input = pads || !tiles_load_input(conv, device);
        plan->packs_weight = pads || !tiles_load_weight(conv);
    } else if (plan->path == POINTWISE) {
        if (!suits_pointwise(conv, device) || (is_shallow && !suits_shallow(conv))) return false;
        plan->packs_weight = !tiles_load_weight(conv);
    } else if (plan->path == FIRST_LAYER) {
        if (!suits_first_layer(conv, device)) return false;
        plan->filter_elements = round_up(plan->filter_elements, PIECE_ELEMENTS);
        plan->packs_weight =
            plan->filter_elements != tap_count(conv) * conv->channels || !tiles_load_weight(conv);
    } else if (plan->path != DIRECT) {
        if (!suits_depthwise(conv, device, plan->path)) return false;
        plan->packs_weight = plan->path == DEPTHWISE_CHANNELS;
    }
    if (plan->filter_elements > MAX_FILTER_ELEMENTS || !fit_part(conv, device, plan)) return false;
    // A cut through an image could end a part within one of the kernel's runs.
    return plan->path != POINTWISE ||
           extent_rows(plan->extent) / plan->extent.along[IMAGES] == pixel_count(conv) / conv->images;
}

static bool try_as(ConvPath path, const TileVariant *variant, const Conv *conv, const Device *device,
                   ConvPlan *plan) {
    *plan = (ConvPlan){.path = path, .tiles.variant = variant};
    return try_path(conv, device, plan);
}

// The direct kernel takes what the others cannot, and groups so narrow that it beats a nearly empty tile.
static bool choose_path(const Conv *conv, const Device *device, ConvPlan *plan) {
    const bool is_narrow_group = conv->groups > 1 && conv->channels * conv->filters <= NARROW_GROUP;
    // The other paths ask for strides and sizes that the batch may change.
    if (device->is_batch_invariant)
        return (!is_narrow_group && try_as(TILES, choose_tiles(conv, device), conv, device, plan)) ||
               try_as(DIRECT, NULL, conv, device, plan);
    return try_as(DEPTHWISE_CHANNELS, NULL, conv, device, plan) ||
           try_as(DEPTHWISE_PIXELS, NULL, conv, device, plan) ||
           try_as(DEPTHWISE_LINES, NULL, conv, device, plan) ||
           (!is_narrow_group && conv->channels <= FEW_CHANNELS &&
            try_as(FIRST_LAYER, &variants[first_layer], conv, device, plan)) ||
           (!is_narrow_group && try_as(POINTWISE, &variants[pointwise_shallow], conv, device, plan)) ||
           (!is_narrow_group && try_as(POINTWISE, &variants[pointwise], conv, device, plan)) ||
           (!is_narrow_group && try_as(TILES, choose_tiles(conv, device), conv, device, plan)) ||
           try_as(DIRECT, NULL, conv, device, plan);
}

static bool find_variant(const char *name, const Device *device, ConvPlan *plan, Error *error) {
    Text names = {""};
    for (const TileVariant *variant = variants; variant < variants + VARIANT_COUNT; variant++) {
        plan->path = variant == &variants[first_layer] ? FIRST_LAYER
                     : variant >= &variants[pointwise] ? POINTWISE
                                                       : TILES;
        if (parse_tile_variant(name, variant, device, &plan->tiles)) return true;
        list_tile_variants(&names, variant, device);
    }
    for (plan->path = DEPTHWISE_CHANNELS; plan->path <= DIRECT; plan->path++) {
        if (strcmp(name, narrow_variant_name(plan->path)) == 0) return true;
        append(&names, ", %s", narrow_variant_name(plan->path));
    }
    return FAIL(
        error, VALUE_ERROR,
        "variant is '%.64s', but on %s must be one of %s; a tile may be followed by _split1 to _split32",
        name, device->target->name, names.chars);
}

TileProblem conv_tile_problem(Extent extent, const ConvPlan *plan) {
    return (TileProblem){extent.along[GROUPS], extent_rows(extent), extent.along[FILTERS],
                         plan->filter_elements};
}

static bool plan_for_cpu(const Conv *conv, const Device *device, const char *variant, ConvPlan *plan,
                         Error *error) {
    plan->tap_channels = conv->channels;
    if (!fit_part(conv, device, plan)) plan->extent = whole_extent(conv); // its reach is only ever a test's
    return plan_cpu((double)pixel_count(conv) * (double)(conv->groups * conv->filters) *
                        (double)(tap_count(conv) * conv->channels),
                    device, variant, &plan->cpu, error);
}

bool conv_plan(const Conv *whole, const Device *device, const char *variant, ConvPlan *plan, Error *error) {
    const Conv seen = without_skipped_input(whole), *conv = &seen;
    *plan = (ConvPlan){.path = ON_CPU};
    if (is_general_conv(conv, device)) {
        const Queue queue = {.device = *device};
        *plan = (ConvPlan){.path = GENERAL, .wishes = wishes_of(variant, 0)};
        return run_general_conv(conv, dry_runner(&queue, plan->wishes, &plan->workspace_bytes, NULL, error));
    }
    if (device->target->platform == CPU) return plan_for_cpu(conv, device, variant, plan, error);
    if (variant && !find_variant(variant, device, plan, error)) return false;
    if (!conv->images) return true;
    if (tap_count(conv) * conv->channels > MAX_FILTER_ELEMENTS)
        return FAIL(error, VALUE_ERROR,
                    "weight has filters of %" PRId64 " taps by %" PRId64
                    " channels, but on a GPU a filter may have 2^27 elements at most",
                    tap_count(conv), conv->channels);
    if (!(variant ? try_path : choose_path)(conv, device, plan))
        return FAIL(error, VALUE_ERROR,
                    "variant is '%.64s', but that kernel cannot take these shapes, strides and types",
                    variant ? variant : "direct");

    const TileProblem problem = conv_tile_problem(plan->extent, plan);
    if (plan->tiles.variant) plan->tiles = plan_tiles(problem, device, plan->tiles);
    plan->weight_offset = round_up((int64_t)packed_input_bytes(conv, plan), WORKSPACE_ALIGNMENT);
    plan->partial_offset =
        plan->weight_offset + round_up((int64_t)packed_weight_bytes(plan), WORKSPACE_ALIGNMENT);
    plan->workspace_bytes = plan->partial_offset + partial_sums_bytes(problem, plan->tiles);
    return true;
}

void describe_conv_shape(Text *text, const Conv *conv) {
    append(text, "conv%dd %s N=%" PRId64 " C=%" PRId64, conv->rank,
           dtype_text(dtype_of_format(conv->input_format)).chars, conv->images,
           conv->groups * conv->channels);
    for (int axis = CONV_AXES - conv->rank; axis < CONV_AXES; axis++)
        append(text, " %c=%" PRId64, "DHW"[axis], conv->axes[axis].size);
    append(text, " K=%" PRId64, conv->groups * conv->filters);
    for (int axis = CONV_AXES - conv->rank; axis < CONV_AXES; axis++)
        append(text, " %c=%" PRId64, "TRS"[axis], conv->axes[axis].taps);
    if (conv->groups > 1) append(text, " G=%" PRId64, conv->groups);
}

void describe_conv_plan(Text *text, const Conv *conv, const Device *device, const ConvPlan *plan) {
    if (plan->path == GENERAL) {
        const Queue queue = {.device = *device};
        int64_t bytes = 0;
        Error unused;
        run_general_conv(conv, dry_runner(&queue, plan->wishes, &bytes, text, &unused));
        return;
    }
    if (plan->path == ON_CPU)
        describe_cpu(text, plan->cpu);
    else if (plan->tiles.variant)
        describe_tiles(text, conv_tile_problem(plan->extent, plan), plan->tiles);
    else
        append(text, "variant %s", narrow_variant_name(plan->path));
    if (plan->packs_input) append(text, ", input packed");
    if (plan->packs_weight) append(text, ", weight packed");
    int64_t parts = 1;
    for (int axis = 0; axis < PART_AXES; axis++)
        parts *= ceil_div(whole_extent(conv).along[axis], plan->extent.along[axis]);
    if (parts > 1) append(text, ", in %" PRId64 " parts", parts);
}

Text conv_plan_text(const Conv *conv, const Device *device, const ConvPlan *plan) {
    Text text = {""};
    describe_conv_shape(&text, conv);
    append(&text, " on %s: ", device->target->name);
    if (!conv->images) {
        append(&text, "nothing to compute");
        return text;
    }
    describe_conv_plan(&text, conv, device, plan);
    return text;
}
