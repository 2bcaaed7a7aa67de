// Where a lane's 16-bit operands are in LDS, for the loops that keep each address in a register. A step is
// cut into slices, each one matrix instruction deep.
#pragma once

#include "tile/amd/stage.h"

enum { SLICES = A_PIECES / SLICE_PIECES };

// In bytes, of a wave's first strip and first block. The others lie a constant distance on.
typedef struct {
    uint32_t a[SLICES][SLICE_LANE_PIECES], b[SLICES][SLICE_LANE_PIECES];
} Places;

INLINE uint32_t held_place(int stage, Side side, int first_row, int row, int piece) {
    uint32_t place = (uint32_t)(stage + row_place(side, first_row) + lane_place(side, row, piece));
    HOLD(place); // or the compiler keeps several registers for each, or works it out again in every trip
    return place;
}

INLINE Places places_of(int wave, int stage) {
    uint32_t row = (uint32_t)lane_id();
    HOLD(row); // or the terms of each place wait in registers too, for an outer loop's next trip
    row %= MATRIX_SIDE;
    Places places;
    UNROLL
    for (int slice = 0; slice < SLICES; slice++) {
        UNROLL
        for (int i = 0; i < SLICE_LANE_PIECES; i++) {
            const int piece = slice * SLICE_PIECES + slice_column(lane_id(), i);
            places.a[slice][i] = held_place(stage, OF_A, wave_first_row(wave), (int)row, piece);
            places.b[slice][i] = held_place(stage, OF_B, wave_first_column(wave), (int)row, piece);
        }
    }
    return places;
}

INLINE void move_places(Places *places, int bytes) {
    UNROLL
    for (int each = 0; each < SLICES * SLICE_LANE_PIECES; each++) {
        places->a[each % SLICES][each / SLICES] += (uint32_t)bytes;
        places->b[each % SLICES][each / SLICES] += (uint32_t)bytes;
    }
}

// A slice of the 16 rows that lie `rows_on` past those of `places`.
INLINE void read_rows(Piece *into, const char *stage, const uint32_t *places, int rows_on) {
    UNROLL
    for (int i = 0; i < SLICE_LANE_PIECES; i++)
        into[i] = read_slice_piece(stage + rows_on * A_PIECES * PIECE_BYTES + places[i]);
}
