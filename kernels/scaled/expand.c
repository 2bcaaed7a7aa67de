// dequantize(), for a weight of any format and any strides. A thread finds its row once for several pieces,
// whose loads are all in flight together, and neighbouring lanes store whole cache lines.
#include "scaled/expand_args.h"
#include "tile/fallback.h"

// A thread's pieces, from the one at `k` on.
typedef struct {
    int matrix, row, k, count;
} Share;

// An item of each span.
typedef struct {
    uint32_t of[EXPAND_SPANS];
} Items;

// Spans past `count` get the last one's, so that no load is behind a branch. `bytes` is a constant.
INLINE Items load_items(const char *at, int64_t span_stride, int bytes, int count) {
    Items items;
    UNROLL
    for (int i = 0; i < EXPAND_SPANS; i++) {
        items.of[i] = bytes == 4   ? *(const uint32_t *)at
                      : bytes == 2 ? *(const uint16_t *)at
                                   : *(const uint8_t *)at;
        at += i + 1 < count ? span_stride : 0;
    }
    return items;
}

INLINE Items all_alike(uint32_t item) {
    Items items;
    UNROLL
    for (int i = 0; i < EXPAND_SPANS; i++) items.of[i] = item;
    return items;
}

// As the bits of floats.
INLINE Items load_scales(const ExpandArgs *args, const Operand *weight, Share own) {
    if (weight->scaling == UNSCALED) return all_alike(bits_from_float(1));
    const char *first = weight->scaling == GROUP_SCALED
                            ? group_scale_at(weight, &args->scale_map, own.row, own.k)
                            : scale_at(weight, own.row, own.k);
    const Format format = weight->scaling == NV_SCALED ? E4M3 : weight->scale_format;
    if (format == AS_FP32) return load_items(first, args->scale_span_stride, 4, own.count);
    Items scales = format_bits(format) == 16 ? load_items(first, args->scale_span_stride, 2, own.count)
                                             : load_items(first, args->scale_span_stride, 1, own.count);
#define CONVERT_EACH(value)                                                                                  \
    UNROLL                                                                                                   \
    for (int i = 0; i < EXPAND_SPANS; i++) scales.of[i] = bits_from_float(value)
    if (format == AS_BF16) CONVERT_EACH(widen(BF16, (uint16_t)scales.of[i]));
    if (format == AS_FP16) CONVERT_EACH(widen(FP16, (uint16_t)scales.of[i]));
    if (format == E8M0) CONVERT_EACH(scale_value(scales.of[i]));
    if (format == E4M3) CONVERT_EACH(decode(E4M3, scales.of[i]));
#undef CONVERT_EACH
    return scales;
}

INLINE Items load_zeros(const ExpandArgs *args, Share own) {
    const ItemView *zeros = &args->scale_map.zeros;
    if (!zeros->data) return all_alike(args->from.format == INT4 ? UNSTORED_ZERO : 0);
    const char *first = item_at(zeros, own.row, own.k >> args->scale_map.group_log2);
    return load_items(first + own.matrix * zeros->batch_stride, args->zero_span_stride, 1, own.count);
}

INLINE float scale_of_row(const ExpandArgs *args, Share own) {
    Output out = args->out;
    out.parts = &args->scale_map.parts;
    out.scale.data = (char *)out.scale.data + own.matrix * out.scale_batch_stride;
    return column_scale(&out, own.row);
}

// All that a thread's values take but their codes.
typedef struct {
    Items zeros, scales;
    float of_row;
    int64_t offset; // in the result, of the first
} Terms;

// `format` is a constant.
INLINE void expand_words(Format format, const ExpandArgs *args, const Items *low, const Items *high,
                         const Terms *by, int count) {
    UNROLL
    for (int span = 0; span < EXPAND_SPANS; span++) {
        if (span >= count) return;
        Octet values;
        UNROLL
        for (int i = 0; i < PIECE_ELEMENTS; i++)
            values.value[i] =
                exact_value(format, is_packed(format) ? low->of[span] >> 4 * i & 15
                                                      : (i < 4 ? low : high)->of[span] >> i % 4 * 8 & 255);
        if (format == INT4) values = less(values, (float)by->zeros.of[span]);
        store_octet(args->out.type, args->out.view.data, by->offset + span * SCALE_BLOCK,
                    times(times(values, float_from_bits(by->scales.of[span])), by->of_row));
    }
}

// The items shift down, as an index would put them in memory.
INLINE uint32_t take(Items *items) {
    const uint32_t first = items->of[0];
    UNROLL
    for (int i = 1; i < EXPAND_SPANS; i++) items->of[i - 1] = items->of[i];
    return first;
}

INLINE void expand_elements(const ExpandArgs *args, const Operand *weight, Terms by, Share own) {
    const MatrixView by_offset = {args->out.view.data, 1, 1};
    NO_UNROLL
    for (int span = 0; span < own.count; span++) {
        const int k = own.k + span * SCALE_BLOCK;
        const Octet codes = less(gather_values(weight, own.row, k, args->k), (float)take(&by.zeros)),
                    values = times(times(codes, float_from_bits(take(&by.scales))), by.of_row);
        UNROLL
        for (int i = 0; i < PIECE_ELEMENTS; i++)
            if (k + i < args->k)
                store_element(args->out.type, by_offset, by.offset + span * SCALE_BLOCK, i, values.value[i]);
    }
}

INLINE void expand_share(const ExpandArgs *args, Share own) {
    const Operand weight = matrix_of_batch(args->from, own.matrix);
    const char *codes = code_at(&weight, own.row, own.k);
    Items low = all_alike(0), high = low;
    if (args->is_in_words) low = load_items(codes, args->code_span_stride, 4, own.count);
    if (args->is_in_words && !is_packed(weight.format))
        high = load_items(codes + 4, args->code_span_stride, 4, own.count);
    const Terms by = {load_zeros(args, own), load_scales(args, &weight, own), scale_of_row(args, own),
                      ((int64_t)own.matrix * args->rows + own.row) * args->k + own.k};
    if (!args->is_in_words) {
        expand_elements(args, &weight, by, own);
        return;
    }
#define FORMAT(name, bits, codec, ...)                                                                       \
    if ((codec) != NO_CODEC && weight.format == (name)) expand_words(name, args, &low, &high, &by, own.count);
#include "formats/formats.def"
#undef FORMAT
}

KERNEL(KERNEL_NAME, PASS_THREADS, ExpandArgs) {
    await_previous_kernel();
    NO_UNROLL
    for (int segment = group_x() * GROUP_SEGMENTS + thread_id() / EXPAND_LANES; segment < args.segments;
         segment += args.workgroups * GROUP_SEGMENTS) {
        const ExpandArgs *fresh = READ_AFRESH(args); // or they would overflow the scalar registers
        const int row = (int)divide((uint32_t)segment, fresh->row_segments),
                  k = (segment - row * (int)fresh->row_segments.value) * SEGMENT_K +
                      thread_id() % EXPAND_LANES * PIECE_ELEMENTS;
        const Share own = {fresh->first_matrix + group_y(), row, k,
                           lesser((fresh->k - k - 1) / SCALE_BLOCK + 1, EXPAND_SPANS)};
        if (k < fresh->k) expand_share(fresh, own);
    }
}
