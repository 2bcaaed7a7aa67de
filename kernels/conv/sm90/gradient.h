// The gradient's A never has a tensor map, so producers gather it themselves.
#pragma once

#include "tile/engine.h"

INLINE void tma_load_gathered(TmaCopy copy, const Steps *steps, int step) {}
