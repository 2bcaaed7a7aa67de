// What the tile engine shares with the plans.
#pragma once

#include "common/matrix_view.h"
#include "common/pixel_view.h"

// A step of the main loop takes 128 bytes of K from each row: a whole cache line on every chip.
enum { STEP_PIECES = 8, STEP_ELEMENTS = STEP_PIECES * PIECE_ELEMENTS };

// The rows that one load takes of an A that lies across K.
enum { TRANSPOSED_RUN = 4 };

// What only a convolution does to its sums. The residual is added after the bias, and the activation is last.
typedef struct {
    PixelView residual;       // its data is null if there is none
    const float *input_scale; // one value that multiplies every column's scale, or null
    ElementType residual_type;
    ActivationKind activation;
} Tail;

// Where sums go, and what is done to them on the way.
typedef struct {
    PixelView view;
    MatrixView bias;  // its data is null if there is none
    MatrixView scale; // one row that multiplies the columns first, or null data; not for the dense GEMM
    Tail tail;
    ElementType type, bias_type;
    Format scale_format;
    int32_t along_rows; // neighbours in memory are the next row's, as in NCHW, and not the next column's
    // Eight such neighbours are always one aligned run, in a 16-bit residual too, and the bias is one row.
    int32_t in_pieces;
} Output;

// `groups` products A * B^T that lie side by side in the output. The grid is tiles by groups * splits.
typedef struct {
    Output out;
    int32_t rows, columns, k; // of one group
    int32_t splits, split_k;
    int32_t tiles; // of one group and split; resident workgroups are fewer
    int32_t run;   // of tiles side by side that count as one, and share one search for their expert
    int64_t
        split_stride; // elements from one split's output to the next one's; zero if they meet in a cluster
    // Null, or a zero by which resident workgroups share out tiles of unequal cost. They leave it zero.
    uint32_t *counter;
} TileArgs;

// Adds the splits' fp32 outputs, which are dense and have the orientation of `out`.
typedef struct {
    Output out;
    const float *partial;
    Divisor inner; // the length of the axis that memory follows
    int32_t count, splits;
} ReduceArgs;

// Copies a 16-bit or fp8 operand of any strides into dense 16-bit rows, with each group's channels padded by
// zeros.
typedef struct {
    PixelView from; // one image
    Divisor image_rows;
    int64_t image_stride;
    void *to;
    Format format;
    ElementType type;       // what fp8 is widened to
    int32_t rows, channels; // of one group
    int32_t row_pieces;
    Divisor group_pieces;
    int32_t transposes; // eight rows are always one aligned run, so a thread takes eight by eight elements
    // A workgroup takes a block, 2^block_width_log2 pieces wide and as long as its threads reach.
    int32_t blocks, block_width_log2;
    Divisor blocks_across;
} PackJob;

// A convolution's two operands share a launch. A job with no blocks is left out.
typedef struct {
    PackJob a, b;
    int32_t workgroups;
} PackArgs;

// Of each of the `resident` workgroups on an sm_90a CU, which keeps a kilobyte for each.
#define PERSISTENT_LDS_BYTES(persistent) ((228 / (persistent) - 1) << 10)

enum { PRODUCER_WAVES = 4 }; // that a resident workgroup has besides

// Whether those can widen a tile's MX rows. With more rows they would fall behind the other waves.
#define PRODUCER_CAN_DEQUANTIZE(tile_rows, tile_columns) (2 * (tile_rows) <= (tile_columns))

enum { PASS_THREADS = 256 }; // of a workgroup that packs or reduces
