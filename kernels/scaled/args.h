// The arguments of the scaled GEMMs' kernels.
#pragma once

#include "tile/pass_args.h"

// Scales of B that are the same all along K are the output's instead.
typedef struct {
    TileArgs tile;
    // For a decode kernel.
    int32_t waves;            // of a workgroup
    int32_t early_workgroups; // the workgroups that prefetch weights while they wait to start
} ScaledArgs;

// Makes dense 16-bit rows of `from`, padded by zeros. MX scales are applied, and others are not.
typedef struct {
    Operand from;
    char *to;
    uint32_t *flagged_rows;
    int32_t rows, k, row_pieces, workgroups;
    int32_t is_aligned; // rows have unit stride and start at whole pieces
} DequantizeArgs;

enum { DEQUANTIZE_WAVES = sizeof(uint32_t) }; // each has a byte of a row's flag

// Puts a matrix of items into preshuffle groups, padded by zeros.
typedef struct {
    ItemView from;
    char *to;
    int64_t rows, items, row_runs, runs; // the last two count the result's
    int32_t item_bytes, workgroups;
} ShuffleArgs;

enum { DECODE_TOKENS = 16, GATHER_WAVES = 4, GATHER_ROWS = 16, GATHER_COLUMNS = 16 * GATHER_WAVES };

// fp16 activations meet a decode kernel's bf16 weights as two parts, so there eight tokens fill its places.
HOST_DEVICE bool splits_tokens(Format a, Format b) { return a == AS_FP16 && is_quantized(b); }
