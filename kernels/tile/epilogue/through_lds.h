// How a whole workgroup's sums cross LDS. Where that cannot hold the tile, they go a batch of rows at a time.
#pragma once

static_assert(!STRIPS_ADJOIN || SUBTILE_ROWS == TILE_M, "a batch must take the same strips from every wave");

INLINE void write_run(uint32_t *to, const float *run) {
    if (ACC_RUN == 4) {
        *(Piece *)to = piece_of_floats(run);
        return;
    }
    UNROLL
    for (int i = 0; i < ACC_RUN; i++) to[i] = bits_from_float(run[i]);
}

INLINE void write_subtile(uint32_t *lds, const Accumulators *acc, int wave, int subtile_top) {
    UNROLL
    for (int strip = 0; strip < STRIPS; strip++) {
        if (strip * STRIP_GAP / SUBTILE_ROWS * SUBTILE_ROWS != subtile_top) continue;
        const int top = strip * STRIP_GAP % SUBTILE_ROWS + wave_first_row(wave);
        UNROLL
        for (int block = 0; block < BLOCKS; block++) {
            const int left = wave_first_column(wave) + block * MATRIX_SIDE;
            UNROLL
            for (int i = 0; i < ACC_VALUES; i += ACC_RUN) {
                float run[4] = {0};
                UNROLL
                for (int j = 0; j < ACC_RUN; j++) run[j] = acc->of[strip][block].value[i + j];
                write_run(lds + sum_slot(top + acc_column(lane_id(), i), left + acc_row(lane_id(), i)), run);
            }
        }
    }
}

// Where sums take half of a wave's registers, a batch that has been written must give its own up to the
// stores.
#if TILE_M * TILE_N >= 256 * 256
#define EACH_SUBTILE UNROLL
#else
#define EACH_SUBTILE NO_UNROLL
#endif

// Returns when all can read it.
INLINE Tile pass_through_lds(Tile tile, int top, const Accumulators *acc, int wave, Lds *lds) {
    tile.first_row += top;
    tile.rows = lesser(tile.rows - top, SUBTILE_ROWS);
    if (top) lds_barrier(); // the last batch has been read
    write_subtile(lds->acc, acc, wave, top);
    lds_barrier(); // this one has been written
    return tile;
}

INLINE bool shrink_to_own_part(Tile *tile, const Lds *lds) { return true; }
