#include <inttypes.h>
#include <string.h>

#include "conv/args.h"
#include "ops/conv/conv.h"
#include "selftest/trial.h"

// A same-size convolution of one image. One in NCHW also has a residual and an activation.
typedef struct {
    int64_t channels, height, width, filters, taps_down, taps_across;
    bool channels_last;
    ElementType type;
    bool is_depthwise;
} Case;

// A tensor as a matrix of dense rows with NaNs between them: pixels by channels, or channels by pixels.
typedef struct {
    int64_t rows, columns, pitch;
    size_t start, end; // in bytes
} Region;

typedef struct {
    Case shape;
    Region input, weight, bias, residual, out;
} Layout;

static Region region_after(size_t start, int64_t rows, int64_t columns) {
    return (Region){rows, columns, pitch_for(columns), start,
                    start + (size_t)(rows * pitch_for(columns) * 2)};
}

static Region image_after(size_t start, Case shape, int64_t channels) {
    const int64_t pixels = shape.height * shape.width;
    return shape.channels_last ? region_after(start, pixels, channels)
                               : region_after(start, channels, pixels);
}

static int64_t group_channels(Case shape) { return shape.is_depthwise ? 1 : shape.channels; }

static Layout lay_out(Case shape) {
    Layout layout = {.shape = shape, .input = image_after(0, shape, shape.channels)};
    layout.weight = region_after(layout.input.end, shape.filters,
                                 group_channels(shape) * shape.taps_down * shape.taps_across);
    layout.bias = region_after(layout.weight.end, 1, shape.filters);
    layout.residual = image_after(layout.bias.end, shape, shape.filters);
    layout.out = image_after(layout.residual.end, shape, shape.filters);
    return layout;
}

static ImageView image_in(char *block, Region region, Case shape) {
    return shape.channels_last
               ? (ImageView){block + region.start, 0, 1, {0, shape.width * region.pitch, region.pitch}}
               : (ImageView){block + region.start, 0, region.pitch, {0, shape.width, 1}};
}

static Conv conv_in(char *block, const Layout *layout) {
    const Case shape = layout->shape;
    const int64_t channel = shape.channels_last ? 1 : shape.taps_down * shape.taps_across;
    const int64_t tap = shape.channels_last ? group_channels(shape) : 1;
    const int64_t groups = shape.channels / group_channels(shape);
    return (Conv){.input = image_in(block, layout->input, shape),
                  .weight = {block + layout->weight.start,
                             layout->weight.pitch,
                             channel,
                             {0, shape.taps_across * tap, tap}},
                  .residual = shape.channels_last ? (ImageView){0} : image_in(block, layout->residual, shape),
                  .out = image_in(block, layout->out, shape),
                  .bias = {block + layout->bias.start, 0, 1},
                  .images = 1,
                  .groups = groups,
                  .channels = shape.channels / groups,
                  .filters = shape.filters / groups,
                  .axes = {{1, 1, 1, 1, 1, 0},
                           {shape.height, shape.height, shape.taps_down, 1, 1, shape.taps_down / 2},
                           {shape.width, shape.width, shape.taps_across, 1, 1, shape.taps_across / 2}},
                  .rank = 2,
                  .input_format = (Format)shape.type,
                  .weight_format = (Format)shape.type,
                  .activation = shape.channels_last ? NO_ACTIVATION : RELU,
                  .residual_type = shape.type,
                  .type = shape.type,
                  .bias_type = shape.type,
                  .out_type = shape.type};
}

static void fill(const Trial *trial, char *block) {
    const Layout *layout = trial->layout;
    const Region regions[] = {layout->input, layout->weight, layout->bias, layout->residual};
    uint64_t seed = trial->end;
    for (const Region *region = regions; region < regions + sizeof regions / sizeof *regions; region++)
        fill_with_integers(layout->shape.type, (MatrixView){block + region->start, region->pitch, 1},
                           region->rows, region->columns, &seed);
}

static bool run(const Trial *trial, char *block, const char *variant, const Queue *queue, Error *error) {
    const Conv conv = conv_in(block, trial->layout);
    ConvPlan plan;
    void *workspace = NULL;
    if (!conv_plan(&conv, &queue->device, variant, &plan, error) ||
        (plan.workspace_bytes && !gpu_allocate(queue->gpu, &workspace, (size_t)plan.workspace_bytes, error)))
        return false;
    const bool ran = conv_run(&conv, &plan, workspace, queue, error);
    if (workspace) gpu_release(queue->gpu, workspace);
    return ran;
}

static bool run_cases(const Tester *tester, const Case cases[2]) {
    for (const Case *shape = cases; shape < cases + 2; shape++) {
        const Layout layout = lay_out(*shape);
        Trial trial = {.layout = &layout,
                       .out = layout.out.start,
                       .end = layout.out.end,
                       .out_type = shape->type,
                       .out_pitch = layout.out.pitch,
                       .fill = fill,
                       .run = run};
        append(&trial.name, "C=%" PRId64 " H=%" PRId64 " W=%" PRId64 " K=%" PRId64 " %s", shape->channels,
               shape->height, shape->width, shape->filters, shape->channels_last ? "NHWC" : "NCHW");
        if (!run_trial(tester, &trial)) return false;
    }
    return true;
}

bool selftest_conv(const Tester *tester) {
    enum { LINE = PIECE_ELEMENTS };
    const char *variant = tester->variant.chars;
    const int64_t groups = grid_size(tester), lines = tester->tile_rows / LINE * groups,
                  columns = tester->tile_columns;
    // One tile, and then past it with both operands packed.
    const Case tiled[] = {
        {STEP_ELEMENTS, lines, LINE, columns, 3, PIPELINE_STEPS / 3, true, tester->type, false},
        {11, lines + 1, LINE, 3, 1, 3, false, tester->type, false}};
    if (after_prefix(variant, "uniform") || after_prefix(variant, "mixed")) return run_cases(tester, tiled);
    const Case shallow[] = {{SHALLOW_CHANNELS, lines, LINE, columns, 1, 1, false, tester->type, false},
                            {LINE, lines + 1, LINE, 3, 1, 1, false, tester->type, false}};
    if (after_prefix(variant, "pointwise_shallow")) return run_cases(tester, shallow);
    const Case pointwise[] = {
        {(int64_t)PIPELINE_STEPS * STEP_ELEMENTS, lines, LINE, columns, 1, 1, false, tester->type, false},
        {LINE, 2 * lines + 1, TRANSPOSED_RUN, 3, 1, 1, false, tester->type, false}};
    if (after_prefix(variant, "pointwise")) return run_cases(tester, pointwise);

    // The other kernels have both types in them.
    const int64_t more_lines = (groups - 1) * 4 * LINE; // a workgroup of theirs takes fewer than these
    const bool of_channels = strcmp(variant, narrow_variant_name(DEPTHWISE_CHANNELS)) == 0;
    const bool of_pixels = strcmp(variant, narrow_variant_name(DEPTHWISE_PIXELS)) == 0;
    const Case depthwise[] = {{16, 5 + more_lines, 16, 16, 3, 3, of_channels, BF16, true},
                              {8, 6, of_pixels ? LINE : 7, 8, 5, of_pixels ? 3 : 5, of_channels, FP16, true}};
    const Case few_channels[] = {
        {3, lines ? lines : 2 + more_lines, LINE, larger(columns, 5), 3, 3, true, BF16, false},
        {4, lines + 1, LINE - 1, 3, 3, 5, false, FP16, false}};
    return run_cases(tester, after_prefix(variant, "depthwise") ? depthwise : few_channels);
}
