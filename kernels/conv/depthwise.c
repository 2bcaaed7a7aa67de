// Depthwise convolution, which memory bounds. A thread takes a piece of outputs at each of a few places along
// a run, and loads the inputs that they share once:
//
//   OF_PIXELS   a piece is    the run goes     weights
//   0           8 channels    along a line     packed, with channels innermost
//   1           8 pixels      down the lines   where they lie; 3 taps wide, with a padding of 1
#include "conv/window.h"
#include "tile/epilogue/fused.h"

enum {
    RUN_AXIS = OF_PIXELS ? HEIGHT : WIDTH,
    MOST_INPUTS = DEPTHWISE_RUN + DEPTHWISE_TAPS - 1,
    ACROSS = OF_PIXELS ? 3 : 1, // the taps of the other axis that one load serves
};

// What a thread sees at one place along the run. Only pixels have more than the first piece.
typedef struct {
    Piece first, second;
    uint32_t before, after;
} Inputs;

typedef struct {
    const DepthwiseArgs *args;
    Window window;
    uint32_t weight_offset;
} Work;

// `window` starts one pixel before the piece, and a line is whole pieces.
INLINE Inputs load_inputs(const Windows *input, Window window, int stride, uint32_t offset, bool valid) {
    Inputs inputs = {{0, 0, 0, 0}, {0, 0, 0, 0}, 0, 0};
    const int left = input->axes[WIDTH].size - 1 - window.start[WIDTH];
    offset += OF_PIXELS ? 2 : 0;
    buffer_load(&inputs.first, buffer_at(input->data), offset, valid);
    if (!OF_PIXELS) return inputs;
    inputs.before =
        item_or_zero(input->data, valid && window.start[WIDTH] >= 0 ? offset - 2 : BUFFER_REACH, 2);
    if (stride == 1)
        inputs.after = item_or_zero(input->data,
                                    valid && left > PIECE_ELEMENTS ? offset + PIECE_BYTES : BUFFER_REACH, 2);
    else
        buffer_load(&inputs.second, buffer_at(input->data), offset + PIECE_BYTES,
                    valid && left > PIECE_ELEMENTS);
    return inputs;
}

// What output `i` of a piece sees at tap `across`.
INLINE float input_at(ElementType type, Inputs inputs, int stride, int i, int across) {
    const int at = OF_PIXELS ? i * stride + across - 1 : i;
    if (at < 0) return widen(type, (uint16_t)inputs.before);
    if (at == stride * PIECE_ELEMENTS) return widen(type, (uint16_t)inputs.after);
    return widened(type, at < PIECE_ELEMENTS ? inputs.first : inputs.second).value[at % PIECE_ELEMENTS];
}

// A piece of channels, or one weight for each tap across.
INLINE Piece load_weights(const DepthwiseArgs *args, uint32_t offset, bool valid) {
    Piece weights = {0, 0, 0, 0};
    if (OF_PIXELS) {
        weights.x = item_or_zero(args->weight, valid ? offset : BUFFER_REACH, 2);
        weights.y = item_or_zero(args->weight, valid ? offset + args->tap_bytes[WIDTH] : BUFFER_REACH, 2);
        weights.z = item_or_zero(args->weight, valid ? offset + 2 * args->tap_bytes[WIDTH] : BUFFER_REACH, 2);
    } else {
        buffer_load(&weights, buffer_at(args->weight), offset, valid);
    }
    return weights;
}

INLINE float weight_at(ElementType type, Piece weights, int i, int across) {
    return OF_PIXELS ? widen(type, (uint16_t)word_of(weights, across)) : widened(type, weights).value[i];
}

// Adds up to DEPTHWISE_TAPS taps along the run, from `tap` on. A missing one is skipped and not multiplied by
// zero, as its input may be NaN.
INLINE void add_taps(ElementType type, int stride, Octet *acc, const Work *work, Tap tap) {
    const DepthwiseArgs *args = work->args;
    const WindowAxis *axes = args->input.axes, *along = &axes[RUN_AXIS];
    const int outputs = DEPTHWISE_RUN / stride, taps = (int)along->taps.value - tap.along[RUN_AXIS];
    uint32_t offset = work->window.offset, weight_offset = work->weight_offset;
    bool valid = true;
    UNROLL
    for (int axis = 0; axis <= RUN_AXIS; axis++) {
        offset += tap_distance(&axes[axis], tap.along[axis]);
        weight_offset += (uint32_t)tap.along[axis] * args->tap_bytes[axis];
        if (axis != RUN_AXIS) valid &= is_inside(&axes[axis], work->window.start[axis], tap.along[axis]);
    }

    Inputs inputs[MOST_INPUTS];
    Piece weights[DEPTHWISE_TAPS];
    const uint32_t first = (uint32_t)(work->window.start[RUN_AXIS] + tap.along[RUN_AXIS]);
    UNROLL
    for (int i = 0; i < (outputs - 1) * stride + DEPTHWISE_TAPS; i++)
        inputs[i] = load_inputs(&args->input, work->window, stride, offset + (uint32_t)i * along->bytes,
                                valid && first + (uint32_t)i < (uint32_t)along->size);
    UNROLL
    for (int t = 0; t < DEPTHWISE_TAPS; t++)
        weights[t] = load_weights(args, weight_offset + (uint32_t)t * args->tap_bytes[RUN_AXIS], t < taps);
    keep_order();

    UNROLL
    for (int t = 0; t < DEPTHWISE_TAPS; t++) {
        if (t && t >= taps) break;
        UNROLL
        for (int output = 0; output < outputs; output++) {
            UNROLL
            for (int at = 0; at < ACROSS * PIECE_ELEMENTS; at++) {
                const int across = at / PIECE_ELEMENTS, i = at % PIECE_ELEMENTS;
                acc[output].value[i] += weight_at(type, weights[t], i, across) *
                                        input_at(type, inputs[output * stride + t], stride, i, across);
            }
        }
    }
}

INLINE void convolve(ElementType type, int stride, Octet *acc, const Work *work) {
    const WindowAxis *axes = work->args->input.axes;
    NO_UNROLL
    for (int z = 0; z < (int)axes[DEPTH].taps.value; z++) {
        NO_UNROLL
        for (int y = 0; y < (int)axes[HEIGHT].taps.value; y += OF_PIXELS ? DEPTHWISE_TAPS : 1) {
            NO_UNROLL
            for (int x = 0; x < (OF_PIXELS ? 1 : (int)axes[WIDTH].taps.value); x += DEPTHWISE_TAPS) {
                const Tap tap = {{z, y, x}};
                add_taps(type, stride, acc, work, tap);
            }
        }
    }
}

// The run's outputs are `gap` rows apart.
INLINE void store_run(const DepthwiseArgs *args, Octet *acc, int row, int column, int count, int gap) {
    const Output *out = &args->out;
    const Octet bias = bias_of_run(out, OF_PIXELS, column);
    if (!is_fused(out)) {
        int64_t offset = offset_at(&out->view, row, column);
        UNROLL
        for (int i = 0; i < DEPTHWISE_RUN; i++, offset += args->out_step)
            if (i < count) store_octet(out->type, out->view.data, offset, add_octets(acc[i], bias));
        return;
    }
    NO_UNROLL
    for (; count; count--, row += gap) {
        store_fused_run(out, row, column, add_octets(acc[0], bias), start_residual(out, row, column));
        UNROLL
        for (int i = 1; i < DEPTHWISE_RUN; i++) acc[i - 1] = acc[i];
    }
}

INLINE void take_place(const DepthwiseArgs *args, uint32_t place) {
    const WindowAxis *axes = args->input.axes;
    const bool is_dense = axes[RUN_AXIS].stride == 1;
    const int length = is_dense ? DEPTHWISE_RUN : DEPTHWISE_RUN / 2;
    const int piece = take_digit(&place, args->digits[0]) * PIECE_ELEMENTS;
    const int first = take_digit(&place, args->digits[1]) * length;
    const int third = take_digit(&place, args->digits[2]), fourth = take_digit(&place, args->digits[3]);
    const int output[CONV_AXES] = {OF_PIXELS ? third : fourth, OF_PIXELS ? first : third,
                                   OF_PIXELS ? piece : first};
    const int column = OF_PIXELS ? fourth : piece;
    const int row = row_of(&args->input, place, output);

    Work work = {args, window_at(&args->input, place, output), (uint32_t)column * args->filter_bytes};
    work.window.offset += (uint32_t)column * args->input.channel_bytes;
    Octet acc[DEPTHWISE_RUN] = {{{0}}};
    if (args->type == FP16 && is_dense)
        convolve(FP16, 1, acc, &work);
    else if (args->type == FP16)
        convolve(FP16, 2, acc, &work);
    else if (is_dense)
        convolve(BF16, 1, acc, &work);
    else
        convolve(BF16, 2, acc, &work);
    admit_next_kernel();
    store_run(READ_AFRESH(*args), acc, row, column, lesser((int)axes[RUN_AXIS].outputs.value - first, length),
              OF_PIXELS ? (int)axes[WIDTH].outputs.value : 1);
}

KERNEL_SHARING_CU(KERNEL_NAME, CONV_THREADS, OF_PIXELS ? 4 : 5, DepthwiseArgs) {
    const int place = place_in_grid(args.grid);
    await_previous_kernel();
    if (place < args.grid.threads) take_place(&args, (uint32_t)place);
}
