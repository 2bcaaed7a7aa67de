// What gfx11 and later share.
#pragma once

#include "arch/amd/amd.h"

typedef _Float16 Half16 VECTOR(16);

// Lane l gets the value of lane l ^ 16.
INLINE uint32_t from_other_half(uint32_t value) {
    return __builtin_amdgcn_permlanex16(value, value, 0x76543210, 0xFEDCBA98, false, false);
}

// A butterfly: every lane ends with the total.
INLINE float wave_sum(float value) {
    enum { ROW_XOR = 0x160 };
    value += DPP(value, ROW_XOR + 1, ALL_ROWS);
    value += DPP(value, ROW_XOR + 2, ALL_ROWS);
    value += DPP(value, ROW_XOR + 4, ALL_ROWS);
    value += DPP(value, ROW_XOR + 8, ALL_ROWS);
    return value + float_from_bits(from_other_half(bits_from_float(value)));
}
