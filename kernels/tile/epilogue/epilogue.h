// The epilogue of every tile kernel. An engine leaves a subtile of fp32 sums in LDS, at sum_slot(), and this
// takes them to the output by the quickest way that it allows.
#pragma once

#include "tile/addresses.h"
#include "tile/epilogue/gate.h"
#include "tile/epilogue/store_fused.h"

// A gated subtile has its gates in its left half, and their ups in its right.
INLINE void store_gated(const Groups *groups, const Output *out, Tile subtile, const uint32_t *lds) {
    enum { HALF = SUBTILE_COLUMNS / 2, AT_ONCE = 4 };
    const int shift = keeps_interleaving(&out->activation);
    const int up = shift ? 1 : out->activation.up_rows ? HALF : 0, end = subtile.first_row + subtile.rows;
    NO_UNROLL
    for (int column = store_thread() % HALF; column < subtile.columns; column += HALF) {
        const Channel channel = channel_of(out, subtile.first_column + column);
        NO_UNROLL
        for (int row = store_thread() / HALF * AT_ONCE; row < subtile.rows;
             row += STORE_THREADS / HALF * AT_ONCE) {
            float gates[AT_ONCE], ups[AT_ONCE];
            UNROLL
            for (int i = 0; i < AT_ONCE; i++) {
                gates[i] = float_from_bits(lds[sum_slot(row + i, column << shift)]);
                ups[i] = float_from_bits(lds[sum_slot(row + i, (column << shift) + up)]);
            }
            store_activated(groups, out, channel, subtile.first_row + row, end, subtile.first_column + column,
                            gates, ups, AT_ONCE);
        }
    }
}

// Four at a time, where those are one aligned run.
INLINE void store_integers(const Output *out, Tile subtile, const uint32_t *lds) {
    const int run = out->in_pieces && !out->along_rows ? 4 : 1, row_runs = SUBTILE_COLUMNS / run;
    NO_UNROLL
    for (int each = store_thread(); each < subtile.rows * row_runs; each += STORE_THREADS) {
        const int row = run > 1 ? each / (SUBTILE_COLUMNS / 4) : each / SUBTILE_COLUMNS,
                  column = (each - row * row_runs) * run;
        if (column >= subtile.columns) continue;
        uint32_t *to = (uint32_t *)out->view.data +
                       offset_at(&out->view, subtile.first_row + row, subtile.first_column + column);
        if (run > 1)
            *(Piece *)to = *(const Piece *)(lds + sum_slot(row, column));
        else
            *to = lds[sum_slot(row, column)];
    }
}

// `height` is a constant: the most rows that a subtile has.
INLINE void store_subtile(const Groups *groups, const Output *out, Tile subtile, int height,
                          const Columns *columns, const uint32_t *lds) {
    if (EPILOGUE == INTEGERS)
        store_integers(out, subtile, lds);
    else if (EPILOGUE == GATED && out->activation.kind)
        store_gated(groups, out, subtile, lds);
    else if (EPILOGUE == FUSED && out->in_pieces && is_fused(out))
        store_fused_pieces(out, subtile, height, columns->bias, lds);
    else if (EPILOGUE != FUSED || out->in_pieces)
        store_biased(out, subtile, columns, lds);
    else if (is_fused(out) || out->type == FP32 || out->bias.row_stride)
        store_fused_elements(out, subtile, height, lds);
    else
        scatter_pieces(out, subtile, height, lds);
}
