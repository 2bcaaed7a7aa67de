// A convolution's A, whose rows are gathered from windows of the input as they are loaded. K runs over the
// taps, and within a tap over the channels. Each row keeps a mask of the taps that fall in the padding, so a
// load costs two VALU instructions.
#pragma once

#include "conv/window.h"
#include "tile/operand.h"

enum { TAP_BITS = 5, MASK_TAPS = 1 << TAP_BITS };

// What a thread keeps for MASK_TAPS taps.
struct Gather {
    TapWalk walk;
    Offsets origin;            // of each load's first tap and first channels
    uint32_t padding[A_LOADS]; // a mask_bit() for each tap that falls in the padding
    uint32_t jump;             // to one of those taps, which this lane keeps for its wave
};

// How much further a tap is in the input than along K.
INLINE uint32_t jump_to(const TapWalk *walk, uint32_t tap) {
    return tap * walk->tap_jump + divide(tap, walk->line_taps) * walk->line_jump +
           divide(tap, walk->slice_taps) * walk->slice_jump;
}

// The tap of this lane's piece, modulo MASK_TAPS. In fixed point a step costs the lane an addition and a
// shift. That is exact up to 2^26 pieces, and a tile's filters lie within BUFFER_REACH, so they have fewer.
INLINE uint32_t own_tap(Divisor pieces, uint32_t first_piece) {
    const uint64_t factor = pieces.multiplier + ((uint64_t)1 << 32);
    const uint32_t shared = (uint32_t)(first_piece * factor >> (pieces.shift + TAP_BITS)),
                   own = (uint32_t)((uint32_t)loaded_piece(OF_A) * factor >> (pieces.shift + TAP_BITS)) + 1;
    return (shared + own) >> (32 - TAP_BITS);
}

INLINE Source gathered_source(const Steps *steps, Side side, int step) {
    const Gather *gather = steps->gather;
    const TapWalk *walk = &gather->walk;
    const uint32_t piece = (uint32_t)(step * A_PIECES), along_k = piece * PIECE_BYTES;
    const uint32_t tap = MIXED ? own_tap(walk->tap_pieces, piece) : divide(piece, walk->tap_pieces);
    const uint32_t distance = MIXED ? from_lane(along_k + gather->jump, tap) : along_k + jump_to(walk, tap);
    Source source = {steps->a.codes.data + (MIXED ? 0 : distance), gather->origin};
    UNROLL
    for (int i = 0; i < A_LOADS; i++) {
        uint32_t *offset = &source.offsets.of[i];
        *offset += MIXED ? distance : 0;
        *offset = masked_by_bit(*offset, gather->padding[i], tap);
    }
    return source;
}

// Among the MASK_TAPS taps from `first_tap` on. `count` is a constant, here and below.
INLINE void mask_padding(uint32_t *padding, const ConvArgs *args, const Window *windows, int count,
                         int first_tap) {
    const int taps = (int)(args->input.axes[DEPTH].taps.value * args->walk.slice_taps.value) - first_tap;
    NO_UNROLL
    for (int bit = 0; bit < lesser(taps, MASK_TAPS); bit++) {
        const Tap tap = tap_at(&args->input, (uint32_t)(first_tap + bit));
        UNROLL
        for (int i = 0; i < count; i++)
            if (!is_tap_inside(&args->input, windows[i], tap)) padding[i] |= mask_bit(bit);
    }
}

// For the first piece of each of so many rows of the tile. In a large image, most waves meet no padding.
INLINE Gather find_windows(const ConvArgs *args, Tile tile, const int *rows, int count, int first_tap) {
    Gather gather = {
        args->walk, {{0}}, {0}, jump_to(&args->walk, (uint32_t)(first_tap + lane_id() % MASK_TAPS))};
    Window windows[A_LOADS];
    bool inside = true;
    UNROLL
    for (int i = 0; i < count; i++) {
        windows[i] = window_of_row(&args->input, tile.first_row + lesser(rows[i], tile.rows - 1));
        gather.origin.of[i] = windows[i].offset + args->padding_bytes;
        gather.padding[i] = rows[i] < tile.rows ? 0 : ~0U;
        inside &= is_wholly_inside(&args->input, windows[i]);
    }
    if (!inside) mask_padding(gather.padding, args, windows, count, first_tap);
    return gather;
}
