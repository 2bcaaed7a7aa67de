// The arguments and the grid of each of convolution's kernels, for one part.
#include "conv/args.h"
#include "ops/sm90/conv.h"

static bool view_rows(const Conv *part, ImageView image, PixelView *view) {
    PixelAxis axes[1 + CONV_AXES] = {{part->images, image.outer}};
    for (int axis = 0; axis < CONV_AXES; axis++)
        axes[1 + axis] = (PixelAxis){part->axes[axis].outputs, image.along[axis]};
    return view_of_axes(image.data, axes, 1 + CONV_AXES, image.channel, view);
}

bool describe_output(const Conv *part, Output *out) {
    *out = (Output){.bias = part->bias,
                    .scale = part->weight_scale,
                    .input_scale = part->input_scale,
                    .activation.kind = part->activation,
                    .residual_type = part->residual_type,
                    .type = part->out_type,
                    .bias_type = part->bias_type,
                    .scale_format = part->scale_format};
    if (!view_rows(part, part->out, &out->view) || !view_rows(part, part->residual, &out->residual))
        return false;
    *out = with_store_order(*out, (TileProblem){1, pixel_count(part), part->groups * part->filters, 0});
    return true;
}

// Offsets wrap at 32 bits, harmlessly: those that a kernel uses lie within BUFFER_REACH.
static uint32_t bytes_of(int64_t elements) { return (uint32_t)elements * 2U; }

static Windows windows_of(const Conv *part) {
    Windows input = {.data = part->input.data,
                     .image_bytes = bytes_of(part->input.outer),
                     .channel_bytes = bytes_of(part->input.channel)};
    for (int axis = 0; axis < CONV_AXES; axis++) {
        const ConvAxis along = part->axes[axis];
        input.axes[axis] = (WindowAxis){divisor_of(along.outputs),
                                        divisor_of(along.taps),
                                        (int32_t)along.size,
                                        (int32_t)along.stride,
                                        (int32_t)along.dilation,
                                        (int32_t)along.padding,
                                        bytes_of(part->input.along[axis])};
    }
    return input;
}

// The groups are A's batch, and have the channels that packing has padded them to.
static TileArgs operands_of(const Conv *part, const ConvPlan *plan) {
    const ImageView input = part->input, weight = part->weight;
    return (TileArgs){
        .a = plain_operand(input.data, part->type, 0, input.channel, plan->tap_channels * input.channel),
        .b = plain_operand(weight.data, part->type, weight.outer, 1, 0)};
}

static ConvArgs tile_args(const Conv *part, const ConvPlan *plan) {
    ConvArgs args = {.input = windows_of(part),
                     .tile = operands_of(part, plan),
                     .walk = {.tap_pieces = divisor_of(plan->tap_channels / PIECE_ELEMENTS),
                              .line_taps = divisor_of(part->axes[WIDTH].taps),
                              .slice_taps = divisor_of(part->axes[HEIGHT].taps * part->axes[WIDTH].taps)}};
    uint32_t *const jumps[CONV_AXES] = {&args.walk.slice_jump, &args.walk.line_jump, &args.walk.tap_jump};
    uint32_t covered = bytes_of(plan->tap_channels);
    for (int axis = WIDTH; axis >= 0; axis--) {
        const WindowAxis along = args.input.axes[axis];
        const uint32_t tap_bytes = (uint32_t)along.dilation * along.bytes;
        *jumps[axis] = tap_bytes - covered;
        covered = along.taps.value * tap_bytes;
        args.padding_bytes += (uint32_t)along.padding * along.bytes;
    }
    args.tile.a.codes.data = (const char *)((uintptr_t)part->input.data - args.padding_bytes);
    return args;
}

static FirstLayerArgs first_layer_args(const Conv *part, const ConvPlan *plan) {
    const bool is_inner = has_channels_inner(part);
    return (FirstLayerArgs){.input = windows_of(part),
                            .tile = operands_of(part, plan),
                            .inner = divisor_of(is_inner ? part->channels : tap_count(part)),
                            .k = (int32_t)(tap_count(part) * part->channels),
                            .has_channels_inner = is_inner,
                            .type = part->type};
}

static bool launch_tiled(const Conv *part, const ConvPlan *plan, Output out, char *partial_sums,
                         const Queue *queue, Error *error) {
    union {
        ConvArgs tiles;
        FirstLayerArgs first_layer;
    } args;
    if (plan->path != FIRST_LAYER)
        args.tiles = tile_args(part, plan);
    else
        args.first_layer = first_layer_args(part, plan);
    TileLaunch launch = {.problem = conv_tile_problem(whole_extent(part), plan),
                         .plan = plan->tiles,
                         .type = part->type,
                         .out = out,
                         .args = &args.tiles.tile,
                         .args_bytes =
                             plan->path != FIRST_LAYER ? sizeof args.tiles : sizeof args.first_layer,
                         .partial_sums = partial_sums};
    if (plan->tiles.shape->persistent) describe_conv_for_tma(part, plan, &launch);
    return launch_tiles(&launch, queue, error);
}

static bool launch_threads(ConvPath path, ThreadGrid *grid, int64_t threads, size_t args_bytes,
                           const Queue *queue, Error *error) {
    const int64_t workgroups = ceil_div(threads, CONV_THREADS),
                  height = ceil_div(workgroups, queue->device.max_grid);
    *grid = (ThreadGrid){(int32_t)threads, (int32_t)ceil_div(workgroups, height)};
    Text kernel = {""};
    append(&kernel, "conv_%s", narrow_variant_name(path));
    const Launch launch = {.kernel = kernel.chars,
                           .grid = {(unsigned)grid->width, (unsigned)height},
                           .threads = CONV_THREADS,
                           .args = grid,
                           .args_bytes = args_bytes};
    return queue_launch(queue, &launch, error);
}

static bool launch_depthwise(const Conv *part, ConvPath path, Output out, const Queue *queue, Error *error) {
    const ConvAxis *axes = part->axes, run = axes[path == DEPTHWISE_PIXELS ? HEIGHT : WIDTH];
    const int64_t runs = ceil_div(run.outputs, DEPTHWISE_RUN / run.stride);
    const int64_t of_channels[] = {part->groups / PIECE_ELEMENTS, runs, axes[HEIGHT].outputs,
                                   axes[DEPTH].outputs};
    const int64_t of_pixels[] = {axes[WIDTH].outputs / PIECE_ELEMENTS, runs, axes[DEPTH].outputs,
                                 part->groups};
    const int64_t of_lines[] = {ceil_div(axes[WIDTH].outputs, PIECE_ELEMENTS), axes[HEIGHT].outputs,
                                axes[DEPTH].outputs, part->groups};
    const int64_t *digits = path == DEPTHWISE_LINES    ? of_lines
                            : path == DEPTHWISE_PIXELS ? of_pixels
                                                       : of_channels;
    DepthwiseArgs args = {.out = out,
                          .out_step = part->out.along[path == DEPTHWISE_PIXELS ? HEIGHT : WIDTH],
                          .input = windows_of(part),
                          .weight = part->weight.data,
                          .filter_bytes = bytes_of(part->weight.outer),
                          .type = part->type};
    for (int axis = 0; axis < CONV_AXES; axis++) args.tap_bytes[axis] = bytes_of(part->weight.along[axis]);
    int64_t threads = part->images;
    for (int i = 0; i < DEPTHWISE_DIGITS; i++) {
        args.digits[i] = divisor_of(digits[i]);
        threads *= args.digits[i].value;
    }
    return launch_threads(path, &args.grid, threads, sizeof args, queue, error);
}

static bool launch_direct(const Conv *part, Output out, const Queue *queue, Error *error) {
    const int64_t input_bytes = format_bytes(part->input_format),
                  weight_bytes = format_bytes(part->weight_format);
    const int64_t columns = part->groups * part->filters, gap = ceil_div(pixel_count(part), DIRECT_ROWS);
    DirectArgs args = {.out = out,
                       .input = part->input.data,
                       .weight = part->weight.data,
                       .image_bytes = part->input.outer * input_bytes,
                       .channel_bytes = part->input.channel * input_bytes,
                       .filter_bytes = part->weight.outer * weight_bytes,
                       .weight_channel_bytes = part->weight.channel * weight_bytes,
                       .inner = divisor_of(out.along_rows ? gap : columns),
                       .filters = divisor_of(part->filters),
                       .channels = (int32_t)part->channels,
                       .rows = (int32_t)pixel_count(part),
                       .gap = (int32_t)gap,
                       .input_format = part->input_format,
                       .weight_format = part->weight_format};
    for (int axis = 0; axis < CONV_AXES; axis++) {
        const ConvAxis along = part->axes[axis];
        args.axes[axis] = (DirectAxis){divisor_of(along.outputs),
                                       (int32_t)along.taps,
                                       (int32_t)along.stride,
                                       (int32_t)along.dilation,
                                       along.size,
                                       along.padding,
                                       part->input.along[axis] * input_bytes,
                                       part->weight.along[axis] * weight_bytes};
    }
    return launch_threads(DIRECT, &args.grid, gap * columns, sizeof args, queue, error);
}

bool launch_conv(const Conv *part, const ConvPlan *plan, char *partial_sums, const Queue *queue,
                 Error *error) {
    Output out;
    describe_output(part, &out);
    if (plan->tiles.variant) return launch_tiled(part, plan, out, partial_sums, queue, error);
    return plan->path == DIRECT ? launch_direct(part, out, queue, error)
                                : launch_depthwise(part, plan->path, out, queue, error);
}
