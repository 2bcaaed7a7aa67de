// The second parameter of the persistent kernels: what the TMA knows of their operands.
#pragma once

#include "common/element.h"

// The TMA is slow to fill a box past a tensor's last row, so the last tile has maps with lower boxes.
enum { MAP_OF_A, MAP_OF_B, MAP_OF_OUT, EDGE_MAP_OF_A, EDGE_MAP_OF_B, TENSOR_MAPS };

// The driver's encoding of a strided tensor, and of the box that one copy takes.
typedef struct __attribute__((aligned(128))) {
    uint64_t opaque[16];
} TensorMap;

typedef struct {
    TensorMap of[TENSOR_MAPS];
    int32_t exists[TENSOR_MAPS]; // threads copy an operand that has none
} TensorMaps;

// The side of a box of outputs, in 16-bit elements.
enum { TMA_STORE_SIDE = 64 };
