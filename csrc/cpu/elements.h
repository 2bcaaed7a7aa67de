// Single elements on the CPU, at any address and with no help from the instruction set.
#pragma once

#include <math.h>
#include <string.h>

#include "core/problems.h"
#include "core/tensor.h"

static inline float float_of_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t bits_of_float(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float float_of_fp16(uint16_t half) {
    const uint32_t magnitude = half & 0x7FFFU;
    float value = (float)magnitude * 0x1p-24F; // right for subnormals
    if (magnitude >= 0x7C00)
        value = float_of_bits(0x7F800000U | magnitude << 13);
    else if (magnitude >= 0x0400)
        value = float_of_bits((magnitude << 13) + ((127U - 15U) << 23));
    return half & 0x8000U ? -value : value;
}

// Drops `count` low bits, rounding to nearest and ties to even.
static inline uint32_t round_off(uint32_t bits, int count) {
    return (bits + (1U << (count - 1)) - 1U + (bits >> count & 1U)) >> count;
}

static inline uint16_t fp16_of_float(float value) {
    const uint32_t sign = bits_of_float(value) >> 16 & 0x8000U;
    const float magnitude = fabsf(value);
    if (isnan(value)) return 0x7E00;
    if (magnitude >= 65520.0F) return (uint16_t)(sign | 0x7C00U);
    // A float in [0.5, 1) steps by 2^-24, as fp16's subnormals do, so the addition rounds.
    if (magnitude < 0x1p-14F)
        return (uint16_t)(sign | (bits_of_float(magnitude + 0.5F) - bits_of_float(0.5F)));
    return (uint16_t)(sign | round_off(bits_of_float(magnitude) - ((127U - 15U) << 23), 13));
}

static inline float read_element(ElementType type, const void *address) {
    if (type == FP32) {
        float value;
        memcpy(&value, address, sizeof value);
        return value;
    }
    uint16_t bits;
    memcpy(&bits, address, sizeof bits);
    return type == FP16 ? float_of_fp16(bits) : float_of_bits((uint32_t)bits << 16);
}

static inline void write_element(ElementType type, void *address, float value) {
    if (type == FP32) {
        memcpy(address, &value, sizeof value);
        return;
    }
    uint16_t bits = 0x7FC0;
    if (type == FP16)
        bits = fp16_of_float(value);
    else if (!isnan(value))
        bits = (uint16_t)round_off(bits_of_float(value), 16);
    memcpy(address, &bits, sizeof bits);
}

static inline char *element_at(ElementType type, MatrixView matrix, int64_t row, int64_t column) {
    return (char *)matrix.data +
           (row * matrix.row_stride + column * matrix.column_stride) * element_bytes(type);
}

// Adds the bias, then rounds once and stores.
static inline void store_gemm_sum(const Gemm *gemm, int64_t token, int64_t row, float sum) {
    if (gemm->bias.data)
        sum += read_element(gemm->bias_type, element_at(gemm->bias_type, gemm->bias, token, row));
    write_element(gemm->out_type, element_at(gemm->out_type, gemm->out, token, row), sum);
}
