#include "ops/scaled/codecs.h"

#include <string.h>

const CodecInfo codecs[] = {
    {NO_CODEC, "", "", 0, NO_CODEC},
#define CODEC(codec, prefix, ...) {codec, __VA_ARGS__},
#include "formats/formats.def"
#undef CODEC
};
const int codec_count = sizeof codecs / sizeof *codecs;

const CodecInfo *codec_named(const char *name) {
    for (const CodecInfo *info = codecs; info < codecs + codec_count && *name; info++)
        if (strcmp(name, info->mx_name) == 0 || strcmp(name, info->name) == 0) return info;
    return NULL;
}

Text blocks_text(const CodecInfo *codec) {
    const int kinds = codec->scales;
    Text text = {""};
    append(&text, "%s",
           kinds & BY_SIXTEEN ? "(1, 16)"
           : kinds & BY_BLOCK ? "1, 32, 64 or 128 rows by 32, 64 or 128 columns"
                              : "(1, 32), (1, 64), (1, 128)");
    if (kinds & BY_ROW) append(&text, kinds & BY_TENSOR ? ", a row or the whole matrix" : " or a row");
    return text;
}
