// im2col(). A thread has one line of one window, in a block of channels. Neighbouring lanes have neighbouring
// windows, which are neighbours in the columns too.
#include "layout/patches.h"

// `x` is the first tap's pixel. A line of padding has a width of zero.
INLINE void copy_taps(const PatchArgs *args, Channels channels, uint32_t x, uint32_t line_width, int bytes) {
    const PatchAxis *width = &args->axes[WIDTH];
    NO_UNROLL
    for (uint32_t tap = 0; tap < width->taps.value; tap++, x += width->dilation.value) {
        Piece items[PATCH_CHANNELS] = {{0}};
        if (x < line_width)
            load_channels(items, channels.image + x * width->pixel_bytes, args->images.channel_bytes,
                          channels.count, bytes);
        store_channels(items, channels.columns, args->columns.channel_bytes, channels.count, bytes);
        channels.columns += width->tap_bytes;
    }
}

INLINE void copy_line(const PatchArgs *args, uint32_t rest, int bytes) {
    int64_t from = 0, to = 0;
    int at[CONV_AXES]; // negative in the padding
    UNROLL
    for (int axis = WIDTH; axis >= 0; axis--) {
        const PatchAxis *along = &args->axes[axis];
        const uint32_t window = (uint32_t)take_digit(&rest, along->windows);
        at[axis] = (int)(window * along->stride.value) - along->padding;
        to += window * along->window_bytes;
    }
    bool is_inside = true;
    UNROLL
    for (int axis = HEIGHT; axis >= 0; axis--) {
        const PatchAxis *along = &args->axes[axis];
        const uint32_t tap = (uint32_t)take_digit(&rest, along->taps),
                       pixel = (uint32_t)at[axis] + tap * along->dilation.value;
        is_inside &= pixel < along->size.value;
        from += (is_inside ? pixel : 0) * along->pixel_bytes;
        to += tap * along->tap_bytes;
    }
    const Channels own = channels_at(args, rest);
    const Channels some = {own.image + from, own.columns + to, own.count},
                   all = {some.image, some.columns, PATCH_CHANNELS};
    const uint32_t line_width = is_inside ? args->axes[WIDTH].size.value : 0;
    if (own.count >= PATCH_CHANNELS) // a constant count halves the instructions
        copy_taps(args, all, (uint32_t)at[WIDTH], line_width, bytes);
    else
        copy_taps(args, some, (uint32_t)at[WIDTH], line_width, bytes);
}

KERNEL(KERNEL_NAME, LAYOUT_THREADS, PatchArgs) {
    await_previous_kernel();
    NO_UNROLL
    for (uint32_t index = (uint32_t)(group_x() * LAYOUT_THREADS + thread_id());
         index < (uint32_t)args.threads; index += (uint32_t)args.workgroups * LAYOUT_THREADS)
        WITH_ITEM_BYTES(args.item_bytes, copy_line, READ_AFRESH(args), index);
}
