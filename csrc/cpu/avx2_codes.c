// Widens quantised and preshuffled rows, a piece of 16 bytes at a time.
#include "core/tensor.h"
#include "cpu/avx2.h"
#include "formats/minifloat.h"

#ifdef __x86_64__
// An fp8 code, moved to the top of an fp16, is its value times this power of two, subnormals included.
AVX2_INLINE float fp16_shortfall(Format format) { return power_of_two(15 - exponent_bias(format)); }

AVX2_INLINE __m256i fp8_as_fp16(Format format, const char *piece) {
    const __m256i codes = _mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i_u *)piece));
    if (format == E5M2) return _mm256_slli_epi16(codes, 8);
    // The sign is in both top bits. The second belongs to the exponent, and must be set only in a NaN.
    const __m256i bits = _mm256_slli_epi16(codes, 7), second = _mm256_set1_epi16(0x4000);
    if (format == E4M3_FNUZ)
        return _mm256_or_si256(_mm256_andnot_si256(second, bits),
                               _mm256_cmpeq_epi16(codes, _mm256_set1_epi16(INT8_MIN)));
    // Only e4m3's NaN carries into it.
    return _mm256_xor_si256(bits,
                            _mm256_and_si256(_mm256_add_epi16(bits, _mm256_set1_epi16(1 << 7)), second));
}

AVX2_INLINE void widen_fp8(Format format, const char *piece, __m256 scale, float *to) {
    const __m256i halves = fp8_as_fp16(format, piece);
    scale = _mm256_mul_ps(scale, _mm256_set1_ps(fp16_shortfall(format)));
    _mm256_storeu_ps(to, _mm256_mul_ps(_mm256_cvtph_ps(_mm256_castsi256_si128(halves)), scale));
    _mm256_storeu_ps(to + LANES, _mm256_mul_ps(_mm256_cvtph_ps(_mm256_extracti128_si256(halves, 1)), scale));
}

// A code's magnitude picks from the eight scaled values. Xor with the whole code, moved to the top, then
// sets the sign; its other three bits were put into the table to cancel.
AVX2_INLINE void widen_fp4(const char *piece, int words, __m256 scale, float *to) {
    const __m256 magnitudes = _mm256_mul_ps(_mm256_setr_ps(0, 0.5F, 1, 1.5F, 2, 3, 4, 6), scale);
    const __m256i indices = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
    const __m256i table = _mm256_xor_si256(_mm256_castps_si256(magnitudes), _mm256_slli_epi32(indices, 28));
    for (int64_t word = 0; word < words; word++) {
        const __m256i codes = _mm256_srlv_epi32(_mm256_broadcastd_epi32(_mm_loadu_si32(piece + 4 * word)),
                                                _mm256_slli_epi32(indices, 2));
        _mm256_storeu_si256(
            (__m256i_u *)to + word,
            _mm256_xor_si256(_mm256_permutevar8x32_epi32(table, codes), _mm256_slli_epi32(codes, 28)));
    }
}

AVX2_INLINE void widen_int4(const char *piece, __m256 scale, float zero, float *to) {
    for (int64_t word = 0; word < 4; word++) {
        const __m256i codes = _mm256_srlv_epi32(_mm256_broadcastd_epi32(_mm_loadu_si32(piece + 4 * word)),
                                                _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28));
        const __m256 values = _mm256_cvtepi32_ps(_mm256_and_si256(codes, _mm256_set1_epi32(15)));
        _mm256_storeu_ps(to + word * LANES,
                         _mm256_mul_ps(_mm256_sub_ps(values, _mm256_set1_ps(zero)), scale));
    }
}

AVX2_INLINE void widen_int8(const char *piece, __m256 scale, float *to) {
    for (int64_t first = 0; first < PIECE_BYTES; first += LANES)
        _mm256_storeu_ps(
            to + first,
            _mm256_mul_ps(_mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadu_si64(piece + first))), scale));
}

// Inlined with a constant format.
AVX2_INLINE void widen_as(Format format, Codes codes, float *to) {
    const int pieces = MX_BLOCK * format_bits(format) / 8 / PIECE_BYTES;
    for (int64_t block = 0; block < codes.blocks; block++) {
        const __m256 scale = _mm256_set1_ps(codes.scales[format == NV_E2M1 ? 2 * block : block]);
#pragma GCC unroll 4
        for (int i = 0; i < pieces; i++, to += MX_BLOCK / pieces) {
            const char *piece = codes.pieces + (block * pieces + i) * codes.piece_stride;
            __builtin_prefetch((const void *)((uintptr_t)piece + (uintptr_t)codes.ahead));
            if (format == NV_E2M1)
                widen_fp4(piece + NV_BLOCK / 2, 2, _mm256_set1_ps(codes.scales[2 * block + 1]),
                          to + NV_BLOCK);
            if (format == E2M1 || format == NV_E2M1)
                widen_fp4(piece, format == E2M1 ? 4 : 2, scale, to);
            else if (format == INT4)
                widen_int4(piece, scale, codes.zeros[block], to);
            else if (format == INT8)
                widen_int8(piece, scale, to);
            else if (codec_of(format) == FP8)
                widen_fp8(format, piece, scale, to);
            else
                _mm256_storeu_ps(to, _mm256_mul_ps(widen_vector(TYPE_OF(format), piece), scale));
        }
    }
}

AVX2 bool avx2_widen_codes(const Codes *codes, float *to) {
    switch (codes->format) {
    case AS_BF16: widen_as(AS_BF16, *codes, to); return true;
    case AS_FP16: widen_as(AS_FP16, *codes, to); return true;
    case E4M3: widen_as(E4M3, *codes, to); return true;
    case E5M2: widen_as(E5M2, *codes, to); return true;
    case E4M3_FNUZ: widen_as(E4M3_FNUZ, *codes, to); return true;
    case E2M1: widen_as(E2M1, *codes, to); return true;
    case NV_E2M1: widen_as(NV_E2M1, *codes, to); return true;
    case INT4: widen_as(INT4, *codes, to); return true;
    case INT8: widen_as(INT8, *codes, to); return true;
    default: return false; // among the rest, the largest numbers of e5m2 FNUZ would be fp16's infinities
    }
}
#endif
