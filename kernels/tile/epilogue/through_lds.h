// How a whole workgroup's sums cross LDS. Where that cannot hold the tile, they go a batch of rows at a time.
#pragma once

static_assert(!STRIPS_ADJOIN || BATCH_ROWS == TILE_M, "a batch must take the same strips from every wave");

INLINE void write_run(uint32_t *to, const float *run) {
    if (SUM_RUN == 4) {
        *(Piece *)to = piece_of_floats(run);
        return;
    }
    UNROLL
    for (int i = 0; i < SUM_RUN; i++) to[i] = bits_from_float(run[i]);
}

INLINE void write_batch(uint32_t *lds, const TileSums *sums, int wave, int batch_top) {
    UNROLL
    for (int strip = 0; strip < STRIPS; strip++) {
        if (strip * STRIP_GAP / BATCH_ROWS * BATCH_ROWS != batch_top) continue;
        const int top = strip * STRIP_GAP % BATCH_ROWS + wave_first_row(wave);
        UNROLL
        for (int block = 0; block < BLOCKS; block++) {
            const int left = wave_first_column(wave) + block * MATRIX_SIDE;
            UNROLL
            for (int i = 0; i < LANE_SUMS; i += SUM_RUN) {
                float run[4] = {0};
                UNROLL
                for (int j = 0; j < SUM_RUN; j++) run[j] = sums->of[strip][block].value[i + j];
                write_run(lds + sum_slot(top + sum_column(lane_id(), i), left + sum_row(lane_id(), i)), run);
            }
        }
    }
}

// Where sums take half of a wave's registers, a batch that has been written must give its own up to the
// stores.
#if TILE_M * TILE_N >= 256 * 256
#define EACH_BATCH UNROLL
#else
#define EACH_BATCH NO_UNROLL
#endif

// Returns when all can read it.
INLINE Tile share_batch(Tile tile, int top, const TileSums *sums, int wave, Lds *lds) {
    tile.first_row += top;
    tile.rows = lesser(tile.rows - top, BATCH_ROWS);
    if (top) lds_barrier(); // the last batch has been read
    write_batch(lds->sums, sums, wave, top);
    lds_barrier(); // this one has been written
    return tile;
}

INLINE bool narrow_to_own_part(Tile *tile, const Lds *lds) { return true; }
