// The slow way to a tile, which is right for any strides, formats, codes and scales. Elements are gathered
// one by one, and put in bf16 under the nearest safe scale. What is left of the scales multiplies each 32 of
// K in fp32.
#pragma once

#include "formats/dequantize.h"
#include "formats/fp16_parts.h"
#include "tile/epilogue/gate.h"

// For the kinds of operand that only their own kernels take, and those that take any.
#ifdef SCALING
#define IS_SCALED_BY(operand, kind) (SCALING == (kind))
#define SUMS_INTEGERS(args) false
#else
#define IS_SCALED_BY(operand, kind) ((operand)->scaling == (kind))
#define SUMS_INTEGERS(args) ((args)->given_a.format == INT8 && (args)->k <= MAX_INT8_K)
#endif

// Whether any thread of the workgroup has a fallback flag. `votes` is LDS that nobody is using, a word a
// wave.
INLINE bool workgroup_has_flags(uint32_t flags, uint32_t *votes, int waves) {
    const float count = wave_sum(flags ? 1.0F : 0.0F);
    if (lane_id() == 0) votes[thread_id() / WAVE_SIZE] = bits_from_float(count);
    lds_barrier(); // every wave has voted
    uint32_t any = 0;
    for (int wave = 0; wave < waves; wave++) any |= votes[wave];
    lds_barrier(); // every wave has counted
    return any;
}

// Before any scale.
INLINE float value_at(const Operand *operand, int row, int k) {
    const uint8_t *at = (const uint8_t *)code_at(operand, row, k);
    const Format format = operand->format;
    const uint32_t low = at[0], high = at[!is_quantized(format)];
    return is_quantized(format) ? exact_value(format, is_packed(format) ? low >> k % 2 * 4 & 15 : low)
                                : widen(format == AS_FP16 ? FP16 : BF16, (uint16_t)(low | high << 8));
}

// Eight values from `k` on, with zeros from `end_k` on. They shift through the registers, as an index would
// put them in memory.
INLINE Octet gather_values(const Operand *operand, int row, int k, int end_k) {
    Octet values = {{0}};
    NO_UNROLL
    for (int at = lesser(k + PIECE_ELEMENTS, end_k) - 1; at >= k; at--) {
        UNROLL
        for (int i = PIECE_ELEMENTS - 1; i > 0; i--) values.value[i] = values.value[i - 1];
        values.value[0] = value_at(operand, row, at);
    }
    return values;
}

INLINE uint32_t mx_scale_at(const Operand *operand, int row, int k) {
    return operand->scaling == MX_SCALED ? *(const uint8_t *)scale_at(operand, row, k) : (uint32_t)UNIT_SCALE;
}

// What the nearest safe scale leaves of an element's scale.
INLINE float scale_left(const Operand *operand, int row, int k) {
    if (operand->scaling == BLOCK_SCALED) return load_scale(operand->scale_format, scale_at(operand, row, k));
    const uint32_t scale = mx_scale_at(operand, row, k);
    return scale_value(scale == NAN_SCALE ? scale : scale - nearest_safe_scale(scale) + UNIT_SCALE);
}

INLINE float weight_scale_left(const TileArgs *args, const Operand *b, int row, int k) {
    if (!IS_SCALED_BY(b, GROUP_SCALED)) return scale_left(b, row, k);
    return load_scale(b->scale_format, group_scale_at(b, &READ_AFRESH(*args)->scale_map, row, k));
}

INLINE float weight_zero(const TileArgs *args, const Operand *b, int batch, int row, int k) {
    return IS_SCALED_BY(b, GROUP_SCALED) && b->format == INT4
               ? zero_point(&READ_AFRESH(*args)->scale_map, batch, row, k)
               : 0;
}

// The operand's row for each piece of a lane's fragment.
typedef struct {
    int of[FRAGMENT_PIECES];
} FragmentRows;

// `args` is null for A.
INLINE Fragment gather_fragment(const TileArgs *args, const Operand *operand, ElementType type,
                                FragmentRows rows, int k, Tile block) {
    Fragment fragment = {{{0}}};
    NO_UNROLL
    for (int i = 0; i < FRAGMENT_PIECES; i++) {
        const int row = i ? rows.of[FRAGMENT_PIECES - 1] : rows.of[0];
        const int own_k = k + fragment_column(lane_id(), i) * PIECE_ELEMENTS;
        const float scale =
            args && IS_SCALED_BY(operand, NV_SCALED)
                ? decode(E4M3, *(const uint8_t *)scale_at(operand, row, lesser(own_k, block.end_k - 1)))
                : scale_value(nearest_safe_scale(mx_scale_at(operand, row, k)));
        const Octet values = times(less(gather_values(operand, row, own_k, block.end_k),
                                        args ? weight_zero(args, operand, block.batch, row, k) : 0),
                                   scale);
        fragment.piece[0] = fragment.piece[FRAGMENT_PIECES - 1];
        fragment.piece[FRAGMENT_PIECES - 1] =
            type == FP16 ? narrowed(FP16, values.value) : narrowed(BF16, values.value);
    }
    return fragment;
}

INLINE uint32_t finite_pair(uint32_t pair) {
    return pair & ~((((pair & 0x7F807F80U) + 0x00800080U) >> 15 & 0x10001U) * 0xFFFFU);
}

// An fp16 `a` meets a bf16 `b` in two parts. The low one may be zero, so it must not meet an infinity.
INLINE void multiply_parts(Fragment a, Fragment b, Accumulator *acc) {
    Fragment high, low, finite;
    UNROLL
    for (int i = 0; i < FRAGMENT_PIECES; i++) {
        const Piece own = b.piece[i];
        const Piece cleaned = {finite_pair(own.x), finite_pair(own.y), finite_pair(own.z),
                               finite_pair(own.w)};
        high.piece[i] = fp16_parts(a.piece[i], false);
        low.piece[i] = fp16_parts(a.piece[i], true);
        finite.piece[i] = cleaned;
    }
    matrix_step(BF16, b, high, acc);
    matrix_step(BF16, finite, low, acc);
}

INLINE void shift_in(Accumulator *acc, float last) {
    UNROLL
    for (int i = 1; i < ACC_VALUES; i++) acc->value[i - 1] = acc->value[i];
    acc->value[ACC_VALUES - 1] = last;
}

// Read afresh at each use, as both together would overflow the scalar registers.
INLINE Operand fresh_a(const TileArgs *args) { return READ_AFRESH(*args)->given_a; }
INLINE Operand fresh_b(const TileArgs *args, Tile tile) {
    return matrix_of_batch(READ_AFRESH(*args)->b, tile.batch);
}

INLINE Accumulator fallback_product(const TileArgs *args, Tile block, bool is_up) {
    const ElementType a_type = args->given_a.format == AS_FP16 ? FP16 : BF16,
                      b_type = args->b.format == AS_FP16 ? FP16 : BF16;
    FragmentRows of_a, of_b;
    UNROLL
    for (int i = 0; i < FRAGMENT_PIECES; i++) {
        of_a.of[i] = token_row(args, block, fragment_row(lane_id(), i));
        of_b.of[i] = channel_row(args, block, fragment_row(lane_id(), i), is_up);
    }
    Accumulator acc = {{0}};
    NO_UNROLL
    for (int k = block.first_k; k < block.end_k; k += MX_BLOCK) {
        Operand a = fresh_a(args);
        const Fragment rows = gather_fragment(0, &a, a_type, of_a, k, block);
        Operand b = fresh_b(args, block);
        const Fragment columns = gather_fragment(args, &b, b_type, of_b, k, block);
        Accumulator part = {{0}};
        if (b_type == FP16)
            matrix_step(FP16, columns, rows, &part);
        else if (a_type == FP16)
            multiply_parts(rows, columns, &part);
        else
            matrix_step(BF16, columns, rows, &part);
        a = fresh_a(args), b = fresh_b(args, block);
        NO_UNROLL
        for (int i = 0; i < ACC_VALUES; i++) { // a gathered `a` has no scales
            const int row = block.first_row + lesser(acc_column(lane_id(), i), block.rows - 1);
            const float scale =
                scale_left(&a, row, k) *
                weight_scale_left(args, &b, channel_row(args, block, acc_row(lane_id(), i), is_up), k);
            const int32_t sum =
                SUMS_INTEGERS(args) ? (int32_t)bits_from_float(acc.value[0]) + (int32_t)part.value[0] : 0;
            shift_in(&acc, !SUMS_INTEGERS(args)         ? acc.value[0] + part.value[0] * scale
                           : k + MX_BLOCK < block.end_k ? float_from_bits((uint32_t)sum)
                                                        : (float)sum * scale);
            shift_in(&part, 0);
        }
    }
    return acc;
}

INLINE bool is_redone(const TileArgs *args, int row) {
    return !args->redoes_flagged_rows || args->flagged_rows[row];
}

// One wave computes and stores `block`, which is at most 16 by 16.
INLINE void fallback_block(const TileArgs *args, Tile block) {
    Accumulator acc = {{0}}, ups = {{0}};
    NO_UNROLL
    for (int is_up = args->out.activation.up_rows != 0; is_up >= 0; is_up--) {
        ups = acc;
        acc = fallback_product(args, block, is_up);
    }
    args = READ_AFRESH(*args); // or the epilogue's would wait in registers through the products
    const Output out = output_of(args, block);
    NO_UNROLL
    for (int i = 0; i < ACC_VALUES; i++) {
        const int row = acc_column(lane_id(), i), column = acc_row(lane_id(), i);
        if (row < block.rows && column < block.columns && is_redone(args, block.first_row + row))
            store_activated_sum(&args->groups, &out, block.first_row + row, block.first_column + column,
                                acc.value[0], ups.value[0]);
        shift_in(&acc, 0);
        shift_in(&ups, 0);
    }
}

INLINE void fallback_tile(const TileArgs *args, Tile tile, int wave, int waves) {
    const int across = (tile.columns + MATRIX_SIDE - 1) / MATRIX_SIDE;
    NO_UNROLL
    for (int index = wave; index / across * MATRIX_SIDE < tile.rows; index += waves) {
        const int top = index / across * MATRIX_SIDE, left = index % across * MATRIX_SIDE;
        Tile block = tile;
        block.first_row += top;
        block.rows = lesser(tile.rows - top, MATRIX_SIDE);
        block.first_column += left;
        block.columns = lesser(tile.columns - left, MATRIX_SIDE);
        fallback_block(args, block);
    }
}
