// Gathers or quantises a grouped GEMM's activations. A workgroup takes a row at a time, and a thread a run of it.
#include "scaled/experts.h"

#include "moe/args.h"
#include "quantize/runs.h"

enum { CHUNK = PASS_THREADS * RUN };

typedef union {
    uint8_t of_runs[MAX_QUANTIZED_K / MX_BLOCK];
    float of_blocks[MAX_QUANTIZED_K / SCALE_BLOCK];
    uint32_t words[MAX_QUANTIZED_K / SCALE_BLOCK];
} Scales;

// Divides the run by its scale, and returns that. Every lane of a wave must call it.
INLINE float take_scale(const PrepareArgs *args, Run *run, int first, Scales *kept) {
    const uint32_t peak = peak_of(run), byte = mx_scale(args->job.format, RCEIL, peak);
    const bool is_mx = args->scaling == MX_SCALED;
    const float of_block = block_scale(peak_of_four_lanes(peak)), scale = is_mx ? scale_value(byte) : of_block;
    UNROLL
    for (int i = 0; i < RUN; i++) run->value[i] /= scale;
    if (args->preparation != QUANTIZED || first >= args->job.k) return scale;
    if (is_mx)
        kept->of_runs[first / MX_BLOCK] = (uint8_t)byte;
    else if (first % SCALE_BLOCK == 0)
        kept->of_blocks[first / SCALE_BLOCK] = scale;
    return scale;
}

INLINE void store_values(ElementType type, const Run *run, int length, Piece *to) {
    UNROLL
    for (int i = 0; i < RUN / PIECE_ELEMENTS; i++)
        if (i * PIECE_ELEMENTS < length) to[i] = narrowed(type, &run->value[(int64_t)i * PIECE_ELEMENTS]);
}

// A row of fp8 may end halfway through a run.
INLINE void store_codes(Format format, const Run *run, int length, Piece *to) {
    Piece pieces[2];
    store_whole_run(format, run, pieces);
    UNROLL
    for (int i = 0; i < code_bits(format) / 4; i++)
        if (i * PIECE_BYTES < length) to[i] = pieces[i];
}

INLINE void prepare_run(const PrepareArgs *args, int from_row, int first, char *row, Scales *kept) {
    const Format format = args->job.format;
    const int length = args->job.k - first;
    Run run = load_run(&args->job, from_row, first);
    const float scale = args->preparation == COPIED ? 1 : take_scale(args, &run, first, kept);
    if (args->preparation == QUANTIZED) {
        lds_barrier(); // a scale comes of its loads, so all have read what these codes may overwrite
        if (format == E2M1)
            store_codes(E2M1, &run, length, (Piece *)(row + first / 2));
        else
            store_codes(E4M3, &run, length, (Piece *)(row + first));
        return;
    }
    if (args->preparation == ROUNDED) {
        UNROLL
        for (int i = 0; i < RUN; i++) run.value[i] = decode(format, encode(format, run.value[i])) * scale;
    }
    store_values(args->preparation == ROUNDED ? BF16 : args->job.type, &run, length, (Piece *)row + first / PIECE_ELEMENTS);
}

KERNEL(KERNEL_NAME, PASS_THREADS, PrepareArgs) {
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
        for (int first = 0; first < k; first += CHUNK) prepare_run(&args, from_row, first + thread_id() * RUN, to, &kept);
        if (args.preparation != QUANTIZED) continue;
        uint32_t *scales = (uint32_t *)(to + k * code_bits(args.job.format) / 8);
        for (int word = thread_id(); word * SCALE_BLOCK < k; word += PASS_THREADS) scales[word] = kept.words[word];
        lds_barrier(); // the scales have been read
    }
}
