// Where a lane's operands for MFMA and WMMA are in LDS. A step is cut into slices, each one matrix
// instruction deep.
#pragma once

enum { SLICES = STEP_PIECES / SLICE_PIECES };

// In bytes, of a wave's first strip and first block. The others lie a constant distance on.
typedef struct {
    uint32_t a[SLICES][SLICE_LANE_PIECES], b[SLICES][SLICE_LANE_PIECES];
} Places;

INLINE uint32_t place_of(int stage, int first_row, int slot) {
    uint32_t place = (uint32_t)(stage * STAGE_PIECES + first_row * STEP_PIECES + slot) * PIECE_BYTES;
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
            const int slot = stage_slot((int)row, slice * SLICE_PIECES + slice_column(lane_id(), i));
            places.a[slice][i] = place_of(stage, wave_first_row(wave), slot);
            places.b[slice][i] = place_of(stage, TILE_M + wave_first_column(wave), slot);
        }
    }
    return places;
}

INLINE void read_rows(Piece *into, const Piece *stage, const uint32_t *places, int first_row) {
    UNROLL
    for (int i = 0; i < SLICE_LANE_PIECES; i++)
        into[i] = *(const Piece *)((const char *)(stage + first_row * STEP_PIECES) + places[i]);
}
