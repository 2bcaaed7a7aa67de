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

// The same for a weight that is stored as [K, N]: a few of its lines, each times one element of every token.
enum { CALL_LINES = 8, LINE_COLUMNS = 512, LINE_RUN = 8 };

typedef struct {
    ElementType type;
    const char *lines[CALL_LINES];
    int64_t ahead;              // bytes from each to its counterpart in the next call
    int count, tokens, columns; // the last are whole runs
    float factors[DOT_TOKENS][CALL_LINES];
} Lines;

// For the packed GEMM: a panel of A by a few columns of B, with rows along the vectors.
enum { PANEL_ROWS = 16, PANEL_COLUMNS = 6, CACHE_LINE = 64 };

// Whole blocks of 32 elements of a row, in pieces of 16 bytes.
typedef struct {
    Format format;
    const char *pieces;
    int64_t piece_stride, ahead; // bytes to the next piece, and to what is worth prefetching
    int blocks;
    const float *scales,
        *zeros; // one of each for each block; but NVFP4 has two scales, and only int4 has zeros
} Codes;

// For one token and int4: runs of 64 codes of a row, which meet the token as they are widened.
enum { NIBBLE_RUN = 64, NIBBLE_LANES = 8 };

// A run of a token. Lane l of the ith vector is element 8 l + i, which is where a word's ith code belongs.
typedef struct {
    _Alignas(32) float values[NIBBLE_RUN / NIBBLE_LANES][NIBBLE_LANES];
    float sums[NIBBLE_LANES]; // of each lane, through which the zero point comes off
} TokenRun;

typedef struct {
    const char *pieces;
    int64_t piece_stride, ahead; // as in Codes
    int runs, group_log2;
    const float *scales, *zeros; // one of each for each group
    const TokenRun *token;
} NibbleDot;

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
    float (*dot_nibbles)(const NibbleDot *dot); // null if widening first is as quick
    // The sum of each of DOT_ROWS rows with a token, for up to MAX_INT8_K elements of unit stride.
    void (*dot_int8)(const int8_t *const rows[DOT_ROWS], const int8_t *token, int64_t count,
                     int32_t sums[DOT_ROWS]);
    // Adds to each sum in the order of the lines. The sums are 32-byte aligned.
    void (*add_lines)(const Lines *lines, float sums[DOT_TOKENS][LINE_COLUMNS]);
} CpuKernels;

extern const CpuKernels portable_kernels;
#ifdef __x86_64__
extern const CpuKernels avx2_kernels;
#endif
