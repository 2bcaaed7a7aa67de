// Widens activations once for all the tiles that will read them. A workgroup takes a row at a time.
#include "scaled/exact.h"

enum { THREADS = WIDEN_WAVES * WAVE_SIZE };

// NaNs and infinities come through as they are. Returns whether a scale was too extreme for bf16.
INLINE bool widen_slowly(const WidenArgs *args, int row, int piece, Piece *to) {
    const int k = piece * PIECE_ELEMENTS;
    const uint32_t scale = k < args->k ? mx_scale_at(&args->from, row, k) : (uint32_t)UNIT_SCALE;
    const Octet values = gather_values(&args->from, row, k, args->k),
                scaled = times(values, scale_value(scale));
    *to = args->from.format == AS_FP16 ? narrowed(FP16, scaled.value) : narrowed(BF16, scaled.value);
    bool is_zero = true;
    UNROLL
    for (int i = 0; i < PIECE_ELEMENTS; i++) is_zero &= values.value[i] == 0;
    return !is_zero && scale != NAN_SCALE && scale != nearest_safe_scale(scale);
}

// The pieces that one piece of codes becomes. Returns whether that was exact.
INLINE bool widen_quickly(const WidenArgs *args, int bits, int row, int first, Piece *to) {
    const Piece codes = *(const Piece *)code_at(&args->from, row, (int64_t)first * PIECE_ELEMENTS);
    if (bits == 16) {
        *to = codes;
        return true;
    }
    uint32_t marks = 0;
    const Widened widened = widen_piece(codec_of(args->from.format), false, bits, codes, true,
                                        mx_scale_at(&args->from, row, first * PIECE_ELEMENTS), &marks);
    UNROLL
    for (int i = 0; i < 16 / bits; i++) to[i] = widened.piece[i];
    return !marks;
}

KERNEL(KERNEL_NAME, THREADS, WidenArgs) {
    const int bits = FORMAT_BITS(args.from.format), growth = 16 / bits;
    await_previous_kernel();
    NO_UNROLL
    for (int row = group_x(); row < args.rows; row += args.workgroups) {
        Piece *to = (Piece *)args.to + (int64_t)row * args.row_pieces;
        bool is_inexact = false;
        NO_UNROLL
        for (int first = thread_id() * growth; first < args.row_pieces; first += THREADS * growth) {
            const bool is_whole = args.is_aligned && (first + growth) * PIECE_ELEMENTS <= args.k;
            if (is_whole && (bits == 8   ? widen_quickly(&args, 8, row, first, to + first)
                             : bits == 4 ? widen_quickly(&args, 4, row, first, to + first)
                                         : widen_quickly(&args, 16, row, first, to + first)))
                continue;
            NO_UNROLL
            for (int piece = first; piece < first + growth; piece++)
                is_inexact |= widen_slowly(&args, row, piece, to + piece);
        }
        const bool any = wave_sum(is_inexact ? 1.0F : 0.0F) != 0;
        if (lane_id() == 0) ((uint8_t *)(args.inexact_rows + row))[thread_id() / WAVE_SIZE] = any;
    }
}
