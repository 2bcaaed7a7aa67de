// The plain GEMM for many tokens, on the tile engine.
#pragma once

#include "core/problems.h"
#include "ops/tile/tile.h"

typedef struct {
    TilePlan tiles;
    int64_t launch_tokens, launch_rows; // the most that one grid takes
} DensePlan;

// Whether a kernel can load it 16 bytes at a time, with 32-bit offsets that span so many rows.
bool has_aligned_rows(MatrixView matrix, int window_rows);

// The variant that can load both operands where they lie, or null.
const TileVariant *dense_variant_for(const Gemm *gemm);

// Whether `name` is a dense variant with one of its tiles, which are then set. If not, those are added to
// `names`.
bool parse_dense_variant(const char *name, const Device *device, TilePlan *tiles, Text *names);

// That the operands, for which dense_variant_for() gave `fitting`, allow the variant of that name.
bool check_dense_variant(const char *name, const TileVariant *variant, const TileVariant *fitting,
                         Error *error);

// A pure function, which completes `tiles`.
DensePlan plan_dense(const Gemm *gemm, const Device *device, TilePlan tiles);
TileProblem dense_launch(const Gemm *gemm, const DensePlan *plan);

// For a part that one grid takes.
bool launch_dense(Gemm gemm, const DensePlan *plan, char *workspace, const Queue *queue, Error *error);
