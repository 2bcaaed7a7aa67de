// The scaled GEMMs for a few tokens. Weights go from memory straight into fragments, and are widened there.
// K_WAVES waves share each block of rows and split K, so that a narrow weight still fills the chip.
#include "scaled/stream_inputs.h"

enum {
    WAVE_ROWS = ROWS / (WAVES / K_WAVES),
    ROW_TILES = WAVE_ROWS / MATRIX_SIDE,
    STEP_K = MATRIX_STEP_PIECES * PIECE_K,
    STEPS = CHUNK / K_WAVES / STEP_K,
};

static_assert(ROW_TILES * MATRIX_SIDE * WAVES == ROWS * K_WAVES, "waves must take whole tiles of rows");
static_assert(STEPS * STEP_K * K_WAVES == CHUNK, "waves must take whole steps of a chunk");

typedef struct {
    Fragment of_tile[ROW_TILES];
    uint32_t scale[ROW_TILES][FRAGMENT_PIECES];
} Weights;

typedef struct {
    Sums of[ROW_TILES];
} WaveSums;

INLINE int k_wave(int wave) { return wave % K_WAVES; }
INLINE int wave_row(int wave) { return wave / K_WAVES * WAVE_ROWS; }
INLINE int chunk_step(int wave, int step) { return k_wave(wave) * STEPS + step; }

INLINE void stream_weights(Weights *weights, Span chunk, int wave, int step) {
    const int k = chunk_step(wave, step) * STEP_K;
    const Buffer codes = buffer_at(piece_base(&chunk.b.codes, (chunk.first_k + k) / PIECE_K));
    const char *scales = scale_base(&chunk.b.scales, (chunk.first_k + k) / MX_BLOCK);
    UNROLL
    for (int each = 0; each < ROW_TILES * FRAGMENT_PIECES; each++) {
        const int r = each / FRAGMENT_PIECES, i = each % FRAGMENT_PIECES, piece = fragment_column(lane_id(), i);
        const int row = wave_row(wave) + r * MATRIX_SIDE + fragment_row(lane_id(), i);
        const bool exists = row < chunk.rows && k + piece * PIECE_K < chunk.k;
        buffer_stream(&weights->of_tile[r].piece[i], codes, piece_offset(&chunk.b.codes, row, piece), exists);
        if (SCALING == MX_SCALED)
            weights->scale[r][i] = item_or_zero(scales, exists ? scale_offset(&chunk.b.scales, row, piece * PIECE_K / MX_BLOCK) : BUFFER_REACH, 1);
    }
    keep_order();
}

INLINE void multiply(WaveSums *sums, const Weights *weights, Staging *staging, int wave, int own_step) {
    const Format format = staging->args->b.format;
    const int step = chunk_step(wave, own_step);
    Fragment x[GROWTH];
    UNROLL
    for (int each = 0; each < GROWTH * FRAGMENT_PIECES; each++) {
        const int j = each / FRAGMENT_PIECES, i = each % FRAGMENT_PIECES;
        x[j].piece[i] = staging->lds->staged.x[staged_slot(fragment_row(lane_id(), i), step * GROWTH + j, fragment_column(lane_id(), i))];
    }
    UNROLL
    for (int r = 0; r < ROW_TILES; r++) {
        Fragment rows[GROWTH] = {weights->of_tile[r]};
        UNROLL
        for (int i = 0; i < (GROWTH > 1 ? (int)FRAGMENT_PIECES : 0); i++) {
            const Widened widened = widen_piece(format, B_BITS, weights->of_tile[r].piece[i], SCALING == MX_SCALED, weights->scale[r][i], &staging->marks);
            UNROLL
            for (int j = 0; j < GROWTH; j++) rows[j].piece[i] = widened.piece[j];
        }
        Sums part = {{0}};
        UNROLL
        for (int j = 0; j < GROWTH; j++) matrix_step(TYPE, rows[j], x[j], SCALING == BLOCK_SCALED ? &part : &sums->of[r]);
        if (SCALING != BLOCK_SCALED) continue;
        const float *factors = staging->lds->staged.factors[step * STEP_K / SCALE_BLOCK];
        UNROLL
        for (int i = 0; i < LANE_SUMS; i++) sums->of[r].value[i] += part.value[i] * factors[sum_column(lane_id(), i)];
    }
}

#include "tile/stream.h"

INLINE void write_partials(Lds *lds, const WaveSums *sums, int wave) {
    UNROLL
    for (int each = 0; each < ROW_TILES * LANE_SUMS; each++) {
        const int r = each / LANE_SUMS, i = each % LANE_SUMS;
        lds->partial[k_wave(wave)][sum_column(lane_id(), i)][wave_row(wave) + r * MATRIX_SIDE + sum_row(lane_id(), i)] = sums->of[r].value[i];
    }
}

// K's last partial piece, which a 16-byte load would overrun. MX operands have none.
INLINE float sum_of_rest(const ScaledArgs *args, Part part, int token, int row) {
    float sum = 0;
    NO_UNROLL
    for (int k = part.whole_k; SCALING != MX_SCALED && k < part.tile.end_k; k += PIECE_ELEMENTS) {
        const Octet x = gather_values(&args->a, token, k, part.tile.end_k);
        const Octet weights = gather_values(&args->b, row, k, part.tile.end_k);
        float dot = 0;
        UNROLL
        for (int i = 0; i < PIECE_ELEMENTS; i++) dot += x.value[i] * weights.value[i];
        sum += dot * (scale_left(&args->a, token, k) * scale_left(&args->b, row, k));
    }
    return sum;
}

// The waves' sums meet in a fixed order, so the same inputs give the same bits.
INLINE void store_sums(const ScaledArgs *args, Part part, const Lds *lds) {
    const Output out = output_of_split(&args->tile, part.tile);
    NO_UNROLL
    for (int output = thread_id(); output < part.tile.rows * ROWS; output += THREADS) {
        const int place = output / ROWS, own = output % ROWS;
        const int token = part.tile.first_row + place, row = part.tile.first_column + own;
        if (own >= part.tile.columns) continue;
        float sum = sum_of_rest(args, part, token, row);
        UNROLL
        for (int wave = 0; wave < K_WAVES; wave++)
            sum += lds->partial[wave][place][own] + (splits_tokens(args->a.format, B_FORMAT) ? lds->partial[wave][place + TOKENS / 2][own] : 0);
        store_sum(&out, row_offset(&out.view, token), token, row, sum * column_scale(&out, row));
    }
}

KERNEL_SHARING_CU(KERNEL_NAME, THREADS, 2, ScaledArgs) {
    SHARED Lds lds;
    const Part part = part_of_group(&args);
    Staging staging = {&lds, &args, 0};
    const WaveSums sums = stream_k(&args, part, &staging);
    lds_barrier(); // the votes and the partial sums take the activations' place
    if (B_BITS < 16 && group_has_marks(staging.marks, lds.votes, WAVES)) {
        exact_tile(&args.tile, &args.a, &args.b, part.tile, WAVES);
        return;
    }
    write_partials(&lds, &sums, part.wave);
    lds_barrier(); // every wave has written its own
    store_sums(&args, part, &lds);
}
