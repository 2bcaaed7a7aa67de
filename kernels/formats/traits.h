// What formats.def says of a format that is known only at run time. Each column is packed into one constant,
// four bits to a format, so that a kernel looks it up with a shift and no load. That holds 16 formats.
#pragma once

#include "common/host_device.h"
#include "formats/format.h"

// NOLINTBEGIN(bugprone-macro-parentheses)
HOST_DEVICE int format_bits(Format format) {
    const uint64_t nibbles = 0
#define FORMAT(name, bits, ...) | (uint64_t)((bits) / 4) << 4 * (name)
#include "formats/formats.def"
#undef FORMAT
        ;
    return (int)(nibbles >> 4 * format & 15) * 4;
}

HOST_DEVICE Codec codec_of(Format format) {
    const uint64_t codecs = 0
#define FORMAT(name, bits, codec, ...) | (uint64_t)(codec) << 4 * (name)
#include "formats/formats.def"
#undef FORMAT
        ;
    // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): each nibble was a Codec
    return (Codec)(codecs >> 4 * format & 15);
}
// NOLINTEND(bugprone-macro-parentheses)

HOST_DEVICE bool is_quantized(Format format) { return codec_of(format) != NO_CODEC; }

// Most codecs give bf16, whose range their scales need. These formats' values fit fp16 too, so their kernels
// are built for both.
#define IS_TYPED_FORMAT(format) ((format) == INT4 || (format) == NV_E2M1)

// Such codes lie two to a byte, the first in its low half.
HOST_DEVICE bool is_packed(Format format) { return format_bits(format) == 4; }
