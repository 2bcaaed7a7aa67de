// OCP's e4m3 on gfx942, whose own is FNUZ. All codes but -0 and the NaNs can stay, and are then worth half.
#pragma once

#include "formats/fp8.h"
#include "tile/variant.h"

#if PRODUCT == NATIVE_FP8 && !AS_IS
enum { MAY_RECODE = NATIVE_E4M3 == E4M3_FNUZ };
#else
enum { MAY_RECODE = false };
#endif

INLINE bool is_recoded(const Operand *operand) { return MAY_RECODE && operand->format == E4M3; }

INLINE Piece recoded(Piece codes, uint32_t *flags) {
    flag_e4m3_nans(codes, flags);
    return as_fnuz(codes);
}
