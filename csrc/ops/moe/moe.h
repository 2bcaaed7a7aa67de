// moe_gemm: a whole expert layer. A call goes check, fold, plan, run.
#pragma once

#include "ops/moe/experts.h"

typedef enum { KEEPS_ACTIVATIONS, QUANTIZES_LIKE_WEIGHTS, QUANTIZES_TO_FP8 } Quantizing;

typedef struct {
    const Tensor *x, *topk_weights, *topk_ids;
    ExpertWeights w1, w2;
    const Tensor *expert_map, *out, *workspace; // null if left out
    Activation activation;                      // but for its rows
    bool is_gated, is_interleaved, weighs_input;
    Quantizing quantizing;
} MoeCall;

bool moe_check(MoeCall *call, Platform platform, Tensor *result, Error *error);
ExpertLayer moe_fold(const MoeCall *call, const Tensor *out);

typedef struct {
    Preparation preparation;
    Format format; // of QUANTIZED rows
    ExpertsPlan gemms;
    int64_t row_bytes; // of its activations in the workspace
} StagePlan;

typedef enum { UNSORTED, SORTED_BY_GEMMS, SORTED_BY_PASS } Sorting;

// The workspace has the sort's tables, then a hidden row for each route, then an intermediate one, then the
// block scales of ROUNDED rows. Until the second GEMM writes the hidden rows, they hold the first one's
// prepared activations.
typedef struct {
    CpuPlan cpu;
    StagePlan first, second;
    Sorting sorting;
    bool ends_in_one_launch; // of moe_down, in place of the second GEMM and the combination
    int64_t chunk_tokens;
    int64_t hidden_offset, intermediate_offset, scales_offset, workspace_bytes;
} MoePlan;

// A pure function. `variant` is for both GEMMs, and may be null.
bool moe_plan(const ExpertLayer *layer, const Device *device, const char *variant, MoePlan *plan,
              Error *error);
Text moe_plan_text(const ExpertLayer *layer, const Device *device, const MoePlan *plan);

typedef struct {
    char *rows, *block_scales;
} Prepared;

// What a GEMM's `a` is, once its rows have been prepared.
Operand prepared_rows(const ExpertGemms *gemms, const StagePlan *stage, ElementType type, Prepared at);

bool moe_run(const ExpertLayer *layer, const MoePlan *plan, char *workspace, const Queue *queue,
             Error *error);
