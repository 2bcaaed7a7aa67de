// A workgroup's tile, and the way out for its accumulators. They cross LDS, so that stores are wide: a
// subtile of rows at a time, where it cannot hold them all.
#pragma once

#include "tile/amd/recode.h"
#include "tile/amd/stage.h"
#include "tile/epilogue/epilogue.h"
#include "tile/fallback.h"

enum {
    ROWS_THAT_FIT = LDS_BYTES / sizeof(float) / TILE_N,
    SUBTILE_ROWS = ROWS_THAT_FIT >= TILE_M       ? TILE_M
                   : ROWS_THAT_FIT >= TILE_M / 2 ? TILE_M / 2
                                                 : TILE_M / 4,
    CAN_FALL_BACK = (PRODUCT == DEQUANTIZED && B_CODEC != INTEGER8 && !IS_INT4) || MAY_RECODE,
};

static_assert(SUBTILE_ROWS <= ROWS_THAT_FIT && SUBTILE_ROWS % STRIP_ROWS == 0, "LDS must hold whole strips");
static_assert(!STRIPS_ADJOIN || SUBTILE_ROWS == TILE_M,
              "a subtile must take the same strips from every wave");

// A cluster's tiles lie one above the other. One that is past the end has no rows, and loads the first one's.
INLINE Tile tile_of_workgroup(const TileArgs *args) {
    const int tiles = (args->rows + TILE_M - 1) / TILE_M * ((args->columns + TILE_N - 1) / TILE_N);
    const int index = RUNS_BACKWARD ? tiles - 1 - group_x() : group_x(), top = index % CLUSTER * TILE_M;
    if (!IS_SCALED) return tile_in_order(args, (uint32_t)index, TILE_M, TILE_N);
    Tile tile = find_tile(args, index / CLUSTER, CLUSTER * TILE_M, TILE_N);
    if (top < tile.rows) tile.first_row += top;
    tile.rows = lesser(tile.rows - top, TILE_M);
    return tile;
}

INLINE void write_run(uint32_t *to, const float *run) {
    if (ACC_RUN == 4) {
        *(Piece *)to = piece_of_floats(run);
        return;
    }
    UNROLL
    for (int i = 0; i < ACC_RUN; i++) to[i] = bits_from_float(run[i]);
}

// Of the lane's rows in one strip, where the tokens are int8. The epilogue has only B's scales.
typedef struct {
    float of[ACC_COLUMNS];
} TokenScales;

INLINE TokenScales token_scales_of(const TileArgs *args, Tile tile, int wave, int strip) {
    TokenScales scales = {{0}};
    UNROLL
    for (int i = 0; i < (PRODUCT == NATIVE_INT8) * ACC_COLUMNS; i++) {
        int row = lane_row(wave, 0, 2 * i);
        HOLD(row); // or every strip's address is worked out ahead of the first subtile
        scales.of[i] = for_broadcast(
            scale_of_token(args, tile.first_row + lesser(row + strip * STRIP_GAP, tile.rows - 1)));
    }
    return scales;
}

INLINE Accumulator as_floats(Accumulator acc, TokenScales scales) {
    if (PRODUCT != NATIVE_INT8) return acc;
#if defined(HAS_AGPRS) && IS_HUGE_TILE
    HOLD_IN_AGPRS(acc.value); // or all are converted ahead of the first subtile, and wait in registers
#endif
    UNROLL
    for (int i = 0; i < ACC_VALUES; i++)
        acc.value[i] = (float)(int32_t)bits_from_float(acc.value[i]) * scales.of[i / 2 % ACC_COLUMNS];
    return acc;
}

// B was the first operand of each product, so acc_row() gives the tile's column.
INLINE void write_subtile(uint32_t *lds, const Accumulators *acc, const TileArgs *args, Tile tile, int wave,
                          int subtile_top) {
    UNROLL
    for (int strip = 0; strip < STRIPS; strip++) {
        if (strip * STRIP_GAP / SUBTILE_ROWS * SUBTILE_ROWS != subtile_top) continue;
        const int top = strip * STRIP_GAP % SUBTILE_ROWS + wave_first_row(wave);
        const TokenScales scales = token_scales_of(args, tile, wave, strip);
        UNROLL
        for (int block = 0; block < BLOCKS; block++) {
            const int left = wave_first_column(wave) + block * MATRIX_SIDE;
            const Accumulator sums = as_floats(acc->of[strip][block], scales);
            UNROLL
            for (int i = 0; i < ACC_VALUES; i += ACC_RUN) {
                float run[4] = {0};
                UNROLL
                for (int j = 0; j < ACC_RUN; j++) run[j] = sums.value[i + j];
                write_run(lds + sum_slot(top + acc_column(lane_id(), i), left + acc_row(lane_id(), i)), run);
            }
        }
    }
}

// Two waves that share a SIMD have no registers to spare, so a subtile that has been written must give its
// own up to the stores.
#if IS_HUGE_TILE && !IS_SCALED
#define EACH_SUBTILE UNROLL
#else
#define EACH_SUBTILE NO_UNROLL
#endif

INLINE void store_accumulators(const TileArgs *args, Tile tile, const Accumulators *acc, Lds *lds) {
    const Output out = output_of(args, tile);
    const Columns columns = own_columns(&out, tile);
    const int wave = wave_id();
    EACH_SUBTILE
    for (int top = 0; top < (SUBTILE_ROWS < TILE_M ? tile.rows : 1); top += SUBTILE_ROWS) {
        if (top) lds_barrier(); // the last subtile has been read
        write_subtile(lds->acc, acc, args, tile, wave, top);
        lds_barrier(); // this one has been written
        store_subtile(&args->groups, &out, rows_from(tile, top, SUBTILE_ROWS), SUBTILE_ROWS, &columns,
                      lds->acc);
    }
}

INLINE uint32_t flags_of_rows(const TileArgs *args, Tile tile, const Lds *lds) {
    static_assert(!CAN_FALL_BACK || THREADS >= TILE_M, "a thread for each row");
    const bool has_row = CAN_FALL_BACK && args->flagged_rows && thread_id() < tile.rows;
    return has_row ? args->flagged_rows[tile.first_row + thread_id()] : 0;
}

INLINE void store_tile(const TileArgs *args, Tile tile, const Accumulators *acc, uint32_t flags, Lds *lds) {
    admit_next_kernel();
    // A fused epilogue and the fallback read many arguments, which would otherwise wait in registers through
    // the main loop. A loop with descriptors for both the TDM and its own loads has no scalar ones to spare.
    if (EPILOGUE == FUSED || PRODUCT == DEQUANTIZED || MAY_RECODE || (FEEDS_BY_TDM && B_DIRECT))
        args = READ_AFRESH(*args);
    if (CAN_FALL_BACK && workgroup_has_flags(flags, lds->acc, WAVES))
        fallback_tile(args, tile, wave_id(), WAVES);
    else
        store_accumulators(args, tile, acc, lds);
}
