// The scaled GEMMs' epilogue, for each warpgroup's part of a resident workgroup's tile.
#pragma once

#include "tile/epilogue/epilogue.h"

enum { CAN_MARK = PRODUCT == WIDENED };

INLINE uint32_t marks_of_rows(const uint32_t *inexact_rows, Tile tile, const Lds *lds) {
    uint32_t marks = 0;
    UNROLL
    for (int first = 0; first < TILE_M; first += STORE_THREADS)
        if (!lds->loads && inexact_rows && first + store_thread() < tile.rows)
            marks |= inexact_rows[tile.first_row + first + store_thread()];
    return marks;
}

INLINE void weigh_rows(const Groups *groups, Tile batch, ColumnSums *sums) {
    UNROLL
    for (int i = 0; i < COLUMN_SUMS; i++) {
        const float weight =
            router_weight(groups, batch.first_row + lesser(row_of_column_sum(i), batch.rows - 1));
        sums->of[0][i] *= weight;
        sums->of[1][i] *= weight;
    }
}

// A lane has a gate and its up, or else two gates. The output is the workspace's, whose rows are whole
// pieces.
INLINE void store_activated_part(const ScaledArgs *args, Output out, Tile part, const TileSums *sums,
                                 const Lds *lds) {
    const int outputs = args->activation.up_rows ? 1 : SUM_COLUMNS, first_octet = wave_in_part() * outputs;
    Channel channels[SUM_COLUMNS];
    UNROLL
    for (int j = 0; j < SUM_COLUMNS; j++)
        channels[j] = channel_of(
            args, &out,
            part.first_column + lesser(8 * first_octet + sum_column(store_lane(), 2 * j), part.columns - 1));
    out.along_rows = false;
    NO_UNROLL
    for (int top = 0; top < part.rows; top += NARROW_ROWS) {
        const Tile batch = rows_from(part, top, NARROW_ROWS);
        ColumnSums own = column_sums(sums, top);
        if (args->groups.weighs_rows) weigh_rows(&args->groups, batch, &own);
        Piece *buffer = free_buffer(top / NARROW_ROWS, lds);
        NO_UNROLL
        for (int j = 0; j < outputs; j++) {
            float ups[COLUMN_SUMS];
            UNROLL
            for (int i = 0; i < COLUMN_SUMS; i++) ups[i] = own.of[1][i];
            activate_sums(&args->activation, j ? channels[1] : channels[0], own.of[0], ups, COLUMN_SUMS);
            write_narrowed(&out, square_slots(&out, first_octet + j), own.of[0], buffer);
            UNROLL
            for (int i = 0; i < COLUMN_SUMS; i++) own.of[0][i] = own.of[1][i];
        }
        store_narrowed_batch(&out, batch, buffer, lds);
    }
}

// So few rows are not worth a trip through LDS. For a 16-bit output, whose bias is one row.
INLINE void store_strip(const Output out, Tile part, Sums sums) {
    const int lane = store_lane(), top = sum_row(lane, 0),
              left = wave_in_part() * MATRIX_SIDE + sum_column(lane, 0);
    if (out.scale.data || out.bias.data) {
        UNROLL
        for (int j = 0; j < SUM_COLUMNS; j++) {
            const int column = part.first_column + lesser(left + 8 * j, part.columns - 1);
            const float scale = column_scale(&out, column),
                        bias = out.bias.data ? load_element(out.bias_type, out.bias, 0, column) : 0;
            UNROLL
            for (int i = 0; i < LANE_SUMS; i++)
                if (i / 2 % SUM_COLUMNS == j) sums.value[i] = sums.value[i] * scale + bias;
        }
    }
    const Piece pairs = squares_of(out.type, sums.value);
    const int64_t down = out.view.pixel_stride, across = out.view.column_stride;
    uint16_t *first =
        (uint16_t *)out.view.data + (part.first_row + top) * down + (part.first_column + left) * across;
    UNROLL
    for (int i = 0; i < LANE_SUMS; i++) {
        const int row = sum_row(0, i), column = sum_column(0, i);
        if (i == LANE_SUMS / 2 && part.rows <= row) break;
        if (top + row < part.rows && left + column < part.columns)
            first[row * down + column * across] = (uint16_t)(word_of(pairs, i / 2) >> i % 2 * 16);
    }
}

#if IS_UPRIGHT
#include "tile/sm90/scaled/store_slabs.h"
#endif

INLINE void finish_tile(const ScaledArgs *args, Tile tile, TileSums *sums, uint32_t marks, Lds *lds) {
#if IS_UPRIGHT
    if (lds->loads || store_upright(args, tile, sums, lds)) return;
    hand_over(sums, lds);
#endif
    add_up_splits(&args->tile, &tile, sums, CAN_MARK ? &marks : 0, lds);
    if (!narrow_to_part(&tile, args->activation.up_rows ? PART_COLUMNS / 2 : PART_COLUMNS, lds)) return;
    if (CAN_MARK && any_in_warpgroup(lds->warpgroup, marks))
        exact_tile(args, &args->given_a, tile, same_in_wave(wave_in_part()), WARPGROUP_WAVES);
    else if (args->activation.kind)
        store_activated_part(args, output_of(args, tile), tile, sums, lds);
    else if (STRIPS == 1 && args->tile.out.type != FP32 && !args->tile.out.bias.row_stride)
        store_strip(output_of(args, tile), tile, sums->of[0][0]);
    else
        store_part(output_of(args, tile), tile, sums, lds);
}
