#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "ops/wvsplitk/wvsplitk.h"

enum {
#define VARIANT(name, ...) name,
#include "wvsplitk/variants.def"
#undef VARIANT
};

const WvsplitkVariant wvsplitk_variants[] = {
#define VARIANT(name, body, tokens, rows, waves, k_waves, chunk, stages_x, strided)                          \
    {#name,  {"wvsplitk_" #name "_bf16", "wvsplitk_" #name "_fp16"}, tokens, rows, waves, k_waves, chunk,    \
     strided},
#include "wvsplitk/variants.def"
#undef VARIANT
};
const int wvsplitk_variant_count = sizeof wvsplitk_variants / sizeof *wvsplitk_variants;

static const TileVariant dense =
#define VARIANT(name, body, tiles) PLAIN_VARIANT("dense", name, tiles, true, STEP_ELEMENTS)
#include "dense/variants.def"
#undef VARIANT
    ;

// Each 16 tokens stream the weight again. On the CPU, twice is still cheaper than packing it.
enum { MAX_GPU_SKINNY_TOKENS = 16, MAX_CPU_SKINNY_TOKENS = 32 };

// A lane's offset in a buffer spans fewer rows than these, which leaves room for a chunk of K.
enum { SKINNY_WINDOW_ROWS = 64, DENSE_WINDOW_ROWS = 2 * LARGEST_TILE_SIDE };

static bool has_aligned_rows(MatrixView matrix, int window_rows) {
    return matrix.column_stride == 1 && (uintptr_t)matrix.data % PIECE_BYTES == 0 &&
           matrix.row_stride % PIECE_ELEMENTS == 0 && matrix.row_stride >= 0 &&
           matrix.row_stride <= BUFFER_REACH / 2 / (unsigned)window_rows;
}

static bool all_rows_are_aligned(const WvsplitkProblem *problem, int window_rows) {
    for (int i = 0; i < problem->repeats.count; i++)
        if (problem->repeats.axes[i].x % PIECE_ELEMENTS) return false;
    return has_aligned_rows(problem->gemm.x, window_rows) &&
           has_aligned_rows(problem->gemm.weight, window_rows);
}

static bool loads_whole_pieces(const WvsplitkProblem *problem) {
    return problem->gemm.k < PIECE_ELEMENTS ||
           all_rows_are_aligned(problem, SKINNY_WINDOW_ROWS); // or has none
}

static bool suits_tiles(const WvsplitkProblem *problem) {
    return problem->gemm.k && problem->gemm.k <= MAX_TILED_K &&
           all_rows_are_aligned(problem, DENSE_WINDOW_ROWS);
}

static int choose_variant(const WvsplitkProblem *problem, const Device *device) {
    const Gemm *gemm = &problem->gemm;
    if (!loads_whole_pieces(problem)) return strided;
    if (gemm->tokens <= 1) return lanes_t1;
    if (gemm->tokens <= 2) return lanes_t2;
    // Without dot2, widening and multiplying for four tokens takes longer than the weights take to arrive.
    if (gemm->tokens <= 4 && device->target->dot2_types & 1 << gemm->type) return lanes_t4;
    if (gemm->tokens <= wvsplitk_variants[matrix_t8].tokens) return matrix_t8;
    // The wide tile reads x half as often, but keeps little in flight, so a CU needs several of them.
    enum { WIDE_GROUPS_PER_UNIT = 4 };
    const WvsplitkVariant *wide = &wvsplitk_variants[matrix_wide];
    const int64_t groups = ceil_div(gemm->tokens, wide->tokens) * ceil_div(gemm->rows, wide->rows);
    return groups / WIDE_GROUPS_PER_UNIT >= device->units ? matrix_wide : matrix_narrow;
}

static bool refuse_operands(const char *name, const char *needs, Error *error) {
    return FAIL(error, VALUE_ERROR,
                "variant '%s' needs x and weight with unit-stride K and 16-byte-aligned rows %s", name,
                needs);
}

static bool find_variant(const WvsplitkProblem *problem, const Device *device, const char *name,
                         WvsplitkPlan *plan, Error *error) {
    plan->is_dense = parse_tile_variant(name, &dense, device, &plan->tiles);
    if (plan->is_dense)
        return suits_tiles(problem) ||
               refuse_operands(name, "at most 4 MiB apart, and K from 1 to 2^29", error);
    Text names = {""};
    for (const WvsplitkVariant *variant = wvsplitk_variants;
         variant < wvsplitk_variants + wvsplitk_variant_count; variant++) {
        plan->variant = variant;
        if (strcmp(variant->name, name) == 0)
            return variant->strided || loads_whole_pieces(problem) ||
                   refuse_operands(name, "at most 32 MiB apart", error);
        append(&names, "%s%s", *names.chars ? ", " : "", variant->name);
    }
    list_tile_variants(&names, &dense, device);
    return FAIL(error, VALUE_ERROR, "variant is '%.64s', but on a GPU must be one of %s", name, names.chars);
}

// As few rows as make no more rounds of workgroups than full ones, so that no CU idles in the last.
static int balanced_rows(const Gemm *gemm, const WvsplitkVariant *variant, const Device *device) {
    if (!gemm->tokens || !gemm->rows) return variant->rows;
    const int64_t units =
        ceil_div(device->units, ceil_div(gemm->tokens, variant->tokens)); // for each token tile
    const int64_t rounds = ceil_div(ceil_div(gemm->rows, variant->rows), units);
    return (int)ceil_div(gemm->rows, rounds * units);
}

// About what memory can deliver in the gap between two kernels. More delays the loads that are needed first,
// and so a small weight gets less.
static void plan_prefetch(const Gemm *gemm, const Device *device, WvsplitkPlan *plan) {
    enum { LEAST_ROWS = 10, MOST_ROWS = 48, PIECES_PER_ROW = 128, SHARES = 5 }; // of rows, for each CU
    const int64_t pieces = gemm->k / PIECE_ELEMENTS;
    const double share = (double)gemm->rows * (double)pieces / PIECES_PER_ROW / SHARES;
    const int rows = (int)fmin(fmax(share, LEAST_ROWS * device->units), MOST_ROWS * device->units);
    plan->early_pieces = pieces < PIECES_PER_ROW ? (int)pieces : PIECES_PER_ROW;
    plan->early_groups = pieces && gemm->tokens <= plan->variant->tokens ? rows / plan->group_rows : 0;
}

static void plan_skinny(const Gemm *gemm, const Device *device, WvsplitkPlan *plan) {
    plan->group_rows = balanced_rows(gemm, plan->variant, device);
    plan->launch_tokens = (int64_t)device->max_grid * plan->variant->tokens;
    plan->launch_rows = (int64_t)device->max_grid * plan->group_rows;
    plan_prefetch(gemm, device, plan);
}

static TileProblem dense_launch(const Gemm *gemm, const WvsplitkPlan *plan) {
    return (TileProblem){1, plan->launch_tokens, plan->launch_rows, gemm->k};
}

static void plan_dense(const Gemm *gemm, const Device *device, WvsplitkPlan *plan) {
    enum { SIDE = SMALLEST_TILE_SIDE };
    plan->launch_rows = smaller(larger(gemm->rows, 1), smaller(device->max_grid, 4096) * SIDE);
    plan->launch_tokens =
        smaller(larger(gemm->tokens, 1), device->max_grid / ceil_div(plan->launch_rows, SIDE) * SIDE);
    plan->tiles = plan_tiles(dense_launch(gemm, plan), device, plan->tiles);
    plan->workspace_bytes =
        gemm->tokens && gemm->rows ? partial_sums_bytes(dense_launch(gemm, plan), plan->tiles) : 0;
}

bool wvsplitk_plan(const WvsplitkProblem *problem, const Device *device, const char *variant,
                   WvsplitkPlan *plan, Error *error) {
    const Gemm *gemm = &problem->gemm;
    *plan =
        (WvsplitkPlan){.is_dense = gemm->tokens > MAX_CPU_SKINNY_TOKENS && gemm->k, .tiles.variant = &dense};
    if (device->target->platform == CPU)
        return plan_cpu((double)gemm->tokens * (double)gemm->rows * (double)gemm->k, device, variant,
                        &plan->cpu, error);
    plan->is_dense = gemm->tokens > MAX_GPU_SKINNY_TOKENS && suits_tiles(problem);
    plan->variant = &wvsplitk_variants[choose_variant(problem, device)];
    if (variant && !find_variant(problem, device, variant, plan, error)) return false;
    (plan->is_dense ? plan_dense : plan_skinny)(gemm, device, plan);
    return true;
}

Text wvsplitk_plan_text(const WvsplitkProblem *problem, const Device *device, const WvsplitkPlan *plan) {
    const Gemm *gemm = &problem->gemm;
    const WvsplitkVariant *variant = plan->variant;
    Text text = {""};
    append(&text,
           "wvsplitk_gemm %s T=%" PRId64 " N=%" PRId64 " K=%" PRId64 " on %s: ", element_name(gemm->type),
           gemm->tokens, gemm->rows, gemm->k, device->target->name);
    if (plan->cpu.kernels)
        describe_cpu(&text, plan->cpu);
    else if (plan->is_dense)
        describe_tiles(&text, dense_launch(gemm, plan), plan->tiles);
    else
        append(&text,
               "variant %s, %" PRId64 " x %" PRId64
               " workgroups of %d threads, %d rows each, K in chunks of %d",
               variant->name, ceil_div(gemm->tokens, variant->tokens), ceil_div(gemm->rows, plan->group_rows),
               variant->waves * device->target->wave_size, plan->group_rows, variant->chunk);
    describe_repeats(&text, &problem->repeats);
    return text;
}
