// Dot products with integer weights, which are never written out as floats.
#include "cpu/avx2.h"

#ifdef __x86_64__
// A run's two pieces each take half of a vector. `group_log2` is a constant.
AVX2_INLINE __m256 factors_of_run(const float *of_groups, int64_t run, int group_log2) {
    if (group_log2 > 5) return _mm256_broadcast_ss(of_groups + (run >> (group_log2 - 6)));
    return _mm256_blend_ps(_mm256_broadcast_ss(of_groups + 2 * run),
                           _mm256_broadcast_ss(of_groups + 2 * run + 1), 0xF0);
}

// A shuffle and a mask take turns to part the codes, since different ports run them.
AVX2_INLINE float dot_nibbles_as(const NibbleDot *dot, int group_log2) {
    const __m256i low_nibbles = _mm256_set1_epi8(15), low_byte = _mm256_set1_epi32(UINT8_MAX);
    const __m256i second_byte =
        _mm256_add_epi32(_mm256_setr_epi32(0, 4, 8, 12, 0, 4, 8, 12), _mm256_set1_epi32(~0xFE));
    const __m256i third_byte = _mm256_add_epi32(second_byte, _mm256_set1_epi32(1));
    __m256 total = _mm256_setzero_ps();
    for (int64_t run = 0; run < dot->runs; run++) {
        const char *piece = dot->pieces + 2 * run * dot->piece_stride;
        const TokenRun *token = dot->token + run;
        __builtin_prefetch((const void *)((uintptr_t)piece + (uintptr_t)dot->ahead));
        const __m256i words =
            _mm256_loadu2_m128i((const __m128i_u *)(piece + dot->piece_stride), (const __m128i_u *)piece);
        __m256 sums[2];
#pragma GCC unroll 2
        for (int odd = 0; odd < 2; odd++) {
            const __m256i bytes = _mm256_and_si256(odd ? _mm256_srli_epi32(words, 4) : words, low_nibbles);
            const __m256i codes[] = {_mm256_and_si256(bytes, low_byte),
                                     _mm256_shuffle_epi8(bytes, second_byte),
                                     _mm256_shuffle_epi8(bytes, third_byte), _mm256_srli_epi32(bytes, 24)};
            sums[odd] = _mm256_mul_ps(_mm256_cvtepi32_ps(codes[0]), _mm256_load_ps(token->values[odd]));
#pragma GCC unroll 3
            for (int i = 1; i < 4; i++)
                sums[odd] = _mm256_fmadd_ps(_mm256_cvtepi32_ps(codes[i]),
                                            _mm256_load_ps(token->values[2 * i + odd]), sums[odd]);
        }
        const __m256 centred = _mm256_fnmadd_ps(factors_of_run(dot->zeros, run, group_log2),
                                                _mm256_load_ps(token->sums), _mm256_add_ps(sums[0], sums[1]));
        total = _mm256_fmadd_ps(centred, factors_of_run(dot->scales, run, group_log2), total);
    }
    return sum_of_lanes(total);
}

AVX2 float avx2_dot_nibbles(const NibbleDot *dot) {
    return dot->group_log2 == 5   ? dot_nibbles_as(dot, 5)
           : dot->group_log2 == 6 ? dot_nibbles_as(dot, 6)
                                  : dot_nibbles_as(dot, 7);
}

AVX2_INLINE __m256i sixteen_at(const int8_t *bytes) {
    return _mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i_u *)bytes));
}

AVX2 void avx2_dot_int8(const int8_t *const rows[DOT_ROWS], const int8_t *token, int64_t count,
                        int32_t sums[DOT_ROWS]) {
    __m256i lanes[DOT_ROWS] = {{0}};
    int64_t done = 0;
    for (; done + PIECE_BYTES <= count; done += PIECE_BYTES) {
        const __m256i x = sixteen_at(token + done);
#pragma GCC unroll 6
        for (int row = 0; row < DOT_ROWS; row++)
            lanes[row] = _mm256_add_epi32(lanes[row], _mm256_madd_epi16(sixteen_at(rows[row] + done), x));
    }
#pragma GCC unroll 6
    for (int row = 0; row < DOT_ROWS; row++) {
        __m128i sum =
            _mm_add_epi32(_mm256_castsi256_si128(lanes[row]), _mm256_extracti128_si256(lanes[row], 1));
        sum = _mm_hadd_epi32(sum, sum);
        sums[row] = _mm_cvtsi128_si32(_mm_hadd_epi32(sum, sum));
        for (int64_t k = done; k < count; k++) sums[row] += rows[row][k] * token[k];
    }
}
#endif
