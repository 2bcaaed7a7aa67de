// dequantize(), for a weight of any format and any strides. A thread has eight elements of a row at a time.
#include "scaled/args.h"
#include "tile/fallback.h"

INLINE float scale_of_element(const Operand *weight, const ScaleMap *map, int row, int k) {
    if (weight->scaling == UNSCALED) return 1;
    if (weight->scaling == NV_SCALED) return decode(E4M3, *(const uint8_t *)scale_at(weight, row, k));
    return load_scale(weight->scale_format, weight->scaling == GROUP_SCALED
                                                ? group_scale_at(weight, map, row, k)
                                                : scale_at(weight, row, k));
}

INLINE Octet values_in_words(Format format, const uint32_t *words) {
    const bool has_nibbles = is_packed(format);
    const uint32_t low = words[0], high = words[!has_nibbles];
    Octet values;
    UNROLL
    for (int i = 0; i < PIECE_ELEMENTS; i++)
        values.value[i] =
            exact_value(format, has_nibbles ? low >> 4 * i & 15 : (i < 4 ? low : high) >> i % 4 * 8 & 255);
    return values;
}

// Most weights' codes lie side by side, and then need no load for each.
INLINE Octet values_at(const Operand *weight, int row, int k, int end_k) {
    const char *codes = code_at(weight, row, k);
    if (!is_quantized(weight->format) || weight->codes.item_stride != 1 || k + PIECE_ELEMENTS > end_k ||
        1 << weight->codes.run_log2 < PIECE_ELEMENTS || (uintptr_t)codes % sizeof(uint32_t))
        return gather_values(weight, row, k, end_k);
    return weight->format == INT4 ? values_in_words(INT4, (const uint32_t *)codes)
                                  : values_in_words(weight->format, (const uint32_t *)codes);
}

KERNEL(KERNEL_NAME, PASS_THREADS, ExpandArgs) {
    const int matrix = args.first_matrix + group_y();
    await_previous_kernel();
    NO_UNROLL
    for (int piece = group_x() * PASS_THREADS + thread_id(); piece < args.pieces;
         piece += args.workgroups * PASS_THREADS) {
        const ExpandArgs *fresh = READ_AFRESH(args); // or they would overflow the scalar registers
        const Operand weight = matrix_of_batch(fresh->from, matrix);
        const int row = (int)divide((uint32_t)piece, fresh->row_pieces),
                  k = (piece - row * (int)fresh->row_pieces.value) * PIECE_ELEMENTS;
        const float zero = weight.format == INT4 ? zero_point(&fresh->scale_map, matrix, row, k) : 0;
        Octet values = times(less(values_at(&weight, row, k, fresh->k), zero),
                             scale_of_element(&weight, &fresh->scale_map, row, k));
        Output out = fresh->out;
        out.parts = &fresh->scale_map.parts;
        out.scale.data = (char *)out.scale.data + matrix * out.scale_batch_stride;
        values = times(values, column_scale(&out, row));
        const int64_t offset = ((int64_t)matrix * fresh->rows + row) * fresh->k + k;
        if (fresh->k % PIECE_ELEMENTS == 0) {
            store_octet(out.type, out.view.data, offset, values);
            continue;
        }
        const MatrixView by_offset = {out.view.data, 1, 1};
        UNROLL
        for (int i = 0; i < PIECE_ELEMENTS; i++)
            if (k + i < fresh->k) store_element(out.type, by_offset, offset, i, values.value[i]);
    }
}
