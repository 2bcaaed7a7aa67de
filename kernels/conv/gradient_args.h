// The arguments of the kernels that give a convolution's weight its gradient, in 16 bits.
//
// That is a GEMM whose K runs over the output's pixels. They are numbered on a grid with room for a window at
// the end of each axis, so a tap moves every pixel's input by the same distance. Along a strided axis, taps
// that are not whole strides apart read planes of their own. A pass lays both tensors out on that grid, once.
// Its rows interleave eight slabs of the grid, so that a move by one pixel is a move by one whole piece.
#pragma once

#include "conv/axes.h"
#include "tile/args.h"

// Place i of plane p holds element i * stride + p * dilation - padding, or a zero if that is not in [0,
// size).
typedef struct {
    Divisor places, planes;
    int32_t size, stride, dilation, padding;
    int64_t bytes; // from one element to the next
} GridAxis;

// Writes a row for each plane of each channel. Piece j of a row has the places first + j + s * slab, for s
// < 8.
typedef struct {
    const char *from;
    char *to;
    int64_t image_bytes, channel_bytes;
    GridAxis axes[CONV_AXES];
    int32_t images, channels;
    Divisor pieces, planes; // of a row, and of a channel
    // Neighbouring lanes take so many octets of channels, where each of those is a piece in memory; else 0.
    int32_t near_octets;
    int32_t threads;
} SlabJob;

enum { SLAB_THREADS = 256, NEAR_OCTETS = 4 };

// The grid's second axis picks the job.
typedef struct {
    SlabJob jobs[2];
    int32_t first, slab, row_bytes[2], workgroups;
} SlabArgs;

// Along one axis of a filter, index i adds (i / period) * step + (i % period) * plane bytes.
typedef struct {
    Divisor size, period;
    uint32_t step, plane;
} FilterAxis;

// A row of A is an element of a filter, in the input's slabs. A row of B is a filter, in grad_output's.
typedef struct {
    TileArgs tile;
    FilterAxis axes[1 + CONV_AXES]; // the taps and the channels, from the result's innermost
} GradientArgs;
