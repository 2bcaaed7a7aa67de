// col2im(). A thread gathers what falls on one pixel, in a block of channels, and adds it in the order of the
// taps. So there are no atomics, and every run gives the same bits.
#include "layout/patches.h"

// The taps of an axis that meet a pixel: the first one's offset in the columns, and how many there are.
typedef struct {
    int64_t offset;
    int count;
} Meetings;

INLINE uint32_t past_a_window(const PatchAxis *axis, uint32_t place) {
    return (uint32_t)take_digit(&place, axis->stride);
}

INLINE Meetings meetings_of(const PatchAxis *axis, uint32_t pixel) {
    const uint32_t place = pixel + (uint32_t)axis->padding, dilation = axis->dilation.value,
                   last_start = (axis->windows.value - 1) * axis->stride.value;
    const uint32_t end = (uint32_t)lesser((int)axis->taps.value, (int)divide(place, axis->dilation) + 1);
    uint32_t tap = place > last_start ? divide(place - last_start - 1, axis->dilation) + 1 : 0;
    if (dilation == 1) tap += past_a_window(axis, place - tap);
    NO_UNROLL
    for (uint32_t left = axis->period.value; left && tap < end; left--, tap++) {
        const uint32_t start = place - tap * dilation;
        if (past_a_window(axis, start)) continue;
        const Meetings found = {tap * axis->tap_bytes + divide(start, axis->stride) * axis->window_bytes,
                                (int)divide(end - 1 - tap, axis->period) + 1};
        return found;
    }
    const Meetings none = {0, 0};
    return none;
}

INLINE void add_line(float *sums, const PatchArgs *args, const char *from, int taps, int channels,
                     ElementType type) {
    NO_UNROLL
    for (int tap = 0; tap < taps; tap++, from += args->axes[WIDTH].period_bytes) {
        Piece items[PATCH_CHANNELS];
        load_channels(items, from, args->columns.channel_bytes, channels, type == FP32 ? 4 : 2);
        UNROLL
        for (int i = 0; i < PATCH_CHANNELS; i++)
            sums[i] += type == FP32 ? float_from_bits(items[i].x) : widen(type, (uint16_t)items[i].x);
    }
}

INLINE void add_window(float *sums, const PatchArgs *args, const char *from, const Meetings *along,
                       int channels, ElementType type) {
    NO_UNROLL
    for (int z = 0; z < along[DEPTH].count; z++, from += args->axes[DEPTH].period_bytes) {
        NO_UNROLL
        for (int y = 0; y < along[HEIGHT].count; y++)
            add_line(sums, args, from + y * args->axes[HEIGHT].period_bytes, along[WIDTH].count, channels,
                     type);
    }
}

// `type` is a constant.
INLINE void sum_pixel(const PatchArgs *args, uint32_t rest, ElementType type) {
    Meetings along[CONV_AXES];
    int64_t from = 0, to = 0;
    UNROLL
    for (int axis = WIDTH; axis >= 0; axis--) {
        const uint32_t pixel = (uint32_t)take_digit(&rest, args->axes[axis].size);
        along[axis] = meetings_of(&args->axes[axis], pixel);
        from += along[axis].offset;
        to += pixel * args->axes[axis].pixel_bytes;
    }
    const Channels channels = channels_at(args, rest);
    float sums[PATCH_CHANNELS] = {0};
    if (channels.count >= PATCH_CHANNELS) // a constant count spares each load a select
        add_window(sums, args, channels.columns + from, along, PATCH_CHANNELS, type);
    else
        add_window(sums, args, channels.columns + from, along, channels.count, type);
    Piece items[PATCH_CHANNELS] = {{0}};
    UNROLL
    for (int i = 0; i < PATCH_CHANNELS; i++)
        items[i].x = type == FP32 ? bits_from_float(sums[i]) : narrow(type, sums[i]);
    store_channels(items, channels.image + to, args->images.channel_bytes, channels.count,
                   type == FP32 ? 4 : 2);
}

KERNEL(KERNEL_NAME, LAYOUT_THREADS, PatchArgs) {
    await_previous_kernel();
    NO_UNROLL
    for (uint32_t index = (uint32_t)(group_x() * LAYOUT_THREADS + thread_id());
         index < (uint32_t)args.threads; index += (uint32_t)args.workgroups * LAYOUT_THREADS) {
        const PatchArgs *fresh = READ_AFRESH(args); // or they would overflow the scalar registers
        if (fresh->type == FP32)
            sum_pixel(fresh, index, FP32);
        else if (fresh->type == FP16)
            sum_pixel(fresh, index, FP16);
        else
            sum_pixel(fresh, index, BF16);
    }
}
