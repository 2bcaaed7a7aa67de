// gemm and contract, and what runs any GeneralProduct. That may take passes before and after its GEMM, which
// are products themselves. So a plan is a dry run, which launches nothing and measures the workspace.
#pragma once

#include "core/products.h"
#include "cpu/cpu.h"
#include "ops/queue.h"

// Each axis of an operand or of the result has a label, and those with one label go in step.
enum { MAX_LABELS = 2 * MAX_RANK, NO_LABEL = -1 };

typedef struct {
    const Tensor *terms[TERMS], *workspace; // null if left out
    double alpha, beta;
    const char *activation, *out_dtype; // null for none, and for the default
    const char *equation;               // null for gemm
    // The check finds the rest.
    int labels[TERM_OUT + 1][MAX_RANK];
    int64_t sizes[MAX_LABELS]; // -1 for a label that nothing has
    int result_rank;
} ProductCall;

bool label_matmul(ProductCall *call, Error *error);
bool label_equation(ProductCall *call, Error *error);
bool product_check(ProductCall *call, Platform platform, Tensor *result, Error *error);
void product_fold(const ProductCall *call, const Tensor *out, GeneralProduct *product);

bool scalar_of(DLDataType dtype, Scalar *type);
DLDataType dtype_of_scalar(Scalar type);

// `out_dtype` may be null. int8 gives int32 unless that names a float type, and fp64 only itself.
bool choose_result_type(Scalar operands, const char *out_dtype, DLDataType *result, Error *error);

// That a bias, a residual or a multiplier suits the result's type. It may be null.
bool check_term_type(const Tensor *term, DLDataType result, Error *error);

// What the caller asks for, where the plan would otherwise choose.
typedef struct {
    char variant[72]; // or empty
    int splits;       // or zero
} Wishes;

Wishes wishes_of(const char *variant, int splits);

// A run, or a dry one. Functions take it by value, so what they take of the workspace is free when they
// return.
typedef struct {
    const Queue *queue;
    Wishes wishes;
    char *workspace;
    int64_t used;
    int64_t *needed; // null, unless the run is dry
    Text *text;      // null, unless the run is to describe its first part
    Error *error;
} Runner;

// `queue` need only have a device.
Runner dry_runner(const Queue *queue, Wishes wishes, int64_t *needed, Text *text, Error *error);
char *take_workspace(Runner *runner, int64_t bytes);

// For the passes before and after, which the caller's wishes are not about.
Runner for_pass(Runner runner);

// Adds to the description, after a comma unless that is its first word on the plan.
void note_choice(const Runner *runner, const char *words);

bool run_product(const GeneralProduct *whole, Runner runner);
Text product_key(const GeneralProduct *whole);
void describe_product(Text *text, const GeneralProduct *whole);

// With no terms and no axes.
void begin_product(GeneralProduct *product);
void add_axis(GeneralProduct *product, ProductAxis axis); // unless its size is 1

// Orders the axes as memory does, and merges those that continue each other in every tensor.
void simplify_product(GeneralProduct *product, bool follows_b);
void sort_axes(GeneralProduct *product, int term); // within each kind, by that tensor's strides
int count_axes(const GeneralProduct *product, AxisKind kind);

// Whether a kind's axes make one stride in a tensor, which is zero if there are none.
bool has_one_stride(const GeneralProduct *product, AxisKind kind, int term, int64_t *bytes);

// Splits a product into one that leaves bare sums in the workspace, and `finish`, which adds so many splits
// of those and does the rest. Returns the bytes of one split.
int64_t defer_epilogue(GeneralProduct *product, int64_t splits, Runner *runner, GeneralProduct *finish);

// The two ways of a GPU: the tile engine, for 8 and 16 bits, and the general kernels.
bool suits_engine(const GeneralProduct *product, const Runner *runner);
bool fits_engine(const GeneralProduct *product, const Runner *runner); // in one launch
bool run_on_engine(GeneralProduct *product, Runner runner);
bool fits_general(const GeneralProduct *product, const Runner *runner);
bool run_general(GeneralProduct *product, Runner runner);

bool is_general_variant(const char *name);
#define GENERAL_VARIANTS "general_128, general_64, general_dots"
