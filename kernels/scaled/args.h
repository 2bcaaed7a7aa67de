// The arguments of the scaled GEMMs' kernels.
#pragma once

#include "tile/pass_args.h"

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
    int32_t item_bytes, run_items, workgroups;
    int32_t writes_fnuz; // the items are codes of E4M3, which e4m3_as_fnuz() recodes
} ShuffleArgs;

enum { GATHER_WAVES = 4, GATHER_ROWS = 16, GATHER_COLUMNS = 16 * GATHER_WAVES };

// fp16 activations meet a streaming kernel's bf16 weights as two parts, so its tile takes half as many
// tokens.
HOST_DEVICE bool splits_tokens(Format a, Format b) {
    return a == AS_FP16 && is_quantized(b) && !IS_TYPED_FORMAT(b);
}
