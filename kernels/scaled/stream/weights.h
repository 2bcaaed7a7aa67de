// A wave's weights, which no other wave needs. They go from memory straight into fragments.
#pragma once

#include "formats/dequantize.h"
#include "scaled/stream/walk.h"
#include "tile/amd/recode.h"

#define WIDENING_CODEC (IS_NATIVE ? NO_CODEC : B_CODEC)

enum {
    APPLIES_MX_SCALES = PIECE_SCALES == 1,
    // Other tiles often have more above or below them, which should find the weights in the L2.
    READS_WEIGHTS_ONCE = PRODUCT == DEQUANTIZED && TILE_M <= MATRIX_SIDE,
};

typedef struct {
    Fragment codes[BLOCKS];
    LoadedByte scale[BLOCKS][FRAGMENT_PIECES];
    LoadedPair nv_scales[BLOCKS][FRAGMENT_PIECES];
} Slice;

typedef struct {
    Operand b; // from the tile's corner
    int wave_k;
    uint32_t offset[BLOCKS][FRAGMENT_PIECES], scale_offset[BLOCKS][FRAGMENT_PIECES];
    Slice slice[SLICES];
} Weights;

// Of a lane's ith piece of the first slice, from the step's start.
INLINE int lane_k(int wave_k, int i) { return wave_k + fragment_column(lane_id(), i) * PIECE_K; }

INLINE Weights weights_of(const TileArgs *args, Tile tile, const Walk *walk, int wave) {
    Weights weights = {
        b_from_corner(args, tile), k_team(wave) * WAVE_K, {{0}}, {{0}}, {{{{{{0}}}}, {{0}}, {{0}}}}};
    UNROLL
    for (int each = 0; each < BLOCKS * FRAGMENT_PIECES; each++) {
        const int block = each / FRAGMENT_PIECES, i = each % FRAGMENT_PIECES, k = lane_k(weights.wave_k, i);
        const int row = row_of_piece(args, tile, wave, block, i);
        weights.offset[block][i] =
            opaque_offset(piece_offset(&weights.b.codes, row, (int)((uint32_t)in_memory(walk, k) / PIECE_K)));
        weights.scale_offset[block][i] =
            opaque_offset(scale_offset(&weights.b.scales, row, (int)((uint32_t)k / PIECE_SCALE_K)));
    }
    return weights;
}

INLINE void fetch_slice(Weights *weights, int index, Step step) {
    Slice *slice = &weights->slice[index];
    const ItemView *codes = &weights->b.codes, *scales = &weights->b.scales;
    const char *base = PRODUCT == PLAIN ? plain_step_base(codes, step, wrapped_pieces(step, index * SLICE_K))
                                        : piece_base(codes, (int)((uint32_t)step.k / PIECE_K));
    const Buffer from = buffer_at(base + piece_offset(codes, 0, index * MATRIX_STEP_PIECES));
    const char *scales_from =
        scale_base(scales, (int)((uint32_t)step.k / SCALE_BLOCK) * (SCALE_BLOCK / PIECE_SCALE_K)) +
        scale_offset(scales, 0, index * SLICE_K / PIECE_SCALE_K);
    UNROLL
    for (int each = 0; each < BLOCKS * FRAGMENT_PIECES; each++) {
        const int block = each / FRAGMENT_PIECES, i = each % FRAGMENT_PIECES;
        const bool exists = !mask_in(step, lane_k(weights->wave_k, i) + index * SLICE_K);
        if (APPLIES_MX_SCALES)
            load_byte(&slice->scale[block][i], buffer_at(scales_from), weights->scale_offset[block][i],
                      exists);
        if (SCALING == NV_SCALED)
            slice->nv_scales[block][i] = (LoadedPair)item_if(
                step.length, scales_from,
                weights->scale_offset[block][i] | (step.is_remainder && !exists ? BUFFER_REACH : 0),
                PIECE_SCALES);
        if (READS_WEIGHTS_ONCE)
            buffer_stream(&slice->codes[block].piece[i], from, weights->offset[block][i], exists);
        else
            buffer_share(&slice->codes[block].piece[i], from, weights->offset[block][i], exists);
    }
}

INLINE void fetch_slices(Weights *weights, int first, int count, Step step) {
    keep_order();
    UNROLL
    for (int index = first; index < first + count; index++) fetch_slice(weights, index, step);
    keep_order();
}

// The compiler then waits for the loads once, and not in each format's branch.
INLINE void await_slice(Slice *slice) {
    UNROLL
    for (int each = BLOCKS * FRAGMENT_PIECES - 1; each >= 0; each--)
        HOLD(slice->codes[each / FRAGMENT_PIECES].piece[each % FRAGMENT_PIECES]);
}

// NVIDIA's codecs ask it, and there the whole step has arrived by now.
INLINE bool is_ordinary_step(const Weights *weights) {
#if defined(HAS_BF16_PRODUCT) && PRODUCT == DEQUANTIZED
    bool is_ordinary = true;
    UNROLL
    for (int each = 0; each < SLICES * BLOCKS * FRAGMENT_PIECES; each++) {
        const LoadedByte scale =
            weights->slice[each % SLICES].scale[each / SLICES % BLOCKS][each / SLICES / BLOCKS];
        is_ordinary &= are_ordinary(B_CODEC, weights->b.format, APPLIES_MX_SCALES, extend_byte(scale));
    }
    return APPLIES_MX_SCALES ? !any_in_wave(!is_ordinary) : is_ordinary;
#else
    return false;
#endif
}

// Afterwards a lane's jth eight codes are of the slice's jth 32.
INLINE void trade_codes(Fragment *codes) {
    uint32_t words[4][FRAGMENT_PIECES];
    UNROLL
    for (int each = 0; each < 4 * FRAGMENT_PIECES; each++)
        words[each % 4][each / 4] = word_of(codes->piece[each / 4], each % 4);
    UNROLL
    for (int j = 0; j < 2; j++) trade_across_columns(words[j], words[j + 2], 2);
    UNROLL
    for (int j = 0; j < (B_BITS == 4) * 4; j += 2) trade_across_columns(words[j], words[j + 1], 1);
    UNROLL
    for (int i = 0; i < FRAGMENT_PIECES; i++) {
        const Piece piece = {words[0][i], words[1][i], words[2][i], words[3][i]};
        codes->piece[i] = piece;
    }
}

// A slice in 16 bits.
typedef struct {
    Fragment of[GROWTH][BLOCKS];
} WideSlice;

INLINE WideSlice dequantize_slice(Branch branch, const Slice *slice, bool is_ordinary, uint32_t *flags) {
    WideSlice wide;
    UNROLL
    for (int each = 0; each < BLOCKS * FRAGMENT_PIECES; each++) {
        const int block = each / FRAGMENT_PIECES, i = each % FRAGMENT_PIECES;
        const uint32_t scale = SCALING == NV_SCALED ? extend_pair(slice->nv_scales[block][i])
                                                    : extend_byte(slice->scale[block][i]);
        const Codes codes = {slice->codes[block].piece[i], branch.format, branch.is_known,
                             PIECE_SCALES && !MASKS_TOKEN, scale,         TYPE};
        const Dequantized values = dequantize_streamed(WIDENING_CODEC, codes, is_ordinary, flags);
        UNROLL
        for (int j = 0; j < GROWTH; j++) wide.of[j][block].piece[i] = values.piece[j];
    }
    return wide;
}

INLINE void recode_slices(Weights *weights, int first, int count, uint32_t *flags) {
    if (!is_recoded(&weights->b)) return;
    mark_path(WEIGHTS_PATH, 1U << E4M3);
    UNROLL
    for (int each = 0; each < count * BLOCKS * FRAGMENT_PIECES; each++) {
        Fragment *codes = &weights->slice[first + each % count].codes[each / count % BLOCKS];
        codes->piece[each / count / BLOCKS] = recoded(codes->piece[each / count / BLOCKS], flags);
    }
}
