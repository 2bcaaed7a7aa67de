// The description of a product, out = epilogue(A * B^T), which a plan hands to a kernel.
#pragma once

#include "common/gating.h"
#include "common/matrix_view.h"
#include "common/pixel_view.h"
#include "common/routes.h"
#include "common/scale_map.h"
#include "formats/minifloat.h"

// A step of the main loop takes 128 bytes from each row of 16-bit elements: a whole cache line on every chip.
enum { STEP_PIECES = 8, STEP_ELEMENTS = STEP_PIECES * PIECE_ELEMENTS };

// The neighbouring rows that one load takes of a transposed operand.
enum { TRANSPOSED_RUN = 4 };

// A variant's PRODUCT: what its matrix instructions are given. Macros, since they also choose a kernel's
// feed.
#define PLAIN 0       // 16-bit operands
#define DEQUANTIZED 1 // a 16-bit A, and a B that becomes 16-bit in the kernel
#define NATIVE_FP8 2  // e4m3
#define NATIVE_MX 3   // fp8 or fp4, and the scales
#define NATIVE_INT8 4 // with sums in int32, and a scale for each row of A

// Past this K, a sum of int8's products could leave int32.
enum { MAX_INT8_K = (1 << 17) - 1 };

// The K in such a step. Only where scales come in words has fp4 the room in LDS for a whole line of each row.
#define TILED_STEP_K(product, a_bits, b_bits, scale_words)                                                   \
    ((product) < NATIVE_FP8 ? (int)STEP_ELEMENTS : (scale_words) && (a_bits) + (b_bits) == 8 ? 256 : 128)

// The epilogue: view = activation(sum * alpha * input_scale * scale + bias + beta * residual) * multiplier,
// rounded once. What is absent has null data.
typedef struct {
    PixelView view, residual, multiplier;
    MatrixView bias, scale; // the scale is one row
    const float *input_scale;
    const Parts *parts; // of the scale; output_of() points it at the kernel's own arguments
    int64_t bias_batch_stride, scale_batch_stride; // in bytes
    Activation activation;
    int32_t has_factors; // or alpha and beta stand for 1
    float alpha, beta;
    ElementType type, bias_type, residual_type, multiplier_type;
    Format scale_format;
    int32_t doubles;    // the scale, for weights that were recoded to FNUZ
    int32_t along_rows; // neighbours in memory are the next row's, as in NCHW, and not the next column's
    // Eight such neighbours are always one aligned run, in a 16-bit residual and multiplier too, and the bias
    // is one row.
    int32_t in_pieces;
} Output;

enum { MAX_SELF_SORTED_ROUTES = 256 };

// For a grouped product, in which each run of A's rows has its own expert's B. The grid has slots for tiles,
// some of which stay empty, so that its size does not depend on the routing.
typedef struct {
    int32_t count; // of experts, or zero for a product that is not grouped
    int32_t rows;
    IndexView ends; // of each expert's rows; with null data, each row is a route and a tile of its own
    int32_t has_slot_for_each_row; // which makes fewer slots where many experts have no rows
    int32_t *order;                // each row's route; null if that is the row
    int32_t *route_rows;           // the inverse of that, if the kernel is to sort: see scaled/stream/sort.h
    Routes routes;
    int32_t gathers;     // the rows of A are the routes' tokens
    int32_t weighs_rows; // by the router's weights, before the bias and the activation
    int32_t first_slot, first_column;
    int32_t seam; // see column_at_seams(); zero if no tile is cut
} Groups;

// A tile has one block scale for its gates and one for its ups. Where a weight's blocks run on from the gates
// into the ups, the ups enter a new block at column `seam` of every SCALE_BLOCK, so the tile that would span
// that column is cut in two. This is the first column of tile `index`.
HOST_DEVICE int column_at_seams(int index, int width, int seam) {
    const uint32_t block_tiles = (uint32_t)SCALE_BLOCK / (uint32_t)width + 1,
                   block = (uint32_t)index / block_tiles;
    const int uncut = (index - (int)(block * block_tiles)) * width;
    return (int)block * SCALE_BLOCK + (uncut < seam ? uncut : uncut - width > seam ? uncut - width : seam);
}

// How the tiles of one launch are shared out. The grid is tiles by batches * splits of K.
typedef struct {
    int32_t splits, split_k;
    int64_t split_stride; // elements from one split's partial sums to the next one's, if they meet in memory
    int32_t raster_rows;  // see tile_in_order()
    Divisor tiles_down;   // for a streaming kernel, which has no time for divisions
    int32_t tiles;        // of one batch and split
    int32_t in_order;     // a streaming kernel adds as the tile engine does: see scaled/stream/walk.h
    // The rest is for a persistent kernel, whose grid is narrower.
    int32_t run;       // of tiles side by side that are taken as one
    uint32_t *counter; // null, or a zero by which workgroups take tiles of unequal cost; they leave it zero
} Schedule;

// A batch of products, which lie side by side in the output. What every kernel reads comes last, next to an
// operation's own arguments, since a short kernel feels each cache line of them that it misses.
typedef struct {
    ScaleMap scale_map; // B's
    // For tile/fallback.h: the caller's own A, where `a` may be what a pass has made of it.
    Operand given_a;
    const uint32_t *flagged_rows; // not zero for a row that bf16 could not hold; may be null
    int32_t redoes_flagged_rows;  // and leaves the others as an earlier launch stored them
    Groups groups;
    Operand a, b;
    int32_t rows, columns, k; // of one product
    Schedule schedule;
    Output out;
} TileArgs;
