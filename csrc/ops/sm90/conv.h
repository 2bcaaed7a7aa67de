// What the TMA is told of a convolution's operands.
#pragma once

#include "ops/conv/conv.h"

void describe_conv_for_tma(const Conv *part, const ConvPlan *plan, TileLaunch *launch);
