// Goes through a convolution's parts, and packs what each one's kernel cannot load.
#include "core/log.h"
#include "ops/conv/conv.h"

// Returns the job, and makes `view` describe what it will write: channels-last and dense.
static PackJob pack_channels(ImageView *view, PackSource source, int64_t padded_channels, ElementType type,
                             char *to) {
    source.data = view->data;
    source.images.stride = view->outer;
    source.channel_stride = view->channel;
    int64_t stride = source.groups * padded_channels;
    for (int axis = WIDTH; axis >= 0; axis--) {
        source.axes[axis].stride = view->along[axis];
        view->along[axis] = stride;
        stride *= source.axes[axis].size;
    }
    view->data = to;
    view->outer = stride;
    view->channel = 1;
    return pack_job(source, padded_channels, type, to);
}

static PackJob pack_input(Conv *part, const ConvPlan *plan, char *to) {
    PackSource source = {.images.size = part->images,
                         .groups = part->groups,
                         .channels = part->channels,
                         .format = part->input_format};
    for (int axis = 0; axis < CONV_AXES; axis++) source.axes[axis].size = part->axes[axis].size;
    return pack_channels(&part->input, source, plan->tap_channels, part->type, to);
}

static PackJob pack_weight(Conv *part, const ConvPlan *plan, char *to) {
    ImageView *weight = &part->weight;
    PackSource source = {.images.size = part->groups * part->filters,
                         .groups = 1,
                         .channels = part->channels,
                         .format = part->weight_format};
    for (int axis = 0; axis < CONV_AXES; axis++) source.axes[axis].size = part->axes[axis].taps;
    if (plan->path == TILES || plan->path == POINTWISE)
        return pack_channels(weight, source, plan->tap_channels, part->type, to);
    if (plan->path == DEPTHWISE_CHANNELS) { // its filters take the place of one filter's channels
        source.images.size = 1;
        source.channels = part->groups;
        weight->channel = weight->outer;
        const PackJob job =
            pack_channels(weight, source, round_up(part->groups, PIECE_ELEMENTS), part->type, to);
        weight->outer = 1;
        return job;
    }
    // The first layer's filters are dense already, and keep their order.
    const PackSource rows = {weight->data,
                             {source.images.size, weight->outer},
                             {{1, 0}, {1, 0}, {1, 0}},
                             1,
                             tap_count(part) * part->channels,
                             1,
                             part->weight_format};
    weight->data = to;
    weight->outer = plan->filter_elements;
    return pack_job(rows, plan->filter_elements, part->type, to);
}

// Drops the input before a part's first window, which was kept only so that packing starts at a piece.
static void trim(Conv *part) {
    ConvAxis *width = &part->axes[WIDTH];
    if (width->padding >= 0) return;
    part->input.data -= width->padding * part->input.along[WIDTH] * format_bytes(part->input_format);
    width->size += width->padding;
    width->padding = 0;
}

// Cuts, and an output of odd strides, can leave a part that the depthwise kernels cannot load or store.
static ConvPath path_of(const Conv *part, const ConvPlan *plan, const Device *device) {
    if (plan->path != DEPTHWISE_CHANNELS && plan->path != DEPTHWISE_PIXELS) return plan->path;
    Output out;
    describe_output(part, &out);
    return out.in_pieces && out.along_rows == (plan->path == DEPTHWISE_PIXELS) &&
                   suits_depthwise(part, device, plan->path)
               ? plan->path
               : DIRECT;
}

static bool run_part(Conv part, ConvPlan plan, char *workspace, const Queue *queue, Error *error) {
    if (plan.path == ON_CPU) return cpu_conv(&part, plan.cpu, error);
    plan.path = path_of(&part, &plan, &queue->device);
    PackJob input = {0}, weight = {0};
    if (plan.packs_input) {
        input = pack_input(&part, &plan, workspace);
        part.input_format = (Format)part.type;
    }
    if (plan.packs_weight && plan.path != DIRECT)
        weight = pack_weight(&part, &plan, workspace + plan.weight_offset);
    trim(&part);
    return launch_pack(input, weight, queue, error) &&
           launch_conv(&part, &plan, workspace ? workspace + plan.partial_offset : NULL, queue, error);
}

static bool next_part(Extent *start, Extent size, Extent whole) {
    for (int axis = PART_AXES - 1; axis >= 0; axis--) {
        start->along[axis] += size.along[axis];
        if (start->along[axis] < whole.along[axis]) return true;
        start->along[axis] = 0;
    }
    return false;
}

// A 3-D output whose axes do not merge at all goes an image at a time.
static Extent extent_for_output(const Conv *conv, const ConvPlan *plan) {
    Extent extent = plan->extent;
    if (plan->path == ON_CPU || conv->rank < CONV_AXES) return extent;
    const Conv first = conv_part(conv, (Extent){{0}}, extent);
    Output out;
    if (!describe_output(&first, &out)) extent.along[IMAGES] = 1;
    return extent;
}

bool conv_run(const Conv *whole, const ConvPlan *plan, char *workspace, const Queue *queue, Error *error) {
    if (logs_plans(queue)) log_once(conv_plan_text(whole, &queue->device, plan).chars);
    const Conv seen = without_skipped_input(whole), *conv = &seen;
    if (!conv->images) return true;
    if (plan->path == GENERAL)
        return run_general_conv(conv, (Runner){.queue = queue,
                                               .wishes = plan->wishes,
                                               .workspace = workspace,
                                               .error = error}) &&
               finish_queue(queue, error);
    const Extent extent = extent_for_output(conv, plan);
    Extent start = {{0}};
    do {
        if (!run_part(conv_part(conv, start, extent), *plan, workspace, queue, error)) return false;
    } while (next_part(&start, extent, whole_extent(conv)));
    return finish_queue(queue, error);
}
