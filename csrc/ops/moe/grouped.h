// grouped_gemm: one stage of an expert layer, on rows that the caller has sorted.
#pragma once

#include "ops/moe/experts.h"

typedef struct {
    const Tensor *x, *offsets;
    ExpertWeights weights;
    const Tensor *out, *workspace; // null if left out
} GroupedCall;

bool grouped_check(GroupedCall *call, Platform platform, Tensor *result, Error *error);
GroupedGemm grouped_fold(const GroupedCall *call, const Tensor *out);

typedef struct {
    CpuPlan cpu;
    ExpertsPlan gpu;
} GroupedPlan;

bool grouped_plan(const GroupedGemm *grouped, const Device *device, const char *variant, GroupedPlan *plan,
                  Error *error);
Text grouped_plan_text(const GroupedGemm *grouped, const Device *device, const GroupedPlan *plan);
bool grouped_run(const GroupedGemm *grouped, const GroupedPlan *plan, const Queue *queue, Error *error);
