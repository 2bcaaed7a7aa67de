#include "ops/sm90/scaled.h"

#include "ops/sm90/tensors.h"

// An expert's last box runs on into the next one's rows, or past the end. Threads load no such rows, but take
// longer to start a tile.
static bool threads_copy_experts_faster(const ScaledGemm *gemm, const ScaledVariant *variant,
                                        const TileShape *shape) {
    enum { LONG_K = 4096, FEW_TILES = 8 };
    if (variant->product == NATIVE_FP8 && shape->rows > 64) return false; // see IS_UPRIGHT
    return gemm->k >= LONG_K || gemm->tokens < (int64_t)FEW_TILES * shape->rows;
}

// None where rows are gathered, or converted by the threads that load them.
static TmaTensor tokens_for_tma(const ScaledGemm *gemm, const ScaledVariant *variant, const TileShape *shape,
                                const TileArgs *args) {
    if (args->groups.gathers || (variant->product == DEQUANTIZED && args->a.format != AS_BF16) ||
        (args->groups.count && threads_copy_experts_faster(gemm, variant, shape)))
        return (TmaTensor){0};
    return rows_for_tma(args->a.codes.data, gemm->tokens, gemm->k * format_bits(args->a.format) / 8,
                        args->a.codes.row_stride, TMA_TOKEN_ROWS(shape->rows));
}

// A gated box has eight gates and then their ups, over and over. None for a preshuffled weight, whose rows
// lie in pieces.
static TmaTensor weights_for_tma(const ScaledGemm *gemm, const ScaledVariant *variant, const TileShape *shape,
                                 const TileArgs *args, const Activation *activation) {
    enum { OCTET = 8 };
    const int64_t bits = format_bits(gemm->b.format), stride = gemm->b.codes.row_stride;
    const int64_t gap = stride << activation->row_shift, ups = activation->up_rows;
    if (gemm->is_shuffled || (ups && gemm->rows % (2L * OCTET))) return (TmaTensor){0};
    const TmaTensor source = {
        .data = gemm->b.codes.data,
        .rank = MAX_TMA_AXES,
        .axes = {{gemm->k * bits / 8, 1, (int)(PERSISTENT_STEP_K(variant->product, shape->rows) * bits / 8)},
                 {ups ? OCTET : gemm->rows, gap, ups ? OCTET : shape->columns},
                 {ups ? 2 : 1, ups * stride, ups ? 2 : 1},
                 {ups ? gemm->rows / OCTET / 2 : 1, OCTET * gap, ups ? shape->columns / OCTET / 2 : 1},
                 {larger(args->groups.count, 1), gemm->b.codes.batch_stride, 1}}};
    return is_mappable(&source) ? source : (TmaTensor){0};
}

void describe_scaled_for_tma(const ScaledGemm *gemm, const ScaledVariant *variant, TileLaunch *launch) {
    launch->a = tokens_for_tma(gemm, variant, launch->plan.shape, launch->args);
    launch->b = weights_for_tma(gemm, variant, launch->plan.shape, launch->args, &launch->out.activation);
}
