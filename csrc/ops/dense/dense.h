// The plain GEMM for many tokens, on the tile engine.
#pragma once

#include "core/problems.h"
#include "dense/args.h"
#include "ops/tile/tile.h"

typedef struct {
    TilePlan tiles;
    int64_t launch_tokens, launch_rows; // the most that one grid takes
} DensePlan;

// A lane's offset in a buffer spans fewer rows than these, which leaves room for K.
enum { TILE_WINDOW_ROWS = 2 * LARGEST_TILE_SIDE };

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

// The variants of the tile engine, in the order of dense/variants.def, and the one that streams its weights.
typedef enum {
    BOTH_K_MAJOR,
    B_TRANSPOSED,
    A_TRANSPOSED,
    BOTH_TRANSPOSED,
    BOTH_INT8,
    DENSE_VARIANTS
} DenseKind;
extern const TileVariant dense_variants[DENSE_VARIANTS], streamed_dense_variant;

// Operands that such a variant can load. Two int8 count as one element.
typedef struct {
    TileProblem size;
    MatrixView a, b; // [rows, k] and [columns, k]
    ElementType type;
    int axis_count;
    BatchAxis axes[BATCH_AXES];
    Output out; // with a row for each of every product's
} DenseBatch;

bool launch_dense_batch(const DenseBatch *batch, TilePlan tiles, char *partial_sums, const Queue *queue,
                        Error *error);

// For a part that one grid takes.
bool launch_dense(Gemm gemm, const DensePlan *plan, char *workspace, const Queue *queue, Error *error);
