// Any convolution, an element at a time and with 64-bit offsets. It takes groups too narrow for a tile that
// the depthwise kernels cannot load, and windows that reach further than a buffer does.
#include "conv/window.h"
#include "formats/fp8.h"
#include "tile/epilogue/fused.h"

typedef struct {
    int64_t start[CONV_AXES];
    int64_t offset;
} Corner;

INLINE float load_value(Format format, const char *address) {
    if (is_quantized(format)) return fp8_value(format, *(const uint8_t *)address);
    return widen(TYPE_OF(format), *(const uint16_t *)address);
}

INLINE Corner find_corner(const DirectArgs *args, int row, int group) {
    uint32_t rest = (uint32_t)row;
    Corner corner = {{0}, (int64_t)group * args->channels * args->channel_bytes};
    UNROLL
    for (int axis = WIDTH; axis >= 0; axis--) {
        const DirectAxis *along = &args->axes[axis];
        corner.start[axis] = (int64_t)take_digit(&rest, along->outputs) * along->stride - along->padding;
        corner.offset += (int64_t)((uint64_t)corner.start[axis] * (uint64_t)along->bytes);
    }
    corner.offset += rest * args->image_bytes;
    return corner;
}

INLINE bool lies_inside(const DirectAxis *axis, int64_t start, int tap) {
    return (uint64_t)(start + (int64_t)tap * axis->dilation) < (uint64_t)axis->size;
}

// One line of taps of one channel. A tap in the padding loads the first element instead, so no load has a
// branch.
INLINE void add_line(Format input_format, Format weight_format, float *acc, const DirectArgs *args,
                     const Corner *corners, const bool *inside, int64_t distance, const char *weight) {
    const DirectAxis *width = &args->axes[WIDTH];
    NO_UNROLL
    for (int x = 0; x < width->taps;
         x++, distance += width->dilation * width->bytes, weight += width->weight_bytes) {
        const float factor = load_value(weight_format, weight);
        UNROLL
        for (int i = 0; i < DIRECT_ROWS; i++) {
            const bool valid = inside[i] & lies_inside(width, corners[i].start[WIDTH], x);
            const float value =
                load_value(input_format, args->input + (valid ? corners[i].offset + distance : 0));
            acc[i] += factor * (valid ? value : 0);
        }
    }
}

INLINE void convolve(Format input_format, Format weight_format, float *acc, const DirectArgs *args,
                     const Corner *corners, const char *filter) {
    const DirectAxis *depth = &args->axes[DEPTH], *height = &args->axes[HEIGHT];
    NO_UNROLL
    for (int channel = 0; channel < args->channels; channel++) {
        NO_UNROLL
        for (int z = 0; z < depth->taps; z++) {
            NO_UNROLL
            for (int y = 0; y < height->taps; y++) {
                bool inside[DIRECT_ROWS];
                UNROLL
                for (int i = 0; i < DIRECT_ROWS; i++)
                    inside[i] = lies_inside(depth, corners[i].start[DEPTH], z) &
                                lies_inside(height, corners[i].start[HEIGHT], y);
                add_line(input_format, weight_format, acc, args, corners, inside,
                         channel * args->channel_bytes + (int64_t)z * depth->dilation * depth->bytes +
                             (int64_t)y * height->dilation * height->bytes,
                         filter + channel * args->weight_channel_bytes + z * depth->weight_bytes +
                             y * height->weight_bytes);
            }
        }
    }
}

KERNEL(KERNEL_NAME, CONV_THREADS, DirectArgs) {
    uint32_t outer = (uint32_t)place_in_grid(args.grid);
    if (outer >= (uint32_t)args.grid.threads) return;
    const int inner = take_digit(&outer, args.inner);
    int row = args.out.along_rows ? inner : (int)outer;
    const int column = args.out.along_rows ? (int)outer : inner,
              group = (int)divide((uint32_t)column, args.filters);
    Corner corners[DIRECT_ROWS];
    UNROLL
    for (int i = 0; i < DIRECT_ROWS; i++)
        corners[i] = find_corner(&args, lesser(row + i * args.gap, args.rows - 1), group);

    const char *filter = args.weight + column * args.filter_bytes;
    float acc[DIRECT_ROWS] = {0};
    await_previous_kernel();
    if (args.input_format == AS_BF16 && args.weight_format == AS_BF16)
        convolve(AS_BF16, AS_BF16, acc, &args, corners, filter);
    else if (args.input_format == AS_FP16 && args.weight_format == AS_FP16)
        convolve(AS_FP16, AS_FP16, acc, &args, corners, filter);
    else
        convolve(args.input_format, args.weight_format, acc, &args, corners, filter);
    const Output *out = &READ_AFRESH(args)->out;
    NO_UNROLL
    for (; row < args.rows; row += args.gap) {
        store_fused_element(out, row, column, acc[0], load_residual(out, row, column));
        UNROLL
        for (int i = 1; i < DIRECT_ROWS; i++) acc[i - 1] = acc[i];
    }
}
