// Batch invariance. A row's bits follow from the order in which its products are added: from the variant, the
// length of a step, and the splits of K. In this mode those never depend on the number of rows. The order is
// the tile engine's, and all kernels that can keep it still compete.
#include "ops/tile/cost.h"

const TileProblem invariant_reference = {1, 64, 4096, 4096};

// Enough to keep the CUs loading with one row of tiles, and few enough that a prefill's partial sums stay
// cheap beside its products. A power of two, as splits are added in pairs.
int invariant_splits(int64_t columns, int64_t k, const Device *device) {
    enum { MOST = 8, K_UNIT = 128 };
    const int64_t tiles = ceil_div(larger(columns, 1), SMALLEST_TILE_SIDE);
    if (device->target->family == HOPPER) // whose splits are a cluster, which must fit the chip at once
        return (int)larger(smaller(smaller(device->units / tiles, k / (4L * K_UNIT)), MOST / 2), 1);
    int64_t splits = MOST;
    while (splits > 1 && (2 * splits * tiles > 5L * device->units || splits * splits * K_UNIT > k))
        splits /= 2;
    return (int)splits;
}

// A rare weight sends a whole tile's width to the fallback, and scaled persistent tiles each have their own
// loop.
bool adds_in_same_order(const TileVariant *variant, const TileShape *shape, const TileShape *other) {
    if (shape->step_bytes != other->step_bytes) return false;
    return variant->work == MULTIPLIES ||
           (shape->columns == other->columns && (!shape->persistent || shape->rows == other->rows));
}

// Each of a streaming tile's teams takes one of the splits, which must then be alike.
TilePlan best_in_same_order(TileProblem problem, const Device *device, TilePlan tiled,
                            const TileVariant *streamed) {
    if (tiled.shape->persistent || tiled.shape->step_bytes != STEP_PIECES * PIECE_BYTES ||
        problem.k % PIECE_ELEMENTS)
        return tiled;
    const bool are_alike = (int64_t)tiled.splits * tiled.split_k == problem.k;
    TilePlan best = tiled;
    for (const TileShape *shape = smallest_tile(streamed, device); shape;
         shape = next_tile(streamed, shape)) {
        const int teams = shape->k_waves;
        const int64_t tiles = ceil_div(problem.rows, shape->rows) * ceil_div(problem.columns, shape->columns);
        if ((teams > 1 && (!are_alike || tiled.splits % teams)) || tiles > device->max_grid) continue;
        TilePlan tried = {.variant = streamed,
                          .shape = shape,
                          .splits = tiled.splits / teams,
                          .split_k = tiled.split_k * teams,
                          .most_rows = tiled.most_rows,
                          .in_order = true};
        tried.cycles = estimated_cycles(problem, device, tried);
        if (!is_better(problem, best, tried)) best = tried;
    }
    return best;
}
