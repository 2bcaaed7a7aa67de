// Devices by name, for planning with none at hand.
#pragma once

#include "core/device.h"

// A card of cards.def, or a typical device of a GPU target or chip.
bool named_device(const char *name, Device *device, Error *error);
