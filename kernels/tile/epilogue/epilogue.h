// The epilogue of every tile kernel. An engine leaves a subtile of fp32 sums in LDS, at sum_slot(), and this
// takes them to the output by the quickest way that it allows.
#pragma once

#include "tile/epilogue/gate.h"
#include "tile/epilogue/store_fused.h"

// A gated subtile has its gates in its left half, and their ups in its right.
INLINE void store_gated(const Groups *groups, const Output *out, Tile subtile, const uint32_t *lds) {
    enum { HALF = SUBTILE_COLUMNS / 2, AT_ONCE = 4 };
    const int up = out->activation.up_rows ? HALF : 0, end = subtile.first_row + subtile.rows;
    NO_UNROLL
    for (int column = store_thread() % HALF; column < subtile.columns; column += HALF) {
        const Channel channel = channel_of(out, subtile.first_column + column);
        NO_UNROLL
        for (int row = store_thread() / HALF * AT_ONCE; row < subtile.rows;
             row += STORE_THREADS / HALF * AT_ONCE) {
            float gates[AT_ONCE], ups[AT_ONCE];
            UNROLL
            for (int i = 0; i < AT_ONCE; i++) {
                gates[i] = float_from_bits(lds[sum_slot(row + i, column)]);
                ups[i] = float_from_bits(lds[sum_slot(row + i, column + up)]);
            }
            store_activated(groups, out, channel, subtile.first_row + row, end, subtile.first_column + column,
                            gates, ups, AT_ONCE);
        }
    }
}

// `height` is a constant: the most rows that a subtile has.
INLINE void store_subtile(const Groups *groups, const Output *out, Tile subtile, int height,
                          const Columns *columns, const uint32_t *lds) {
    if (EPILOGUE == GATED && out->activation.kind)
        store_gated(groups, out, subtile, lds);
    else if (EPILOGUE == FUSED && out->in_pieces && is_fused(out))
        store_fused_pieces(out, subtile, height, columns->bias, lds);
    else if (EPILOGUE != FUSED || out->in_pieces)
        store_biased(out, subtile, columns, lds);
    else if (is_fused(out) || out->type == FP32)
        store_fused_elements(out, subtile, height, lds);
    else
        scatter_pieces(out, subtile, height, lds);
}
