// One token by a small int4 weight, where latency and not bandwidth sets the time. A wave starts all of a
// step's loads at once, and mostly has only one step. Nothing passes through LDS before the last sums. The
// VALU multiplies, at about three instructions a weight.
#include "common/scale_map.h"
#include "formats/minifloat.h"
#include "scaled/small_args.h"
#include "util/octet.h"

enum {
    WAVE_ROWS = WAVE_SIZE / LANES_ALONG_K * LANE_ROWS,
    WORDS = LANE_K / PIECE_ELEMENTS,
    HALF_CODES = 4, // in half a word
    // Codes count in units of 2^-HEADROOM, so that no piece's sum overflows before its scale has shrunk it.
    HEADROOM = 13,
};

typedef struct {
    Piece token[WORDS], codes[LANE_ROWS];
    uint32_t scale[LANE_ROWS], zero[LANE_ROWS];
} Loads;

// From the workgroup's first row. Lanes of one load take neighbouring rows.
INLINE int lane_row(int i) { return i * (WAVE_SIZE / LANES_ALONG_K) + lane_id() / LANES_ALONG_K; }

INLINE uint32_t group_item(GroupView view, int top, int group, uint32_t row, uint32_t own_group, int bytes) {
    const char *base =
        view.data + (uint64_t)(uint32_t)top * view.row_stride + (uint64_t)(uint32_t)group * view.group_stride;
    return item_if(bytes > 1 || view.data, base, row * view.row_stride + own_group * view.group_stride,
                   bytes);
}

// Rows past the end load the last one again, which needs no masks.
INLINE Loads fetch_step(const SmallArgs *args, int top, int k, uint32_t own_k) {
    const Buffer codes =
        buffer_at(args->codes + (uint64_t)(uint32_t)top * args->row_stride + (uint32_t)k / 2);
    const int group = k >> args->group_log2;
    uint32_t rows[LANE_ROWS];
    Loads loads;
    UNROLL
    for (int i = 0; i < LANE_ROWS; i++) {
        rows[i] = (uint32_t)lesser(lane_row(i), args->rows - 1 - top);
        buffer_stream(&loads.codes[i], codes, rows[i] * args->row_stride + own_k / 2, true);
    }
    UNROLL
    for (int word = 0; word < WORDS; word++)
        buffer_load(&loads.token[word], buffer_at(args->token + 2L * k),
                    2 * own_k + (uint32_t)word * PIECE_BYTES, true);
    UNROLL
    for (int i = 0; i < LANE_ROWS; i++) {
        loads.zero[i] = group_item(args->zeros, top, group, rows[i], own_k >> args->group_log2, 1);
        loads.scale[i] = group_item(args->scales, top, group, rows[i], own_k >> args->group_log2, 2);
    }
    keep_order();
    return loads;
}

INLINE float widened_scale(uint32_t bits, Format format) {
    float of_fp16 = widen(FP16, (uint16_t)bits);
    FORGET(of_fp16); // or the choice becomes a branch
    return format == AS_FP16 ? of_fp16 : widen(BF16, (uint16_t)bits);
}

// The power of two in whose mantissa the code at `place` of half a word counts in those units.
INLINE uint32_t carrier(int place) {
    return (uint32_t)(UNIT_SCALE + FLOAT_MANTISSA - 4 * place - HEADROOM) << FLOAT_MANTISSA;
}

// Taking the carrier and the zero point off a code is exact, so no sum holds what will cancel.
INLINE float sum_of_piece(Piece codes, uint32_t zero, const Octet *token) {
    float offsets[HALF_CODES], sum = 0;
    UNROLL
    for (int place = 0; place < HALF_CODES; place++)
        offsets[place] = float_from_bits(carrier(place) | zero << 4 * place);
    UNROLL
    for (int at = 0; at < LANE_K; at++) {
        const int word = at / PIECE_ELEMENTS, i = at % PIECE_ELEMENTS, place = i % HALF_CODES;
        const uint32_t half = word_of(codes, word) >> i / HALF_CODES * 16;
        uint32_t mask = 15U << 4 * place;
        FORGET(mask); // or gfx9, which has no literals in that instruction, takes two
        sum += (float_from_bits(and_or(half, mask, carrier(place))) - offsets[place]) * token[word].value[i];
        FORGET(sum); // or rows are packed in pairs, in a form that gfx950 gets wrong
    }
    return sum;
}

// Of a row, over the lanes along K. Each keeps that of row `lane % LANE_ROWS` of its own.
INLINE float sum_across_lanes(float *sums) {
    UNROLL
    for (int distance = 1; distance < LANE_ROWS; distance *= 2) {
        const bool is_odd = lane_id() & distance;
        UNROLL
        for (int i = 0; i < LANE_ROWS; i += 2 * distance) {
            const float even = sums[i], odd = sums[i + distance];
            sums[i] = (is_odd ? odd : even) +
                      float_from_bits(from_lane_in_quad(bits_from_float(is_odd ? even : odd), distance));
        }
    }
    UNROLL
    for (int distance = LANE_ROWS; distance < LANES_ALONG_K; distance *= 2)
        sums[0] += float_from_bits(from_lane(bits_from_float(sums[0]), (uint32_t)(lane_id() ^ distance)));
    return sums[0];
}

KERNEL_UP_TO(KERNEL_NAME, SMALL_MOST_THREADS, SmallArgs) {
    SHARED float partial[SMALL_MOST_THREADS / WAVE_SIZE][WAVE_ROWS];
    const int top = group_x() * WAVE_ROWS, wave = wave_id(), own_k = lane_id() % LANES_ALONG_K * LANE_K;
    const uint32_t unstored = args.zeros.data ? 0 : (uint32_t)UNSTORED_ZERO;
    float sums[LANE_ROWS] = {0};
    await_previous_kernel();
    NO_UNROLL
    for (int k = wave * SMALL_STEP_K; k < args.k; k += args.waves * SMALL_STEP_K) {
        if (k + own_k >= args.k) continue;
        const Loads loads = fetch_step(&args, top, k, (uint32_t)own_k);
        Octet token[WORDS];
        UNROLL
        for (int word = 0; word < WORDS; word++) token[word] = widened(TYPE, loads.token[word]);
        UNROLL
        for (int i = 0; i < LANE_ROWS; i++)
            sums[i] += sum_of_piece(loads.codes[i], loads.zero[i] + unstored, token) *
                       widened_scale(loads.scale[i], args.scale_format);
    }
    const float own = sum_across_lanes(sums);
    if (lane_id() % LANES_ALONG_K < LANE_ROWS) partial[wave][lane_row(lane_id() % LANE_ROWS)] = own;
    lds_barrier(); // every wave has written its own
    const int row = top + thread_id();
    if (thread_id() >= WAVE_ROWS || row >= args.rows) return;
    float sum = 0;
    NO_UNROLL
    for (int each = 0; each < args.waves; each++) sum += partial[each][thread_id()];
    sum *= (float)(1 << HEADROOM);
    if (args.bias.data) sum += load_element(args.bias_type, args.bias, 0, row);
    store_element(args.out_type, args.out, 0, row, sum);
}
