// The codecs of formats/formats.def, as the checks of a weight need them.
#pragma once

#include "core/text.h"
#include "formats/format.h"

// What one scale may cover, outside MX.
enum {
    BY_TENSOR = 1, // or each of its parts
    BY_ROW = 2,
    BY_GROUP = 4,    // 32, 64 or 128 elements of a row
    BY_BLOCK = 8,    // as many of 32, 64 or 128 rows; and these scales may be E8M0
    BY_SIXTEEN = 16, // of a row, in E4M3, and all under a global scale
};

typedef struct {
    Codec codec;
    const char *mx_name, *name; // empty if it has no scales of that kind
    int scales;                 // the kinds that `name` allows
    Codec x_codec;              // of the quantised activations that go with those
} CodecInfo;

extern const CodecInfo codecs[]; // indexed by Codec
extern const int codec_count;    // which counts NO_CODEC too

// By either of its names. Null if there is none.
const CodecInfo *codec_named(const char *name);

// The blocks that its `name` allows, for a message.
Text blocks_text(const CodecInfo *codec);
