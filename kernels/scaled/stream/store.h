// The teams' sums meet in LDS, and are added in a fixed order, so that the same inputs give the same bits.
#pragma once

#include "scaled/stream/shape.h"
#include "tile/fallback.h"

enum { TEAM_SUMS = PLACES * TILE_N, ROW_OCTETS = TILE_N / PIECE_ELEMENTS };

// Runs of four stay together, and the swizzle spreads a column over the banks. Where lanes sum their own
// pieces, a wave writes a block's two places at once.
INLINE int sum_slot(int team, int place, int column) {
    return team * TEAM_SUMS + place * TILE_N +
           (column ^ place % 8 * (SUMS_OWN_PIECES ? (int)MATRIX_SIDE : 4));
}

// In a wave of 64, both halves get that of both.
INLINE float sum_of_pieces(const Accumulator *sums) {
    if (TAKES_DOT2) return sums->value[0] + sums->value[1];
    const float own = (sums->value[0] + sums->value[1]) + (sums->value[2] + sums->value[3]);
    return own + float_from_bits(from_lane(bits_from_float(own), (uint32_t)lane_id() ^ WAVE_SIZE / 2));
}

INLINE void write_sums(uint32_t *lds, const Accumulators *acc, int wave) {
    UNROLL
    for (int each = 0; each < STRIPS * BLOCKS; each++) {
        const int top = each / BLOCKS * MATRIX_SIDE,
                  left = wave_first_column(wave) + each % BLOCKS * MATRIX_SIDE;
        const Accumulator *sums = &acc->of[each / BLOCKS][each % BLOCKS];
        if (SUMS_OWN_PIECES) // each half of 32 lanes has half of K, and takes one of the token's places
            lds[sum_slot(k_team(wave), lane_id() / MATRIX_SIDE % 2, left + lane_id() % MATRIX_SIDE)] =
                bits_from_float(sum_of_pieces(sums));
        UNROLL
        for (int i = 0; i < ACC_VALUES * !SUMS_OWN_PIECES; i++) {
            const int place = top + sum_place(i);
            if (TILE_M >= MATRIX_SIDE || place < PLACES)
                lds[sum_slot(k_team(wave), place, left + sum_column(i))] = bits_from_float(sums->value[i]);
        }
    }
}

INLINE int parts_of_token(const TileArgs *args) {
    return SUMS_OWN_PIECES || splits_tokens(args->a.format, B_FORMAT) ? 2 : 1;
}

INLINE float integer_sum_at(const TileArgs *args, Tile tile, const uint32_t *lds, int token, int column) {
    uint32_t sum = 0;
    UNROLL
    for (int team = 0; team < WAVES_K; team++) sum += lds[sum_slot(team, token, column)];
    return (float)(int32_t)sum * scale_of_token(args, tile.first_row + token);
}

INLINE float sum_at(const TileArgs *args, Tile tile, const uint32_t *lds, int token, int column) {
    if (PRODUCT == NATIVE_INT8) return integer_sum_at(args, tile, lds, token, column);
    float sum = 0;
    NO_UNROLL
    for (int part = 0; part < parts_of_token(args); part++) {
        float teams[WAVES_K];
        UNROLL
        for (int team = 0; team < WAVES_K; team++)
            teams[team] = float_from_bits(lds[sum_slot(team, token + part * PLACES / 2, column)]);
        sum += sum_in_pairs(teams, WAVES_K);
    }
    return sum;
}

INLINE Octet sums_at(const TileArgs *args, Tile tile, const uint32_t *lds, int token, int column) {
    Octet sums = {{0}};
    if (PRODUCT == NATIVE_INT8) {
        UNROLL
        for (int i = 0; i < PIECE_ELEMENTS; i++)
            sums.value[i] = integer_sum_at(args, tile, lds, token, column + i);
        return sums;
    }
    NO_UNROLL
    for (int part = 0; part < parts_of_token(args); part++) {
        const int place = token + part * PLACES / 2;
        Octet teams[WAVES_K];
        UNROLL
        for (int team = 0; team < WAVES_K; team++)
            teams[team] = octet_of(*(const Piece *)(lds + sum_slot(team, place, column)),
                                   *(const Piece *)(lds + sum_slot(team, place, column + 4)));
        sums = add_octets(sums, octets_in_pairs(teams, WAVES_K));
    }
    return sums;
}

// K's last partial piece, which a 16-byte load would overrun. The plan allows none with MX, NVFP4 or int8
// tokens.
INLINE float sum_of_rest(const TileArgs *args, Tile tile, int whole_k, int place, int own, bool is_up) {
    if (SCALING == MX_SCALED || SCALING == NV_SCALED || PRODUCT == NATIVE_INT8 || whole_k == tile.end_k)
        return 0;
    args = READ_AFRESH(*args); // or the operands would wait in registers beside the output
    const int token = token_row(args, tile, place), row = channel_row(args, tile, own, is_up);
    const Operand b = matrix_of_batch(args->b, tile.batch);
    const float zero = weight_zero(args, &b, tile.batch, row, whole_k);
    float sum = 0;
    NO_UNROLL
    for (int k = whole_k; k < tile.end_k; k++)
        sum += value_at(&args->a, token, k) * (value_at(&b, row, k) - zero);
    return sum * (scale_left(&args->a, token, whole_k) * weight_scale_left(args, &b, row, whole_k));
}

INLINE void store_each_sum(const TileArgs *args, Tile tile, int whole_k, const uint32_t *lds) {
    const int is_gated = args->out.activation.up_rows != 0;
    NO_UNROLL
    for (int output = thread_id(); output < tile.rows * TILE_N >> is_gated; output += THREADS) {
        const int token = (output << is_gated) / TILE_N, own = output & ((TILE_N >> is_gated) - 1);
        if (own >= tile.columns) continue;
        float sum = 0, up = 0;
        NO_UNROLL
        for (int is_up = is_gated; is_up >= 0; is_up--) {
            up = sum;
            sum = sum_at(args, tile, lds, token, own + is_up * TILE_N / 2) +
                  sum_of_rest(args, tile, whole_k, token, own, is_up);
        }
        const TileArgs *fresh = READ_AFRESH(*args); // or the whole output would wait in registers
        const Output out = output_of(fresh, tile);
        store_activated_sum(&fresh->groups, &out, tile.first_row + token, tile.first_column + own, sum, up);
    }
}

INLINE void store_octets(const TileArgs *args, const Output *out, Tile tile, const uint32_t *lds) {
    const int own = thread_id() % ROW_OCTETS * PIECE_ELEMENTS, column = tile.first_column + own;
    if (own >= tile.columns || thread_id() / ROW_OCTETS >= tile.rows) return;
    const Octet bias = load_bias(out, column, 1, PIECE_ELEMENTS);
    Octet scale;
    UNROLL
    for (int i = 0; i < PIECE_ELEMENTS; i++)
        scale.value[i] = SCALES_COLUMNS ? column_scale(out, column + i) : 1;
    NO_UNROLL
    for (int token = thread_id() / ROW_OCTETS; token < tile.rows; token += THREADS / ROW_OCTETS) {
        Octet sums = sums_at(args, tile, lds, token, own);
        UNROLL
        for (int i = 0; i < PIECE_ELEMENTS; i++)
            sums.value[i] = sums.value[i] * scale.value[i] + bias.value[i];
        store_octet(out->type, out->view.data, row_offset(&out->view, tile.first_row + token) + column, sums);
    }
}

INLINE void store_sums(const TileArgs *args, Tile tile, int whole_k, const uint32_t *lds) {
    const Output out = output_of(args, tile);
    if (TILE_M > 1 && out.in_pieces && !out.along_rows && !out.activation.kind && !out.residual.data &&
        whole_k == tile.end_k)
        store_octets(args, &out, tile, lds);
    else
        store_each_sum(args, tile, whole_k, lds);
}
