#pragma once

#include "cpu/cpu.h"
#include "moe/router.h"

void cpu_route(const RouterArgs *job, CpuPlan plan);
