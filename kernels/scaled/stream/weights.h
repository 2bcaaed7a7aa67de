// A wave's weights, which no other wave needs. They go from memory straight into fragments.
#pragma once

#include "formats/dequantize.h"
#include "scaled/stream/shape.h"
#include "tile/amd/recode.h"

enum {
    APPLIES_MX_SCALES = PRODUCT == DEQUANTIZED && SCALING == MX_SCALED,
    // Other tiles often have more above or below them, which should find the weights in the L2.
    READS_WEIGHTS_ONCE = PRODUCT == DEQUANTIZED && TILE_M <= MATRIX_SIDE,
};

typedef struct {
    Fragment codes[BLOCKS];
    LoadedByte scale[BLOCKS][FRAGMENT_PIECES];
} Slice;

typedef struct {
    Operand b; // from the tile's corner
    int wave_k;
    uint32_t offset[BLOCKS][FRAGMENT_PIECES], scale_offset[BLOCKS][FRAGMENT_PIECES];
    Slice slice[SLICES];
} Weights;

// Of a lane's ith piece of the first slice, from the step's start.
INLINE int lane_k(int wave_k, int i) { return wave_k + fragment_column(lane_id(), i) * PIECE_K; }

INLINE Weights weights_of(const TileArgs *args, Tile tile, int wave) {
    Weights weights = {b_from_corner(args, tile), k_team(wave) * WAVE_K, {{0}}, {{0}}, {{{{{{0}}}}, {{0}}}}};
    UNROLL
    for (int each = 0; each < BLOCKS * FRAGMENT_PIECES; each++) {
        const int block = each / FRAGMENT_PIECES, i = each % FRAGMENT_PIECES, k = lane_k(weights.wave_k, i);
        const int place = wave_first_column(wave) + block * MATRIX_SIDE + fragment_row(lane_id(), i);
        const int row = row_of_b(args, tile, place, TILE_N / 2).row;
        weights.offset[block][i] =
            opaque_offset(piece_offset(&weights.b.codes, row, (int)((uint32_t)k / PIECE_K)));
        weights.scale_offset[block][i] =
            opaque_offset(scale_offset(&weights.b.scales, row, (int)((uint32_t)k / MX_BLOCK)));
    }
    return weights;
}

INLINE void fetch_slice(Weights *weights, int index, Step step) {
    Slice *slice = &weights->slice[index];
    const ItemView *codes = &weights->b.codes, *scales = &weights->b.scales;
    const Buffer from = buffer_at(piece_base(codes, (int)((uint32_t)step.k / PIECE_K)) +
                                  piece_offset(codes, 0, index * MATRIX_STEP_PIECES));
    const Buffer scales_from =
        buffer_at(scale_base(scales, (int)((uint32_t)step.k / SCALE_BLOCK) * SCALE_RUN) +
                  scale_offset(scales, 0, index * SLICE_K / MX_BLOCK));
    UNROLL
    for (int each = 0; each < BLOCKS * FRAGMENT_PIECES; each++) {
        const int block = each / FRAGMENT_PIECES, i = each % FRAGMENT_PIECES;
        const bool exists = !mask_in(step, lane_k(weights->wave_k, i) + index * SLICE_K);
        if (APPLIES_MX_SCALES)
            load_byte(&slice->scale[block][i], scales_from, weights->scale_offset[block][i], exists);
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

// A slice in 16 bits.
typedef struct {
    Fragment of[GROWTH][BLOCKS];
} WideSlice;

INLINE WideSlice dequantize_slice(Branch branch, const Slice *slice, bool is_ordinary, uint32_t *flags) {
    WideSlice wide;
    UNROLL
    for (int each = 0; each < BLOCKS * FRAGMENT_PIECES; each++) {
        const int block = each / FRAGMENT_PIECES, i = each % FRAGMENT_PIECES;
        const Codes codes = {slice->codes[block].piece[i], branch.format, branch.is_known, APPLIES_MX_SCALES,
                             extend_byte(slice->scale[block][i])};
        const Dequantized values = dequantize_streamed(B_CODEC, codes, is_ordinary, flags);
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
