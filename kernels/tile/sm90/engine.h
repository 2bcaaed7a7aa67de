// The engine that only Hopper runs: wgmma, TMA and clusters.
#pragma once

#if PERSISTENT
#include "tile/sm90/persistent.h"
#else
#include "tile/sm90/transposed.h"
#endif
