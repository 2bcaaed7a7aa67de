// Depthwise convolution of NCHW lines that are not whole pieces, or of filters that are not 3 taps wide. A
// thread takes a run of outputs along one line, and loads the elements that they share once.
#include "conv/window.h"
#include "tile/epilogue/fused.h"

enum { RUN = PIECE_ELEMENTS, MOST_INPUTS = (RUN - 1) * 2 + DEPTHWISE_TAPS };

// Adds up to DEPTHWISE_TAPS taps along the line, from `tap` on. A missing one is skipped and not multiplied
// by zero, as its input may be NaN.
INLINE void add_taps(ElementType type, int stride, Octet *acc, const DepthwiseArgs *args, Window window,
                     uint32_t weight_offset, Tap tap) {
    const WindowAxis *axes = args->input.axes;
    uint32_t offset = window.offset, size = (uint32_t)axes[WIDTH].size;
    UNROLL
    for (int axis = 0; axis < CONV_AXES; axis++) {
        offset += tap_distance(&axes[axis], tap.along[axis]);
        weight_offset += (uint32_t)tap.along[axis] * args->tap_bytes[axis];
        if (axis != WIDTH && !is_inside(&axes[axis], window.start[axis], tap.along[axis])) size = 0;
    }
    const int taps = (int)axes[WIDTH].taps.value - tap.along[WIDTH];
    const uint32_t first = (uint32_t)(window.start[WIDTH] + tap.along[WIDTH]);
    uint32_t inputs[MOST_INPUTS], weights[DEPTHWISE_TAPS];
    UNROLL
    for (uint32_t i = 0; i < (uint32_t)((RUN - 1) * stride + DEPTHWISE_TAPS); i++)
        inputs[i] = item_or_zero(args->input.data, first + i < size ? offset + i * 2 : BUFFER_REACH, 2);
    UNROLL
    for (int t = 0; t < DEPTHWISE_TAPS; t++)
        weights[t] = item_or_zero(
            args->weight, t < taps ? weight_offset + (uint32_t)t * args->tap_bytes[WIDTH] : BUFFER_REACH, 2);
    keep_order();

    UNROLL
    for (int t = 0; t < DEPTHWISE_TAPS; t++) {
        if (t && t >= taps) break;
        UNROLL
        for (int i = 0; i < RUN; i++)
            acc->value[i] +=
                widen(type, (uint16_t)weights[t]) * widen(type, (uint16_t)inputs[i * stride + t]);
    }
}

INLINE Octet convolve(ElementType type, int stride, const DepthwiseArgs *args, Window window, int channel) {
    const WindowAxis *axes = args->input.axes;
    Octet acc = {{0}};
    NO_UNROLL
    for (int z = 0; z < (int)axes[DEPTH].taps.value; z++) {
        NO_UNROLL
        for (int y = 0; y < (int)axes[HEIGHT].taps.value; y++) {
            NO_UNROLL
            for (int x = 0; x < (int)axes[WIDTH].taps.value; x += DEPTHWISE_TAPS) {
                const Tap tap = {{z, y, x}};
                add_taps(type, stride, &acc, args, window, (uint32_t)channel * args->filter_bytes, tap);
            }
        }
    }
    return acc;
}

INLINE void store_run(const DepthwiseArgs *args, Octet acc, int row, int channel, int count) {
    const Output *out = &args->out;
    if (!is_fused(out) && out->type != FP32) {
        scatter_octet(out, offset_at(&out->view, row, channel), args->out_step, count,
                      add_octets(acc, bias_of_run(out, true, channel)));
        return;
    }
    NO_UNROLL
    for (; count; count--, row++) {
        store_fused_element(out, row, channel, acc.value[0], load_residual(out, row, channel));
        UNROLL
        for (int i = 1; i < RUN; i++) acc.value[i - 1] = acc.value[i];
    }
}

KERNEL(KERNEL_NAME, CONV_THREADS, DepthwiseArgs) {
    uint32_t place = (uint32_t)place_in_grid(args.grid);
    await_previous_kernel();
    if (place >= (uint32_t)args.grid.threads) return;
    const WindowAxis *axes = args.input.axes;
    int output[CONV_AXES];
    UNROLL
    for (int axis = WIDTH; axis >= 0; axis--) output[axis] = take_digit(&place, args.digits[WIDTH - axis]);
    output[WIDTH] *= RUN;
    const int channel = take_digit(&place, args.digits[CONV_AXES]);
    Window window = window_at(&args.input, place, output);
    window.offset += (uint32_t)channel * args.input.channel_bytes;

    const bool is_dense = axes[WIDTH].stride == 1;
    const Octet acc = args.type == FP16 ? is_dense ? convolve(FP16, 1, &args, window, channel)
                                                   : convolve(FP16, 2, &args, window, channel)
                      : is_dense        ? convolve(BF16, 1, &args, window, channel)
                                        : convolve(BF16, 2, &args, window, channel);
    admit_next_kernel();
    store_run(READ_AFRESH(args), acc, row_of(&args.input, place, output), channel,
              lesser((int)axes[WIDTH].outputs.value - output[WIDTH], RUN));
}
