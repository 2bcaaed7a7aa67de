// What becomes of the accumulators of loop_blockscale_slabs.h. A lane has two rows of each slab, and pairs of
// columns.
#pragma once

#include "tile/sm90/scaled/loop_blockscale_slabs.h"
#include "tile/sm90/store_tma.h"

enum { TMA_STORE_BLOCKS = TMA_STORE_SIDE / MATRIX_SIDE };

static_assert(PATCH_ROWS * PART_COLUMNS * CONSUMERS >= SLAB_ROWS * TILE_N, "the patches hold one slab");

// A wave loads the scales and the bias of 64 columns once, a pair in each lane.
INLINE void scale_and_bias_columns(const Output *out, Tile tile, int first_block, Accumulators *acc) {
    UNROLL
    for (int j = 0; j < 2; j++) {
        const int column =
            tile.first_column + lesser(first_block * MATRIX_SIDE + 2 * store_lane() + j, tile.columns - 1);
        const float scale = column_scale(out, column),
                    bias = out->bias.data ? load_element(out->bias_type, out->bias, 0, column) : 0;
        UNROLL
        for (int octet = 0; octet < 2 * TMA_STORE_BLOCKS; octet++) {
            const uint32_t lane = (uint32_t)(4 * octet + store_lane() % 4);
            const float own_scale = float_from_bits(from_lane(bits_from_float(scale), lane)),
                        own_bias = float_from_bits(from_lane(bits_from_float(bias), lane));
            UNROLL
            for (int i = 0; i < 2 * OWN_SLABS; i++) {
                float *sum = &acc->of[i / 2 * SLAB_BLOCKS + first_block + octet / 2][0]
                                  .value[octet % 2 * 4 + i % 2 * 2 + j];
                *sum = *sum * own_scale + own_bias;
            }
        }
    }
}

// False if the output needs hand_over() first.
INLINE bool store_slabs(const TileArgs *args, Tile tile, Accumulators *acc, const Lds *lds) {
    const Output out = output_of(args, tile);
    if (args->out.activation.kind || args->schedule.splits > 1 || !out.in_pieces || out.along_rows ||
        out.type == FP32)
        return false;
    if (out.scale.data || out.bias.data) {
        UNROLL
        for (int block = 0; block < SLAB_BLOCKS; block += TMA_STORE_BLOCKS)
            scale_and_bias_columns(&out, tile, block, acc);
    }
    const int lane = store_lane(), line = wave_in_part() * MATRIX_SIDE + lane % MATRIX_SIDE;
    UNROLL
    for (int first = 0; first < STRIPS; first += TMA_STORE_BLOCKS) {
        const int left = first % SLAB_BLOCKS * MATRIX_SIDE;
        Tile subtile = rows_from(tile, slab_top(first / SLAB_BLOCKS, lds), SLAB_ROWS);
        subtile.first_column += left;
        subtile.columns = lesser(tile.columns - left, TMA_STORE_SIDE);
        Piece *buffer = free_buffer(first / TMA_STORE_BLOCKS, lds);
        UNROLL
        for (int i = 0; i < TMA_STORE_BLOCKS; i++)
            stmatrix(buffer + narrow_slot(line, 2 * i + lane / MATRIX_SIDE), true,
                     squares_of(out.type, acc->of[first + i][0].value));
        store_narrowed_subtile(&out, subtile, buffer, lds);
    }
    return true;
}

// The swizzle spreads the banks for four rows in a run, and for four that are two apart.
INLINE int handover_slot(int row, int column) {
    return row * TILE_N + (column ^ (row % 4 ^ row / 4 % 2) * 8);
}

// Gives each warpgroup its part's accumulators, as the other loops leave them.
INLINE void hand_over(Accumulators *acc, const Lds *lds) {
    const int lane = store_lane(), first = wave_in_part() * MATRIX_SIDE;
    const Accumulators by_slabs = *acc;
    uint32_t *both = (uint32_t *)lds->pipeline->patches;
    AWAIT_TMA_STORES(0);
    UNROLL
    for (int slab = 0; slab < TILE_M / SLAB_ROWS; slab++) {
        consumers_barrier(CONSUMERS); // the patches have been read
        if (lds->warpgroup == slab % CONSUMERS + 1) {
            UNROLL
            for (int each = 0; each < SLAB_BLOCKS * ACC_VALUES; each++)
                both[handover_slot(first + acc_column(lane, each % ACC_VALUES),
                                   each / ACC_VALUES * MATRIX_SIDE + acc_row(lane, each % ACC_VALUES))] =
                    bits_from_float(by_slabs.of[slab / CONSUMERS * SLAB_BLOCKS + each / ACC_VALUES][0]
                                        .value[each % ACC_VALUES]);
        }
        consumers_barrier(CONSUMERS); // the patches have been written
        UNROLL
        for (int each = 0; each < TMA_STORE_BLOCKS * ACC_VALUES; each++)
            acc->of[slab * TMA_STORE_BLOCKS + each / ACC_VALUES][0]
                .value[each % ACC_VALUES] = float_from_bits(
                both[handover_slot(each / ACC_VALUES * MATRIX_SIDE + acc_row(lane, each % ACC_VALUES),
                                   part_first_column(lds) + first + acc_column(lane, each % ACC_VALUES))]);
    }
    consumers_barrier(CONSUMERS); // the patches are the epilogue's again
}
