// What im2col and col2im share: a thread's block of channels.
#pragma once

#include "layout/items.h"

typedef struct {
    char *image, *columns; // of the first channel
    int count;
} Channels;

// From what is left of a thread's index.
INLINE Channels channels_at(const PatchArgs *args, uint32_t rest) {
    const uint32_t first = (uint32_t)take_digit(&rest, args->channel_blocks) * PATCH_CHANNELS;
    const Channels channels = {
        args->images.data + rest * args->images.image_bytes + first * args->images.channel_bytes,
        args->columns.data + rest * args->columns.image_bytes + first * args->columns.channel_bytes,
        args->channels - (int)first};
    return channels;
}

// Those past the last channel repeat it, so that no branch stands between the loads.
INLINE void load_channels(Piece *items, const char *from, int64_t stride, int count, int bytes) {
    UNROLL
    for (int i = 0; i < PATCH_CHANNELS; i++) {
        items[i] = load_item(from, bytes);
        from += i + 1 < count ? stride : 0;
    }
}

INLINE void store_channels(const Piece *items, char *to, int64_t stride, int count, int bytes) {
    UNROLL
    for (int i = 0; i < PATCH_CHANNELS; i++, to += stride)
        if (i < count) store_item(to, bytes, items[i]);
}
