// A wave's arithmetic for one step. Weights are replaced by the next step's as soon as they are spent, which
// keeps most of a step in flight. That needs loads that return in order; see stream.c for other chips.
#pragma once

#include "scaled/stream/groups.h"
#include "scaled/stream/scales.h"
#include "scaled/stream/weights.h"

enum {
    SCALES_PLACE = ZEROS_PLACE + ZERO_PIECES,
    SCALE_PIECES = (FIRST_WORDS + SECOND_WORDS + SUM_WORDS) / 4
};

// The scales or the sums, of which there may be none, follow the tokens.
typedef struct {
    Piece tokens[SCALES_PLACE + SCALE_PIECES];
} Stage;

// Where a wave has several cache lines of each row, it loads a whole one at a time.
enum { REFILL_SLICES = SLICES > 2 ? 2 : 1 };

typedef struct {
    Weights weights;
    int index;
    bool has_two_parts; // each token
    uint32_t flags;
    WeightGroups groups;
} Wave;

INLINE uint32_t *staged_scales(const Stage *stage) { return (uint32_t *)(stage->tokens + SCALES_PLACE); }

INLINE void hold_sums(Accumulators *acc) {
    enum {
        HOLDS_EACH = TAKES_DOT2 || (TILE_M == 1 && GROUP_K > 0),
        HELD = TAKES_DOT2 ? (int)FRAGMENT_PIECES : (int)LONE_SUMS
    };
    UNROLL
    for (int each = 0; each < STRIPS * BLOCKS * !HOLDS_EACH; each++)
        HOLD(acc->of[each / BLOCKS][each % BLOCKS].value);
    UNROLL
    for (int each = 0; each < BLOCKS * HELD * HOLDS_EACH; each++) {
        float sum = acc->of[0][each % BLOCKS].value[each / BLOCKS];
        HOLD(sum);
        acc->of[0][each % BLOCKS].value[each / BLOCKS] = sum;
    }
}

INLINE void refill_after(Accumulators *acc, Wave *own, int end_slice, Step next) {
    if (!LOADS_RETURN_IN_ORDER || end_slice % REFILL_SLICES) return;
    // Or the products sink below the refill, whose registers are then copied, and so waited for.
    hold_sums(acc);
    HOLD(own->flags);
    fetch_slices(&own->weights, end_slice - REFILL_SLICES, REFILL_SLICES, next);
}

#if PRODUCT == NATIVE_FP8 || PRODUCT == NATIVE_MX
static_assert(REFILL_SLICES % SPAN_SLICES == 0, "a product's weights are refilled together");

// A lane's share of 16 rows over a span.
typedef struct {
    Slices of[2];
    uint32_t scale;
} SpanFragment;

INLINE void add_product(Accumulator *acc, const SpanFragment *tokens, const SpanFragment *weights) {
    Piece a[2 * FRAGMENT_SLICE_PIECES], b[2 * FRAGMENT_SLICE_PIECES];
    UNROLL
    for (int i = 0; i < 2 * FRAGMENT_SLICE_PIECES; i++) {
        a[i] = tokens->of[i / FRAGMENT_SLICE_PIECES].piece[i % FRAGMENT_SLICE_PIECES];
        b[i] = weights->of[i / FRAGMENT_SLICE_PIECES].piece[i % FRAGMENT_SLICE_PIECES];
    }
#if PRODUCT == NATIVE_MX
    MX_STEP(B_FORMAT, b, weights->scale, A_FORMAT, a, tokens->scale, acc);
#else
    fp8_step(IN_OPERAND_ORDER(b, a), acc);
#endif
}

INLINE SpanFragment weights_of_span(const Wave *own, const Stage *stage, int span, int block) {
    SpanFragment fragment = {{{{{0}}}}, 0};
    UNROLL
    for (int i = 0; i < SPAN_SLICES; i++)
        fragment.of[i] = slices_of(own->weights.slice[span * SPAN_SLICES + i].codes[block]);
    if (STAGES_MX_SCALES)
        fragment.scale = read_mx_scale(
            staged_scales(stage), FIRST_WORDS / SPANS + wave_first_column(own->index) + block * MATRIX_SIDE,
            k_team(own->index) * WAVE_SPANS + span);
    return fragment;
}

INLINE SpanFragment tokens_of_span(const Wave *own, const Stage *stage, int span, int strip) {
    enum { FRAGMENTS = A_BITS / 4 };
    SpanFragment fragment = {{{{{0}}}}, 0};
    UNROLL
    for (int i = 0; i < FRAGMENTS; i++)
        fragment.of[i] = read_tokens(stage->tokens, own->index, false, strip, span * FRAGMENTS + i);
    if (STAGES_MX_SCALES)
        fragment.scale =
            read_mx_scale(staged_scales(stage), strip * MATRIX_SIDE, k_team(own->index) * WAVE_SPANS + span);
    return fragment;
}

INLINE void multiply_step(Accumulators *acc, Wave *own, const Stage *stage, bool is_ordinary, Step next) {
    UNROLL
    for (int span = 0; span < WAVE_SPANS; span++) {
        UNROLL
        for (int i = MAY_RECODE * SPAN_SLICES - 1; i >= 0; i--)
            await_slice(&own->weights.slice[span * SPAN_SLICES + i]);
        recode_slices(&own->weights, span * SPAN_SLICES, SPAN_SLICES, &own->flags);
        SpanFragment weights[BLOCKS];
        UNROLL
        for (int block = 0; block < BLOCKS; block++)
            weights[block] = weights_of_span(own, stage, span, block);
        UNROLL
        for (int strip = 0; strip < STRIPS; strip++) {
            const SpanFragment tokens = tokens_of_span(own, stage, span, strip);
            UNROLL
            for (int block = 0; block < BLOCKS; block++) {
                Accumulator products = {{0}}, *sums = &acc->of[strip][block];
                add_product(PROMOTES ? &products : sums, &tokens, &weights[block]);
                if (PROMOTES) promote(sums, &products, staged_scales(stage), own->index, span, strip, block);
            }
        }
        refill_after(acc, own, (span + 1) * SPAN_SLICES, next);
    }
}
#else
// A lane keeps a sum for each of its pieces, all of the one token and of its own row of the block.
INLINE void dot_slice(Accumulators *acc, const WideSlice *wide, const Stage *stage, int wave, int slice,
                      int part) {
    UNROLL
    for (int each = 0; each < GROWTH * FRAGMENT_PIECES; each++) {
        const int j = each / FRAGMENT_PIECES, i = each % FRAGMENT_PIECES;
        const Piece token =
            token_piece(stage->tokens, wave, part, 0, slice * GROWTH + j, fragment_column(lane_id(), i));
        UNROLL
        for (int block = 0; block < BLOCKS; block++)
            acc->of[0][block].value[i] =
                dot_piece(TYPE, wide->of[j][block].piece[i], token, acc->of[0][block].value[i]);
    }
}

INLINE void multiply_fragments(Accumulators *acc, const Fragment *blocks, const Stage *stage, const Wave *own,
                               int product) {
    Slices weights[BLOCKS];
    UNROLL
    for (int block = 0; block < BLOCKS; block++) weights[block] = slices_of(blocks[block]);
    UNROLL
    for (int strip = 0; strip < STRIPS; strip++) {
        const Slices tokens = read_tokens(stage->tokens, own->index, own->has_two_parts, strip, product);
        UNROLL
        for (int each = 0; each < FRAGMENT_SLICE_PIECES / SLICE_LANE_PIECES * BLOCKS; each++) {
            const int block = each % BLOCKS, i = each / BLOCKS * SLICE_LANE_PIECES;
            if (PRODUCT == NATIVE_INT8)
                int8_step(IN_OPERAND_ORDER(weights[block].piece + i, tokens.piece + i),
                          &acc->of[strip][block]);
            else
                slice_step(TYPE, IN_OPERAND_ORDER(weights[block].piece + i, tokens.piece + i),
                           &acc->of[strip][block]);
        }
        if (LANES_HOLD_ROWS) keep_order(); // those take twice the registers, so one strip's are enough
    }
}

INLINE WideSlice widen_slice(Wave *own, bool is_ordinary, int slice) {
    Slice *codes = &own->weights.slice[slice];
    await_slice(codes);
    UNROLL
    for (int block = 0; block < TRADES_CODES * BLOCKS; block++) trade_codes(&codes->codes[block]);
    const Format format = is_ordinary && B_CODEC == FP8 ? E4M3 : own->weights.b.format;
    return IN_BRANCH(WEIGHTS_PATH, WIDENING_CODEC, format, dequantize_slice, codes, is_ordinary, &own->flags);
}

INLINE void dot_parts(Accumulators *acc, const WideSlice *wide, const Stage *stage, const Wave *own,
                      int slice) {
    dot_slice(acc, wide, stage, own->index, slice, 0);
    if (!own->has_two_parts) return;
    mark_path(TOKENS_PATH, 1U << AS_FP16);
    dot_slice(acc, wide, stage, own->index, slice, 1);
}

#if GROUP_K
INLINE void multiply_step(Accumulators *acc, Wave *own, const Stage *stage, bool is_ordinary, Step next) {
    enum { GROUP_PRODUCTS = GROUP_K / MX_BLOCK };
    static_assert(GROUP_PRODUCTS <= (int)GROWTH, "no group spans slices");
    const Accumulators zeros = {0};
    UNROLL
    for (int slice = 0; slice < SLICES; slice++) {
        const WideSlice wide = widen_slice(own, is_ordinary, slice);
        Accumulators products = zeros;
        GroupFactors factors;
        UNROLL
        for (int j = 0; j < GROWTH * !TAKES_DOT2; j++) {
            const int group = (slice * GROWTH + j) / GROUP_PRODUCTS;
            multiply_fragments(&products, wide.of[j], stage, own, slice * GROWTH + j);
            if (MASKS_TOKEN) continue;
            // Halfway through the group, which keeps the sums smallest, and so their rounding errors.
            if (j % GROUP_PRODUCTS == (GROUP_PRODUCTS - 1) / 2) {
                factors = factors_of_group(&own->groups, group);
                take_off_offsets(&products, &factors, &own->groups, staged_scales(stage), group);
            }
            if ((j + 1) % GROUP_PRODUCTS) continue;
            promote_group(acc, &products, &factors);
            products = zeros;
        }
        if (TAKES_DOT2) dot_parts(&products, &wide, stage, own, slice);
        if (SUMS_OWN_PIECES) promote_pieces(acc, &products, &own->groups, staged_scales(stage), slice);
        if (B_CODEC == FP8) hold_sums(acc); // or the products sink into the next slice's branches
        refill_after(acc, own, slice + 1, next);
    }
}
#else
// NVFP4's, for a masked token.
INLINE void promote_halves(Accumulators *acc, const Accumulators *products, const Slice *slice,
                           uint32_t *flags) {
    UNROLL
    for (int block = 0; block < BLOCKS; block++) {
        const uint32_t scales = extend_pair(slice->nv_scales[block][0]);
        const float first = for_broadcast(reduced_nv_scale(scales, 0)),
                    second = for_broadcast(reduced_nv_scale(scales, 1));
        const Accumulator factors = {{first, first, second, second}};
        add_elementwise_product(&acc->of[0][block], products->of[0][block], factors);
        *flags |= special_nv_scales(scales);
    }
}

INLINE void multiply_slice(Accumulators *acc, Wave *own, const Stage *stage, bool is_ordinary, int slice) {
    const WideSlice wide = widen_slice(own, is_ordinary, slice);
    UNROLL
    for (int j = 0; j < GROWTH * !TAKES_DOT2; j++)
        multiply_fragments(acc, wide.of[j], stage, own, slice * GROWTH + j);
    if (TAKES_DOT2) dot_parts(acc, &wide, stage, own, slice);
}

INLINE void multiply_step(Accumulators *acc, Wave *own, const Stage *stage, bool is_ordinary, Step next) {
    const Accumulators zeros = {0};
    Accumulators products = zeros;
    UNROLL
    for (int slice = 0; slice < SLICES; slice++) {
        multiply_slice(PROMOTES + MASKS_TOKEN > 0 ? &products : acc, own, stage, is_ordinary, slice);
        if (MASKS_TOKEN) {
            promote_halves(acc, &products, &own->weights.slice[slice], &own->flags);
            products = zeros;
        }
        refill_after(PROMOTES ? &products : acc, own, slice + 1, next);
        if (!PROMOTES || (slice + 1) % SPAN_SLICES) continue;
        UNROLL
        for (int each = 0; each < STRIPS * BLOCKS; each++) {
            const int strip = each / BLOCKS, block = each % BLOCKS;
            promote(&acc->of[strip][block], &products.of[strip][block], staged_scales(stage), own->index,
                    slice / SPAN_SLICES, strip, block);
        }
        products = zeros;
    }
}
#endif
#endif
