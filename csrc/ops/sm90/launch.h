// What only Hopper's launches have.
#pragma once

#include "ops/tile/tile.h"

// Completes the launch of a product whose arguments are filled in. It will point to `tensors`.
void adapt_to_sm90(const TileLaunch *product, const Device *device, TmaTensor tensors[TENSOR_MAPS],
                   Launch *launch);
