#include <inttypes.h>
#include <math.h>

#include "ops/conv/conv.h"
#include "ops/workspace.h"

enum {
#define VARIANT(name, ...) name,
#include "conv/variants.def"
#undef VARIANT
    VARIANT_COUNT
};

static const TileVariant variants[] = {
#define VARIANT(name, body, tiles, mixed) {"conv", #name, tiles, true, STEP_ELEMENTS, STEP_ELEMENTS, 1},
#include "conv/variants.def"
#undef VARIANT
};

// Sizes here are doubles, which cannot overflow and are exact up to these limits.
enum { ELEMENT_BYTES = 2, MAX_INDEX = 1 << 30, PACKED_INPUT_BYTES = 1 << 29, PACKED_WEIGHT_BYTES = 1 << 28 };
static const double REACH_BYTES = BUFFER_REACH - 2 * PIECE_BYTES;

static int64_t tap_count(const Conv *conv) { return conv->height.taps * conv->width.taps; }

static bool is_aligned(ImageView view) {
    return view.channel == 1 && (uintptr_t)view.data % PIECE_BYTES == 0 &&
           (view.outer | view.line | view.pixel) >= 0 &&
           (view.outer | view.line | view.pixel) % PIECE_ELEMENTS == 0;
}

// Lines or pixels that lie very far apart would leave room for only a few in each box.
static bool is_near(ConvAxis axis, int64_t stride) {
    enum { OUTPUTS = 8 };
    return (double)padded_reach(axis, smaller(axis.outputs, OUTPUTS)) * (double)stride * ELEMENT_BYTES <=
           REACH_BYTES / 4;
}

static bool can_load_input(const Conv *conv, int64_t tap_channels) {
    return tap_channels == conv->channels && is_aligned(conv->input) &&
           is_near(conv->height, conv->input.line) && is_near(conv->width, conv->input.pixel);
}

static bool can_load_weight(const Conv *conv, int64_t tap_channels) {
    const ImageView weight = conv->weight;
    return tap_channels == conv->channels && is_aligned(weight) &&
           (conv->width.taps == 1 || weight.pixel == tap_channels) &&
           (conv->height.taps == 1 || weight.line == tap_channels * conv->width.taps) &&
           (double)weight.outer * ELEMENT_BYTES * LARGEST_TILE_SIDE <= REACH_BYTES;
}

static int64_t padded_channels(const Conv *conv, const TileVariant *variant) {
    return round_up(conv->channels,
                    variant == &variants[uniform] && tap_count(conv) > 1 ? STEP_ELEMENTS : PIECE_ELEMENTS);
}

// Uniform kernels have more tiles and a lighter loop: worth some zeros, but not a pass over the input.
static const TileVariant *choose_variant(const Conv *conv) {
    const int64_t tight = padded_channels(conv, &variants[mixed]),
                  loose = padded_channels(conv, &variants[uniform]);
    return &variants[loose == tight || (4 * loose <= 5 * tight && !can_load_input(conv, tight)) ? uniform
                                                                                                : mixed];
}

static bool find_variant(const char *name, const Device *device, TilePlan *tiles, Error *error) {
    Text names = {""};
    for (const TileVariant *variant = variants; variant < variants + VARIANT_COUNT; variant++) {
        if (parse_tile_variant(name, variant, device, tiles)) return true;
        list_tile_variants(&names, variant, device);
    }
    return FAIL(error, VALUE_ERROR,
                "variant is '%.64s', but on %s must be one of %s, perhaps followed by _split1 to _split32",
                name, device->target->name, names.chars);
}

static double packed_weight_bytes(const Conv *conv, const ConvPlan *plan) {
    return plan->packs_weight ? (double)(plan->box.along[GROUPS] * plan->box.along[FILTERS]) *
                                    (double)tap_count(conv) * (double)plan->tap_channels * ELEMENT_BYTES
                              : 0;
}

// The strides that the kernel meets, in elements. A packed input takes `image` for each image.
typedef struct {
    double image, line, pixel;
} Strides;

static Strides input_strides(const Conv *conv, const ConvPlan *plan) {
    if (!plan->packs_input)
        return (Strides){(double)conv->input.outer, (double)conv->input.line, (double)conv->input.pixel};
    const double pixel = (double)plan->box.along[GROUPS] * (double)plan->tap_channels;
    const double line = pixel * (double)kept_size(conv->width, plan->box.along[PIXELS]);
    return (Strides){line * (double)kept_size(conv->height, plan->box.along[LINES]), line, pixel};
}

static double packed_input_bytes(const Conv *conv, const ConvPlan *plan) {
    return plan->packs_input
               ? (double)plan->box.along[IMAGES] * input_strides(conv, plan).image * ELEMENT_BYTES
               : 0;
}

static bool columns_fit(const Conv *conv, const Device *device, const ConvPlan *plan) {
    const int64_t *box = plan->box.along;
    return box[GROUPS] <= device->max_grid &&
           ceil_div(box[FILTERS], SMALLEST_TILE_SIDE) <= device->max_grid &&
           box[GROUPS] * box[FILTERS] <= MAX_INDEX && packed_weight_bytes(conv, plan) <= PACKED_WEIGHT_BYTES;
}

static bool grid_fits(const Device *device, const ConvPlan *plan) {
    const int64_t *box = plan->box.along;
    const int64_t tiles_down = ceil_div(box[IMAGES] * box[LINES] * box[PIXELS], SMALLEST_TILE_SIDE);
    return (double)tiles_down * (double)ceil_div(box[FILTERS], SMALLEST_TILE_SIDE) <= device->max_grid;
}

// A huge window is allowed more workspace, or each of very many boxes would pack nearly the same pixels.
static bool input_fits(const Conv *conv, const ConvPlan *plan) {
    const int64_t *box = plan->box.along;
    const int64_t lines = padded_reach(conv->height, box[LINES]),
                  pixels = padded_reach(conv->width, box[PIXELS]);
    const Strides strides = input_strides(conv, plan);
    const double span = (double)(box[IMAGES] - 1) * strides.image + (double)(lines - 1) * strides.line +
                        (double)(pixels - 1) * strides.pixel + (double)plan->tap_channels;
    const double window =
        (double)kept_size(conv->height, 1) * (double)kept_size(conv->width, 1) * (double)plan->tap_channels;
    return lines <= MAX_INDEX && pixels <= MAX_INDEX && span * ELEMENT_BYTES <= REACH_BYTES &&
           packed_input_bytes(conv, plan) <= fmax(PACKED_INPUT_BYTES, 4 * window * ELEMENT_BYTES);
}

// Halves the first of the axes from `first` to `last` that can be.
static bool halve(Box *box, int first, int last) {
    for (int axis = first; axis <= last; axis++) {
        if (box->along[axis] == 1) continue;
        box->along[axis] = ceil_div(box->along[axis], 2);
        return true;
    }
    return false;
}

// How many windows fit side by side in a box's input. Halving an axis with few mostly repeats its halo.
static double windows_along(ConvAxis axis, int64_t outputs) {
    return (double)padded_reach(axis, outputs) / (double)padded_reach(axis, 1);
}

// Images and packed groups share no input. After them lines go first, as whole lines pack fastest.
static bool shrink_rows(const Conv *conv, ConvPlan *plan) {
    enum { MANY_WINDOWS = 8 };
    Box *box = &plan->box;
    if (halve(box, IMAGES, IMAGES)) return true;
    if (plan->packs_input && !input_fits(conv, plan) && halve(box, GROUPS, GROUPS)) return true;
    const double down = windows_along(conv->height, box->along[LINES]),
                 across = windows_along(conv->width, box->along[PIXELS]);
    return down >= fmin(across, MANY_WINDOWS) ? halve(box, LINES, PIXELS) : halve(box, PIXELS, PIXELS);
}

static bool fit_box(const Conv *conv, const Device *device, ConvPlan *plan, Error *error) {
    plan->box = whole_box(conv);
    bool can_fit =
        (double)tap_count(conv) * (double)plan->tap_channels * ELEMENT_BYTES <= PACKED_WEIGHT_BYTES;
    while (can_fit && !columns_fit(conv, device, plan)) can_fit = halve(&plan->box, GROUPS, FILTERS);
    if (!can_fit)
        return FAIL(error, VALUE_ERROR,
                    "weight has filters of %" PRId64 " taps by %" PRId64
                    " channels after padding, but on a GPU a filter may have 2^27 elements at most",
                    tap_count(conv), plan->tap_channels);
    while (can_fit && !(grid_fits(device, plan) && input_fits(conv, plan))) can_fit = shrink_rows(conv, plan);
    return can_fit ||
           FAIL(error, VALUE_ERROR,
                "weight and dilation make a window of %" PRId64 " by %" PRId64
                " pixels, but on a GPU one window may span 2 GiB of input at most, with its padding",
                padded_reach(conv->height, 1), padded_reach(conv->width, 1));
}

TileProblem conv_tile_problem(const Conv *conv, Box box, const ConvPlan *plan) {
    return (TileProblem){box.along[GROUPS], box.along[IMAGES] * box.along[LINES] * box.along[PIXELS],
                         box.along[FILTERS], tap_count(conv) * plan->tap_channels};
}

static double product_count(const Conv *conv) {
    return (double)(conv->images * conv->height.outputs * conv->width.outputs) *
           (double)(conv->groups * conv->filters) * (double)(tap_count(conv) * conv->channels);
}

bool conv_plan(const Conv *conv, const Device *device, const char *variant, ConvPlan *plan, Error *error) {
    *plan = (ConvPlan){.tiles.variant = choose_variant(conv)};
    if (device->target->platform == CPU)
        return plan_cpu(product_count(conv), device, variant, &plan->cpu, error);
    if (variant && !find_variant(variant, device, &plan->tiles, error)) return false;
    if (!conv->images) return true;

    plan->tap_channels = padded_channels(conv, plan->tiles.variant);
    plan->packs_input = !can_load_input(conv, plan->tap_channels);
    plan->packs_weight = !can_load_weight(conv, plan->tap_channels);
    if (!fit_box(conv, device, plan, error)) return false;
    const TileProblem problem = conv_tile_problem(conv, plan->box, plan);
    plan->tiles = plan_tiles(problem, device, plan->tiles);
    plan->weight_offset = round_up((int64_t)packed_input_bytes(conv, plan), WORKSPACE_ALIGNMENT);
    plan->partial_offset =
        plan->weight_offset + round_up((int64_t)packed_weight_bytes(conv, plan), WORKSPACE_ALIGNMENT);
    plan->workspace_bytes = plan->partial_offset + partial_sums_bytes(problem, plan->tiles);
    return true;
}

Text conv_plan_text(const Conv *conv, const Device *device, const ConvPlan *plan) {
    Text text = {""};
    append(&text,
           "conv2d %s N=%" PRId64 " C=%" PRId64 " H=%" PRId64 " W=%" PRId64 " K=%" PRId64 " R=%" PRId64
           " S=%" PRId64 " on %s: ",
           element_name(conv->type), conv->images, conv->groups * conv->channels, conv->height.size,
           conv->width.size, conv->groups * conv->filters, conv->height.taps, conv->width.taps,
           device->target->name);
    if (plan->cpu.kernels || !conv->images) {
        if (plan->cpu.kernels)
            describe_cpu(&text, plan->cpu);
        else
            append(&text, "nothing to compute");
        return text;
    }
    describe_tiles(&text, conv_tile_problem(conv, plan->box, plan), plan->tiles);
    if (plan->packs_input) append(&text, ", input packed");
    if (plan->packs_weight) append(&text, ", weight packed");
    int64_t parts = 1;
    for (int axis = 0; axis < BOX_AXES; axis++)
        parts *= ceil_div(whole_box(conv).along[axis], plan->box.along[axis]);
    if (parts > 1) append(&text, ", in %" PRId64 " parts", parts);
    return text;
}
