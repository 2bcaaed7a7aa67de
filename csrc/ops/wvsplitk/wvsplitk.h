// wvsplitk_gemm on plain operands: out = finish(x * weight^T + bias). A call goes check, fold, plan, run.
#pragma once

#include "cpu/cpu.h"
#include "ops/dense/dense.h"
#include "ops/finish.h"
#include "ops/product/product.h"
#include "ops/tokens.h"

typedef struct {
    const Tensor *x, *weight;
    const Tensor *bias, *out, *workspace; // null if left out
    const char *out_dtype;                // null for x's
    FinishCall finish;
} WvsplitkCall;

// Checks a call for a platform and describes its result: row-major, with no memory yet.
bool wvsplitk_check(const WvsplitkCall *call, Platform platform, Tensor *result, Error *error);

typedef struct {
    Gemm gemm;
    Repeats repeats;
} WvsplitkProblem;

void wvsplitk_fold(const WvsplitkCall *call, const Tensor *out, WvsplitkProblem *problem);

// A row of kernels/wvsplitk/variants.def.
typedef struct {
    const char *name;
    const char *kernels[2]; // for BF16 and FP16
    int tokens, rows, waves, k_waves, chunk;
    bool strided;
} WvsplitkVariant;

extern const WvsplitkVariant wvsplitk_variants[];
extern const int wvsplitk_variant_count;

// On a GPU, a few tokens have a `variant` or take the `columns` of a transposed weight, and many are `dense`.
typedef struct {
    bool is_dense, takes_columns;
    CpuPlan cpu;
    const WvsplitkVariant *variant;
    int group_rows, early_workgroups, early_pieces; // as in WvsplitkArgs
    DensePlan dense;
    int64_t launch_tokens, launch_rows; // the most that one grid takes
    bool is_general;                    // so that it runs as any product does, which may stage its operands
    int64_t sums_bytes;                 // at the start of the workspace, if a pass does the finish
    int64_t workspace_bytes;
} WvsplitkPlan;

// A pure function. `variant` is a name, or null for the plan's own choice.
bool wvsplitk_plan(const WvsplitkProblem *problem, const Device *device, const char *variant,
                   WvsplitkPlan *plan, Error *error);
Text wvsplitk_plan_text(const WvsplitkProblem *problem, const Device *device, const WvsplitkPlan *plan);

void describe_wvsplitk_plan(Text *text, const Gemm *gemm, const Device *device, const WvsplitkPlan *plan);

// What the GEMM computes where a pass does its finish.
Gemm unfinished(Gemm gemm, void *sums);

// Runs it as a GeneralProduct.
bool run_as_product(const Gemm *gemm, Runner runner);

// One repeat, with no wait at its end.
bool run_linear(const Gemm *gemm, const WvsplitkPlan *plan, char *workspace, const Queue *queue,
                Error *error);
bool wvsplitk_run(const WvsplitkProblem *problem, const WvsplitkPlan *plan, char *workspace,
                  const Queue *queue, Error *error);
