// The scaled GEMMs' epilogue, for a whole workgroup.
#pragma once

#include "tile/epilogue/epilogue.h"

enum { CAN_FALL_BACK = PRODUCT == DEQUANTIZED || RECODES };

INLINE uint32_t flags_of_rows(const uint32_t *flagged_rows, Tile tile, const Lds *lds) {
    static_assert(!CAN_FALL_BACK || THREADS >= TILE_M, "a thread for each row");
    return flagged_rows && thread_id() < tile.rows ? flagged_rows[tile.first_row + thread_id()] : 0;
}

INLINE void activate_subtile(const ScaledArgs *args, const Output *out, Tile subtile, const uint32_t *lds) {
    enum { HALF = TILE_N / 2, AT_ONCE = 4 };
    const int up = args->activation.up_rows ? HALF : 0;
    NO_UNROLL
    for (int column = thread_id() % HALF; column < subtile.columns; column += HALF) {
        const Channel channel = channel_of(args, out, subtile.first_column + column);
        NO_UNROLL
        for (int row = thread_id() / HALF * AT_ONCE; row < subtile.rows; row += THREADS / HALF * AT_ONCE) {
            float gates[AT_ONCE], ups[AT_ONCE];
            UNROLL
            for (int i = 0; i < AT_ONCE; i++) {
                gates[i] = float_from_bits(lds[sum_slot(row + i, column)]);
                ups[i] = float_from_bits(lds[sum_slot(row + i, column + up)]);
            }
            store_activated(args, out, channel, subtile.first_row + row, subtile.first_row + subtile.rows,
                            subtile.first_column + column, gates, ups, AT_ONCE);
        }
    }
}

INLINE void store_sums(const ScaledArgs *args, Tile tile, const Accumulators *acc, Lds *lds) {
    const Output out = output_of(args, tile);
    const Columns columns = own_columns(&out, tile);
    const int wave = wave_id();
    NO_UNROLL
    for (int top = 0; has_subtile(tile, top); top += SUBTILE_ROWS) {
        const Tile subtile = pass_through_lds(tile, top, acc, wave, lds);
        if (args->activation.kind)
            activate_subtile(args, &out, subtile, lds->acc);
        else
            store_subtile(&out, subtile, &columns, lds->acc);
    }
}

INLINE void finish_tile(const ScaledArgs *args, Tile tile, const Accumulators *acc, uint32_t flags,
                        Lds *lds) {
    if (CAN_FALL_BACK && workgroup_has_flags(flags, lds->acc, WAVES_M * WAVES_N))
        fallback_tile(args, &args->given_a, tile, wave_id(), WAVES_M * WAVES_N);
    else
        store_sums(args, tile, acc, lds);
}
