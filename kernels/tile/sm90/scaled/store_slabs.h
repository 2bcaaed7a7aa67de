// What becomes of the sums of loop_upright.h. A lane has two rows of each slab, and pairs of columns.
#pragma once

enum { BOX_BLOCKS = OUT_BOX_SIDE / MATRIX_SIDE };

static_assert(PATCH_ROWS * PART_COLUMNS * PARTS >= SLAB_ROWS * TILE_N, "the patches hold one slab");

// A wave loads the scales and the bias of 64 columns once, a pair in each lane.
INLINE void finish_columns(const Output *out, Tile tile, int first_block, TileSums *sums) {
    UNROLL
    for (int j = 0; j < 2; j++) {
        const int column =
            tile.first_column + lesser(first_block * MATRIX_SIDE + 2 * store_lane() + j, tile.columns - 1);
        const float scale = column_scale(out, column),
                    bias = out->bias.data ? load_element(out->bias_type, out->bias, 0, column) : 0;
        UNROLL
        for (int octet = 0; octet < 2 * BOX_BLOCKS; octet++) {
            const uint32_t lane = (uint32_t)(4 * octet + store_lane() % 4);
            const float own_scale = float_from_bits(from_lane(bits_from_float(scale), lane)),
                        own_bias = float_from_bits(from_lane(bits_from_float(bias), lane));
            UNROLL
            for (int i = 0; i < 2 * OWN_SLABS; i++) {
                float *sum = &sums->of[i / 2 * SLAB_BLOCKS + first_block + octet / 2][0]
                                  .value[octet % 2 * 4 + i % 2 * 2 + j];
                *sum = *sum * own_scale + own_bias;
            }
        }
    }
}

// False if the output needs them handed over.
INLINE bool store_upright(const ScaledArgs *args, Tile tile, TileSums *sums, const Lds *lds) {
    const Output out = output_of(args, tile);
    if (args->activation.kind || args->tile.splits > 1 || !out.in_pieces || out.along_rows ||
        out.type == FP32)
        return false;
    if (out.scale.data || out.bias.data) {
        UNROLL
        for (int block = 0; block < SLAB_BLOCKS; block += BOX_BLOCKS) finish_columns(&out, tile, block, sums);
    }
    const int lane = store_lane(), line = wave_in_part() * MATRIX_SIDE + lane % MATRIX_SIDE;
    UNROLL
    for (int first = 0; first < STRIPS; first += BOX_BLOCKS) {
        const int left = first % SLAB_BLOCKS * MATRIX_SIDE;
        Tile batch = rows_from(tile, slab_top(first / SLAB_BLOCKS, lds), SLAB_ROWS);
        batch.first_column += left;
        batch.columns = lesser(tile.columns - left, OUT_BOX_SIDE);
        Piece *buffer = free_buffer(first / BOX_BLOCKS, lds);
        UNROLL
        for (int i = 0; i < BOX_BLOCKS; i++)
            write_squares(buffer + narrow_slot(line, 2 * i + lane / MATRIX_SIDE), true,
                          squares_of(out.type, sums->of[first + i][0].value));
        store_narrowed_batch(&out, batch, buffer, lds);
    }
    return true;
}

// The swizzle spreads the banks for four rows in a run, and for four that are two apart.
INLINE int handover_slot(int row, int column) {
    return row * TILE_N + (column ^ (row % 4 ^ row / 4 % 2) * 8);
}

// Gives each warpgroup its part's sums, as the other loops leave them.
INLINE void hand_over(TileSums *sums, const Lds *lds) {
    const int lane = store_lane(), first = wave_in_part() * MATRIX_SIDE;
    const TileSums upright = *sums;
    uint32_t *both = (uint32_t *)lds->ring->patches;
    AWAIT_STORE_BATCHES(0);
    UNROLL
    for (int slab = 0; slab < TILE_M / SLAB_ROWS; slab++) {
        barrier_of_parts(PARTS); // the patches have been read
        if (lds->warpgroup == slab % PARTS + 1) {
            UNROLL
            for (int each = 0; each < SLAB_BLOCKS * LANE_SUMS; each++)
                both[handover_slot(first + sum_column(lane, each % LANE_SUMS),
                                   each / LANE_SUMS * MATRIX_SIDE + sum_row(lane, each % LANE_SUMS))] =
                    bits_from_float(
                        upright.of[slab / PARTS * SLAB_BLOCKS + each / LANE_SUMS][0].value[each % LANE_SUMS]);
        }
        barrier_of_parts(PARTS); // and written
        UNROLL
        for (int each = 0; each < BOX_BLOCKS * LANE_SUMS; each++)
            sums->of[slab * BOX_BLOCKS + each / LANE_SUMS][0].value[each % LANE_SUMS] = float_from_bits(
                both[handover_slot(each / LANE_SUMS * MATRIX_SIDE + sum_row(lane, each % LANE_SUMS),
                                   part_first_column(lds) + first + sum_column(lane, each % LANE_SUMS))]);
    }
    barrier_of_parts(PARTS); // they are the epilogue's again
}
