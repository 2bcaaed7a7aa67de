// Gathers or quantises a grouped GEMM's activations. A workgroup takes a row at a time, and a thread a run of
// it.
#include "formats/fp8.h"
#include "moe/args.h"
#include "quantize/runs.h"
#include "tile/grouped.h"

enum { CHUNK = PREPARE_THREADS * RUN };

// Where the chip's own e4m3 is FNUZ, the same values are written in that, and no GEMM has to convert them.
// The codes are then worth half. OCP's NaN is no longer one, but comes only with a scale that is not finite.
INLINE float fnuz_scale(float scale) {
    return bits_of(scale) < INFINITY_BITS ? 2 * scale : float_of(NAN_BITS);
}

typedef union {
    uint8_t of_runs[MAX_QUANTIZED_K / MX_BLOCK];
    float of_blocks[MAX_QUANTIZED_K / SCALE_BLOCK];
    uint32_t words[MAX_QUANTIZED_K / SCALE_BLOCK];
} Scales;

// Divides the run by its scale, and returns that. Every lane of a wave must call it.
INLINE float take_scale(const PrepareArgs *args, Run *run, int first, Scales *kept) {
    const uint32_t peak = peak_of(run), byte = mx_scale(args->job.format, RCEIL_NAN, peak);
    const bool is_mx = args->scaling == MX_SCALED;
    const float of_block = block_scale(peak_of_four_lanes(peak)),
                scale = is_mx ? scale_value(byte) : of_block;
    if (is_mx) {
        UNROLL
        for (int i = 0; i < RUN; i++) run->value[i] *= inverse_scale_value(byte);
    } else { // an inexact inverse would break ties differently from quantize_block
        UNROLL
        for (int i = 0; i < RUN; i++) run->value[i] /= scale;
    }
    if (args->preparation != QUANTIZED || first >= args->job.k) return scale;
    if (is_mx)
        kept->of_runs[first / MX_BLOCK] = (uint8_t)byte;
    else if (first % SCALE_BLOCK == 0)
        kept->of_blocks[first / SCALE_BLOCK] = HAS_FNUZ ? fnuz_scale(scale) : scale;
    return scale;
}

// bf16 holds a code times an MX scale exactly, but not times a block scale. That one is left to the GEMM.
INLINE void store_block_scale(const PrepareArgs *args, int row, int first, float scale) {
    const int64_t row_blocks = (args->job.k + SCALE_BLOCK - 1) / SCALE_BLOCK;
    if (first < args->job.k && first % SCALE_BLOCK == 0)
        ((float *)args->job.data_scales)[row * row_blocks + first / SCALE_BLOCK] = scale;
}

// Eight at a time, which shift out of the run: a loop over it would put it in memory.
INLINE void store_values(const PrepareArgs *args, Run run, float scale, int length, Piece *to) {
    const Format format = args->job.format;
    NO_UNROLL
    for (int piece = 0; piece * PIECE_ELEMENTS < lesser(length, RUN); piece++) {
        if (args->preparation == ROUNDED) {
            UNROLL
            for (int i = 0; i < PIECE_ELEMENTS; i++)
                run.value[i] = decode(format, encode(format, run.value[i])) * scale;
        }
        to[piece] = args->preparation == COPIED && args->job.type == FP16 ? narrowed(FP16, run.value)
                                                                          : narrowed(BF16, run.value);
        UNROLL
        for (int i = PIECE_ELEMENTS; i < RUN; i++) run.value[i - PIECE_ELEMENTS] = run.value[i];
    }
}

// A row of fp8 may end halfway through a run.
INLINE void store_codes(Format format, const Run *run, int length, Piece *to) {
    Piece pieces[2];
    store_whole_run(format, run, pieces);
    UNROLL
    for (int i = 0; i < code_bits(format) / 4; i++)
        if (i * PIECE_BYTES < length) to[i] = HAS_FNUZ ? as_fnuz(pieces[i]) : pieces[i];
}

INLINE void prepare_run(const PrepareArgs *args, int from_row, int row, int first, char *to, Scales *kept) {
    const int length = args->job.k - first;
    Run run = {{0}};
    if (length > 0) run = load_run(&args->job, from_row, first);
    const float scale = args->preparation == COPIED ? 1 : take_scale(args, &run, first, kept);
    if (args->preparation != QUANTIZED) {
        const bool keeps_scale = args->preparation == ROUNDED && args->scaling == BLOCK_SCALED;
        if (keeps_scale) store_block_scale(args, row, first, scale);
        store_values(args, run, keeps_scale ? 1 : scale, length, (Piece *)to + first / PIECE_ELEMENTS);
        return;
    }
    lds_barrier(); // a scale comes of its loads, so all have read what these codes may overwrite
    if (length > 0 && args->job.format == E2M1) store_codes(E2M1, &run, length, (Piece *)(to + first / 2));
    if (length > 0 && args->job.format == E4M3) store_codes(E4M3, &run, length, (Piece *)(to + first));
}

KERNEL(KERNEL_NAME, PREPARE_THREADS, PrepareArgs) {
    SHARED Scales kept;
    const Groups *groups = &args.groups;
    const int k = args.job.k;
    await_previous_kernel();
    const int rows = groups->ends.view.data ? end_of(groups, groups->count - 1) : groups->rows;
    NO_UNROLL
    for (int row = group_x(); row < rows; row += args.workgroups) {
        char *to = (char *)args.job.data + row * args.row_bytes;
        const int from_row = groups->gathers ? route_at(groups, row).token : row;
        NO_UNROLL
        for (int first = 0; first < k; first += CHUNK)
            prepare_run(&args, from_row, row, first + thread_id() * RUN, to, &kept);
        if (args.preparation != QUANTIZED) continue;
        uint32_t *scales = (uint32_t *)(to + k * code_bits(args.job.format) / 8);
        for (int word = thread_id(); word * SCALE_BLOCK < k; word += PREPARE_THREADS)
            scales[word] = kept.words[word];
        lds_barrier(); // the scales have been read
    }
}
