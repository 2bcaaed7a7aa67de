// The codecs of formats/formats.def, as the checks of a weight need them.
#pragma once

#include "formats/format.h"

enum { BY_TENSOR = 1, BY_ROW = 2, BY_BLOCK = 4 };

typedef struct {
    Codec codec;
    const char *mx_name, *name; // empty if it has no scales of that kind
    int float_scales;           // the kinds that `name` allows
    bool takes_any_x;           // and not only activations that are not quantised
} CodecInfo;

extern const CodecInfo codecs[]; // indexed by Codec
extern const int codec_count;    // which counts NO_CODEC too

// By either of its names. Null if there is none.
const CodecInfo *codec_named(const char *name);
