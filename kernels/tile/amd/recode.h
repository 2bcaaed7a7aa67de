// OCP's e4m3 on gfx942, whose own is FNUZ. All codes but -0 and the NaNs can stay, and are then worth half.
#pragma once

#include "formats/fp8.h"
#include "tile/variant.h"

enum { MAY_RECODE = PRODUCT == NATIVE_FP8 && !AS_IS && HAS_FNUZ };

INLINE bool is_recoded(const Operand *operand) { return MAY_RECODE && operand->format == E4M3; }

INLINE float recoding_gain(const Operand *operand) { return is_recoded(operand) ? 2 : 1; }

INLINE Piece recoded(Piece codes, uint32_t *flags) {
    flag_e4m3_nans(codes, flags);
    return as_fnuz(codes);
}
