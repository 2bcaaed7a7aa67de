// Reading an operand of a scaled product on the CPU.
#pragma once

#include "cpu/cpu.h"

typedef struct {
    Operand operand;
    const ScaleMap *map; // null for A
    const CpuKernels *kernels;
    float values[UINT8_MAX + 1];    // of each code
    float nv_scales[UINT8_MAX + 1]; // and of each of NVFP4's scales
} OperandReader;

void open_operand(OperandReader *reader, const Operand *operand, const ScaleMap *map,
                  const CpuKernels *kernels);

static inline ScaleMap map_of_batch(ScaleMap map, int64_t batch) {
    if (map.zeros.data) map.zeros.data += batch * map.zeros.batch_stride;
    return map;
}

// It is 1 if there are none.
float read_row_scale(MatrixView scales, Format format, const Parts *parts, int64_t row);

enum { MAX_READ = 512 };

// Up to MAX_READ elements times their scales, from a `k` that is a multiple of 128. One that a float cannot
// hold is not finite.
void read_operand(const OperandReader *reader, int64_t row, int64_t k, int count, float *to);

// Up to MX_BLOCK elements from a multiple of that, less any zero point; and the scale of each half of them.
void read_block(const OperandReader *reader, int64_t row, int64_t k, int count, float *codes,
                float scales[2]);

// Of `count` groups of a weight's row, from the one at `k`. `zeros` may be null.
void read_groups(const OperandReader *reader, int64_t row, int64_t k, int count, float *scales, float *zeros);

// The slow way to a sum that those floats made NaN or infinite, which it may well not be.
double exact_dot(const OperandReader *a, int64_t a_row, const OperandReader *b, int64_t b_row, int64_t k);
