// The decode GEMM on matrix instructions. Weights go from memory straight into fragments. K_WAVES waves
// share each block of rows and split K, so that a narrow weight still fills the chip.
//
// With eight tokens, each token and each row takes two of the instruction's places, one for its even pieces
// and one for its odd. A step then reads whole cache lines, and only products of like FOLDS are kept.
#define USES_MATRIX_UNIT 1

#include "wvsplitk/stream.h"

INLINE void write_partials(Lds *lds, const WaveAccumulators *acc, int wave) {
    UNROLL
    for (int each = 0; each < ROW_TILES * ACC_VALUES; each++) {
        const int r = each / ACC_VALUES, i = each % ACC_VALUES;
        const int of_x = acc_column(lane_id(), i), of_weight = acc_row(lane_id(), i), fold = of_x % FOLDS;
        const int row = wave_row(wave) + r * TOKENS + of_weight / FOLDS;
        if (fold == of_weight % FOLDS)
            lds->partial[k_wave(wave) * FOLDS + fold][of_x / FOLDS][row] = acc->of[r].value[i];
    }
}

KERNEL(KERNEL_NAME, THREADS, WvsplitkArgs) {
    SHARED Lds lds;
    const Part part = part_of_group(&args);
    const WaveAccumulators acc = stream_k(&args, part, lds.staged);

    if (STAGES_X) lds_barrier(); // the partial sums take the activations' place
    write_partials(&lds, &acc, part.wave);
    lds_barrier(); // every wave has written its own

    // They meet in a fixed order, so the same inputs give the same bits.
    NO_UNROLL
    for (int output = thread_id(); output < part.tokens * ROWS; output += THREADS) {
        float sum = 0;
        UNROLL
        for (int i = 0; i < K_WAVES * FOLDS; i++) sum += lds.partial[i][output / ROWS][output % ROWS];
        store_output(&args, part, output / ROWS, output % ROWS, sum);
    }
}
