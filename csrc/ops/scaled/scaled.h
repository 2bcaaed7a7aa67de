// mxfp8_gemm, blockscale_gemm, and wvsplitk_gemm with scales or a preshuffled weight. A call goes check,
// fold, plan, run.
#pragma once

#include "cpu/cpu.h"
#include "ops/finish.h"
#include "ops/scaled/operand.h"
#include "ops/tile/tile.h"
#include "ops/tokens.h"

typedef enum { MXFP8_GEMM, BLOCKSCALE_GEMM, WVSPLITK_GEMM, SCALED_OPERATIONS } ScaledOperation;

typedef struct {
    const char *function, *a, *a_scale;
} ScaledNames;
extern const ScaledNames scaled_names[SCALED_OPERATIONS];

typedef struct {
    ScaledOperation operation;
    GivenOperand a, b;
    const Tensor *bias, *out, *workspace; // null if left out
    const char *out_dtype;                // null for the default
    FinishCall finish;
} ScaledCall;

// Checks a call for a platform, completes its operands, and describes its result.
bool scaled_check(ScaledCall *call, Platform platform, Tensor *result, Error *error);

typedef struct {
    ScaledOperation operation;
    ScaledGemm gemm;
    Repeats repeats;
    bool is_grouped;          // so that `a` must be taken as it is
    bool needs_gather;        // for a reason that `gemm` does not show
    bool cuts_shuffle_groups; // a gated tile's halves are not whole preshuffle groups
    bool must_stream;         // if any streaming kernel can take it
    int splits, most_rows;    // that a plan must have, as in TilePlan
} ScaledProblem;

void scaled_fold(const ScaledCall *call, const Tensor *out, ScaledProblem *problem);

typedef enum { STREAMED, TILED, ANY_STRIDES } ScaledKind;

// A row of one of the tables in kernels/scaled/.
typedef struct {
    TileVariant tile;
    ScaledKind kind;
    int product;
    Format a_format, b_format;
    Scaling b_scaling;
    int group_k;
    bool b_direct, scales_direct, scale_words, as_is, transposes_b;
} ScaledVariant;

static inline bool is_native(const ScaledVariant *variant) { return variant->product >= NATIVE_FP8; }
static inline bool is_experiment(const ScaledVariant *variant) {
    return variant->scales_direct || variant->tile.cluster > 1;
}

enum { MAX_SCALED_VARIANTS = 80 };

extern const ScaledVariant scaled_variants[];
extern const int scaled_variant_count;

bool can_take(const ScaledVariant *variant, const ScaledProblem *problem, const Device *device);

// `name` is null for the best that can take the operands. Starts `tiles`, with a shape unless the kind is
// TILED and the name leaves that open. `size` is what tiles would be planned for, and is not empty.
const ScaledVariant *choose_scaled_variant(const ScaledProblem *problem, TileProblem size,
                                           const Device *device, const char *name, TilePlan *tiles,
                                           Error *error);

// Whether rows have unit stride, start at whole pieces and lie within a buffer's reach.
bool has_loadable_codes(const ScaledProblem *problem, const Operand *operand);
bool has_loadable_items(const ItemView *items);

// Whether a gated tile's offsets reach the weight's ups and their scales.
bool reaches_gates(const ScaledGemm *gemm, Activation activation);

// The first column whose up enters a block of scales that its gate does not, or zero if there is none.
int gate_seam(const ScaledGemm *gemm, Activation activation);

// Whether the variant needs the dequantising pass, and whether the chip has a variant that takes `a` as
// codes.
bool needs_dequantizing_pass(const ScaledProblem *problem, const ScaledVariant *variant);
bool has_native_variant(const ScaledProblem *problem, const Device *device);

// Whether a low persistent tile could do without the pass after all.
bool suits_dequantizing_producer(const ScaledProblem *problem, const ScaledVariant *variant);

// That of the codes which a kernel finds.
static inline Format stored_b_format(const ScaledGemm *gemm, const Target *target) {
    return gemm->is_shuffled && preshuffles_to_fnuz(gemm->b.format, target) ? E4M3_FNUZ : gemm->b.format;
}

// All but the tile engine's problem, and the partial sums.
TileLaunch scaled_launch(const ScaledGemm *gemm, Activation activation, const ScaledVariant *variant,
                         TilePlan tiles, const Target *target, TileArgs *args);

enum { MAX_SPLIT_K = 8, MAX_SCALED_WORKSPACE = 255 << 20 };

typedef struct {
    CpuPlan cpu;
    bool is_small; // and so nothing below is set: see small.h
    const ScaledVariant *variant;
    TilePlan tiles;
    bool dequantizes;                   // a pass first makes 16-bit rows of `a`
    int64_t launch_tokens, launch_rows; // the most that one grid and the workspace take
    bool redoes_flagged_rows;           // in a launch of their own, which leaves the other rows' bits alone
    int64_t sums_bytes;                 // before the rest of the workspace, if a pass does the finish
    int64_t flags_offset, partial_offset, workspace_bytes;
} ScaledPlan;

// A pure function. `variant` may be null, and `splits` zero, for the plan's own choice.
bool scaled_plan(const ScaledProblem *problem, const Device *device, const char *variant, int splits,
                 ScaledPlan *plan, Error *error);
Text scaled_plan_text(const ScaledProblem *problem, const Device *device, const ScaledPlan *plan);

// What the GEMM computes where a pass does its finish.
ScaledGemm unfinished_scaled(ScaledGemm gemm, void *sums);

bool scaled_run(const ScaledProblem *problem, const ScaledPlan *plan, char *workspace, const Queue *queue,
                Error *error);
