// Promotion by groups. The four lanes that hold a row of weights take turns to load its scales and zero
// points, and pass them round. int4 meets the tokens with an offset and no zero point, and both come off
// through the tokens' sums, which are staged beside them. That is done group by group, so no accumulator
// holds what will cancel.
#pragma once

#include "scaled/stream/tokens.h"
#include "tile/group_scales.h"

enum {
    COLUMNS = MATRIX_STEP_PIECES,
    GROUP_SIZE = GREATER(GROUP_K, 1),
    WAVE_GROUPS = GROUP_K ? WAVE_K / GROUP_SIZE : 0,
    GROUP_LOADS = (WAVE_GROUPS + COLUMNS - 1) / COLUMNS,
    // A lone token's matrix products are kept up only for its own place, and for its second part's.
    LONE_SUMS = IS_INT4 ? 1 : 2,
    // The K in one of the tokens' sums.
    SUM_K = SUMS_OWN_PIECES ? (int)PIECE_K : (int)GROUP_SIZE,
    SUM_PITCH = TILE_M == 1 ? 1 : TILE_M + 4, // which spreads the writes over the banks
    SUM_WORDS = IS_INT4 ? STEP_K / SUM_K * SUM_PITCH : 0,
};

// The bits of floats, for a lane's rows of one block.
typedef struct {
    uint32_t scale[FRAGMENT_PIECES], offset[FRAGMENT_PIECES];
} Factors;

typedef struct {
    GroupTables tables;
    int wave_k;
    uint32_t scale_offset[BLOCKS][FRAGMENT_PIECES], zero_offset[BLOCKS][FRAGMENT_PIECES];
    LoadedScale scale[GREATER(GROUP_LOADS, 1)][BLOCKS][FRAGMENT_PIECES]; // of the next step
    LoadedByte zero[GREATER(GROUP_LOADS, 1)][BLOCKS][FRAGMENT_PIECES];
    Factors factors[GREATER(GROUP_LOADS, 1)][BLOCKS]; // of this one
} WeightGroups;

INLINE int lane_group_k(int i) { return fragment_column(lane_id(), i) * GROUP_K; }

INLINE WeightGroups groups_of(const TileArgs *args, Tile tile, int wave) {
    WeightGroups groups = {group_tables_of(args, tile),
                           k_team(wave) * WAVE_K,
                           {{0}},
                           {{0}},
                           {{{{0, 0, 0}}}},
                           {{{0}}},
                           {{{{0}, {0}}}}};
    UNROLL
    for (int each = 0; each < (GROUP_K ? BLOCKS * FRAGMENT_PIECES : 0); each++) {
        const int block = each / FRAGMENT_PIECES, i = each % FRAGMENT_PIECES, k = lane_group_k(i);
        const int row = row_of_piece(args, tile, wave, block, i);
        groups.scale_offset[block][i] =
            offset_if(k < WAVE_K, scale_row_offset(args, tile, row) + group_offset(groups.tables.scales, k));
        groups.zero_offset[block][i] =
            offset_if(k < WAVE_K, zero_row_offset(args, row) + group_offset(groups.tables.zeros, k));
    }
    return groups;
}

INLINE void fetch_groups(WeightGroups *groups, Step step) {
    UNROLL
    for (int each = 0; each < GROUP_LOADS * BLOCKS * FRAGMENT_PIECES; each++) {
        const int load = each / (BLOCKS * FRAGMENT_PIECES), block = each / FRAGMENT_PIECES % BLOCKS,
                  i = each % FRAGMENT_PIECES;
        const int first = groups->wave_k + load * COLUMNS * GROUP_K;
        const uint32_t mask = step.is_remainder ? mask_in(step, first + lane_group_k(i)) : 0;
        groups->scale[load][block][i] = fetch_group_scale(&groups->tables, step.k + first,
                                                          groups->scale_offset[block][i] | mask, step.length);
        if (IS_INT4)
            groups->zero[load][block][i] = fetch_zero(&groups->tables, step.k + first,
                                                      groups->zero_offset[block][i] | mask, step.length);
    }
}

// Frees the registers that the next loads fill.
INLINE void convert_groups(WeightGroups *groups) {
    UNROLL
    for (int each = 0; each < GROUP_LOADS * BLOCKS * FRAGMENT_PIECES; each++) {
        const int load = each / (BLOCKS * FRAGMENT_PIECES), block = each / FRAGMENT_PIECES % BLOCKS,
                  i = each % FRAGMENT_PIECES;
        if (fragment_column(0, i) >= WAVE_GROUPS) continue;
        Factors *factors = &groups->factors[load][block];
        factors->scale[i] = bits_from_float(group_scale(&groups->tables, groups->scale[load][block][i]));
        HOLD(factors->scale[i]);
        if (!IS_INT4) continue;
        const float unstored = groups->tables.has_zeros ? INT4_OFFSET : INT4_OFFSET + UNSTORED_ZERO;
        factors->offset[i] = bits_from_float((float)extend_byte(groups->zero[load][block][i]) + unstored);
        HOLD(factors->offset[i]);
    }
}

// The lanes that have a sum's pieces all write it.
INLINE void write_token_sums(const Tokens *tokens, uint32_t *sums) {
    const uint32_t two_ones = TYPE == FP16 ? 0x3C003C00U : 0x3F803F80U;
    const Piece ones = {two_ones, two_ones, two_ones, two_ones};
    UNROLL
    for (int i = 0; i < IS_INT4 * TOKEN_LOADS; i++) {
        float sum = dot_piece(TYPE, tokens->piece[i], ones, 0);
        UNROLL
        for (int distance = 1; distance < SUM_K / PIECE_ELEMENTS; distance *= 2)
            sum += float_from_bits(distance < QUAD
                                       ? from_lane_in_quad(bits_from_float(sum), distance)
                                       : from_lane(bits_from_float(sum), (uint32_t)(lane_id() ^ distance)));
        if (has_item(i, STAGED_PIECES))
            sums[own_k(i) / SUM_K * SUM_PITCH + own_place(i)] = bits_from_float(sum);
    }
}

typedef struct {
    float scale, offset;
} Factor;

// For the row of piece i, in the group that lies `further` on from one of the wave's, among those of one
// load.
INLINE Factor factor_of(const WeightGroups *groups, int block, int i, int group, int further) {
    const Factors *factors = &groups->factors[group / COLUMNS][block];
    const int column = group % COLUMNS + further;
    Factor factor = {float_from_bits(from_column(factors->scale, i, column)),
                     IS_INT4 ? float_from_bits(from_column(factors->offset, i, column)) : 0};
    if (IS_INT4 && TILE_M > 1) pair_for_broadcast(&factor.scale, &factor.offset);
    if (!IS_INT4) factor.scale = for_broadcast(factor.scale);
    return factor;
}

// `k` is where the product starts, within the wave's share of the step.
INLINE float without_offset(float product, Factor factor, const WeightGroups *groups, const uint32_t *sums,
                            int k, int place) {
    if (!IS_INT4) return product;
    return product -
           factor.offset * float_from_bits(sums[(uint32_t)(groups->wave_k + k) / SUM_K * SUM_PITCH + place]);
}

INLINE float promoted(float sum, float product, Factor factor) {
    sum += product * factor.scale;
    if (TILE_M == 1) FORGET(sum); // or lone products are moved together, for packed arithmetic
    return sum;
}

// For a lane's sums of one group.
typedef struct {
    Factor of[BLOCKS][ACC_COLUMNS];
} GroupFactors;

INLINE GroupFactors factors_of_group(const WeightGroups *groups, int group) {
    GroupFactors factors;
    UNROLL
    for (int each = 0; each < BLOCKS * ACC_COLUMNS; each++)
        factors.of[each / ACC_COLUMNS][each % ACC_COLUMNS] =
            factor_of(groups, each / ACC_COLUMNS, each % ACC_COLUMNS, group, 0);
    return factors;
}

INLINE bool is_kept_up(int i) { return acc_row(0, i) < (TILE_M == 1 ? (int)LONE_SUMS : (int)PLACES); }

INLINE void take_off_offsets(Accumulators *products, const GroupFactors *factors, const WeightGroups *groups,
                             const uint32_t *sums, int group) {
    UNROLL
    for (int each = 0; each < BLOCKS * STRIPS * ACC_VALUES; each++) {
        const int block = each / ACC_VALUES / STRIPS, strip = each / ACC_VALUES % STRIPS,
                  i = each % ACC_VALUES;
        Accumulator *of = &products->of[strip][block];
        if (is_kept_up(i))
            of->value[i] = without_offset(of->value[i], factors->of[block][i / 2 % ACC_COLUMNS], groups, sums,
                                          group * GROUP_K, strip * MATRIX_SIDE + sum_place(i) % TILE_M);
    }
}

INLINE void promote_group(Accumulators *acc, const Accumulators *products, const GroupFactors *factors) {
    UNROLL
    for (int each = 0; each < BLOCKS * STRIPS * ACC_VALUES; each++) {
        const int block = each / ACC_VALUES / STRIPS, strip = each / ACC_VALUES % STRIPS,
                  i = each % ACC_VALUES;
        Accumulator *to = &acc->of[strip][block];
        if (is_kept_up(i))
            to->value[i] = promoted(to->value[i], products->of[strip][block].value[i],
                                    factors->of[block][i / 2 % ACC_COLUMNS]);
    }
}

// Where a lane has the sums of its own pieces: one for each after dot2, or one for each part of a masked
// token.
INLINE void promote_pieces(Accumulators *acc, const Accumulators *products, const WeightGroups *groups,
                           const uint32_t *sums, int slice) {
    UNROLL
    for (int each = 0; each < BLOCKS * FRAGMENT_PIECES; each++) {
        const int block = each / FRAGMENT_PIECES, i = each % FRAGMENT_PIECES,
                  k = fragment_column(lane_id(), i) * PIECE_K;
        const Factors *own = &groups->factors[slice % GREATER(GROUP_LOADS, 1)][block];
        const Factor of_own_piece = {float_from_bits(own->scale[i]), float_from_bits(own->offset[i])};
        const int group = (slice * SLICE_K + fragment_column(0, i) * PIECE_K) / GROUP_SIZE;
        const Factor factor = GROUP_K == PIECE_K
                                  ? of_own_piece
                                  : factor_of(groups, block, i, group, MASKS_TOKEN ? k / GROUP_SIZE : 0);
        Accumulator *to = &acc->of[0][block];
        UNROLL
        for (int at = i; at < (MASKS_TOKEN ? (int)LONE_SUMS : i + 1); at++)
            to->value[at] = promoted(to->value[at],
                                     without_offset(products->of[0][block].value[at], factor, groups, sums,
                                                    slice * SLICE_K + k, 0),
                                     factor);
    }
}

// An infinite token, or a very large one, makes a NaN of what it should cancel.
INLINE uint32_t flags_of_sums(const Accumulators *acc) {
    bool is_finite = true;
    UNROLL
    for (int each = 0; each < IS_INT4 * STRIPS * BLOCKS * ACC_VALUES; each++)
        is_finite &=
            magnitude_bits(
                acc->of[each / ACC_VALUES / BLOCKS][each / ACC_VALUES % BLOCKS].value[each % ACC_VALUES]) <
            INFINITY_BITS;
    return !is_finite;
}
