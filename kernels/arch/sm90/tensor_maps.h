// The second parameter of sm_90a's resident kernels: what its copy engine knows of their operands.
#pragma once

#include "common/element.h"

// The engine is slow to fill a box past a tensor's last row, so the last tile has lower boxes of its own.
enum { BOXES_OF_A, BOXES_OF_B, BOXES_OF_OUT, LAST_BOXES_OF_A, LAST_BOXES_OF_B, BOXED_OPERANDS };

// The driver's encoding of a strided tensor, and of the box that one copy takes.
typedef struct __attribute__((aligned(128))) {
    uint64_t opaque[16];
} BoxMap;

typedef struct {
    BoxMap of[BOXED_OPERANDS];
    int32_t exists[BOXED_OPERANDS]; // threads copy an operand that has none
} BoxMaps;

// The side of a box of outputs, in 16-bit elements.
enum { OUT_BOX_SIDE = 64 };
