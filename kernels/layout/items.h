// What the layout passes share: items of 1 to 16 bytes, and their places.
#pragma once

#include "layout/layout_args.h"
#include "util/pixels.h"
#include "util/scalar.h"

// `bytes` is a constant, here and below.
INLINE Piece load_item(const char *from, int bytes) {
    if (bytes == PIECE_BYTES) return *(const Piece *)from;
    const uint64_t bits = bytes == 1   ? *(const uint8_t *)from
                          : bytes == 2 ? *(const uint16_t *)from
                          : bytes == 4 ? *(const uint32_t *)from
                                       : *(const uint64_t *)from;
    const Piece item = {(uint32_t)bits, (uint32_t)(bits >> 32), 0, 0};
    return item;
}

INLINE void store_item(char *to, int bytes, Piece item) {
    if (bytes == 1) *(uint8_t *)to = (uint8_t)item.x;
    if (bytes == 2) *(uint16_t *)to = (uint16_t)item.x;
    if (bytes == 4) *(uint32_t *)to = item.x;
    if (bytes == 8) *(uint64_t *)to = item.x | (uint64_t)item.y << 32;
    if (bytes == PIECE_BYTES) *(Piece *)to = item;
}

// Calls `function` with the size as a constant after its other arguments.
#define WITH_ITEM_BYTES(bytes, function, ...)                                                                \
    ((bytes) == 1   ? function(__VA_ARGS__, 1)                                                               \
     : (bytes) == 2 ? function(__VA_ARGS__, 2)                                                               \
     : (bytes) == 4 ? function(__VA_ARGS__, 4)                                                               \
     : (bytes) == 8 ? function(__VA_ARGS__, 8)                                                               \
                    : function(__VA_ARGS__, PIECE_BYTES))

INLINE uint32_t scaled_word(ElementType type, uint32_t word, float scale) {
    if (type == FP32) return bits_from_float(float_from_bits(word) * scale);
    float low = widen(type, (uint16_t)word) * scale, high = widen_high(type, word) * scale;
    FORGET(low); // or a product and its narrowing may fuse, and round once where the CPU rounds twice
    FORGET(high);
    return narrow_pair(type, low, high);
}

INLINE Piece scaled_item(const PermuteArgs *args, Piece item) {
    if (!args->is_scaled) return item;
    const ElementType type = args->type;
    const Piece scaled = {scaled_word(type, item.x, args->scale), scaled_word(type, item.y, args->scale),
                          scaled_word(type, item.z, args->scale), scaled_word(type, item.w, args->scale)};
    return scaled;
}

typedef struct {
    const char *from;
    char *to;
} Ends;

INLINE Ends moved_by(Ends ends, uint32_t count, int64_t from, int64_t to) {
    const Ends moved = {ends.from + count * from, ends.to + count * to};
    return moved;
}

// A tile's corner, and how much of each of its axes lies beyond that.
typedef struct {
    Ends ends;
    int read, written;
} Corner;

INLINE Corner corner_of(const PermuteArgs *args, uint32_t tile, int side) {
    const uint32_t read = (uint32_t)take_digit(&tile, args->read.tiles) * (uint32_t)side,
                   written = (uint32_t)take_digit(&tile, args->written.tiles) * (uint32_t)side;
    Corner corner = {{args->from, args->to}, args->read.size - (int)read, args->written.size - (int)written};
    corner.ends = moved_by(corner.ends, read, args->read.from, args->read.to);
    corner.ends = moved_by(corner.ends, written, args->written.from, args->written.to);
    NO_UNROLL
    for (int i = 0; i < args->digit_count; i++) {
        const Digit digit = args->digits[i];
        corner.ends = moved_by(corner.ends, (uint32_t)take_digit(&tile, digit.size), digit.from, digit.to);
    }
    return corner;
}
