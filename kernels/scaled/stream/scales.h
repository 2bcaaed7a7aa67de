// The scales that a step's products take, which are staged beside its tokens, a word for each span. MX scales
// are those of each token and then of each weight row. A block scale is a token's times that of one half of
// the tile's weights, which differ if the tile is gated.
#pragma once

#include "scaled/stream/tokens.h"
#include "tile/epilogue/output.h"

enum {
    STAGES_MX_SCALES = PRODUCT == NATIVE_MX,
    STAGES_BLOCK_SCALES = SCALING == BLOCK_SCALED,
    // Of the words in LDS, those that come of loads from A's scales, and those that follow them.
    // MX's fill a wave at least, so that no wave diverges to write them.
    FIRST_WORDS = STAGES_MX_SCALES      ? GREATER(PLACES * SPANS, WAVE_SIZE)
                  : STAGES_BLOCK_SCALES ? 2 * PLACES * SPANS
                                        : 0,
    SECOND_WORDS = STAGES_MX_SCALES * TILE_N * SPANS,
    A_SCALE_LOADS = SHARE_OF(FIRST_WORDS),
    // A branch round a load would wait for it, so a block scale has a masked load for each size that it may
    // have.
    SCALE_SIZES = 3,
    B_SCALE_LOADS = STAGES_BLOCK_SCALES ? SCALE_SIZES * A_SCALE_LOADS : SHARE_OF(SECOND_WORDS),
    ROW_SPANS = GREATER(SPANS, 1),
};

typedef struct {
    uint32_t a_offset[GREATER(A_SCALE_LOADS, 1)], b_offset[GREATER(B_SCALE_LOADS, 1)];
    uint32_t a[GREATER(A_SCALE_LOADS, 1)], b[GREATER(B_SCALE_LOADS, 1)];
} Scales;

// MX scales lie row after row, and block scales span after span. That spreads each kind's reads over the
// banks.
INLINE int own_span(int i) { return STAGES_MX_SCALES ? own_item(i) % ROW_SPANS : own_item(i) / (2 * PLACES); }
INLINE int own_scale_row(int i) {
    return STAGES_MX_SCALES ? own_item(i) / ROW_SPANS : own_item(i) % (2 * PLACES);
}

INLINE uint32_t span_offset(const ItemView *scales, int row, int span) {
    return STAGES_MX_SCALES ? scale_offset(scales, row, span * SCALE_RUN)
                            : row_bytes(scales, row) + (uint32_t)span * (uint32_t)scales->item_stride;
}

INLINE Scales scales_of(const TileArgs *args, Tile tile) {
    const Operand *a = &args->a, *b = &args->b;
    Scales scales = {{0}, {0}, {0}, {0}};
    UNROLL
    for (int i = 0; i < A_SCALE_LOADS; i++) {
        const int token = token_at(a, own_scale_row(i) % PLACES);
        scales.a_offset[i] = offset_if(has_item(i, FIRST_WORDS) && a->scaling == SCALING && token < tile.rows,
                                       span_offset(&a->scales, token, own_span(i)));
    }
    UNROLL
    for (int i = 0; i < STAGES_BLOCK_SCALES * B_SCALE_LOADS; i++) {
        const int word = i / SCALE_SIZES;
        const bool has_size =
            b->scaling == BLOCK_SCALED && format_bits(b->scale_format) == 8 << i % SCALE_SIZES;
        scales.b_offset[i] = offset_if(has_item(word, FIRST_WORDS) && has_size,
                                       offset_of_half(args, tile, own_scale_row(word) >= PLACES) +
                                           span_offset(&b->scales, 0, own_span(word)));
    }
    UNROLL
    for (int i = 0; i < STAGES_MX_SCALES * B_SCALE_LOADS; i++) {
        const int row = row_of_b(args, tile, own_scale_row(i), TILE_N / 2).row;
        scales.b_offset[i] = offset_if(has_item(i, SECOND_WORDS), span_offset(&b->scales, row, own_span(i)));
    }
    return scales;
}

INLINE uint32_t fetch_scale(const Operand *operand, Step step, int word, uint32_t offset, int bytes) {
    const int span = (int)((uint32_t)step.k / SCALE_BLOCK);
    return item_or_zero(STAGES_MX_SCALES ? scale_base(&operand->scales, span * SCALE_RUN)
                                         : block_scale_base(&operand->scales, span),
                        offset | mask_in(step, own_span(word) * SCALE_BLOCK), bytes);
}

INLINE void fetch_scales(Scales *scales, const Operand *a, const Operand *b, Step step) {
    UNROLL
    for (int i = 0; i < A_SCALE_LOADS; i++)
        scales->a[i] = fetch_scale(a, step, i, scales->a_offset[i], sizeof(uint32_t));
    UNROLL
    for (int i = 0; i < B_SCALE_LOADS; i++)
        scales->b[i] = fetch_scale(b, step, STAGES_BLOCK_SCALES ? i / SCALE_SIZES : i, scales->b_offset[i],
                                   STAGES_BLOCK_SCALES ? 1 << i % SCALE_SIZES : (int)sizeof(uint32_t));
}

INLINE float block_scale_of(Scales *scales, const Operand *a, const Operand *b, int i) {
    uint32_t *loaded = scales->b + SCALE_SIZES * i;
    HOLD(loaded[0]); // or the compiler widens them just after the loads, and waits for them there
    HOLD(loaded[1]);
    const uint32_t of_pair =
        b->scale_format == AS_FP16 ? bits_from_float(widen(FP16, (uint16_t)loaded[1])) : loaded[1] << 16;
    const uint32_t of_byte =
        b->scaling == BLOCK_SCALED && b->scale_format == E8M0 ? bits_from_float(scale_value(loaded[0])) : 0;
    const float of_weights = float_from_bits(of_byte | of_pair | loaded[2] | unit_if_unscaled(b));
    return float_from_bits(scales->a[i] | unit_if_unscaled(a)) *
           (of_weights * (recoding_gain(a) * recoding_gain(b)));
}

INLINE void write_scales(Scales *scales, const Operand *a, const Operand *b, uint32_t *stage) {
    UNROLL
    for (int i = 0; i < A_SCALE_LOADS; i++) {
        const uint32_t word =
            STAGES_BLOCK_SCALES ? bits_from_float(block_scale_of(scales, a, b, i)) : scales->a[i];
        if (has_item(i, FIRST_WORDS)) stage[own_item(i)] = word;
    }
    UNROLL
    for (int i = 0; i < STAGES_MX_SCALES * B_SCALE_LOADS; i++)
        if (has_item(i, SECOND_WORDS)) stage[FIRST_WORDS + own_item(i)] = scales->b[i];
}

// What this lane gives the instruction for 16 rows from `top` on, where tokens and weight rows count
// together.
INLINE uint32_t read_mx_scale(const uint32_t *stage, int top, int span) {
    const uint32_t *word = stage + (top + lane_id() % MATRIX_SIDE) * SPANS + span;
    return MX_SCALE_BYTES == 1 ? ((const uint8_t *)word)[lane_id() / MATRIX_SIDE] : *word;
}

INLINE void promote(Accumulator *acc, const Accumulator *products, const uint32_t *stage, int wave, int span,
                    int strip, int block) {
    const bool is_second_half = wave_first_column(wave) + (WAVES_N == 1) * block * MATRIX_SIDE >= TILE_N / 2;
    const uint32_t *of_half = stage + (2 * (k_team(wave) * WAVE_SPANS + span) + is_second_half) * PLACES;
    const float first =
        for_broadcast(float_from_bits(of_half[TAKES_DOT2 ? 0 : strip * MATRIX_SIDE + sum_place(0) % PLACES]));
    UNROLL
    for (int i = 0; i < (TAKES_DOT2 ? (int)FRAGMENT_PIECES : (int)ACC_VALUES); i++) {
        const float factor =
            WEIGHTS_GO_SECOND ? float_from_bits(of_half[strip * MATRIX_SIDE + sum_place(i) % PLACES]) : first;
        acc->value[i] += products->value[i] * factor;
    }
}
