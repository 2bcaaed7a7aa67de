// The main loops of a resident workgroup. Narrow weights go from LDS to registers as codes, and are widened
// there while the last ones are multiplied, so each is widened once for all the tile's rows.
#pragma once

#include "scaled/ring_loader.h"

// What a lane keeps for its two rows of B, which are its sum_column().
typedef struct {
    Codec codec;
    int row, pair;               // the first; and its place in its quad
    uint32_t scale[SUM_COLUMNS]; // the low bits of the address of the first scale of each
    int scale_gap;               // in LDS, from one block's to the next one's
    uint32_t marks;
} OwnRows;

INLINE OwnRows own_rows_of(const Steps *steps, const Lds *lds) {
    const int thread = thread_afresh();
    OwnRows own = {codec_of(steps->b.format),
                   part_first_column(lds) + thread / WAVE_SIZE * MATRIX_SIDE +
                       sum_column(thread % WAVE_SIZE, 0),
                   thread % 4};
    UNROLL
    for (int j = 0; j < SUM_COLUMNS; j++)
        own.scale[j] = (uint32_t)(uintptr_t)steps->b.scales.data +
                       (PROMOTES ? offset_of_half(steps->args, steps->tile, j)
                                 : row_bytes(&steps->b.scales, row_at(steps, OF_B, own.row + 8 * j).row));
    own.scale_gap = scales_share_word(steps) ? 0 : TILE_N;
    return own;
}

// Where in its word the `index`th scale of a row is.
INLINE uint32_t byte_of_scale(const Steps *steps, uint32_t first, int index) {
    return (first + (uint32_t)index * (uint32_t)steps->b.scales.item_stride) % sizeof(uint32_t);
}

// Of 32 codes in a row, the pair that a lane has in each eight, as LDS gives them. And their scale.
typedef struct {
    Piece codes;
    uint32_t scale;
} OwnBlock;

INLINE OwnBlock read_block(const OwnRows *own, const Steps *steps, int turn, const Lds *lds, int j,
                           int block) {
    const Piece *rows = lds->ring->stages[lds->stage] + 8 * j * B_PIECES;
    const uint32_t *scales = lds->ring->scales[lds->stage] + own->row + 8 * j + block * own->scale_gap;
    const int first_scale = STEP_SCALES % sizeof *scales ? (steps->first + turn) * STEP_SCALES : 0;
    const uint32_t scale =
        PROMOTES ? 0 : ((const uint8_t *)scales)[byte_of_scale(steps, own->scale[j], first_scale + block)];
    if (B_BITS == 4) {
        const OwnBlock of_fp4 = {rows[b_slot(own->row, block)], scale};
        return of_fp4;
    }
    const uint16_t *low = (const uint16_t *)(rows + b_slot(own->row, 2 * block)) + own->pair,
                   *high = (const uint16_t *)(rows + b_slot(own->row, 2 * block + 1)) + own->pair;
    const OwnBlock of_fp8 = {{low[0], low[4], high[0], high[4]}, scale};
    return of_fp8;
}

INLINE Piece widen_block(OwnRows *own, const Steps *steps, bool is_e4m3, OwnBlock block) {
    const Piece read = block.codes;
    const Piece codes = {B_BITS == 4 ? byte_of_each_word(read, own->pair)
                                     : pair_of_halves(read.x, read.y, false),
                         B_BITS == 4 ? 0 : pair_of_halves(read.z, read.w, false), 0, 0};
    const uint32_t unit = steps->b.scaling == MX_SCALED ? 0 : (uint32_t)UNIT_SCALE;
    return widen_weights(own->codec, is_e4m3, B_BITS, codes, !PROMOTES, block.scale | unit, &own->marks)
        .piece[0];
}

INLINE void widen_step(Piece *slices, OwnRows *own, const Steps *steps, bool is_e4m3,
                       const OwnBlock (*read)[SUM_COLUMNS]) {
    UNROLL
    for (int block = 0; block < STEP_SCALES; block++) {
        const Piece top = widen_block(own, steps, is_e4m3, read[block][0]),
                    bottom = widen_block(own, steps, is_e4m3, read[block][1]);
        const Piece low = {top.x, bottom.x, top.y, bottom.y}, high = {top.z, bottom.z, top.w, bottom.w};
        slices[2 * block] = low;
        slices[2 * block + 1] = high;
    }
}

// Queues the products of one step. Unless they promote, the stage before is released on the way.
INLINE void start_widened(Sums *sums, OwnRows *own, const Steps *steps, int turn, const Lds *lds,
                          int strips) {
    const Piece *stage = lds->ring->stages[lds->stage];
    OwnBlock read[STEP_SCALES][SUM_COLUMNS];
    UNROLL
    for (int i = 0; i < STEP_SCALES * SUM_COLUMNS; i++)
        read[i / 2][i % 2] = read_block(own, steps, turn, lds, i % 2, i / 2);
    if (!PROMOTES) AWAIT_PRODUCTS(0); // so that their registers are free
    if (!PROMOTES) release_stage_before(lds, turn);
    Piece slices[2 * STEP_SCALES];
    if (B_BITS == 8 && has_own_branch(own->codec))
        widen_step(slices, own, steps, true, read);
    else
        widen_step(slices, own, steps, false, read);
    UNROLL
    for (int i = 0; i < 2 * STEP_SCALES; i++) hold_piece(&slices[i]);
    await_turn(lds);
    begin_product_batch();
    UNROLL
    for (int i = 0; i < 2 * STEP_SCALES; i++)
        start_held_product(strips, !PROMOTES || i, slices[i], stage,
                           i / 4 * PANEL_PIECES + i % 4 * SLICE_PIECES, sums);
    end_product_batch();
    pass_turn(lds);
}

INLINE void multiply_widened(TileSums *sums, OwnRows *own, const Steps *steps, Lds *lds, int strips) {
    hold_sums(sums->of[0], strips);
    NO_UNROLL
    for (int turn = 0; turn < steps->count; turn++) {
        await_filled_stage(lds);
        start_widened(sums->of[0], own, steps, turn, lds, strips);
        go_to_next_stage(lds);
    }
    AWAIT_PRODUCTS(0);
    hold_sums(sums->of[0], strips);
    release_stage_before(lds, true);
}

// With no branch, which would make the compiler wait for each product.
INLINE float weight_scale(const OwnRows *own, const Steps *steps, int turn, const Lds *lds, int half) {
    const uint32_t word = lds->ring->scales[lds->stage][TILE_M + half];
    const uint32_t bits = word >> 8 * byte_of_scale(steps, own->scale[half], steps->first + turn);
    const Format format = steps->b.scale_format;
    float value = float_from_bits(format == AS_BF16 ? bits << 16 : word);
    value = either(format == AS_FP16, widen(FP16, (uint16_t)bits), value);
    value = either(format == E8M0, scale_value(bits & 0xFF), value);
    return either(steps->b.scaling == BLOCK_SCALED, value, 1);
}

// What a lane's sums of one step are multiplied by: for its rows, and then for its two columns if they
// differ.
typedef struct {
    float of_row[STRIPS][LANE_SUMS / SUM_COLUMNS], of_column[SUM_COLUMNS];
} Factors;

INLINE Factors factors_of(const OwnRows *own, const Steps *steps, int turn, const Lds *lds, int strips) {
    Factors factors = {{{0}},
                       {weight_scale(own, steps, turn, lds, 0), weight_scale(own, steps, turn, lds, 1)}};
    const float shared = steps->args->activation.up_rows ? 1 : factors.of_column[0];
    const uint64_t *pairs = (const uint64_t *)lds->ring->scales[lds->stage] + own->pair;
    UNROLL
    for (int i = 0; i < IS_NATIVE * 2 * strips; i++) {
        float *two = &factors.of_row[i / 2][i % 2 * 2];
        two[0] = float_from_bits((uint32_t)pairs[4 * i]) * shared;
        two[1] = float_from_bits((uint32_t)(pairs[4 * i] >> 32)) * shared;
        hold_float(&two[0]);
        hold_float(&two[1]);
    }
    return factors;
}

INLINE void promote(Sums *sums, Sums *step, const Factors *factors, const OwnRows *own, const Steps *steps,
                    const Lds *lds, int strips) {
    if (IS_NATIVE ? steps->args->activation.up_rows : steps->a.scaling == BLOCK_SCALED) {
        const uint32_t *of_rows = lds->ring->scales[lds->stage];
        UNROLL
        for (int each = 0; each < strips * LANE_SUMS; each++) {
            const int strip = each / LANE_SUMS, i = each % LANE_SUMS;
            step[strip].value[i] *=
                IS_NATIVE ? factors->of_column[i / 2 % SUM_COLUMNS]
                          : float_from_bits(of_rows[strip * MATRIX_SIDE + sum_row(own->pair, i)]);
        }
    }
    UNROLL
    for (int each = 0; each < strips * LANE_SUMS; each++) {
        const int strip = each / LANE_SUMS, i = each % LANE_SUMS;
        sums[strip].value[i] += step[strip].value[i] * (IS_NATIVE ? factors->of_row[strip][i / 4 * 2 + i % 2]
                                                                  : factors->of_column[i / 2 % SUM_COLUMNS]);
    }
}

// While one warpgroup promotes, another's product runs.
INLINE void multiply_promoted(TileSums *sums, OwnRows *own, const Steps *steps, Lds *lds, int strips) {
    Sums step[STRIPS] = {{{0}}};
    NO_UNROLL
    for (int turn = 0; turn < steps->count; turn++) {
        hold_sums(step, strips);
        await_filled_stage(lds);
        if (IS_NATIVE)
            start_strips(E4M3, false, lds, step, strips);
        else
            start_widened(step, own, steps, turn, lds, strips);
        const Factors factors = factors_of(own, steps, turn, lds, strips);
        AWAIT_PRODUCTS(0);
        hold_sums(step, strips);
        promote(sums->of[0], step, &factors, own, steps, lds, strips);
        wave_barrier(); // every lane has read its scales
        release_stage(lds);
        go_to_next_stage(lds);
    }
}

#if PRODUCT == NATIVE_FP8 && TILE_M > 64
#include "scaled/loop_upright.h"
#endif

// Adds the tile's range of K. Returns the thread's marks.
INLINE uint32_t multiply_k(TileSums *sums, const Steps *steps, Lds *lds) {
    if (lds->loads) {
        load_k(steps, lds);
        return 0;
    }
    OwnRows own = own_rows_of(steps, lds);
#if PRODUCT == WIDENED
    // It takes all strips, since the compiler would keep registers for each width's weights.
    if (PROMOTES)
        multiply_promoted(sums, &own, steps, lds, STRIPS);
    else
        multiply_widened(sums, &own, steps, lds, STRIPS);
#elif PROMOTES && TILE_M > 64
    multiply_upright(sums, &own, steps, lds);
#elif PROMOTES
    multiply_promoted(sums, &own, steps, lds, STRIPS);
#else
    WITH_STRIPS_FOR(sums->rows, multiply_stages, (Format)TYPE, sums, steps->count, lds);
#endif
    return own.marks;
}
