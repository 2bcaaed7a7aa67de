// Which kernels can take a scaled product's operands.
#include <assert.h>

#include "ops/scaled/scaled.h"

#define IS_PROMOTED(scaling) ((scaling) == BLOCK_SCALED || (scaling) == GROUP_SCALED)
#define WORK_OF(product, scaling)                                                                            \
    ((product) == PLAIN         ? MULTIPLIES                                                                 \
     : (product) != DEQUANTIZED ? MULTIPLIES_FP8                                                             \
     : IS_PROMOTED(scaling)     ? DEQUANTIZES_AND_PROMOTES                                                   \
                                : DEQUANTIZES_WEIGHTS)
#define TILE_VARIANT(name, tiles, types, product, a_format, b_format, scaling, step_k, cluster, streams)     \
    {"scaled",                                                                                               \
     #name,                                                                                                  \
     tiles,                                                                                                  \
     sizeof(types) > 1,                                                                                      \
     step_k,                                                                                                 \
     GREATER(step_k, SCALE_BLOCK),                                                                           \
     cluster,                                                                                                \
     WORK_OF(product, scaling),                                                                              \
     BITS_OF(b_format),                                                                                      \
     GREATER(BITS_OF(a_format), BITS_OF(b_format)),                                                          \
     IS_PROMOTED(scaling),                                                                                   \
     streams}

// NOLINTBEGIN(bugprone-branch-clone): in many rows, GREATER compares a constant with itself
const ScaledVariant scaled_variants[] = {
#define VARIANT(name, body, tiles, types, product, a_format, b_format, scaling, group_k)                     \
    {TILE_VARIANT(name, tiles, types, product, a_format, b_format, scaling, SCALE_BLOCK, 1, true),           \
     STREAMED,                                                                                               \
     product,                                                                                                \
     a_format,                                                                                               \
     b_format,                                                                                               \
     scaling,                                                                                                \
     group_k,                                                                                                \
     false,                                                                                                  \
     false,                                                                                                  \
     (product) == NATIVE_MX,                                                                                 \
     false,                                                                                                  \
     false},
#include "scaled/stream_variants.def"
#undef VARIANT
#define VARIANT(name, body, tiles, types, product, a_format, b_format, scaling, group_k, b_direct,           \
                scales_direct, scale_words, cluster, as_is)                                                  \
    {TILE_VARIANT(name, tiles, types, product, a_format, b_format, scaling,                                  \
                  TILED_STEP_K(product, BITS_OF(a_format), BITS_OF(b_format), scale_words), cluster, false), \
     TILED,                                                                                                  \
     product,                                                                                                \
     a_format,                                                                                               \
     b_format,                                                                                               \
     scaling,                                                                                                \
     group_k,                                                                                                \
     b_direct,                                                                                               \
     scales_direct,                                                                                          \
     scale_words,                                                                                            \
     as_is,                                                                                                  \
     false},
#include "scaled/variants.def"
#undef VARIANT
#define VARIANT(name, body, tiles, types, ...)                                                               \
    {.tile = TILE_VARIANT(name, tiles, types, PLAIN, AS_BF16, AS_BF16, UNSCALED, STEP_ELEMENTS, 1, false),   \
     .kind = TILED,                                                                                          \
     .transposes_b = true},
#include "scaled/transposed_variants.def"
#undef VARIANT
    {.tile = TILE_VARIANT(gather, "", "", DEQUANTIZED, AS_BF16, AS_BF16, UNSCALED, MX_BLOCK, 1, false),
     .kind = ANY_STRIDES},
};
// NOLINTEND(bugprone-branch-clone)
static_assert(sizeof scaled_variants / sizeof *scaled_variants <= MAX_SCALED_VARIANTS, "plans list them all");
const int scaled_variant_count = sizeof scaled_variants / sizeof *scaled_variants;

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

bool has_loadable_items(const ItemView *items) {
    return is_in_reach(items->row_stride) && is_in_reach(items->item_stride);
}

static bool has_loadable_scales(const Operand *operand) { return has_loadable_items(&operand->scales); }

static bool is_loadable(const ScaledProblem *problem, const Operand *operand) {
    return has_loadable_codes(problem, operand) && has_loadable_scales(operand);
}

// A thread loads whole runs of rows, and no run may lie across a gate's end.
static bool has_transposed_experts(const ScaledProblem *problem) {
    const ItemView *codes = &problem->gemm.b.codes;
    return problem->is_grouped && !problem->gemm.is_shuffled && codes->row_stride == 2 &&
           is_in_reach(codes->item_stride) &&
           ((uintptr_t)codes->data | (uintptr_t)codes->item_stride) % PIECE_BYTES == 0 &&
           problem->gemm.rows % (2L * TRANSPOSED_RUN) == 0;
}

bool reaches_gates(const ScaledGemm *gemm, Activation activation) {
    const int64_t of_scales = larger(gemm->b.scales.group_stride, gemm->scale_map.zeros.group_stride);
    return gate_is_in_reach(activation, larger(gemm->b.codes.group_stride, of_scales) / SHUFFLE_ROWS);
}

int gate_seam(const ScaledGemm *gemm, Activation activation) {
    const int seam = -activation.up_rows & (SCALE_BLOCK - 1);
    return gemm->b.scaling == BLOCK_SCALED && !gemm->b.gap && !activation.row_shift &&
                   seam < activation.up_rows
               ? seam
               : 0;
}

// The tensor data mover copies rows of bytes, and takes a stride of zero for something else.
static bool fits_tdm(const Operand *operand, int64_t rows) {
    const bool is_mx = operand->scaling == MX_SCALED;
    return (rows == 1 || (operand->codes.row_stride && (!is_mx || operand->scales.row_stride))) &&
           (!is_mx || operand->scales.item_stride == 1);
}

static bool are_in_runs(const ItemView *scales, unsigned bytes) {
    return scales->item_stride == 1 &&
           ((uintptr_t)scales->data | (uintptr_t)(scales->row_stride | scales->batch_stride)) % bytes == 0;
}

static bool has_scales_in_words(const ScaledProblem *problem) {
    const ScaledGemm *gemm = &problem->gemm;
    return !problem->repeats.count && gemm->k % SCALE_BLOCK == 0 && are_in_runs(&gemm->a.scales, SCALE_RUN) &&
           are_in_runs(&gemm->b.scales, SCALE_RUN);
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
    if (variant->product == NATIVE_INT8) return a->format == INT8 && gemm->k <= MAX_INT8_K;
    if (a->scaling != BLOCK_SCALED) return false;
    if (variant->as_is)
        return a->format == target->fp8 && stored_b_format(gemm, target) == target->fp8 &&
               (b->scaling != BLOCK_SCALED || b->scale_format == AS_FP32);
    // On gfx942 a kernel puts OCP's e4m3 into the chip's own.
    return (a->format == E4M3 || a->format == target->fp8) && (b->format == E4M3 || b->format == target->fp8);
}

static bool multiplies_natively(const ScaledVariant *variant, const ScaledProblem *problem,
                                const Target *target) {
    const ScaledGemm *gemm = &problem->gemm;
    return has_native_formats(variant, gemm, target) &&
           (target->family != GFX1250 || variant->kind == STREAMED || variant->product == NATIVE_INT8 ||
            fits_tdm_feed(variant, problem)) &&
           gemm->k % PIECE_BYTES == 0 && is_loadable(problem, &gemm->a) &&
           (!variant->b_direct || gemm->is_shuffled) &&
           (!(variant->scales_direct || variant->scale_words) || has_scales_in_words(problem));
}

// Only tiles promote by the tokens' scales as well.
static bool has_its_groups(const ScaledVariant *variant, const ScaledGemm *gemm) {
    const ScaleMap *map = &gemm->scale_map;
    return gemm->b.scaling == GROUP_SCALED && variant->group_k <= 1 << map->group_log2 &&
           has_loadable_items(&map->zeros) && (gemm->a.scaling == UNSCALED || variant->kind == TILED);
}

static bool has_its_scaling(const ScaledVariant *variant, const ScaledGemm *gemm) {
    if (variant->group_k || gemm->b.scaling == GROUP_SCALED)
        return variant->group_k && has_its_groups(variant, gemm);
    // A piece's two scales are one load.
    if (variant->b_scaling == NV_SCALED) return gemm->k % MX_BLOCK == 0 && are_in_runs(&gemm->b.scales, 2);
    if (variant->product == NATIVE_INT8) return true;
    if (variant->b_scaling == UNSCALED) return gemm->b.scaling == UNSCALED && gemm->a.scaling == UNSCALED;
    if ((variant->b_scaling == MX_SCALED) == (gemm->b.scaling == MX_SCALED)) return true;
    // With no scales to apply along K, a dequantising tile takes them for ones.
    return variant->kind == TILED && variant->b_scaling == MX_SCALED && gemm->b.scaling == UNSCALED &&
           gemm->a.scaling == UNSCALED;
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

// Recoding a token's NaN sends the rest of its tile to the fallback too.
static bool is_batch_invariant_variant(const ScaledVariant *variant, const ScaledGemm *gemm,
                                       const Target *target) {
    return variant->kind == TILED && !(variant->product == NATIVE_FP8 && gemm->a.format != target->fp8);
}

bool can_take(const ScaledVariant *variant, const ScaledProblem *problem, const Device *device) {
    const ScaledGemm *gemm = &problem->gemm;
    if (variant->kind == ANY_STRIDES) return true;
    if (!gemm->k || problem->needs_gather ||
        !(variant->transposes_b ? has_transposed_experts(problem) : is_loadable(problem, &gemm->b)) ||
        codec_of(gemm->b.format) != codec_of(variant->b_format) || !has_its_scaling(variant, gemm))
        return false;
    if (device->is_batch_invariant && !is_batch_invariant_variant(variant, gemm, device->target))
        return false;
    const TileShape *tile = smallest_tile(&variant->tile, device);
    if (!tile || (variant->tile.cluster > 1 && device->lacks_multicast)) return false;
    // A tile has a block scale for each half: two blocks of a weight, or an expert's gates and ups.
    if (problem->is_grouped && variant->tile.promotes && tile->columns > SCALE_BLOCK) return false;
    if (variant->kind == STREAMED && !is_native(variant)) return is_loadable(problem, &gemm->a);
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
