// The scaled GEMMs' way out of a consumer.
#pragma once

#include "tile/fallback.h"
#include "tile/sm90/epilogue.h"

#if TAKES_SLABS
#include "tile/sm90/scaled/store_slabs.h"
#endif

enum { CAN_FALL_BACK = PRODUCT == DEQUANTIZED };

INLINE uint32_t flags_of_rows(const TileArgs *args, Tile tile, const Lds *lds) {
    uint32_t flags = 0;
    UNROLL
    for (int first = 0; first < CAN_FALL_BACK * TILE_M; first += STORE_THREADS)
        if (!lds->is_producer && args->flagged_rows && first + store_thread() < tile.rows)
            flags |= args->flagged_rows[tile.first_row + first + store_thread()];
    return flags;
}

INLINE void weigh_rows(const Groups *groups, Tile subtile, ColumnAccumulators *acc) {
    UNROLL
    for (int i = 0; i < COLUMN_VALUES; i++) {
        const float weight =
            router_weight(groups, subtile.first_row + lesser(row_of_column_value(i), subtile.rows - 1));
        acc->of[0][i] *= weight;
        acc->of[1][i] *= weight;
    }
}

// A lane has a gate and its up, or else two gates. The output is the workspace's, whose rows are whole
// pieces.
INLINE void store_activated_part(const TileArgs *args, Output out, Tile part, const Accumulators *acc,
                                 const Lds *lds) {
    const int outputs = args->out.activation.up_rows ? 1 : ACC_COLUMNS,
              first_octet = wave_in_part() * outputs;
    Channel channels[ACC_COLUMNS];
    UNROLL
    for (int j = 0; j < ACC_COLUMNS; j++)
        channels[j] =
            channel_of(&out, part.first_column +
                                 lesser(8 * first_octet + acc_column(store_lane(), 2 * j), part.columns - 1));
    out.along_rows = false;
    NO_UNROLL
    for (int top = 0; top < part.rows; top += NARROW_ROWS) {
        const Tile subtile = rows_from(part, top, NARROW_ROWS);
        ColumnAccumulators own = column_accumulators(acc, top);
        if (args->groups.weighs_rows) weigh_rows(&args->groups, subtile, &own);
        Piece *buffer = free_buffer(top / NARROW_ROWS, lds);
        NO_UNROLL
        for (int j = 0; j < outputs; j++) {
            float ups[COLUMN_VALUES];
            UNROLL
            for (int i = 0; i < COLUMN_VALUES; i++) ups[i] = own.of[1][i];
            activate_sums(&args->out.activation, j ? channels[1] : channels[0], own.of[0], ups,
                          COLUMN_VALUES);
            write_narrowed(&out, square_slots(&out, first_octet + j), own.of[0], buffer);
            UNROLL
            for (int i = 0; i < COLUMN_VALUES; i++) own.of[0][i] = own.of[1][i];
        }
        store_narrowed_subtile(&out, subtile, buffer, lds);
    }
}

// So few rows are not worth a trip through LDS. For a 16-bit output, whose bias is one row.
INLINE void store_strip(const Output out, Tile part, Accumulator acc) {
    const int lane = store_lane(), top = acc_row(lane, 0),
              left = wave_in_part() * MATRIX_SIDE + acc_column(lane, 0);
    if (out.scale.data || out.bias.data) {
        UNROLL
        for (int j = 0; j < ACC_COLUMNS; j++) {
            const int column = part.first_column + lesser(left + 8 * j, part.columns - 1);
            const float scale = column_scale(&out, column),
                        bias = out.bias.data ? load_element(out.bias_type, out.bias, 0, column) : 0;
            UNROLL
            for (int i = 0; i < ACC_VALUES; i++)
                if (i / 2 % ACC_COLUMNS == j) acc.value[i] = acc.value[i] * scale + bias;
        }
    }
    const Piece pairs = squares_of(out.type, acc.value);
    const int64_t down = out.view.pixel_stride, across = out.view.column_stride;
    uint16_t *first =
        (uint16_t *)out.view.data + (part.first_row + top) * down + (part.first_column + left) * across;
    UNROLL
    for (int i = 0; i < ACC_VALUES; i++) {
        const int row = acc_row(0, i), column = acc_column(0, i);
        if (i == ACC_VALUES / 2 && part.rows <= row) break;
        if (top + row < part.rows && left + column < part.columns)
            first[row * down + column * across] = (uint16_t)(word_of(pairs, i / 2) >> i % 2 * 16);
    }
}

INLINE void store_tile(const TileArgs *args, Tile tile, Accumulators *acc, uint32_t flags, Lds *lds) {
    admit_after_k(args, lds);
#if TAKES_SLABS
    if (lds->is_producer || store_slabs(args, tile, acc, lds)) return;
    hand_over(acc, lds);
#endif
    add_up_splits(args, &tile, acc, CAN_FALL_BACK ? &flags : 0, lds);
    if (!shrink_to_part(&tile, args->out.activation.up_rows ? PART_COLUMNS / 2 : PART_COLUMNS, lds)) return;
    if (CAN_FALL_BACK && any_in_warpgroup(lds->warpgroup, flags))
        fallback_tile(args, tile, same_in_wave(wave_in_part()), WARPGROUP_WAVES);
    else if (args->out.activation.kind)
        store_activated_part(args, output_of(args, tile), tile, acc, lds);
    else if (STRIPS == 1 && args->out.type != FP32 && !args->out.bias.row_stride)
        store_strip(output_of(args, tile), tile, acc->of[0][0]);
    else
        store_part(args, tile, acc, lds);
}
