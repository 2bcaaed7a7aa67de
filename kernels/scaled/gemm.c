// The scaled GEMMs for many tokens.
#include "scaled/engine.h"

enum {
    CU_WORKGROUPS = TILE_M * TILE_N > (PROMOTES ? 64 : 128) * 128 ? 1 : 2,
    CAN_MARK = PRODUCT == WIDENED || RECODES
};

// A cluster's tiles lie one above the other. One that is past the end has no rows, and loads the first one's.
INLINE Tile tile_of_group(const TileArgs *args) {
    Tile tile = tile_in_order(args, (uint32_t)group_x() / CLUSTER, CLUSTER * TILE_M, TILE_N);
    const int top = group_x() % CLUSTER * TILE_M;
    if (top < tile.rows) tile.first_row += top;
    tile.rows = lesser(tile.rows - top, TILE_M);
    return tile;
}

INLINE uint32_t marks_of_rows(const uint32_t *inexact_rows, Tile tile) {
    static_assert(!CAN_MARK || THREADS >= TILE_M, "a thread for each row");
    return inexact_rows && thread_id() < tile.rows ? inexact_rows[tile.first_row + thread_id()] : 0;
}

KERNEL_SHARING_CU(KERNEL_NAME, THREADS, CU_WORKGROUPS, ScaledArgs) {
    LARGE_SHARED(Lds, lds);
    const Tile tile = tile_of_group(&args.tile);
    Steps steps = steps_of(&args, tile);
    TileSums sums = {0};
    await_previous_kernel();
    uint32_t marks = CAN_MARK ? marks_of_rows(args.inexact_rows, tile) : 0;
    NO_UNROLL
    for (int planes = PRODUCT == WIDENED && args.low_plane ? 2 : 1; planes; planes--) {
        marks |= multiply_k(&sums, &steps, lds);
        steps.a.codes.data += args.low_plane;
    }
    admit_next_kernel();
    if (CAN_MARK && group_has_marks(marks, lds->sums, WAVES_M * WAVES_N))
        exact_tile(&args.tile, &args.given_a, &args.b, tile, WAVES_M * WAVES_N);
    else
        store_tile(&args.tile, tile, &sums, lds);
}
