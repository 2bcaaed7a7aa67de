// permute, im2col and col2im. A call goes check, fold, plan, run.
#pragma once

#include "cpu/cpu.h"
#include "ops/queue.h"

typedef enum { BY_COPY, BY_TILES, BY_PIECES, PERMUTE_PATHS } PermutePath;

typedef struct {
    CpuPlan cpu;
    PermutePath path; // of permute, on a GPU
} LayoutPlan;

typedef struct {
    const Tensor *x, *out, *workspace; // the last two are null if left out
    int count;
    int64_t dims[MAX_RANK]; // which permute_check() makes positive
    bool is_scaled;
    double scale;
} PermuteCall;

bool permute_check(PermuteCall *call, Platform platform, Tensor *result, Error *error);
Permutation permute_fold(const PermuteCall *call, const Tensor *out);
Text permute_key(const Permutation *job);
bool permute_plan(const Permutation *job, const Device *device, const char *variant, LayoutPlan *plan,
                  Error *error);
Text permute_plan_text(const Permutation *job, const Device *device, LayoutPlan plan);
bool permute_run(const Permutation *job, LayoutPlan plan, const Queue *queue, Error *error);

// For other operations' passes, which set `from`, `to` and `item_bytes`, and then list the axes from the
// innermost of a dense result.
void append_dense_axis(Permutation *job, int64_t size, int64_t from);
void simplify_permutation(Permutation *job);                             // which counts its items too
bool run_permutation(Permutation job, const Queue *queue, Error *error); // simplifies and plans it

typedef struct {
    bool folds; // as col2im does
    int rank;   // 1 to 3 axes, which are the first entries of the arrays
    const Tensor *input, *out, *workspace;
    int64_t size[CONV_AXES]; // for im2col, patches_check() takes it from the input
    int64_t taps[CONV_AXES], dilation[CONV_AXES], padding[CONV_AXES], stride[CONV_AXES];
} PatchCall;

bool patches_check(PatchCall *call, Platform platform, Tensor *result, Error *error);
Patches patches_fold(const PatchCall *call, const Tensor *out);
Text patches_key(const Patches *job);
bool patches_plan(const Patches *job, const Device *device, const char *variant, LayoutPlan *plan,
                  Error *error);
Text patches_plan_text(const Patches *job, const Device *device, LayoutPlan plan);
bool patches_run(const Patches *job, LayoutPlan plan, const Queue *queue, Error *error);

// That elements have 1, 2, 4, 8 or 16 bytes.
bool check_item_type(const Tensor *tensor, Error *error);
