// Batch invariance. A row's bits follow from the order in which its products are added: from the variant, the
// length of a step, and the splits of K. In this mode those never depend on the number of rows, and only the
// tile engine runs, since kernels for few tokens have other orders. Tiles that agree on the order still
// compete.
#include "ops/tile/tile.h"

const TileProblem invariant_reference = {1, 64, 4096, 4096};

// Enough to occupy the CUs with one row of tiles, and few enough that a prefill's partial sums stay cheap.
int invariant_splits(int64_t columns, int64_t k, const Device *device) {
    enum { MOST = 4, LEAST_K = 512 };
    const int64_t wanted = device->units / ceil_div(larger(columns, 1), SMALLEST_TILE_SIDE);
    return (int)larger(smaller(smaller(wanted, k / LEAST_K), MOST), 1);
}

// A rare weight sends a whole tile's width to the fallback, and scaled persistent tiles each have their own
// loop.
bool adds_in_same_order(const TileVariant *variant, const TileShape *shape, const TileShape *other) {
    if (shape->step_bytes != other->step_bytes) return false;
    return variant->work == MULTIPLIES ||
           (shape->columns == other->columns && (!shape->persistent || shape->rows == other->rows));
}
