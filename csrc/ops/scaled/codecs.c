#include "ops/scaled/codecs.h"

#include <string.h>

const CodecInfo codecs[] = {
    {NO_CODEC, "", "", 0, false},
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
