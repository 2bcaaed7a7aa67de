// A consumer lane's view of B in the pipeline: its two rows, their scales, and how it dequantises them.
#pragma once

#include "formats/dequantize.h"
#include "tile/sm90/pipeline.h"

// What a lane keeps for its two rows of B, which are its acc_column().
typedef struct {
    Format format;
    int row, pair;              // its first row; and its place in its quad
    uint32_t half[2];           // the low bits of the addresses of B's first block scales
    uint32_t held[ACC_COLUMNS]; // its words of the rows' pieces of MX scales
    uint32_t codes[B_PIECES];   // in a stage, the bytes before what it reads of each piece of its first row
    uint32_t flags;
    bool is_ordinary; // in the whole wave and piece; see dequantize_own()
} OwnRows;

INLINE OwnRows own_rows_of(const Steps *steps, const Lds *lds) {
    // Few rows leave registers to keep what follows from it from one tile to the next.
    const int thread = HAS_FEW_ROWS ? thread_id() % WARPGROUP_THREADS : thread_afresh();
    OwnRows own = {steps->b.format,
                   part_first_column(lds) + thread / WAVE_SIZE * MATRIX_SIDE +
                       acc_column(thread % WAVE_SIZE, 0),
                   thread % 4,
                   {0},
                   {UNIT_SCALE * EACH_BYTE, UNIT_SCALE * EACH_BYTE}};
    own.is_ordinary = B_CODEC == FP4 || has_own_branch(B_CODEC, own.format);
    UNROLL
    for (int i = 0; i < 2 * PROMOTES; i++)
        own.half[i] = (uint32_t)(uintptr_t)steps->b.scales.data + offset_of_half(steps->args, steps->tile, i);
    UNROLL
    for (int i = 0; i < B_PIECES; i++)
        own.codes[i] =
            opaque_offset((uint32_t)(b_slot(own.row, i) * PIECE_BYTES + (B_BITS == 8 ? 2 * own.pair : 0)));
    return own;
}

INLINE bool brings_scales(const Steps *steps, int iteration) {
    return HAS_MX_SCALES && (uint32_t)iteration % PIECE_STEPS == 0 && steps->b.scaling == MX_SCALED;
}

INLINE const Piece *scales_of_row(const OwnRows *own, const Lds *lds, int j) {
    return (const Piece *)lds->pipeline->scales[lds->stage] + own->row + 8 * j;
}

// Only the first `count` of each word's are within K.
INLINE void judge_held_scales(OwnRows *own, int count) {
    bool is_odd = B_CODEC == FP8 && !has_own_branch(FP8, own->format);
    UNROLL
    for (int i = 0; i < ACC_COLUMNS * SCALE_RUN; i++)
        is_odd |= i / 2 < count && !is_ordinary_scale(B_FORMAT, byte_of(own->held[i % 2], i / 2));
    own->is_ordinary = !any_in_wave(is_odd);
}

// `is_ordinary` is a constant: the codes are e4m3 or fp4, under is_ordinary_scale(), as nearly all are.
INLINE Dequantized dequantize_own(OwnRows *own, bool is_ordinary, Piece codes, uint32_t scale) {
    const Codes any = {codes, own->format, false, !PROMOTES, scale, BF16};
    if (!is_ordinary) return dequantize(B_CODEC, any, &own->flags);
    if (B_CODEC == FP8) flag_e4m3_nans(codes, &own->flags);
    return dequantize_ordinary(B_FORMAT, codes, scale);
}

// With no branch, which would make the compiler wait for each product.
INLINE float weight_scale(const OwnRows *own, const Steps *steps, int iteration, const Lds *lds, int half) {
    const uint32_t word = lds->pipeline->scales[lds->stage][ROW_SCALE_WORDS + half];
    const uint32_t address =
        own->half[half] + (uint32_t)(steps->first + iteration) * (uint32_t)steps->b.scales.item_stride;
    const uint32_t bits = word >> address % sizeof word * 8;
    const Format format = steps->b.scale_format;
    float value = float_from_bits(format == AS_BF16 ? bits << 16 : word);
    value = either(format == AS_FP16, widen(FP16, (uint16_t)bits), value);
    value = either(format == E8M0, scale_value(bits & 0xFF), value);
    return either(steps->b.scaling == BLOCK_SCALED, value, 1);
}
