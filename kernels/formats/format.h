// The names and widths of the formats in formats.def.
#pragma once

#include "common/element.h"

typedef enum {
#define FORMAT(name, ...) name,
#include "formats/formats.def"
#undef FORMAT
} Format;

typedef enum {
    NO_CODEC,
#define CODEC(name, ...) name,
#include "formats/formats.def"
#undef CODEC
} Codec;

enum {
#define FORMAT(name, bits, codec, ...) BITS_OF_##name = (bits), CODEC_OF_##name = (codec),
#include "formats/formats.def"
#undef FORMAT
};

// Constant expressions, for a format that is given by name. formats/traits.h has those for a variable.
#define JOIN(prefix, name) prefix##name
#define BITS_OF(name) ((int)JOIN(BITS_OF_, name))
#define CODEC_OF(name) ((Codec)JOIN(CODEC_OF_, name))

// Of AS_BF16, AS_FP16 or AS_FP32.
#define TYPE_OF(format) ((format) == AS_BF16 ? BF16 : (format) == AS_FP16 ? FP16 : FP32)
