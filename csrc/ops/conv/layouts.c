// Which operands each of convolution's kernels can load where they lie.
#include "conv/args.h"
#include "ops/conv/conv.h"

enum { ELEMENT_BYTES = 2 };

static bool is_16_bit(Format format) { return format_bits(format) == 16; }

// Buffer offsets are unsigned.
static bool runs_forward(ImageView view) {
    return (view.outer | view.channel | view.along[DEPTH] | view.along[HEIGHT] | view.along[WIDTH]) >= 0;
}

static bool is_in_pieces(ImageView view, int64_t unit_stride, int64_t other_stride) {
    return unit_stride == 1 && (uintptr_t)view.data % PIECE_BYTES == 0 && runs_forward(view) &&
           (view.outer | view.along[DEPTH] | view.along[HEIGHT] | other_stride) % PIECE_ELEMENTS == 0;
}

static bool has_channel_pieces(ImageView view) { return is_in_pieces(view, view.channel, view.along[WIDTH]); }

// Slices, lines or pixels that lie very far apart would leave room for only a few in each part.
static bool is_near(const Conv *conv, const Device *device) {
    enum { OUTPUTS = 8, SHARES = 4 };
    bool near = is_16_bit(conv->input_format) &&
                (double)(conv->channels - 1) * (double)conv->input.channel * ELEMENT_BYTES * SHARES <=
                    (double)device->reach;
    for (int axis = 0; axis < CONV_AXES; axis++) {
        const ConvAxis along = conv->axes[axis];
        const int64_t outputs = axis == DEPTH ? 1 : smaller(along.outputs, OUTPUTS);
        near &= (double)(padded_reach(along, outputs) - 1) * (double)conv->input.along[axis] * ELEMENT_BYTES *
                    SHARES <=
                (double)device->reach;
    }
    return near;
}

// Whether a filter's taps are evenly spaced, `stride` apart.
static bool has_taps_every(const Conv *conv, int64_t stride) {
    for (int axis = WIDTH; axis >= 0; axis--) {
        if (conv->axes[axis].taps > 1 && conv->weight.along[axis] != stride) return false;
        stride *= conv->axes[axis].taps;
    }
    return true;
}

bool tiles_load_input(const Conv *conv, const Device *device) {
    return has_channel_pieces(conv->input) && is_near(conv, device);
}

bool tiles_load_weight(const Conv *conv) {
    return is_16_bit(conv->weight_format) && has_channel_pieces(conv->weight) &&
           has_taps_every(conv, conv->channels) &&
           (double)conv->weight.outer * ELEMENT_BYTES * LARGEST_TILE_SIDE < BUFFER_REACH - PIECE_BYTES;
}

bool suits_pointwise(const Conv *conv, const Device *device) {
    const ImageView input = conv->input;
    PixelAxis pixels[CONV_AXES];
    for (int axis = 0; axis < CONV_AXES; axis++) {
        const ConvAxis along = conv->axes[axis];
        if (along.taps > 1 || along.padding || along.outputs != along.size ||
            (along.stride > 1 && along.size > 1))
            return false;
        pixels[axis] = (PixelAxis){along.size, input.along[axis]};
    }
    if (!runs_forward(input) || !is_near(conv, device) || pixel_count(conv) / conv->images > INT32_MAX)
        return false;
    const PixelView image = view_of(input.data, pixels, input.channel);
    return conv->channels % PIECE_ELEMENTS == 0 && image.pixel_stride == 1 &&
           (uintptr_t)input.data % ((uintptr_t)TRANSPOSED_RUN * ELEMENT_BYTES) == 0 &&
           (image.width.value | image.line_stride | image.image_stride | input.channel | input.outer) %
                   TRANSPOSED_RUN ==
               0;
}

// Every part of it is then stored in pieces too, since parts are whole images.
bool suits_shallow(const Conv *conv) {
    Output out;
    return conv->channels <= SHALLOW_CHANNELS && pixel_count(conv) <= INT32_MAX &&
           describe_output(conv, &out) && out.along_rows && out.in_pieces &&
           pixel_count(conv) / conv->images % PIECE_ELEMENTS == 0;
}

bool has_channels_inner(const Conv *conv) {
    return conv->weight.channel == 1 && has_taps_every(conv, conv->channels);
}

bool suits_first_layer(const Conv *conv, const Device *device) {
    const ConvAxis *axes = conv->axes;
    const bool has_taps_inner =
        has_taps_every(conv, 1) && (conv->channels == 1 || conv->weight.channel == tap_count(conv));
    return tap_count(conv) * conv->channels <= FIRST_LAYER_K &&
           axes[DEPTH].taps + axes[HEIGHT].taps + axes[WIDTH].taps <= FIRST_LAYER_TAPS &&
           (has_taps_inner || has_channels_inner(conv)) && runs_forward(conv->input) && is_near(conv, device);
}

// A thread loads each input of a run once, so they must follow each other.
static bool suits_run(ConvAxis axis) { return axis.stride <= 2 && (axis.dilation == 1 || axis.taps == 1); }

static bool has_weights_in_reach(const Conv *conv) {
    const ImageView weight = conv->weight;
    const double weight_span =
        (double)conv->groups * (double)weight.outer +
        (double)tap_count(conv) *
            (double)larger(weight.along[DEPTH], larger(weight.along[HEIGHT], weight.along[WIDTH]));
    return runs_forward(weight) && weight_span * ELEMENT_BYTES < BUFFER_REACH - PIECE_BYTES;
}

static bool has_pixel_pieces(const Conv *conv) {
    const ConvAxis width = conv->axes[WIDTH];
    return is_in_pieces(conv->input, conv->input.along[WIDTH], conv->input.channel) &&
           (width.size | width.outputs) % PIECE_ELEMENTS == 0 &&
           width.outputs * width.stride <= width.size + PIECE_ELEMENTS * (width.stride - 1) &&
           width.taps == 3 && width.padding == 1 && width.dilation == 1 &&
           width.stride == conv->axes[HEIGHT].stride && has_weights_in_reach(conv);
}

bool suits_depthwise(const Conv *conv, const Device *device, ConvPath path) {
    if (conv->channels > 1 || conv->filters > 1 || !is_16_bit(conv->weight_format) || !is_near(conv, device))
        return false;
    if (path == DEPTHWISE_PIXELS) return suits_run(conv->axes[HEIGHT]) && has_pixel_pieces(conv);
    if (path == DEPTHWISE_LINES)
        return suits_run(conv->axes[WIDTH]) && conv->input.along[WIDTH] == 1 && runs_forward(conv->input) &&
               has_weights_in_reach(conv);
    return suits_run(conv->axes[WIDTH]) && has_channel_pieces(conv->input) &&
           conv->groups % PIECE_ELEMENTS == 0;
}
