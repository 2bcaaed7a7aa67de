// What the AVX2 micro-kernels share.
#pragma once

#include "cpu/kernels.h"

#ifdef __x86_64__
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2,fma,f16c")))
#define AVX2_INLINE static inline AVX2 __attribute__((always_inline))

enum { LANES = 8 };

AVX2_INLINE __m256 widen_vector(ElementType type, const char *from) {
    if (type == FP32) return _mm256_castsi256_ps(_mm256_loadu_si256((const __m256i_u *)from));
    const __m128i halves = _mm_loadu_si128((const __m128i_u *)from);
    return type == FP16 ? _mm256_cvtph_ps(halves)
                        : _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16));
}

AVX2_INLINE float sum_of_lanes(__m256 lanes) {
    __m128 sum = _mm_add_ps(_mm256_castps256_ps128(lanes), _mm256_extractf128_ps(lanes, 1));
    sum = _mm_add_ps(sum, _mm_movehl_ps(sum, sum));
    return _mm_cvtss_f32(_mm_add_ss(sum, _mm_movehdup_ps(sum)));
}

bool avx2_widen_codes(const Codes *codes, float *to);
float avx2_dot_nibbles(const NibbleDot *dot);
void avx2_dot_int8(const int8_t *const rows[DOT_ROWS], const int8_t *token, int64_t count,
                   int32_t sums[DOT_ROWS]);
#endif
