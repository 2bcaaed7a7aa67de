#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "dense/columns_args.h"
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

// Each 16 tokens stream the weight again. On the CPU, twice is still cheaper than packing it.
enum { MAX_CPU_SKINNY_TOKENS = 32 };

// A lane's offset in a buffer spans fewer rows than this, which leaves room for a chunk of K.
enum { WINDOW_ROWS = 64 };

static bool repeats_keep_alignment(const WvsplitkProblem *problem) {
    for (int i = 0; i < problem->repeats.count; i++)
        if (problem->repeats.axes[i].x % PIECE_ELEMENTS) return false;
    return true;
}

// Or has none to load.
static bool loads_whole_pieces(const WvsplitkProblem *problem) {
    const Gemm *gemm = &problem->gemm;
    return gemm->k < PIECE_ELEMENTS ||
           (repeats_keep_alignment(problem) && has_aligned_rows(gemm->x, WINDOW_ROWS) &&
            has_aligned_rows(gemm->weight, WINDOW_ROWS));
}

static int choose_variant(const WvsplitkProblem *problem, const Device *device) {
    const Gemm *gemm = &problem->gemm;
    if (!loads_whole_pieces(problem)) return strided;
    if (gemm->tokens <= 1) return lanes_t1;
    if (gemm->tokens <= 2) return lanes_t2;
    // Without dot2, converting and multiplying for four tokens takes longer than the weights take to arrive.
    if (gemm->tokens <= 4 && device->target->dot2_types & 1 << gemm->type) return lanes_t4;
    if (gemm->tokens <= wvsplitk_variants[matrix_t8].tokens) return matrix_t8;
    // The wide tile reads x half as often, but keeps little in flight, so a CU needs several of them.
    enum { WIDE_GROUPS_PER_UNIT = 4 };
    const WvsplitkVariant *wide = &wvsplitk_variants[matrix_wide];
    const int64_t groups = ceil_div(gemm->tokens, wide->tokens) * ceil_div(gemm->rows, wide->rows);
    return groups / WIDE_GROUPS_PER_UNIT >= device->units ? matrix_wide : matrix_narrow;
}

// `fitting` is the dense variant that the operands allow, if any.
static bool find_variant(const WvsplitkProblem *problem, const Device *device, const char *name,
                         const TileVariant *fitting, WvsplitkPlan *plan, Error *error) {
    plan->is_dense = false;
    Text names = {""};
    for (const WvsplitkVariant *variant = wvsplitk_variants;
         variant < wvsplitk_variants + wvsplitk_variant_count; variant++) {
        plan->variant = variant;
        if (strcmp(variant->name, name) == 0)
            return variant->strided || loads_whole_pieces(problem) ||
                   FAIL(error, VALUE_ERROR,
                        "variant '%s' needs x and weight with unit-stride K and 16-byte-aligned rows at most "
                        "32 MiB apart",
                        name);
        append(&names, "%s%s", *names.chars ? ", " : "", variant->name);
    }
    if (strcmp(name, "columns") == 0)
        return FAIL(
            error, VALUE_ERROR,
            "variant 'columns' needs a weight stored as [K, N], N and K multiples of 8, and rows of that "
            "and of x with unit stride, 16-byte-aligned and at most 4 MiB apart");
    append(&names, ", columns");
    TilePlan *tiles = &plan->dense.tiles;
    plan->is_dense = parse_dense_variant(name, device, tiles, &names);
    if (plan->is_dense) return check_dense_variant(name, tiles->variant, fitting, error);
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
    plan->early_workgroups = pieces && gemm->tokens <= plan->variant->tokens ? rows / plan->group_rows : 0;
}

static void plan_skinny(const Gemm *gemm, const Device *device, WvsplitkPlan *plan) {
    plan->group_rows = balanced_rows(gemm, plan->variant, device);
    plan->launch_tokens = (int64_t)device->max_grid * plan->variant->tokens;
    plan->launch_rows = (int64_t)device->max_grid * plan->group_rows;
    plan_prefetch(gemm, device, plan);
}

static void plan_many_tokens(const Gemm *gemm, const Device *device, WvsplitkPlan *plan) {
    plan->dense = plan_dense(gemm, device, plan->dense.tiles);
    plan->launch_tokens = plan->dense.launch_tokens;
    plan->launch_rows = plan->dense.launch_rows;
    plan->workspace_bytes = gemm->tokens && gemm->rows
                                ? partial_sums_bytes(dense_launch(gemm, &plan->dense), plan->dense.tiles)
                                : 0;
}

static bool plan_gemm(const WvsplitkProblem *problem, const Device *device, const char *variant,
                      WvsplitkPlan *plan, Error *error) {
    const Gemm *gemm = &problem->gemm;
    *plan = (WvsplitkPlan){.is_dense = gemm->tokens > MAX_CPU_SKINNY_TOKENS && gemm->k &&
                                       !device->is_batch_invariant};
    if (device->target->platform == CPU)
        return plan_cpu((double)gemm->tokens * (double)gemm->rows * (double)gemm->k, device, variant,
                        &plan->cpu, error);
    const TileVariant *fitting = repeats_keep_alignment(problem) ? dense_variant_for(gemm) : NULL;
    plan->dense.tiles.variant = fitting;
    plan->is_dense = gemm->tokens > DECODE_TOKENS && fitting;
    plan->variant = &wvsplitk_variants[choose_variant(problem, device)];
    const bool suits_columns = fitting == &dense_variants[B_TRANSPOSED] && gemm->rows % PIECE_ELEMENTS == 0;
    if (suits_columns && (variant ? strcmp(variant, "columns") == 0 : !plan->is_dense)) {
        *plan = (WvsplitkPlan){.takes_columns = true,
                               .launch_tokens = (int64_t)device->max_grid * COLUMNS_TOKENS,
                               .launch_rows = (int64_t)device->max_grid * COLUMNS_WIDTH};
        return true;
    }
    if (variant && !find_variant(problem, device, variant, fitting, plan, error)) return false;
    // Of the decode kernels, only the streaming one has a gate.
    if (!variant && !is_simple_finish(&gemm->finish) && gemm->tokens <= DECODE_TOKENS &&
        fitting == &dense_variants[BOTH_K_MAJOR]) {
        const TileProblem size = {1, larger(gemm->tokens, 1), larger(gemm->rows, 1), gemm->k};
        plan->is_dense = true;
        plan->dense.tiles =
            plan_tiles(size, device, (TilePlan){.variant = &streamed_dense_variant, .splits = 1});
    }
    (plan->is_dense ? plan_many_tokens : plan_skinny)(gemm, device, plan);
    return true;
}

static bool finishes_itself(const Gemm *gemm, const WvsplitkPlan *plan) {
    const Finish *finish = &gemm->finish;
    if (plan->cpu.kernels) return !has_finish(finish);
    const TilePlan *tiles = &plan->dense.tiles;
    if (!plan->is_dense || !tiles->variant || !tiles->variant->streams || tiles->splits > 1)
        return is_simple_finish(finish);
    return !finish->activation.up_rows || (plan->launch_rows >= gemm->rows &&
                                           gate_is_in_reach(finish->activation, 2 * gemm->weight.row_stride));
}

// That takes the tile engine whatever the strides of the tokens, which the batch may change.
static bool plan_as_product(const WvsplitkProblem *problem, const Device *device, WvsplitkPlan *plan,
                            Error *error) {
    const Queue queue = {.device = *device};
    const bool is_apart = !is_simple_finish(&problem->gemm.finish);
    Gemm gemm = is_apart ? unfinished(problem->gemm, NULL) : problem->gemm;
    *plan =
        (WvsplitkPlan){.is_general = true, .sums_bytes = is_apart ? finish_bytes(gemm.tokens, gemm.rows) : 0};
    if (!repeats_keep_alignment(problem))
        gemm.x.data = (char *)1; // as some repeat's is, which is then staged
    if (!run_as_product(&gemm, dry_runner(&queue, wishes_of(NULL, 0), &plan->workspace_bytes, NULL, error)))
        return false;
    plan->workspace_bytes += plan->sums_bytes;
    return true;
}

bool wvsplitk_plan(const WvsplitkProblem *problem, const Device *device, const char *variant,
                   WvsplitkPlan *plan, Error *error) {
    if (device->is_batch_invariant && device->target->platform != CPU && !variant)
        return plan_as_product(problem, device, plan, error);
    if (!plan_gemm(problem, device, variant, plan, error)) return false;
    if (finishes_itself(&problem->gemm, plan)) return true;
    WvsplitkProblem plain = *problem;
    plain.gemm = unfinished(problem->gemm, NULL);
    plan_gemm(&plain, device, variant, plan, error);
    plan->sums_bytes = finish_bytes(plain.gemm.tokens, plain.gemm.rows);
    plan->workspace_bytes += plan->sums_bytes;
    return true;
}

void describe_wvsplitk_plan(Text *text, const Gemm *gemm, const Device *device, const WvsplitkPlan *plan) {
    const WvsplitkVariant *variant = plan->variant;
    if (plan->cpu.kernels) {
        describe_cpu(text, plan->cpu);
    } else if (plan->is_general) {
        const Queue queue = {.device = *device};
        const Gemm own = plan->sums_bytes ? unfinished(*gemm, NULL) : *gemm;
        int64_t bytes = 0;
        Error unused;
        run_as_product(&own, dry_runner(&queue, wishes_of(NULL, 0), &bytes, text, &unused));
    } else if (plan->takes_columns) {
        append(text, "variant columns, %" PRId64 " x %" PRId64 " workgroups of %d threads",
               ceil_div(gemm->rows, COLUMNS_WIDTH), ceil_div(gemm->tokens, COLUMNS_TOKENS), COLUMNS_THREADS);
    } else if (plan->is_dense) {
        describe_tiles(text, dense_launch(gemm, &plan->dense), plan->dense.tiles);
    } else {
        append(text,
               "variant %s, %" PRId64 " x %" PRId64
               " workgroups of %d threads, %d rows each, K in chunks of %d",
               variant->name, ceil_div(gemm->tokens, variant->tokens), ceil_div(gemm->rows, plan->group_rows),
               variant->waves * device->target->wave_size, plan->group_rows, variant->chunk);
    }
    if (plan->sums_bytes) append(text, ", finished by a pass");
}

Text wvsplitk_plan_text(const WvsplitkProblem *problem, const Device *device, const WvsplitkPlan *plan) {
    const Gemm *gemm = &problem->gemm;
    Text text = {""};
    append(&text,
           "wvsplitk_gemm %s T=%" PRId64 " N=%" PRId64 " K=%" PRId64 " on %s: ", element_name(gemm->type),
           gemm->tokens, gemm->rows, gemm->k, device->target->name);
    describe_wvsplitk_plan(&text, gemm, device, plan);
    describe_repeats(&text, &problem->repeats);
    return text;
}
