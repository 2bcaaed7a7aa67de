// The products on integer weights that have a quicker or more exact way than through floats.
#pragma once

#include "cpu/scaled_work.h"

// int4 for one or two tokens.
bool suits_nibble_dots(const ScaledWork *work);
bool multiply_nibbles(const ScaledWork *work, CpuPlan plan, Error *error);

// int8 by int8, summed exactly.
void multiply_int8(const ScaledWork *work, CpuPlan plan);
