// Which kernels can take a scaled product's operands, and which of those is best.
#include <string.h>

#include "ops/scaled/scaled.h"

#define WORK_OF(product, scaling)                                                                            \
    ((product) == PLAIN          ? MULTIPLIES                                                                \
     : (product) != DEQUANTIZED  ? MULTIPLIES_FP8                                                            \
     : (scaling) == BLOCK_SCALED ? DEQUANTIZES_AND_PROMOTES                                                  \
                                 : DEQUANTIZES_WEIGHTS)
#define TILE_VARIANT(name, tiles, types, step_k, work, b_format, cluster)                                    \
    {"scaled", #name, tiles, sizeof(types) > 1, step_k, SCALE_BLOCK, cluster, work, BITS_OF(b_format)}

const ScaledVariant scaled_variants[] = {
#define VARIANT(name, body, tiles, types, format, scaling)                                                   \
    {.tile = TILE_VARIANT(name, tiles, types, SCALE_BLOCK, DEQUANTIZES_WEIGHTS, format, 1),                  \
     .kind = STREAMED,                                                                                       \
     .product = DEQUANTIZED,                                                                                 \
     .b_format = (format),                                                                                   \
     .b_scaling = (scaling)},
#include "scaled/decode_variants.def"
#undef VARIANT
#define VARIANT(name, body, tiles, types, product, a_format, b_format, scaling, b_direct, scales_direct,     \
                cluster, as_is)                                                                              \
    {TILE_VARIANT(name, tiles, types, (product) >= NATIVE_FP8 ? SCALE_BLOCK : STEP_ELEMENTS,                 \
                  WORK_OF(product, scaling), b_format, cluster),                                             \
     TILED,                                                                                                  \
     product,                                                                                                \
     a_format,                                                                                               \
     b_format,                                                                                               \
     scaling,                                                                                                \
     b_direct,                                                                                               \
     scales_direct,                                                                                          \
     as_is},
#include "scaled/variants.def"
#undef VARIANT
    {.tile = TILE_VARIANT(gather, "", "", MX_BLOCK, DEQUANTIZES_WEIGHTS, AS_BF16, 1), .kind = ANY_STRIDES},
};
const int scaled_variant_count = sizeof scaled_variants / sizeof *scaled_variants;

const TileShape *fixed_shape(const ScaledVariant *variant, const Device *device) {
    static const TileShape gather = {NULL, "", NO_FAMILY, GATHER_ROWS, GATHER_COLUMNS, GATHER_WAVES, 0, 0};
    return variant->kind == ANY_STRIDES ? &gather : smallest_tile(&variant->tile, device);
}

// So that a lane's offset within a tile stays below BUFFER_REACH.
static bool is_in_reach(int64_t stride) {
    return stride >= 0 && stride <= BUFFER_REACH / 2 / LARGEST_TILE_SIDE;
}

static bool repeats_keep_alignment(const ScaledProblem *problem) {
    const int run = 1 << problem->gemm.a.codes.run_log2;
    for (int i = 0; i < problem->repeats.count; i++)
        if (problem->repeats.axes[i].x % run) return false;
    return true;
}

bool has_loadable_codes(const ScaledProblem *problem, const Operand *operand) {
    const ItemView *codes = &operand->codes;
    return codes->item_stride == PIECE_BYTES >> codes->run_log2 &&
           ((uintptr_t)codes->data | (uintptr_t)codes->row_stride) % PIECE_BYTES == 0 &&
           is_in_reach(codes->group_stride / SHUFFLE_ROWS) && is_in_reach(codes->row_stride) &&
           (operand == &problem->gemm.b || repeats_keep_alignment(problem));
}

static bool has_loadable_scales(const Operand *operand) {
    return is_in_reach(operand->scales.row_stride) && is_in_reach(operand->scales.item_stride);
}

static bool is_loadable(const ScaledProblem *problem, const Operand *operand) {
    return has_loadable_codes(problem, operand) && has_loadable_scales(operand);
}

// The tensor data mover copies rows of bytes, and takes a stride of zero for something else.
static bool fits_tdm(const Operand *operand, int64_t rows) {
    const bool is_mx = operand->scaling == MX_SCALED;
    return (rows == 1 || (operand->codes.row_stride && (!is_mx || operand->scales.row_stride))) &&
           (!is_mx || operand->scales.item_stride == 1);
}

static bool has_scales_in_words(const ScaledProblem *problem) {
    const ItemView *a = &problem->gemm.a.scales, *b = &problem->gemm.b.scales;
    return !problem->repeats.count && problem->gemm.k % SCALE_BLOCK == 0 &&
           ((uintptr_t)a->data | (uintptr_t)b->data | (uintptr_t)(a->row_stride | b->row_stride)) %
                   SCALE_RUN ==
               0;
}

// It takes a preshuffled weight in whole groups of rows.
static bool fits_tdm_feed(const ScaledVariant *variant, const ScaledProblem *problem) {
    const ScaledGemm *gemm = &problem->gemm;
    return fits_tdm(&gemm->a, gemm->tokens) &&
           (variant->b_direct ||
            (gemm->is_shuffled ? !problem->cuts_shuffle_groups : fits_tdm(&gemm->b, gemm->rows)));
}

static bool has_native_formats(const ScaledVariant *variant, const ScaledGemm *gemm, const Target *target) {
    const Operand *a = &gemm->a, *b = &gemm->b;
    if (variant->product == NATIVE_MX)
        return a->scaling == MX_SCALED && a->format == variant->a_format && b->format == variant->b_format;
    if (a->scaling != BLOCK_SCALED) return false;
    if (variant->as_is)
        return a->format == target->fp8 && b->format == target->fp8 &&
               (b->scaling != BLOCK_SCALED || b->scale_format == AS_FP32);
    // On gfx942 a kernel puts OCP's e4m3 into the chip's own.
    return (a->format == E4M3 || a->format == target->fp8) && (b->format == E4M3 || b->format == target->fp8);
}

static bool multiplies_natively(const ScaledVariant *variant, const ScaledProblem *problem,
                                const Target *target) {
    const ScaledGemm *gemm = &problem->gemm;
    return has_native_formats(variant, gemm, target) &&
           (target->family != GFX1250 || fits_tdm_feed(variant, problem)) && gemm->k % PIECE_BYTES == 0 &&
           is_loadable(problem, &gemm->a) && (!variant->b_direct || gemm->is_shuffled) &&
           (!variant->scales_direct || has_scales_in_words(problem));
}

static bool has_its_scaling(const ScaledVariant *variant, const ScaledGemm *gemm) {
    if (variant->b_scaling == UNSCALED) return gemm->b.scaling == UNSCALED && gemm->a.scaling == UNSCALED;
    if ((variant->b_scaling == MX_SCALED) == (gemm->b.scaling == MX_SCALED)) return true;
    // With no scales to apply along K, a dequantising tile takes them for ones.
    return variant->kind == TILED && variant->b_scaling == MX_SCALED && gemm->b.scaling == UNSCALED &&
           gemm->a.scaling == UNSCALED;
}

static bool is_native(const ScaledVariant *variant) {
    return variant->product == NATIVE_FP8 || variant->product == NATIVE_MX;
}
static bool is_experiment(const ScaledVariant *variant) {
    return variant->scales_direct || variant->tile.cluster > 1;
}

bool needs_dequantizing_pass(const ScaledProblem *problem, const ScaledVariant *variant) {
    const Operand *a = &problem->gemm.a;
    return variant->kind == TILED && !is_native(variant) &&
           (is_quantized(a->format) || !has_loadable_codes(problem, a) || problem->gemm.k % PIECE_ELEMENTS);
}

bool suits_dequantizing_producer(const ScaledProblem *problem, const ScaledVariant *variant) {
    const Operand *a = &problem->gemm.a;
    return variant->b_scaling == MX_SCALED && a->scaling == MX_SCALED && is_loadable(problem, a) &&
           !problem->gemm.is_shuffled;
}

static bool can_take(const ScaledVariant *variant, const ScaledProblem *problem, const Device *device) {
    const ScaledGemm *gemm = &problem->gemm;
    if (variant->kind == ANY_STRIDES) return true;
    if (!gemm->k || problem->needs_gather || !is_loadable(problem, &gemm->b) ||
        codec_of(gemm->b.format) != codec_of(variant->b_format) || !has_its_scaling(variant, gemm))
        return false;
    if (!smallest_tile(&variant->tile, device) || (variant->tile.cluster > 1 && device->lacks_multicast))
        return false;
    if (variant->kind == STREAMED) return is_loadable(problem, &gemm->a);
    if (problem->is_grouped && (is_experiment(variant) || needs_dequantizing_pass(problem, variant)))
        return false;
    if (is_native(variant)) return multiplies_natively(variant, problem, device->target);
    // The dequantising pass takes any strides, but leaves block scales where they are.
    return is_in_reach(2 * round_up(gemm->k, MX_BLOCK)) &&
           (gemm->a.scaling != BLOCK_SCALED || has_loadable_scales(&gemm->a));
}

bool has_native_variant(const ScaledProblem *problem, const Device *device) {
    for (const ScaledVariant *variant = scaled_variants; variant < scaled_variants + scaled_variant_count;
         variant++)
        if (is_native(variant) && can_take(variant, problem, device)) return true;
    return false;
}

// Weights that skip LDS are loaded again by each tile of tokens, so they gain nothing where the same product
// would take a larger tile through LDS.
static bool has_larger_tile_through_lds(const ScaledVariant *direct, const ScaledProblem *problem,
                                        TileProblem size, const Device *device) {
    for (const ScaledVariant *other = scaled_variants; other < scaled_variants + scaled_variant_count;
         other++) {
        if (other->b_direct || !is_native(other) || is_experiment(other) || !can_take(other, problem, device))
            continue;
        const TilePlan open = {.variant = &other->tile, .splits = problem->is_grouped};
        return plan_tiles(size, device, open).shape->rows > smallest_tile(&direct->tile, device)->rows;
    }
    return false;
}

// A persistent tile of few rows also reads each weight once, and overlaps the ends of K, where a decode
// kernel idles. That does not outweigh a pass over the tokens.
static bool persistent_streams_better(const ScaledProblem *problem, const Device *device) {
    const ScaledGemm *gemm = &problem->gemm;
    if (problem->is_grouped ? problem->is_unsorted : !is_quantized(gemm->b.format)) return false;
    for (const ScaledVariant *variant = scaled_variants; variant < scaled_variants + scaled_variant_count;
         variant++) {
        if (variant->kind != TILED || !can_take(variant, problem, device)) continue;
        const TileShape *shape = smallest_tile(&variant->tile, device);
        if (shape->persistent && !splits_tokens(gemm->a.format, gemm->b.format) &&
            (!needs_dequantizing_pass(problem, variant) || suits_dequantizing_producer(problem, variant)))
            return true;
    }
    return false;
}

// The higher the better. Zero is for the experiments, which hardware has yet to judge.
static int rank_of(const ScaledVariant *variant, const ScaledProblem *problem, TileProblem size,
                   const Device *device) {
    enum {
        EXPERIMENT,
        GATHERS,
        STREAMS_AGAIN,
        PROMOTES,
        DEQUANTIZES,
        DIRECT_AGAIN,
        NATIVE,
        AS_IS,
        DIRECT,
        STREAMS_ONCE
    };
    if (is_experiment(variant)) return EXPERIMENT;
    if (variant->kind == ANY_STRIDES) return GATHERS;
    if (variant->kind == STREAMED)
        return problem->streams_best && !persistent_streams_better(problem, device) ? STREAMS_ONCE
                                                                                    : STREAMS_AGAIN;
    if (!is_native(variant)) return variant->b_scaling == BLOCK_SCALED ? PROMOTES : DEQUANTIZES;
    if (!variant->b_direct) return variant->as_is ? AS_IS : NATIVE;
    return has_larger_tile_through_lds(variant, problem, size, device) ? DIRECT_AGAIN : DIRECT;
}

static bool is_named(const ScaledVariant *variant, const char *name, const Device *device, TilePlan *tiles) {
    *tiles = (TilePlan){.variant = &variant->tile};
    return variant->kind != ANY_STRIDES ? parse_tile_variant(name, &variant->tile, device, tiles)
                                        : strcmp(name, variant->tile.name) == 0;
}

const ScaledVariant *choose_scaled_variant(const ScaledProblem *problem, TileProblem size,
                                           const Device *device, const char *name, TilePlan *tiles,
                                           Error *error) {
    const ScaledVariant *const end = scaled_variants + scaled_variant_count, *best = end - 1;
    Text names = {""};
    for (const ScaledVariant *variant = scaled_variants; variant < end; variant++) {
        if (!can_take(variant, problem, device)) continue;
        if (rank_of(variant, problem, size, device) > rank_of(best, problem, size, device)) best = variant;
        if (!name) continue;
        if (is_named(variant, name, device, tiles)) return variant;
        if (variant->kind != ANY_STRIDES)
            list_tile_variants(&names, &variant->tile, device);
        else
            append(&names, "%s%s", *names.chars ? ", " : "", variant->tile.name);
    }
    *tiles = (TilePlan){.variant = &best->tile};
    if (!name) return best;
    set_error(error, VALUE_ERROR, "variant is '%.64s', but for these operands on %s must be one of %s", name,
              device->target->name, names.chars);
    return NULL;
}
