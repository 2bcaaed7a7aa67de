// One grouped GEMM: a stage of moe_gemm, or all of grouped_gemm.
#pragma once

#include "moe/args.h"
#include "ops/scaled/scaled.h"

// Kernels count rows and columns in 32 bits, and a route's rows must fit the workspace.
enum { MAX_EXPERT_SIDE = 1 << 24, MAX_GROUPED_ROWS = 1 << 30 };

typedef struct {
    GivenOperand operand;
    const Tensor *bias; // null if left out
    Tensor merged;      // for with_whole_rows()
} ExpertWeights;

// `x` is a matrix of bf16 or fp16, or on the CPU of fp32.
bool check_tokens(const Tensor *x, Platform platform, Error *error);
bool check_indices(const Tensor *indices, Error *error);

// That they are [E, N, k] of a kind that x's type allows. `k` may be negative, for any.
bool check_expert_weights(ExpertWeights *weights, const Tensor *x, int64_t k, Error *error);

// With no `a`, no `out` and no activation yet.
ExpertGemms fold_expert_weights(const ExpertWeights *weights, ElementType type);
IndexView index_view(const Tensor *indices);
Operand rows_as_operand(MatrixView rows, ElementType type);

typedef struct {
    const ScaledVariant *variant;
    TilePlan tiles;
} ExpertsPlan;

// Whether kernels can reach `a` from its row 0, as a gather must.
bool can_gather(const ScaledGemm *gemm, int64_t tokens);
bool has_native_experts(const ExpertGemms *gemms, const Device *device);

// For `gemm.tokens` rows, which are spread evenly if they are sorted. `variant` may be null.
bool plan_experts(const ExpertGemms *gemms, bool is_sorted, const Device *device, const char *variant,
                  ExpertsPlan *plan, Error *error);
void describe_experts(Text *text, const ExpertsPlan *plan);

// `groups` has the rows and their routes.
bool launch_experts(const ExpertGemms *gemms, Groups groups, const ExpertsPlan *plan, const Queue *queue,
                    Error *error);

// For the kernels that loop over `count` things.
int32_t workgroups_for(int64_t count, const Queue *queue);
bool launch_pass(const char *kernel, int32_t workgroups, int threads, void *args, size_t args_bytes,
                 const Queue *queue, Error *error);
