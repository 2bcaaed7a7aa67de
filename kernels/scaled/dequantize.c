// Dequantises activations once for all the tiles that will read them. A workgroup takes a row at a time.
#include "scaled/args.h"
#include "tile/fallback.h"

enum { THREADS = DEQUANTIZE_WAVES * WAVE_SIZE, IN_FLIGHT = 1024 / THREADS };

// NaNs and infinities come through as they are. Returns whether a scale was too extreme for bf16.
INLINE bool dequantize_slowly(const DequantizeArgs *args, int row, int piece, Piece *to) {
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

// What becomes one piece.
typedef struct {
    Piece codes;
    uint32_t scale;
} Run;

INLINE Run load_run(const DequantizeArgs *args, int bits, int row, int piece, bool exists) {
    const char *codes = code_at(&args->from, row, 0);
    const uint32_t offset = exists ? (uint32_t)(piece * bits) : BUFFER_REACH;
    Run run = {{0, 0, 0, 0}, UNIT_SCALE};
    if (bits == 16) run.codes = piece_or_zeros(codes, offset);
    if (bits == 4) run.codes.x = item_or_zero(codes, offset, sizeof(uint32_t));
    if (bits == 8) {
        const HalfPiece half = half_or_zeros(codes, offset);
        run.codes.x = half.x;
        run.codes.y = half.y;
    }
    const uint32_t block = exists ? (uint32_t)piece / (MX_BLOCK / PIECE_ELEMENTS) : 0;
    if (bits < 16 && args->from.scaling == MX_SCALED)
        run.scale = (uint8_t)scale_at(&args->from, row, 0)[block * args->from.scales.item_stride];
    return run;
}

// The thread's pieces from `first` on, whose loads are all in flight at once. Returns a bit for each that
// this leaves to the slow way. `like`, which has the format's codec and width, and `is_e4m3` are constants.
INLINE uint32_t dequantize_quickly(const DequantizeArgs *args, Format like, bool is_e4m3, int row, int first,
                                   Piece *to) {
    const int whole_pieces = args->k / PIECE_ELEMENTS;
    const int bits = format_bits(like);
    Run runs[IN_FLIGHT];
    UNROLL
    for (int i = 0; i < IN_FLIGHT; i++)
        runs[i] = load_run(args, bits, row, first + i * THREADS, first + i * THREADS < whole_pieces);
    uint32_t left = 0;
    UNROLL
    for (int i = 0; i < IN_FLIGHT; i++) {
        uint32_t flags = first + i * THREADS >= whole_pieces;
        const Codes codes = {runs[i].codes, is_e4m3 ? E4M3 : args->from.format, is_e4m3, true, runs[i].scale,
                             BF16};
        const Piece values = dequantize_weights(codec_of(like), codes, &flags).piece[0];
        if (!flags) to[first + i * THREADS] = values;
        left |= flags ? 1U << i : 0;
    }
    return left;
}

INLINE uint32_t dequantize_pieces(const DequantizeArgs *args, int row, int first, Piece *to) {
    const Format format = args->from.format;
    const Codec codec = codec_of(format);
    if (!args->is_aligned) return (1U << IN_FLIGHT) - 1;
    if (has_own_branch(codec, format)) return dequantize_quickly(args, E4M3, true, row, first, to);
    return codec == FP8        ? dequantize_quickly(args, E4M3, false, row, first, to)
           : codec == FP4      ? dequantize_quickly(args, E2M1, false, row, first, to)
           : codec == NO_CODEC ? dequantize_quickly(args, AS_BF16, false, row, first, to)
                               : (1U << IN_FLIGHT) - 1;
}

KERNEL(KERNEL_NAME, THREADS, DequantizeArgs) {
    await_previous_kernel();
    admit_next_kernel();
    NO_UNROLL
    for (int row = group_x(); row < args.rows; row += args.workgroups) {
        Piece *to = (Piece *)args.to + (int64_t)row * args.row_pieces;
        bool is_inexact = false;
        NO_UNROLL
        for (int first = thread_id(); first < args.row_pieces; first += IN_FLIGHT * THREADS) {
            uint32_t left = dequantize_pieces(&args, row, first, to);
            NO_UNROLL
            for (int piece = first; left && piece < args.row_pieces; piece += THREADS, left >>= 1)
                if (left & 1) is_inexact |= dequantize_slowly(&args, row, piece, to + piece);
        }
        const bool any = wave_sum(is_inexact ? 1.0F : 0.0F) != 0;
        if (lane_id() == 0) ((uint8_t *)(args.flagged_rows + row))[thread_id() / WAVE_SIZE] = any;
    }
}
