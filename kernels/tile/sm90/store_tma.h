// The quicker way out of a consumer. A lane has only two columns, so it can often apply the epilogue itself.
// Its results then cross LDS in 16 bits, and whole subtiles leave by TMA while the next tile starts.
#pragma once

#include "tile/epilogue/fused.h"
#include "tile/sm90/pipeline.h"

enum {
    NARROW_ROWS = TMA_STORE_SIDE,
    NARROW_STRIPS = LESSER(NARROW_ROWS / MATRIX_SIDE, STRIPS),
    COLUMN_VALUES = 4 * NARROW_STRIPS,
    NARROW_BUFFERS = 2 * PATCH_ROWS / NARROW_ROWS, // in a patch, so that the next fills while the last leaves
};

// A lane's accumulators in NARROW_ROWS rows, by column.
typedef struct {
    float of[ACC_COLUMNS][COLUMN_VALUES];
} ColumnAccumulators;

INLINE int row_of_column_value(int i) {
    return i / 4 * MATRIX_SIDE + acc_row(store_lane(), i / 2 % 2 * 4 + i % 2);
}

INLINE ColumnAccumulators column_accumulators(const Accumulators *acc, int top) {
    ColumnAccumulators own;
    UNROLL
    for (int first = 0; first < STRIPS; first += NARROW_STRIPS) {
        if (first && first * MATRIX_SIDE != top) continue;
        UNROLL
        for (int each = 0; each < NARROW_STRIPS * ACC_VALUES; each++) {
            const int strip = each / ACC_VALUES, i = each % ACC_VALUES;
            own.of[i / 2 % ACC_COLUMNS][4 * strip + i / 4 * 2 + i % 2] =
                first + strip < STRIPS ? acc->of[first + strip][0].value[i] : 0;
        }
    }
    return own;
}

// A buffer has 64 lines of 64 elements, which follow the output's memory.
INLINE int narrow_slot(int line, int piece) { return line * STEP_PIECES + (piece ^ row_swizzle(line)); }

// For a tile's subtile of that number. Returns when the warpgroup can write it.
INLINE Piece *free_buffer(int index, const Lds *lds) {
    if (TILE_M >= TMA_STORE_SIDE) AWAIT_TMA_STORES(NARROW_BUFFERS - 1);
    warpgroup_barrier(lds->warpgroup); // its last subtile has been read
    return (Piece *)lds->patch + (uint32_t)index % NARROW_BUFFERS * NARROW_ROWS * STEP_PIECES;
}

INLINE Piece squares_of(ElementType type, const float *acc) {
    return type == FP16 ? narrowed(FP16, acc) : narrowed(BF16, acc);
}

// Where in a buffer stmatrix puts the wave's squares of the part's eight columns from 8 * `octet` on.
typedef struct {
    int slot[2]; // for 32 rows each
} SquareSlots;

INLINE SquareSlots square_slots(const Output *out, int octet) {
    const int lane = store_lane();
    SquareSlots slots;
    UNROLL
    for (int i = 0; i < 2; i++)
        slots.slot[i] =
            (int)opaque_offset((uint32_t)narrow_slot(out->along_rows ? 8 * octet + lane % 8 : 32 * i + lane,
                                                     out->along_rows ? 4 * i + lane / 8 : octet));
    return slots;
}

INLINE void write_narrowed(const Output *out, SquareSlots slots, const float *acc, Piece *buffer) {
    UNROLL
    for (int first = 0; first < COLUMN_VALUES; first += PIECE_ELEMENTS) {
        Octet values;
        UNROLL
        for (int i = 0; i < PIECE_ELEMENTS; i++) values.value[i] = acc[(first + i) % COLUMN_VALUES];
        stmatrix(buffer + slots.slot[first / PIECE_ELEMENTS], out->along_rows,
                 squares_of(out->type, values.value));
    }
}

INLINE void store_lines(const Output *out, Tile subtile, Piece *buffer) {
    enum { LINE_GAP = STORE_THREADS / STEP_PIECES };
    const int piece = store_thread() % STEP_PIECES, first = store_thread() / STEP_PIECES;
    uint16_t *const data = (uint16_t *)out->view.data;
    if (piece * PIECE_ELEMENTS >= (out->along_rows ? subtile.rows : subtile.columns)) return;
    if (out->along_rows) {
        uint16_t *to =
            data + offset_at(&out->view, subtile.first_row + piece * PIECE_ELEMENTS, subtile.first_column);
        UNROLL
        for (int i = 0, line = first; i < PART_COLUMNS / LINE_GAP; i++, line += LINE_GAP)
            if (line < subtile.columns)
                *(Piece *)(to + line * out->view.column_stride) = buffer[narrow_slot(line, piece)];
        return;
    }
    uint16_t *to = data + subtile.first_column + piece * PIECE_ELEMENTS;
    UNROLL
    for (int i = 0, line = first; i < NARROW_STRIPS; i++, line += LINE_GAP)
        if (line < subtile.rows)
            *(Piece *)(to + row_offset(&out->view, subtile.first_row + line)) =
                buffer[narrow_slot(line, piece)];
}

// Where a part starts, and how many whole subtiles from there lie in one line of pixels, and so can be left
// to the TMA.
typedef struct {
    Pixel pixel;
    int column, count;
} TmaStores;

INLINE TmaStores tma_stores_in(const Output *out, Tile part, const Lds *lds) {
    const Pixel pixel = pixel_of(part.first_row, out->view.width, out->view.height);
    const bool has_room =
        TILE_M >= TMA_STORE_SIDE && has_map(lds->maps, MAP_OF_OUT) && part.columns >= TMA_STORE_SIDE;
    const TmaStores stores = {
        {opaque_offset(pixel.image), opaque_offset(pixel.y), opaque_offset(pixel.x)},
        part.first_column,
        has_room ? lesser(part.rows, (int)(out->view.width.value - pixel.x)) / TMA_STORE_SIDE : 0};
    return stores;
}

// The warpgroup goes on while it leaves.
INLINE void store_by_tma(const Output *out, TmaStores stores, int index, const Piece *buffer,
                         const Lds *lds) {
    const Pixel pixel = stores.pixel;
    const int x = (int)pixel.x + index * TMA_STORE_SIDE, column = stores.column;
    const int at[] = {2 * (out->along_rows ? x : column), out->along_rows ? column : x, (int)pixel.y,
                      (int)pixel.image};
    fence_async_proxy();
    warpgroup_barrier(lds->warpgroup); // it has been written
    if (lds->issues_tma_stores && is_elected()) {
        tma_store(&lds->maps->of[MAP_OF_OUT], at, buffer);
        commit_tma_stores();
    }
}

INLINE void store_narrowed_subtile(const Output *out, Tile subtile, Piece *buffer, const Lds *lds) {
    const TmaStores stores = tma_stores_in(out, subtile, lds);
    if (stores.count > 0) {
        store_by_tma(out, stores, 0, buffer, lds);
        return;
    }
    if (TILE_M >= TMA_STORE_SIDE) commit_tma_stores(); // free_buffer() counts them
    warpgroup_barrier(lds->warpgroup);                 // it has been written
    store_lines(out, subtile, buffer);
}

// What a lane's sums of each of its columns are multiplied by, and what is then added.
typedef struct {
    float scale[ACC_COLUMNS], bias[ACC_COLUMNS];
    SquareSlots slots[ACC_COLUMNS];
} LaneColumns;

// Returns the buffer. `activates` is a constant.
INLINE Piece *narrow_subtile(const Output *out, bool activates, LaneColumns columns, int top,
                             const Accumulators *acc, const Lds *lds) {
    ColumnAccumulators own = column_accumulators(acc, top);
    Piece *buffer = free_buffer(top / NARROW_ROWS, lds);
    UNROLL
    for (int j = 0; j < ACC_COLUMNS; j++) {
        UNROLL
        for (int i = 0; i < COLUMN_VALUES; i++)
            own.of[j][i] = own.of[j][i] * columns.scale[j] + columns.bias[j];
        if (activates) apply_activation(out->activation.kind, 1, own.of[j], COLUMN_VALUES);
        write_narrowed(out, columns.slots[j], own.of[j], buffer);
    }
    return buffer;
}

// The matrix unit idles during the epilogue, so the common subtiles have short, straight code. `type` is a
// constant.
INLINE void store_all_by_tma(Output out, ElementType type, TmaStores stores, LaneColumns columns,
                             const Accumulators *acc, const Lds *lds) {
    out.type = type;
    UNROLL
    for (int i = 0; i < TILE_M / TMA_STORE_SIDE; i++)
        if (i < stores.count)
            store_by_tma(&out, stores, i, narrow_subtile(&out, false, columns, i * NARROW_ROWS, acc, lds),
                         lds);
}

// False if the output needs the shared epilogue.
INLINE bool store_narrowed(const Output *out, Tile part, const Accumulators *acc, const Lds *lds) {
    if (!out->in_pieces || out->type == FP32 ||
        (EPILOGUE == FUSED && (out->residual.data || out->multiplier.data)))
        return false;
    LaneColumns columns;
    UNROLL
    for (int j = 0; j < ACC_COLUMNS; j++) {
        const int column =
            part.first_column +
            lesser(wave_in_part() * MATRIX_SIDE + acc_column(store_lane(), 2 * j), part.columns - 1);
        columns.scale[j] = EPILOGUE == FUSED ? whole_scale(out, column)
                           : SCALES_COLUMNS  ? column_scale(out, column)
                                             : 1;
        columns.bias[j] = out->bias.data ? load_element(out->bias_type, out->bias, 0, column) : 0;
        columns.slots[j] = square_slots(out, ACC_COLUMNS * wave_in_part() + j);
    }
    TmaStores stores = tma_stores_in(out, part, lds);
    if (EPILOGUE == FUSED && out->activation.kind) stores.count = 0;
    if (out->type == FP16)
        store_all_by_tma(*out, FP16, stores, columns, acc, lds);
    else
        store_all_by_tma(*out, BF16, stores, columns, acc, lds);
    NO_UNROLL
    for (int top = stores.count * NARROW_ROWS; top < part.rows; top += NARROW_ROWS)
        store_narrowed_subtile(out, rows_from(part, top, NARROW_ROWS),
                               narrow_subtile(out, EPILOGUE == FUSED, columns, top, acc, lds), lds);
    return true;
}
