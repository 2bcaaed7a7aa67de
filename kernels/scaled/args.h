// The arguments of the scaled GEMMs' kernels.
#pragma once

#include "common/operand.h"
#include "common/routes.h"
#include "tile/args.h"

// What the matrix instructions are given. Macros, since they also choose a kernel's feed.
#define PLAIN 0       // 16-bit operands
#define DEQUANTIZED 1 // a 16-bit A, and a B that becomes bf16 in the kernel
#define NATIVE_FP8 2  // e4m3
#define NATIVE_MX 3   // fp8 or fp4, and the scales

// A ring takes whole cache lines of 8-bit weights, where that leaves it stages enough.
#define PERSISTENT_STEP_K(product, tile_rows)                                                                \
    ((product) >= NATIVE_FP8 || ((product) == DEQUANTIZED && (tile_rows) <= 128) ? 128 : 64)

// An expert's last tile has few rows, and those after them are the next expert's. So a tall tile takes
// several boxes.
#define TMA_TOKEN_ROWS(tile_rows) ((tile_rows) > 128 ? 64 : (tile_rows))

// Bytes from one expert's to the next one's.
typedef struct {
    int64_t codes, scales, row_scale, bias;
} ExpertStrides;

// For a grouped product, in which each run of rows has its own expert's b. The grid has slots for tiles, some
// of which stay empty, so that its size does not depend on the routing.
typedef struct {
    int32_t count; // of experts, or zero for a product that is not grouped
    int32_t rows;
    IndexView ends; // of each expert's rows; with null data, each row is a route and has a slot to itself
    const int32_t *order; // each row's route; null if that is the row
    Routes routes;
    int32_t gathers;     // the rows of `a` are the routes' tokens
    int32_t weighs_rows; // by the router's weights, before the bias and the activation
    int32_t first_slot, first_column;
    int32_t seam; // see column_at_seams(); zero if no tile is cut
    ExpertStrides strides;
} Groups;

// Output column c has its gate in b's row c << row_shift. If `up_rows` is not zero, its up is so many rows
// on.
typedef struct {
    ActivationKind kind;
    float alpha, beta, limit;
    int32_t row_shift, up_rows;
} Activation;

PORTABLE int weight_row(const Activation *activation, int column, bool is_up) {
    return (column << activation->row_shift) + (is_up ? activation->up_rows : 0);
}

// A tile has one block scale for its gates and one for its ups. Where a weight's blocks run on from the gates
// into the ups, the ups enter a new block at column `seam` of every SCALE_BLOCK, so the tile that would span
// that column is cut in two. This is the first column of tile `index`.
PORTABLE int column_at_seams(int index, int width, int seam) {
    const uint32_t block_tiles = (uint32_t)SCALE_BLOCK / (uint32_t)width + 1,
                   block = (uint32_t)index / block_tiles;
    const int uncut = (index - (int)(block * block_tiles)) * width;
    return (int)block * SCALE_BLOCK + (uncut < seam ? uncut : uncut - width > seam ? uncut - width : seam);
}

// One launch of out = activation(a * b^T + bias). Scales that are the same all along K in `b` are the
// output's instead.
typedef struct {
    TileArgs tile;
    Operand a, b;
    Groups groups;
    Activation activation;
    int32_t waves;        // in a decode kernel: of a workgroup
    int32_t early_groups; // and how many of those prefetch weights while they wait to start
    // The rest is for tiles, whose `a` may be what the widening pass made of this one.
    Operand given_a;
    const uint32_t *flagged_rows; // not zero for a row that the pass could not widen; may be null
} ScaledArgs;

// Makes dense 16-bit rows of `from`, padded by zeros. MX scales are applied, and others are not.
typedef struct {
    Operand from;
    char *to;
    uint32_t *flagged_rows;
    int32_t rows, k, row_pieces, workgroups;
    int32_t is_aligned; // rows have unit stride and start at whole pieces
} DequantizeArgs;

enum { DEQUANTIZE_WAVES = sizeof(uint32_t) }; // each has a byte of a row's mark

// Puts a matrix of items into bands, padded by zeros.
typedef struct {
    ItemView from;
    char *to;
    int64_t rows, items, row_runs, runs; // the last two count the result's
    int32_t item_bytes, workgroups;
} ShuffleArgs;

enum { DECODE_TOKENS = 16, GATHER_WAVES = 4, GATHER_ROWS = 16, GATHER_COLUMNS = 16 * GATHER_WAVES };

// fp16 activations meet a decode kernel's bf16 weights as two parts, so there eight tokens fill its places.
PORTABLE bool splits_tokens(Format a, Format b) { return a == AS_FP16 && FORMAT_BITS(b) < 16; }
