// What the persistent kernels share with their plans.
#pragma once

#include "arch/sm90/tensor_maps.h"
#include "tile/args.h"

// Of each of the `persistent` workgroups on a CU, which keeps a kilobyte of its LDS for each.
#define PERSISTENT_LDS_BYTES(persistent) ((228 / (persistent) - 1) << 10)

enum { PRODUCER_WAVES = 4 }; // that a workgroup has besides those that multiply

// Whether the producer can dequantise a tile's MX rows. With more rows it would fall behind the consumers.
#define PRODUCER_CAN_DEQUANTIZE(tile_rows, tile_columns) (2 * (tile_rows) <= (tile_columns))

// A step takes whole cache lines of 8-bit weights, where that leaves the pipeline stages enough.
#define PERSISTENT_STEP_K(product, tile_rows)                                                                \
    ((product) >= NATIVE_FP8 || ((product) == DEQUANTIZED && (tile_rows) <= 128) ? 128 : 64)

// An expert's last tile has few rows, and those after them are the next expert's. So a tall tile takes its
// tokens in several TMA loads.
#define TMA_TOKEN_ROWS(tile_rows) ((tile_rows) > 128 ? 64 : (tile_rows))
