// The 8- and 4-bit floats and their scales, in integer C. So their bytes do not depend on a chip's conversion
// instructions, and kernels and the CPU agree. E4M3 and E5M2 are OCP's. FNUZ has a bias one higher, no
// infinity, and its only NaN in the place of -0.
#pragma once

#include "common/host_device.h"
#include "formats/format.h"

// How a block's MX scale is chosen. RCEIL_NAN is for activations. Under RCEIL an infinity saturates, and a
// small weight makes it finite again.
typedef enum { FLOOR, RCEIL, EVEN, RCEIL_NAN } Rounding;

enum { NV_BLOCK = 16, MX_BLOCK = 32, SCALE_BLOCK = 128, NAN_SCALE = 255 };
enum { FLOAT_MANTISSA = 23, FLOAT_BIAS = 127, INFINITY_BITS = 0x7F800000, NAN_BITS = 0x7FC00000 };

#define SIGN_BITS 0x80808080U
#define EACH_BYTE 0x01010101U

HOST_DEVICE uint32_t bits_of(float value) {
    uint32_t bits;
    __builtin_memcpy(&bits, &value, sizeof bits);
    return bits;
}

HOST_DEVICE float float_of(uint32_t bits) {
    float value;
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}

// These order as the magnitudes do, and put NaN above all.
HOST_DEVICE uint32_t magnitude_bits(float value) { return bits_of(value) & 0x7FFFFFFFU; }
HOST_DEVICE uint32_t greater(uint32_t a, uint32_t b) { return a > b ? a : b; }

HOST_DEVICE float power_of_two(int exponent) {
    return float_of((uint32_t)(exponent + FLOAT_BIAS) << FLOAT_MANTISSA);
}

HOST_DEVICE bool is_fnuz(Format format) { return format == E4M3_FNUZ || format == E5M2_FNUZ; }
// Of this file's formats alone. format_bits() knows all.
HOST_DEVICE int code_bits(Format format) { return format == E2M1 ? 4 : 8; }
HOST_DEVICE int mantissa_bits(Format format) {
    return format == E2M1 ? 1 : format == E4M3 || format == E4M3_FNUZ ? 3 : 2;
}
HOST_DEVICE int exponent_bias(Format format) {
    return (1 << (code_bits(format) - mantissa_bits(format) - 2)) - 1 + is_fnuz(format);
}

// Of the formats that can be written, which are not FNUZ.
HOST_DEVICE float largest_value(Format format) {
    return format == E4M3 ? 448.0F : format == E5M2 ? 57344.0F : 6.0F;
}

HOST_DEVICE float decode(Format format, uint32_t code) {
    const int mantissa = mantissa_bits(format), bias = exponent_bias(format), top = code_bits(format) - 1;
    const uint32_t magnitude = code & ((1U << top) - 1);
    uint32_t bits =
        (magnitude << (FLOAT_MANTISSA - mantissa)) + ((uint32_t)(FLOAT_BIAS - bias) << FLOAT_MANTISSA);
    if (magnitude < 1U << mantissa) bits = bits_of((float)(int)magnitude * power_of_two(1 - bias - mantissa));
    if (format == E5M2 && magnitude >= 0x7C) bits = magnitude == 0x7C ? INFINITY_BITS : NAN_BITS;
    if ((format == E4M3 && magnitude == 0x7F) || (is_fnuz(format) && code == 0x80)) bits = NAN_BITS;
    return float_of(bits | code >> top << 31);
}

// To nearest, ties to even, and saturating. E2M1 has no NaN, and gives 0 for one.
HOST_DEVICE uint32_t encode(Format format, float value) {
    const int dropped = FLOAT_MANTISSA - mantissa_bits(format), bias = exponent_bias(format);
    const uint32_t magnitude = magnitude_bits(value), largest = bits_of(largest_value(format));
    const uint32_t clamped = magnitude < largest ? magnitude : largest;
    const uint32_t rebased = clamped - ((uint32_t)(FLOAT_BIAS - bias) << FLOAT_MANTISSA);
    const uint32_t normal = (rebased + (1U << (dropped - 1)) - 1 + (rebased >> dropped & 1)) >> dropped;
    // A float of this size steps as the format's subnormals do, so the addition rounds.
    const float anchor = power_of_two(1 - bias + dropped);
    const uint32_t subnormal = bits_of(float_of(clamped) + anchor) - bits_of(anchor);
    const uint32_t code = clamped < bits_of(power_of_two(1 - bias)) ? subnormal : normal;
    const uint32_t nan = format == E2M1 ? 0 : 0x7F;
    return magnitude > INFINITY_BITS ? nan : code | bits_of(value) >> 31 << (code_bits(format) - 1);
}

// An E8M0 byte's worth. Zero is 2^-127, a subnormal float.
HOST_DEVICE float scale_value(uint32_t byte) {
    return float_of(byte == NAN_SCALE ? NAN_BITS
                    : byte            ? byte << FLOAT_MANTISSA
                                      : 1U << (FLOAT_MANTISSA - 1));
}

HOST_DEVICE float inverse_scale_value(uint32_t byte) {
    return scale_value(byte == NAN_SCALE ? byte : NAN_SCALE - 1 - byte);
}

// Under these MX scales every code of every format is a normal bf16, or zero.
enum { LEAST_SAFE_SCALE = 18, UNIT_SCALE = 127, GREATEST_SAFE_SCALE = 238 };

HOST_DEVICE uint32_t nearest_safe_scale(uint32_t scale) {
    return scale < LEAST_SAFE_SCALE      ? LEAST_SAFE_SCALE
           : scale > GREATEST_SAFE_SCALE ? GREATEST_SAFE_SCALE
                                         : scale;
}

// The E8M0 scale of a block whose greatest magnitude_bits() are `peak`. Rounding carries into the exponent.
HOST_DEVICE uint32_t mx_scale(Format format, Rounding rounding, uint32_t peak) {
    const uint32_t least_nan = rounding == RCEIL_NAN ? bits_of(0x1.Cp127F) // which fp4 rounds up to 2^128
                                                     : INFINITY_BITS + 1;
    if (peak >= least_nan) return NAN_SCALE;
    if (peak == INFINITY_BITS && rounding == RCEIL) return NAN_SCALE - 1;
    const uint32_t largest = bits_of(largest_value(format)), fraction = (1U << FLOAT_MANTISSA) - 1;
    if (rounding == RCEIL || rounding == RCEIL_NAN) peak += fraction - (largest & fraction);
    if (rounding == EVEN) peak += 1U << (FLOAT_MANTISSA - mantissa_bits(format) - 1);
    const int byte = (int)(peak >> FLOAT_MANTISSA) - (int)(largest >> FLOAT_MANTISSA) + FLOAT_BIAS;
    return byte > 0 ? (uint32_t)byte : 0;
}

// The fp32 scale that takes `peak` to a format's largest value. It is never zero or subnormal, so dividing by
// it is safe.
HOST_DEVICE float scale_for_peak(uint32_t peak, float largest) {
    if (peak > INFINITY_BITS) return float_of(NAN_BITS);
    return float_of(greater(bits_of(float_of(peak) / largest), 1U << FLOAT_MANTISSA));
}

HOST_DEVICE float block_scale(uint32_t peak) { return scale_for_peak(peak, largest_value(E4M3)); }
