#include "cpu/avx2.h"

#include "cpu/packing.h"

#ifdef __x86_64__
// Twelve sums, three weights and one activation fill the sixteen registers.
enum { TILE_ROWS = DOT_ROWS / 2, TILE_TOKENS = 4, HALF_BLOCK = DOT_BLOCK / 2 };

static bool is_available(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("f16c");
}

// A bf16 block splits into its even and its odd elements, which takes a shift or a mask and no shuffle.
AVX2_INLINE __m256 widen_half(ElementType type, const char *row, int64_t block, int64_t half) {
    const char *start = row + block * DOT_BLOCK * element_bytes(type);
    if (type == FP32) return _mm256_castsi256_ps(_mm256_loadu_si256((const __m256i_u *)start + half));
    if (type == FP16) return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i_u *)start + half));
    const __m256i pairs = _mm256_loadu_si256((const __m256i_u *)start);
    return _mm256_castsi256_ps(half ? _mm256_blend_epi16(pairs, _mm256_setzero_si256(), 0x55)
                                    : _mm256_slli_epi32(pairs, 16));
}

AVX2 static void pack(ElementType type, const char *token, int64_t blocks, float *packed) {
    for (int64_t half = 0; half < 2 * blocks; half++)
        _mm256_store_ps(packed + half * HALF_BLOCK, widen_half(type, token, half / 2, half % 2));
}

// Inlined with a constant type and tile, so that its arrays become registers.
AVX2_INLINE void multiply_tile(ElementType type, int rows, int tokens, const Dots *dots, int first_row,
                               int first_token, float sums[DOT_TOKENS][DOT_ROWS]) {
    const int64_t blocks = dots->blocks, pitch = blocks * DOT_BLOCK;
    const float *packed = dots->packed + first_token * pitch;
    __m256 lanes[TILE_TOKENS][DOT_ROWS] = {{{0}}};
    for (int64_t block = 0; block < blocks; block++) {
        // Rows are too short for the hardware's prefetcher to get up to speed on.
#pragma GCC unroll 6
        for (int row = 0; row < rows; row++)
            _mm_prefetch(dots->rows[first_row + row] + dots->next_tile +
                             block * DOT_BLOCK * element_bytes(type),
                         _MM_HINT_T0);
#pragma GCC unroll 2
        for (int64_t half = 0; half < 2; half++) {
            __m256 weights[DOT_ROWS];
#pragma GCC unroll 6
            for (int row = 0; row < rows; row++)
                weights[row] = widen_half(type, dots->rows[first_row + row], block, half);
#pragma GCC unroll 4
            for (int token = 0; token < tokens; token++) {
                const __m256 x =
                    _mm256_load_ps(packed + token * pitch + block * DOT_BLOCK + half * HALF_BLOCK);
#pragma GCC unroll 6
                for (int row = 0; row < rows; row++)
                    lanes[token][row] = _mm256_fmadd_ps(weights[row], x, lanes[token][row]);
            }
        }
    }
#pragma GCC unroll 4
    for (int token = 0; token < tokens; token++) {
#pragma GCC unroll 6
        for (int row = 0; row < rows; row++)
            sums[first_token + token][first_row + row] = sum_of_lanes(lanes[token][row]);
    }
}

AVX2_INLINE void multiply_as(ElementType type, const Dots *dots, float sums[DOT_TOKENS][DOT_ROWS]) {
    for (int token = 0; token < dots->tokens; token += TILE_TOKENS) {
        const int left = dots->tokens - token;
        if (left == 1) multiply_tile(type, DOT_ROWS, 1, dots, 0, token, sums);
        for (int row = 0; row < DOT_ROWS && left > 1; row += TILE_ROWS) {
            if (left == 2) multiply_tile(type, TILE_ROWS, 2, dots, row, token, sums);
            if (left == 3) multiply_tile(type, TILE_ROWS, 3, dots, row, token, sums);
            if (left >= 4) multiply_tile(type, TILE_ROWS, 4, dots, row, token, sums);
        }
    }
}

AVX2 static void multiply(const Dots *dots, float sums[DOT_TOKENS][DOT_ROWS]) {
    switch (dots->type) {
    case BF16: multiply_as(BF16, dots, sums); break;
    case FP16: multiply_as(FP16, dots, sums); break;
    case FP32: multiply_as(FP32, dots, sums); break;
    }
}

AVX2 static void widen(ElementType type, const char *from, int64_t stride, int64_t count, float *to) {
    int64_t done = 0;
    for (; stride == 1 && done + LANES <= count; done += LANES)
        _mm256_storeu_ps(to + done, widen_vector(type, from + done * element_bytes(type)));
    if (done < count)
        widen_elements(type, from + done * element_bytes(type), stride, count - done, to + done, 1);
}

// As a line of an NCHW image is.
static bool are_neighbours(ElementType type, const char *const rows[LANES]) {
    for (int row = 0; row < LANES; row++)
        if (!rows[row] ||
            (uintptr_t)rows[row] - (uintptr_t)rows[0] != (uintptr_t)row * (uintptr_t)element_bytes(type))
            return false;
    return true;
}

// Eight rows by eight of K, for operands that are stored along K.
AVX2_INLINE void transpose(ElementType type, const char *const rows[LANES], int64_t k, float *panel) {
    __m256 in[LANES], pairs[LANES], quads[LANES];
    for (int i = 0; i < LANES; i++)
        in[i] = rows[i] ? widen_vector(type, rows[i] + k * element_bytes(type)) : _mm256_setzero_ps();
    for (int i = 0; i < LANES; i += 2) {
        pairs[i] = _mm256_unpacklo_ps(in[i], in[i + 1]);
        pairs[i + 1] = _mm256_unpackhi_ps(in[i], in[i + 1]);
    }
    for (int i = 0; i < LANES; i += 2) {
        const int first = i / 4 * 4 + i / 2 % 2;
        quads[i] = _mm256_shuffle_ps(pairs[first], pairs[first + 2], _MM_SHUFFLE(1, 0, 1, 0));
        quads[i + 1] = _mm256_shuffle_ps(pairs[first], pairs[first + 2], _MM_SHUFFLE(3, 2, 3, 2));
    }
    for (int i = 0; i < 4; i++) {
        _mm256_store_ps(panel + (k + i) * PANEL_ROWS, _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x20));
        _mm256_store_ps(panel + (k + i + 4) * PANEL_ROWS,
                        _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31));
    }
}

AVX2 static void gather_panel(ElementType type, const char *const rows[PANEL_ROWS], int64_t stride,
                              int64_t depth, float *panel) {
    for (int first = 0; first < PANEL_ROWS; first += LANES) {
        const int64_t k_bytes = stride * element_bytes(type);
        int64_t k = 0;
        if (are_neighbours(type, rows + first))
            for (; k < depth; k++)
                _mm256_store_ps(panel + k * PANEL_ROWS + first,
                                widen_vector(type, rows[first] + k * k_bytes));
        for (; stride == 1 && k + LANES <= depth; k += LANES) transpose(type, rows + first, k, panel + first);
        for (int row = first; row < first + LANES && k < depth; row++)
            gather_row(type, rows[row] ? rows[row] + k * k_bytes : NULL, stride, depth - k,
                       panel + k * PANEL_ROWS + row);
    }
}

// Twelve sums, the panel's two vectors and one broadcast.
AVX2 static void multiply_panel(const float *panel, const float *columns, int64_t column_pitch, int64_t depth,
                                float *sums) {
    __m256 own[2 * PANEL_COLUMNS];
#pragma GCC unroll 12
    for (int64_t i = 0; i < 2L * PANEL_COLUMNS; i++) own[i] = _mm256_load_ps(sums + i * LANES);
#pragma GCC unroll 2
    for (int64_t k = 0; k < depth; k++) {
        const __m256 low = _mm256_load_ps(panel + k * PANEL_ROWS),
                     high = _mm256_load_ps(panel + k * PANEL_ROWS + LANES);
#pragma GCC unroll 6
        for (int64_t column = 0; column < PANEL_COLUMNS; column++) {
            const __m256 factor = _mm256_set1_ps(columns[column * column_pitch + k]);
            own[2 * column] = _mm256_fmadd_ps(low, factor, own[2 * column]);
            own[2 * column + 1] = _mm256_fmadd_ps(high, factor, own[2 * column + 1]);
        }
    }
#pragma GCC unroll 12
    for (int64_t i = 0; i < 2L * PANEL_COLUMNS; i++) _mm256_store_ps(sums + i * LANES, own[i]);
}

AVX2_INLINE void add_lines_of(ElementType type, int count, const Lines *lines,
                              float sums[DOT_TOKENS][LINE_COLUMNS]) {
    for (int column = 0; column < lines->columns; column += LINE_RUN) {
        __m256 weights[CALL_LINES];
#pragma GCC unroll 8
        for (int line = 0; line < count; line++) {
            const char *from = lines->lines[line] + (int64_t)column * element_bytes(type);
            if (column * element_bytes(type) % CACHE_LINE == 0)
                _mm_prefetch(from + lines->ahead, _MM_HINT_T0);
            weights[line] = widen_vector(type, from);
        }
        for (int token = 0; token < lines->tokens; token++) {
            __m256 sum = _mm256_load_ps(&sums[token][column]);
#pragma GCC unroll 8
            for (int line = 0; line < count; line++)
                sum = _mm256_fmadd_ps(weights[line], _mm256_set1_ps(lines->factors[token][line]), sum);
            _mm256_store_ps(&sums[token][column], sum);
        }
    }
}

AVX2 static void add_lines(const Lines *lines, float sums[DOT_TOKENS][LINE_COLUMNS]) {
    if (lines->count < CALL_LINES)
        add_lines_of(lines->type, lines->count, lines, sums);
    else if (lines->type == BF16)
        add_lines_of(BF16, CALL_LINES, lines, sums);
    else if (lines->type == FP16)
        add_lines_of(FP16, CALL_LINES, lines, sums);
    else
        add_lines_of(FP32, CALL_LINES, lines, sums);
}

const CpuKernels avx2_kernels = {
    "avx2",           is_available,     pack,          multiply, widen, gather_panel, multiply_panel,
    avx2_widen_codes, avx2_dot_nibbles, avx2_dot_int8, add_lines};
#endif
