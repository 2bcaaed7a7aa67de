// Reading an operand of a scaled product on the CPU.
#pragma once

#include "cpu/cpu.h"

typedef struct {
    Operand operand;
    const CpuKernels *kernels;
    float values[UINT8_MAX + 1]; // of each code
} OperandReader;

void open_operand(OperandReader *reader, const Operand *operand, const CpuKernels *kernels);

float read_scale(Format format, const char *address);

enum { MAX_READ = 512 };

// Up to MAX_READ elements times their scales, from a `k` that is a multiple of 128. One that a float cannot
// hold is not finite.
void read_operand(const OperandReader *reader, int64_t row, int64_t k, int count, float *to);

// The slow way to a sum that those floats made NaN or infinite, which it may well not be.
double exact_dot(const OperandReader *a, int64_t a_row, const OperandReader *b, int64_t b_row, int64_t k);
