// The decode GEMM for a weight that is stored as [K, N], as GPT-2's are. A piece holds eight outputs' weights
// for one element of K, which no matrix instruction takes, so the VALU multiplies. A workgroup has all of K
// for its few columns, and needs no second launch.
#include "common/activation.h"
#include "dense/columns_args.h"
#include "tile/scheduler.h"
#include "util/octet.h"

enum {
    WAVES = COLUMNS_THREADS / WAVE_SIZE,
    LANES_ACROSS = COLUMNS_WIDTH / PIECE_ELEMENTS,
    // In a step, a lane takes a piece of K by a piece of columns.
    WAVE_K = WAVE_SIZE / LANES_ACROSS * PIECE_ELEMENTS,
    LANE_SUMS = COLUMNS_TOKENS * PIECE_ELEMENTS,
    KEPT_SUMS = LANE_SUMS * LANES_ACROSS / WAVE_SIZE, // by a lane, once its wave has added up
};

INLINE void multiply_step(const WvsplitkArgs *args, int token, int column, int k, float *sums) {
    const uint32_t own_k = (uint32_t)lane_id() / LANES_ACROSS * PIECE_ELEMENTS,
                   own_column = (uint32_t)lane_id() % LANES_ACROSS * PIECE_ELEMENTS;
    const bool has_k = k + (int)own_k < args->k;
    const int64_t k_stride = args->weight.column_stride;
    Piece x[COLUMNS_TOKENS] = {{0}}, weights[PIECE_ELEMENTS] = {{0}};
    UNROLL
    for (int i = 0; i < COLUMNS_TOKENS; i++)
        buffer_load(&x[i], buffer_at((const uint16_t *)args->x.data + (token + i) * args->x.row_stride + k),
                    2 * own_k, has_k && token + i < args->tokens);
    UNROLL
    for (int j = 0; j < PIECE_ELEMENTS; j++)
        buffer_share(
            &weights[j], buffer_at((const uint16_t *)args->weight.data + (k + j) * k_stride + column),
            2 * (own_k * (uint32_t)k_stride + own_column), has_k && column + (int)own_column < args->rows);
    keep_order();
    UNROLL
    for (int j = 0; j < PIECE_ELEMENTS; j++) {
        HOLD(weights[j]);
        const Octet weight = widened(TYPE, weights[j]);
        UNROLL
        for (int i = 0; i < COLUMNS_TOKENS; i++) {
            const float factor = for_broadcast(widened(TYPE, x[i]).value[j]);
            UNROLL
            for (int each = 0; each < PIECE_ELEMENTS; each++)
                sums[i * PIECE_ELEMENTS + each] += factor * weight.value[each];
        }
        UNROLL
        for (int i = 0; i < LANE_SUMS; i++) HOLD(sums[i]); // or every piece is widened at once, and spills
    }
}

// At each level a lane gives half of its sums to a partner, and adds the partner's other half to its own.
// Returns which of the lane's sums the kept ones began with.
INLINE int add_across_wave(float *sums) {
    int first = 0;
    UNROLL
    for (int level = 0; LANES_ACROSS << level < WAVE_SIZE; level++) {
        const int distance = LANES_ACROSS << level, half = LANE_SUMS / 2 >> level;
        const bool keeps_high = lane_id() & distance;
        UNROLL
        for (int i = 0; i < LANE_SUMS / 2; i++) {
            if (i >= half) continue;
            const float low = sums[i], high = sums[i + half];
            sums[i] = (keeps_high ? high : low) +
                      float_from_bits(from_lane(bits_from_float(keeps_high ? low : high),
                                                (uint32_t)(lane_id() ^ distance)));
        }
        first += keeps_high ? half : 0;
    }
    return first;
}

INLINE void store_sum(const WvsplitkArgs *args, int token, int column, float sum) {
    if (token >= args->tokens || column >= args->rows) return;
    if (args->bias.data) sum += load_element(args->bias_type, args->bias, token, column);
    if (args->residual.data) sum += load_element(args->residual_type, args->residual, token, column);
    apply_activation(args->activation, 1, &sum, 1);
    store_element(args->out_type, args->out, token, column, sum);
}

KERNEL(KERNEL_NAME, COLUMNS_THREADS, ColumnsArgs) {
    SHARED float partial[WAVES][KEPT_SUMS][WAVE_SIZE];
    // Neighbours share cache lines, and so should share an L2.
    const int column = (int)place_in_order((uint32_t)group_x(), (uint32_t)args.runs) * COLUMNS_WIDTH,
              token = group_y() * COLUMNS_TOKENS, wave = wave_id();
    float sums[LANE_SUMS] = {0};
    await_previous_kernel();
    NO_UNROLL
    for (int k = wave * WAVE_K; k < args.gemm.k; k += WAVES * WAVE_K)
        multiply_step(&args.gemm, token, column, k, sums);
    const int first = add_across_wave(sums);
    UNROLL
    for (int i = 0; i < KEPT_SUMS; i++) partial[wave][i][lane_id()] = sums[i];
    lds_barrier(); // every wave has written its own
    if (wave >= KEPT_SUMS) return;
    float sum = 0;
    UNROLL
    for (int other = 0; other < WAVES; other++) sum += partial[other][wave][lane_id()];
    const int own = first + wave;
    store_sum(&args.gemm, token + own / PIECE_ELEMENTS,
              column + lane_id() % LANES_ACROSS * PIECE_ELEMENTS + own % PIECE_ELEMENTS, sum);
}
