// From codes to values, by the codec that formats.def names. A codec's header has:
//
//   PREFIX_value(format, code)        what one code is worth, exactly, for the CPU and for tile/fallback.h
//   PREFIX_dequantize(codes, flags)   a piece of codes in bf16, in as few instructions as the chip allows
//
// The second may get rare codes and scales wrong, if it then sets a bit in `flags`. A workgroup with such a
// fallback flag computes its tile again the slow way, so a main loop needs no branch on data.
#pragma once

#include "formats/traits.h"

#define CODEC_HEADERS
#include "formats/formats.def"
#undef CODEC_HEADERS

// Of a format that is quantised.
HOST_DEVICE float exact_value(Format format, uint32_t code) {
    float value = 0;
#define CODEC(name, prefix, ...)                                                                             \
    if (codec_of(format) == (name)) value = prefix##_value(format, code);
#include "formats/formats.def"
#undef CODEC
    return value;
}

#ifdef KERNEL_NAME
// A chip's conversion instruction names its format, so a caller gives each format that has one a branch of
// its own. `codec` is a constant, here and below, and so is `own`.
INLINE bool is_converted(Codec codec, Format own) {
#ifdef HAS_FP8
    return codec == FP8 && (own == E4M3 || CONVERTS_EVERY_FP8);
#else
    return false;
#endif
}

// Most fp8 checkpoints are E4M3. A caller with room for only two branches gives that one of them.
INLINE bool has_own_branch(Codec codec, Format format) {
    return is_converted(codec, E4M3) && __builtin_expect(format == E4M3, true);
}

typedef struct {
    Format format;
    bool is_known; // as in Codes
} Branch;

INLINE Branch own_branch(Path path, Format own) {
    const Branch branch = {own, true};
    mark_path(path, 1U << own);
    return branch;
}

INLINE Branch last_branch(Path path, Codec codec, Format format) {
    if (is_converted(codec, E5M2_FNUZ)) return own_branch(path, E5M2_FNUZ);
    const Branch branch = {format, false};
    if (codec == FP8)
        mark_path(path, !is_converted(codec, E4M3) << E4M3 | 1U << E5M2 | 1U << E4M3_FNUZ | 1U << E5M2_FNUZ);
    return branch;
}

// Calls function(branch, ...) in the format's branch.
#define IN_BRANCH(path, codec, format, function, ...)                                                        \
    (has_own_branch(codec, format) ? function(own_branch(path, E4M3), __VA_ARGS__)                           \
     : is_converted(codec, E4M3_FNUZ) && (format) == E4M3_FNUZ                                               \
         ? function(own_branch(path, E4M3_FNUZ), __VA_ARGS__)                                                \
     : is_converted(codec, E5M2) && (format) == E5M2                                                         \
         ? function(own_branch(path, E5M2), __VA_ARGS__)                                                     \
         : function(last_branch(path, codec, format), __VA_ARGS__))

INLINE Dequantized dequantize(Codec codec, Codes codes, uint32_t *flags) {
#define CODEC(name, prefix, ...)                                                                             \
    if (codec == (name)) return prefix##_dequantize(codes, flags);
#include "formats/formats.def"
#undef CODEC
    const Dequantized as_it_is = {{codes.piece}};
    return as_it_is;
}

// The same for weights, which are seldom large. It may take a quicker way, which flags an e4m3 block whose
// values reach past 32768.
INLINE Dequantized dequantize_weights(Codec codec, Codes codes, uint32_t *flags) {
#ifdef HAS_BF16_PRODUCT
    if (codes.is_known && codes.format == E4M3 && codes.has_scale) {
        const Piece piece = codes.piece;
        const uint32_t magnitudes = (piece.x | piece.y | piece.z | piece.w) & ~SIGN_BITS;
        if (!is_ordinary_scale(E4M3, codes.scale)) *flags |= magnitudes | (codes.scale & 0x80);
        flag_e4m3_nans(piece, flags);
        return dequantize_ordinary(E4M3, piece, codes.scale);
    }
#endif
    return dequantize(codec, codes, flags);
}

#ifdef HAS_BF16_PRODUCT
// Whether these codes have a shorter way, for a caller that can ask once for many pieces.
INLINE bool are_ordinary(Codec codec, Format format, bool has_scale, uint32_t scale) {
    if (codec == FP4) return is_ordinary_scale(E2M1, scale);
    return has_own_branch(codec, format) && (!has_scale || is_ordinary_scale(E4M3, scale));
}
#endif

// As dequantize(), but each eight may come in any order, since the tokens can be given that order too, and
// int4 comes with INT4_OFFSET in place of its zero point. `is_ordinary` is a constant.
INLINE Dequantized dequantize_streamed(Codec codec, Codes codes, bool is_ordinary, uint32_t *flags) {
    if (codec == INTEGER4) return int4_plus_offset(codes);
    if (codec == NVFP4) return nvfp4_dequantize_streamed(codes, flags);
#ifdef HAS_STREAMED_FP4
    if (codec == FP4) return fp4_dequantize_streamed(codes, is_ordinary, flags);
#endif
#ifdef HAS_BF16_PRODUCT
    if (is_ordinary && codes.has_scale) {
        flag_e4m3_nans(codes.piece, flags);
        return dequantize_ordinary(E4M3, codes.piece, codes.scale);
    }
#endif
    return dequantize(codec, codes, flags);
}

INLINE Piece in_streamed_order(Codec codec, Piece values) {
    if (codec == INTEGER4) return with_halves_interleaved(values);
#ifdef HAS_STREAMED_FP4
    if (codec == FP4 || codec == NVFP4) return in_fp4s_order(values);
#endif
    return values;
}
#endif
