// The scaled GEMMs for a few tokens, in all or for each expert. Both operands are dequantised in registers,
// and a workgroup's waves split K, so that a narrow weight still fills the chip.
#define IS_SCALED 1

#include "scaled/decode_loads.h"
#include "tile/fallback.h"

typedef union {
    float partial[MOST_WAVES][TOKENS][ROWS + 1]; // the odd pitch spreads tokens over the banks
    uint32_t votes[MOST_WAVES];
} Lds;

typedef struct {
    Accumulator of[ROW_TILES];
} WaveAccumulators;

// What a fragment of codes becomes.
typedef struct {
    Fragment of[GROWTH];
} Wide;

INLINE Dequantized dequantize_token(const Slice *slice, Format format, int i, uint32_t *flags) {
    const Piece *pieces = slice->x[i];
    Dequantized token = {{pieces[0], pieces[1 % GROWTH], pieces[2 % GROWTH], pieces[3 % GROWTH]}};
    if (B_CODEC == NO_CODEC || format == AS_BF16) return token;
    if (format == AS_FP16 || SCALING == UNSCALED) { // quantised tokens come with scales
        UNROLL
        for (int j = 0; j < GROWTH; j++)
            token.piece[j] = fp16_parts(pieces[j], fragment_row(lane_id(), i) >= TOKENS / 2);
        return token;
    }
    if (SCALING == MX_SCALED && format == E2M1) { // against 8 bits, a lane has use for half of its piece
        const Piece high = {pieces[0].z, pieces[0].w, 0, 0};
        const Codes codes = {lane_k(i) % MX_BLOCK ? high : pieces[0], E2M1, false, true, slice->x_scale[i]};
        return fp4_dequantize(codes, flags);
    }
    UNROLL
    for (int j = 0; j < GROWTH / 2; j++) {
        const Codes e4m3 = {pieces[j], format, true, SCALING == MX_SCALED, slice->x_scale[i]},
                    other = {pieces[j], format, false, SCALING == MX_SCALED, slice->x_scale[i]};
        const Dequantized half =
            has_own_branch(FP8, format) ? fp8_dequantize(e4m3, flags) : fp8_dequantize(other, flags);
        token.piece[2 * j] = half.piece[0];
        token.piece[2 * j + 1] = half.piece[1];
    }
    return token;
}

INLINE void spread(Wide *wide, int i, Dequantized values) {
    UNROLL
    for (int j = 0; j < GROWTH; j++) wide->of[j].piece[i] = values.piece[j];
}

INLINE Wide dequantize_tile(const Slice *slice, Format format, bool is_e4m3, int r, uint32_t *flags) {
    Wide rows = {{slice->weights[r]}};
    UNROLL
    for (int i = 0; i < (GROWTH > 1) * FRAGMENT_PIECES; i++) {
        const Codes codes = {slice->weights[r].piece[i], format, is_e4m3, SCALING == MX_SCALED,
                             slice->scale[r][i]};
        spread(&rows, i, dequantize_weights(B_CODEC, codes, flags));
    }
    return rows;
}

INLINE void multiply_tiles(WaveAccumulators *acc, Slice *slice, const Sources *from, bool is_e4m3,
                           const Wide *x, Range next, uint32_t *flags) {
    const Format format = from->b.format;
    UNROLL
    for (int r = 0; r < ROW_TILES; r++) {
        UNROLL
        for (int i = 0; i < FRAGMENT_PIECES; i++) {
            HOLD(slice->weights[r].piece[i]);
            HOLD(slice->scale[r][i]);
        }
        const Wide rows = is_e4m3 || (!HAS_SMALL_CODE_CACHE && has_own_branch(B_CODEC, format))
                              ? dequantize_tile(slice, format, true, r, flags)
                              : dequantize_tile(slice, format, false, r, flags);
        UNROLL
        for (int j = 0; j < GROWTH; j++) matrix_step(TYPE, rows.of[j], x->of[j], &acc->of[r]);
        HOLD(*flags); // or it would keep the codes, and the next loads could not have their registers
        fetch_tile(slice, from, r, next);
        if (B_BITS == 8) pin_loads(); // or they would be gathered at the end of the slice
    }
}

// Registers are refilled, from `next`, as soon as they are spent, which keeps a whole step in flight. They
// are held first, so that the compiler waits for their loads once, and not in each branch.
INLINE void multiply(WaveAccumulators *acc, Slice *slice, const Sources *from, bool is_e4m3, Range next,
                     uint32_t *flags) {
    Wide x;
    UNROLL
    for (int i = 0; i < FRAGMENT_PIECES; i++) {
        UNROLL
        for (int j = 0; j < GROWTH; j++) HOLD(slice->x[i][j]);
        HOLD(slice->x_scale[i]);
        spread(&x, i, dequantize_token(slice, from->a.format, i, flags));
    }
    UNROLL
    for (int i = 0; i < (GROWTH > 1) * GROWTH * FRAGMENT_PIECES; i++)
        HOLD(x.of[i % GROWTH].piece[i / GROWTH]);
    HOLD(*flags);
    if (GROWTH > 1) fetch_tokens(slice, from, next);
    multiply_tiles(acc, slice, from, is_e4m3, &x, next, flags);
    if (GROWTH == 1) fetch_tokens(slice, from, next);
}

// What a step's sums are multiplied by: for each half of the tile, and each token that a lane has sums of.
typedef struct {
    float of[2][ACC_COLUMNS];
} StepScales;

INLINE StepScales step_scales_of(const BlockScales *scales, const Operand *a) {
    StepScales step_scales = {{{0}}};
    if (SCALING != BLOCK_SCALED) return step_scales;
    const float of_half[2] = {weight_scale(&scales->of_weights, 0), weight_scale(&scales->of_weights, 1)};
    UNROLL
    for (int each = 0; each < 2 * ACC_COLUMNS; each++) {
        float *factor = &step_scales.of[each % 2][each / 2];
        *factor = float_from_bits(scales->of_token[each / 2] | unit_if_unscaled(a)) * of_half[each % 2];
        HOLD(*factor);
    }
    return step_scales;
}

INLINE void promote(WaveAccumulators *acc, const WaveAccumulators *step, StepScales step_scales) {
    UNROLL
    for (int each = 0; each < ROW_TILES * ACC_VALUES; each++) {
        const int r = each / ACC_VALUES, i = each % ACC_VALUES;
        acc->of[r].value[i] += step->of[r].value[i] * step_scales.of[2 * r / ROW_TILES][i / 2 % ACC_COLUMNS];
    }
}

// K is walked from its end, so that the one step that may be partial meets registers that hold zeros.
INLINE WaveAccumulators stream_k(const ScaledArgs *args, Tile tile, int whole_k, bool is_e4m3,
                                 uint32_t *flags) {
    const Sources from = sources_of(&args->tile, tile);
    const int first = tile.first_k / STEP_K;
    int step = (whole_k + STEP_K - 1) / STEP_K - 1 - wave_id();
    Slice slices[SLICES] = {0};
    BlockScales scales = {{0}, weight_scales_of(&args->tile, tile, 0, SCALING == BLOCK_SCALED ? 2 : 0)};
    WaveAccumulators acc = {0};

    // Where a kernel may start before the previous one ends, it spends the wait on its first weights.
    if (group_x() < args->early_workgroups) prefetch_trip(&from, tile, whole_k, args->waves);
    await_previous_kernel();
    if (step < first) return acc;
    UNROLL
    for (int s = 0; s < SLICES; s++) {
        const Range range = {step * STEP_K + s * SLICE_K, whole_k - step * STEP_K - s * SLICE_K};
        if (GROWTH > 1) fetch_tokens(&slices[s], &from, range);
        UNROLL
        for (int r = 0; r < ROW_TILES; r++) fetch_tile(&slices[s], &from, r, range);
        if (GROWTH == 1) fetch_tokens(&slices[s], &from, range);
    }

    // With one slice, the compiler would carry them round the loop as bytes, and wait early to extend them.
    UNROLL
    for (int each = 0; each < (SLICES == 1) * ROW_TILES * FRAGMENT_PIECES; each++)
        HOLD(slices[0].scale[each % ROW_TILES][each / ROW_TILES]);

    NO_UNROLL
    do {
        const bool is_last = step - args->waves < first;
        if (is_last) admit_next_kernel(); // any sooner, and its prefetches would slow this kernel's loads
        const int next = is_last ? step : step - args->waves;
        if (SCALING == BLOCK_SCALED) fetch_block_scales(&scales, &from, step);
        WaveAccumulators of_step = {0};
        UNROLL
        for (int s = 0; s < SLICES; s++) {
            const Range range = {next * STEP_K + s * SLICE_K, is_last ? 0 : (int)SLICE_K};
            multiply(SCALING == BLOCK_SCALED ? &of_step : &acc, &slices[s], &from, is_e4m3, range, flags);
        }
        if (SCALING == BLOCK_SCALED) promote(&acc, &of_step, step_scales_of(&scales, &args->tile.a));
        step -= args->waves;
    } while (step >= first);
    return acc;
}

INLINE void write_partials(Lds *lds, const WaveAccumulators *acc, int wave) {
    UNROLL
    for (int each = 0; each < ROW_TILES * ACC_VALUES; each++) {
        const int r = each / ACC_VALUES, i = each % ACC_VALUES;
        lds->partial[wave][acc_column(lane_id(), i)][r * MATRIX_SIDE + acc_row(lane_id(), i)] =
            acc->of[r].value[i];
    }
}

// K's last partial piece, which a 16-byte load would overrun. MX operands have none.
INLINE float sum_of_rest(const TileArgs *args, Tile tile, int whole_k, int place, int own, bool is_up) {
    if (SCALING == MX_SCALED || whole_k == tile.end_k) return 0;
    const int token = token_row(args, tile, place), row = channel_row(args, tile, own, is_up);
    const Operand b = matrix_of_batch(args->b, tile.batch);
    float sum = 0;
    NO_UNROLL
    for (int k = whole_k; k < tile.end_k; k++) sum += value_at(&args->a, token, k) * value_at(&b, row, k);
    return sum * (scale_left(&args->a, token, whole_k) * scale_left(&b, row, whole_k));
}

// The waves' sums meet in a fixed order, so the same inputs give the same bits.
INLINE float sum_of_waves(const ScaledArgs *args, const Lds *lds, int place, int column) {
    float sum = 0;
    UNROLL
    for (int wave = 0; wave < MOST_WAVES; wave++)
        if (wave < args->waves) sum += lds->partial[wave][place][column];
    NO_UNROLL
    for (int wave = 0; wave < splits_tokens(args->tile.a.format, B_FORMAT) * args->waves; wave++)
        sum += lds->partial[wave][place + TOKENS / 2][column];
    return sum;
}

INLINE void store_sums(const ScaledArgs *args, Tile tile, int whole_k, const Lds *lds) {
    const Output out = output_of(&args->tile, tile);
    NO_UNROLL
    for (int output = thread_id(); output < tile.rows * ROWS; output += args->waves * WAVE_SIZE) {
        const int place = output / ROWS, own = output % ROWS;
        if (own >= tile.columns) continue;
        float sum = 0, up = 0;
        NO_UNROLL
        for (int is_up = out.activation.up_rows != 0; is_up >= 0; is_up--) {
            up = sum;
            sum = sum_of_waves(args, lds, place, own + is_up * ROWS / 2) +
                  sum_of_rest(&args->tile, tile, whole_k, place, own, is_up);
        }
        store_activated_sum(&args->tile.groups, &out, tile.first_row + place, tile.first_column + own, sum,
                            up);
    }
}

KERNEL_UP_TO(KERNEL_NAME, MOST_WAVES *WAVE_SIZE, ScaledArgs) {
    SHARED Lds lds;
    const int tokens = splits_tokens(args.tile.a.format, B_FORMAT) ? TOKENS / 2 : TOKENS;
    const Tile tile = find_tile(&args.tile, group_x(), tokens, ROWS);
    if (tile.rows <= 0) return;
    const int whole_k = tile.end_k / PIECE_K * PIECE_K;
    uint32_t flags = 0;
    // A loop with both ways of dequantising in it may outgrow the instruction cache. Then e4m3 has its own.
    const WaveAccumulators acc = HAS_SMALL_CODE_CACHE && has_own_branch(B_CODEC, args.tile.b.format)
                                     ? stream_k(&args, tile, whole_k, true, &flags)
                                     : stream_k(&args, tile, whole_k, false, &flags);
    if (B_CODEC != NO_CODEC && workgroup_has_flags(flags, lds.votes, args.waves)) {
        fallback_tile(&args.tile, tile, wave_id(), args.waves);
        return;
    }
    write_partials(&lds, &acc, wave_id());
    lds_barrier(); // every wave has written its own
    store_sums(&args, tile, whole_k, &lds);
}
