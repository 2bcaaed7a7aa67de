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
// Most fp8 checkpoints are E4M3. Where the chip has a quicker way for that, a caller gives it a branch of its
// own. `codec` is a constant, here and below.
INLINE bool has_own_branch(Codec codec, Format format) {
#ifdef HAS_FP8
    return codec == FP8 && __builtin_expect(format == E4M3, true);
#else
    return false;
#endif
}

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
    if (codes.is_e4m3 && codes.has_scale) {
        const Piece piece = codes.piece;
        const uint32_t magnitudes = (piece.x | piece.y | piece.z | piece.w) & ~SIGN_BITS;
        if (!is_ordinary_scale(E4M3, codes.scale)) *flags |= magnitudes | (codes.scale & 0x80);
        flag_e4m3_nans(piece, flags);
        return dequantize_ordinary(E4M3, piece, codes.scale);
    }
#endif
    return dequantize(codec, codes, flags);
}
#endif
