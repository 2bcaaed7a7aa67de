// What a plan with persistent tiles is expected to cost, and the choices that follow from that.
#pragma once

#include "ops/tile/cost.h"

// As estimated_cycles().
double persistent_cycles(TileProblem problem, const Device *device, TilePlan plan);

// A streaming kernel's cycles are from another model, and so do not compare with those.
bool persistent_beats_streaming(TileProblem problem, TilePlan plan);

// Whether the plan does better without the pass that dequantises its rows.
bool dequantizes_in_producer(TileProblem problem, const Device *device, TilePlan plan);

// Schedule's `run`, for a grouped product.
int tile_run(TileProblem problem, const TileShape *shape, const Device *device);
