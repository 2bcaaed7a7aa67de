// Which of the kernels that can take a scaled product is best.
#include <string.h>

#include "ops/scaled/small.h"

// Among the kernels of one kind, the higher does the same work in fewer instructions. Zero is for the
// experiments, which hardware has yet to judge.
static int rank_of(const ScaledVariant *variant) {
    enum { EXPERIMENT, PROMOTES, DEQUANTIZES, NATIVE, LEANEST };
    if (is_experiment(variant)) return EXPERIMENT;
    if (!is_native(variant))
        return variant->b_scaling == BLOCK_SCALED || variant->group_k == MX_BLOCK ? PROMOTES : DEQUANTIZES;
    return variant->as_is || variant->scale_words ? LEANEST : NATIVE;
}

// Weights that skip LDS spare a lower tile more than the leanest loop does, so there the cost decides.
static bool is_outranked(const ScaledVariant *variant, int top) {
    return rank_of(variant) < top && !(variant->b_direct && variant->product == NATIVE_FP8);
}

// Where fp8 meets fp4, the largest tile has LDS for only half a cache line of each fp4 row. A preshuffled
// weight's rows share their lines, so it loses nothing by that.
static int most_rows_of(const ScaledVariant *variant, const ScaledProblem *problem) {
    const bool takes_half_lines = variant->kind == TILED && variant->scale_words &&
                                  format_bits(variant->a_format) > format_bits(variant->b_format) &&
                                  !problem->gemm.is_shuffled;
    return takes_half_lines && !problem->most_rows ? LARGEST_TILE_SIDE / 2 : problem->most_rows;
}

static TilePlan open_plan(const ScaledVariant *variant, const ScaledProblem *problem) {
    static const TileShape of_gather = {
        NULL, "", NO_FAMILY, GATHER_ROWS, GATHER_COLUMNS, GATHER_WAVES, 1, STEP_PIECES * PIECE_BYTES, 0, 0};
    const Format a = problem->gemm.a.format;
    return (TilePlan){.variant = &variant->tile,
                      .shape = variant->kind == ANY_STRIDES ? &of_gather : NULL,
                      .splits = a == INT8, // partial sums are floats, and would round
                      .most_rows = most_rows_of(variant, problem),
                      .has_mx_rows = suits_dequantizing_producer(problem, variant),
                      .token_work = variant->product != DEQUANTIZED       ? TAKES_TOKENS
                                    : splits_tokens(a, variant->b_format) ? SPLITS_TOKENS
                                    : is_quantized(a)                     ? DEQUANTIZES_TOKENS
                                                                          : TAKES_TOKENS};
}

// In the order of the tables, which end with the kernel that takes anything.
typedef struct {
    const ScaledVariant *of[MAX_SCALED_VARIANTS];
    int count;
} Candidates;

static const ScaledVariant *cheapest(const Candidates *all, const ScaledProblem *problem, TileProblem size,
                                     const Device *device, TilePlan *tiles) {
    int top[ANY_STRIDES + 1] = {1, 1, INT32_MAX};
    for (int i = 0; i < all->count; i++)
        top[all->of[i]->kind] = (int)larger(top[all->of[i]->kind], rank_of(all->of[i]));
    const ScaledVariant *best = &scaled_variants[scaled_variant_count - 1];
    const bool streams = problem->must_stream && all->count && all->of[0]->kind == STREAMED;
    TilePlan least = {0};
    for (int i = 0; i < all->count; i++) {
        const ScaledVariant *variant = all->of[i];
        if (is_outranked(variant, top[variant->kind]) || (streams && variant->kind != STREAMED)) continue;
        TilePlan plan = open_plan(variant, problem);
        if (problem->splits) plan.splits = problem->splits;
        if (device->is_batch_invariant) plan.most_rows = 0; // which an expert layer's batch decides
        plan = plan_tiles(size, device, plan);
        if (least.shape && !is_better(size, plan, least)) continue;
        best = variant;
        least = plan;
    }
    *tiles = open_plan(best, problem);
    if (best->kind == STREAMED) tiles->shape = least.shape;
    return best;
}

static bool is_named(const ScaledVariant *variant, const char *name, const Device *device, TilePlan *tiles) {
    return variant->kind != ANY_STRIDES ? parse_tile_variant(name, &variant->tile, device, tiles)
                                        : strcmp(name, variant->tile.name) == 0;
}

const ScaledVariant *choose_scaled_variant(const ScaledProblem *problem, TileProblem size,
                                           const Device *device, const char *name, TilePlan *tiles,
                                           Error *error) {
    Candidates all;
    all.count = 0;
    for (int i = 0; i < scaled_variant_count; i++)
        if (can_take(&scaled_variants[i], problem, device)) all.of[all.count++] = &scaled_variants[i];
    if (!name && device->is_batch_invariant)
        return cheapest(&all, problem, invariant_reference, device, tiles);
    if (!name) return cheapest(&all, problem, size, device, tiles);
    for (int i = 0; i < all.count; i++) {
        *tiles = open_plan(all.of[i], problem);
        if (is_named(all.of[i], name, device, tiles)) return all.of[i];
    }
    Text names = {""};
    if (problem->splits <= 1 && can_take_as_small(problem, device)) append(&names, SMALL_VARIANT);
    for (int i = 0; i < all.count - 1; i++) list_tile_variants(&names, &all.of[i]->tile, device);
    set_error(error, VALUE_ERROR,
              "variant is '%.64s', but for these operands on %s must be one of %s%sgather", name,
              device->target->name, names.chars, *names.chars ? ", " : "");
    return NULL;
}
