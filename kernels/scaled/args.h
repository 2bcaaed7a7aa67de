// The arguments of the scaled GEMMs' kernels.
#pragma once

#include "factor.h"
#include "tile/args.h"

// What the matrix instructions are given. Macros, since they also choose a kernel's feed.
#define PLAIN 0      // 16-bit operands
#define WIDENED 1    // a bf16 A, and a B that becomes bf16 on its way to LDS
#define NATIVE_FP8 2 // e4m3
#define NATIVE_MX 3  // fp8 or fp4, and the scales

// One launch of out = a * b^T + bias. Scales that are the same all along K in `b` are the output's instead.
typedef struct {
    TileArgs tile;
    Factor a, b;
    // The rest is for tiles, whose `a` may be what the widening pass made of this one.
    Factor given_a;
    const uint32_t *inexact_rows; // not zero for a row that the pass could not widen; may be null
    int64_t low_plane;            // bytes from a's high bits to its low ones, if it was fp16; else zero
    int32_t early_groups;         // in a decode kernel: how many prefetch weights while they wait to start
} ScaledArgs;

// Makes dense 16-bit rows of `from`, padded by zeros. MX scales are applied, and others are not.
typedef struct {
    Factor from;
    char *to;
    uint32_t *inexact_rows;
    int64_t low_plane; // as above; if it is zero, fp16 stays fp16
    int32_t rows, k, row_pieces, workgroups;
    int32_t is_aligned; // rows have unit stride and start at whole pieces
} WidenArgs;

enum { WIDEN_WAVES = sizeof(uint32_t) }; // each has a byte of a row's mark

// Puts a matrix of items into bands, padded by zeros.
typedef struct {
    ItemView from;
    char *to;
    int64_t rows, items, row_runs, runs; // the last two count the result's
    int32_t item_bytes, workgroups;
} ShuffleArgs;

enum { STREAM_TOKENS = 16, GATHER_WAVES = 4, GATHER_ROWS = 16, GATHER_COLUMNS = 16 * GATHER_WAVES };

// fp16 activations meet a decode kernel's bf16 weights as two parts, so there eight tokens fill its places.
PORTABLE bool splits_tokens(Format a, Format b) { return a == AS_FP16 && FORMAT_BITS(b) < 16; }
