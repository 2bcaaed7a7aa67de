// The CPU's micro-kernels. An instruction set adds one CpuKernels.
#pragma once

#include "formats/format.h"

// For a few tokens: dot products of weight rows, read where they lie, with packed activations.
enum { DOT_ROWS = 6, DOT_TOKENS = 16, DOT_BLOCK = 16 };

typedef struct {
    ElementType type;
    const char *rows[DOT_ROWS]; // unit stride along K
    const float *packed;        // [tokens][blocks][DOT_BLOCK], 32-byte aligned
    int tokens;                 // DOT_TOKENS at most
    int64_t blocks;
    int64_t next_tile; // bytes from each row to its counterpart in the next tile, for prefetching
} Dots;

// For the packed GEMM: a panel of A by a few columns of B, with rows along the vectors.
enum { PANEL_ROWS = 16, PANEL_COLUMNS = 6, CACHE_LINE = 64 };

// Whole blocks of 32 elements of a row, in pieces of 16 bytes.
typedef struct {
    Format format;
    const char *pieces;
    int64_t piece_stride, ahead; // bytes to the next piece, and to what is worth prefetching
    int blocks;
    const float *scales; // one for each block
} Codes;

typedef struct {
    const char *name;
    bool (*is_available)(void);
    // Widens a token's unit-stride blocks to floats, in the order that `multiply` reads them, which
    // for FP32 is their own.
    void (*pack)(ElementType type, const char *token, int64_t blocks, float *packed);
    // The order of a sum's additions does not depend on its place in the tile.
    void (*multiply)(const Dots *dots, float sums[DOT_TOKENS][DOT_ROWS]);

    // `stride` counts elements.
    void (*widen)(ElementType type, const char *from, int64_t stride, int64_t count, float *to);
    // Widens `depth` elements of each row into [depth][PANEL_ROWS]. A null row gives zeros.
    void (*gather_panel)(ElementType type, const char *const rows[PANEL_ROWS], int64_t stride, int64_t depth,
                         float *panel);
    // Adds to sums[PANEL_COLUMNS][PANEL_ROWS]. The panel and the sums are 32-byte aligned.
    void (*multiply_panel)(const float *panel, const float *columns, int64_t column_pitch, int64_t depth,
                           float *sums);

    // Widens and scales, or returns false for a format that it has no quick way to. Under a scale above
    // 2^119 any element may come out infinite or NaN.
    bool (*widen_codes)(const Codes *codes, float *to);
} CpuKernels;

extern const CpuKernels portable_kernels;
#ifdef __x86_64__
extern const CpuKernels avx2_kernels;
#endif
