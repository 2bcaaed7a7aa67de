// Chooses the dense GEMM's variant and tile.
#include "ops/dense/dense.h"

const TileVariant dense_variants[] = {
#define VARIANT(name, body, tiles, types, ...)                                                               \
    PLAIN_VARIANT("dense", name, tiles, sizeof(types) > 1, STEP_ELEMENTS),
#include "dense/variants.def"
#undef VARIANT
};

// For few tokens. It is the scaled GEMM's kernel for 16-bit weights, which takes plain rows too.
const TileVariant streamed_dense_variant = {
    "scaled", "stream_unscaled", "stream16", true, SCALE_BLOCK, SCALE_BLOCK,
    1,        MULTIPLIES,        16,         16,   false,       true};

bool has_aligned_rows(MatrixView matrix, int window_rows) {
    return matrix.column_stride == 1 && (uintptr_t)matrix.data % PIECE_BYTES == 0 &&
           matrix.row_stride % PIECE_ELEMENTS == 0 && matrix.row_stride >= 0 &&
           matrix.row_stride <= BUFFER_REACH / 2 / (unsigned)window_rows;
}

// A thread loads whole blocks of such a weight.
static bool has_transposed_weight(const Gemm *gemm) {
    const MatrixView along_rows = {gemm->weight.data, gemm->weight.column_stride, gemm->weight.row_stride};
    return has_aligned_rows(along_rows, TILE_WINDOW_ROWS) && gemm->rows % TRANSPOSED_RUN == 0 &&
           gemm->k % PIECE_ELEMENTS == 0;
}

const TileVariant *dense_variant_for(const Gemm *gemm) {
    if (!gemm->k || gemm->k > MAX_TILED_K || !has_aligned_rows(gemm->x, TILE_WINDOW_ROWS)) return NULL;
    if (has_aligned_rows(gemm->weight, TILE_WINDOW_ROWS)) return &dense_variants[BOTH_K_MAJOR];
    return has_transposed_weight(gemm) ? &dense_variants[B_TRANSPOSED] : NULL;
}

bool parse_dense_variant(const char *name, const Device *device, TilePlan *tiles, Text *names) {
    for (const TileVariant *variant = dense_variants; variant <= &dense_variants[B_TRANSPOSED]; variant++)
        if (parse_tile_variant(name, variant, device, tiles)) return true;
    if (parse_tile_variant(name, &streamed_dense_variant, device, tiles)) return true;
    for (const TileVariant *variant = dense_variants; variant <= &dense_variants[B_TRANSPOSED]; variant++)
        list_tile_variants(names, variant, device);
    list_tile_variants(names, &streamed_dense_variant, device);
    return false;
}

bool check_dense_variant(const char *name, const TileVariant *variant, const TileVariant *fitting,
                         Error *error) {
    if (variant == &streamed_dense_variant) variant = &dense_variants[BOTH_K_MAJOR];
    return variant == fitting ||
           FAIL(error, VALUE_ERROR, "variant '%s' needs %s at most 4 MiB apart, and K from 1 to 2^29", name,
                variant == &dense_variants[BOTH_K_MAJOR]
                    ? "x and weight with unit-stride K and 16-byte-aligned rows"
                    : "a weight stored as [K, N], N a multiple of 4 and K of 8; rows "
                      "of that and of x with unit "
                      "stride, 16-byte-aligned and");
}

TileProblem dense_launch(const Gemm *gemm, const DensePlan *plan) {
    return (TileProblem){1, plan->launch_tokens, plan->launch_rows, gemm->k};
}

// Launches are sized for a tile of so many rows and columns.
static DensePlan plan_launches(const Gemm *gemm, const Device *device, TilePlan tiles, int rows,
                               int columns) {
    DensePlan plan = {.launch_rows =
                          smaller(larger(gemm->rows, 1), smaller(device->max_grid, 4096) * columns)};
    plan.launch_tokens =
        smaller(larger(gemm->tokens, 1), device->max_grid / ceil_div(plan.launch_rows, columns) * rows);
    plan.tiles = plan_tiles(dense_launch(gemm, &plan), device, tiles);
    return plan;
}

DensePlan plan_dense(const Gemm *gemm, const Device *device, TilePlan tiles) {
    if (tiles.variant == &streamed_dense_variant)
        return plan_launches(gemm, device, tiles, tiles.shape->rows, tiles.shape->columns);
    const DensePlan tiled = plan_launches(gemm, device, tiles, SMALLEST_TILE_SIDE, SMALLEST_TILE_SIDE);
    if (tiles.shape || tiles.variant != &dense_variants[BOTH_K_MAJOR]) return tiled;
    tiles = plan_tiles(dense_launch(gemm, &tiled), device, (TilePlan){.variant = &streamed_dense_variant});
    if (is_better(dense_launch(gemm, &tiled), tiled.tiles, tiles)) return tiled;
    tiles.splits = 0;
    return plan_launches(gemm, device, tiles, tiles.shape->rows, tiles.shape->columns);
}
