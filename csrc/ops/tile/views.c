// Describes tensors as the views and operands that a tile kernel reads.
#include "ops/tile/tile.h"

Divisor divisor_of(int64_t value) {
    uint32_t shift = 0;
    while (INT64_C(1) << shift < value) shift++;
    const uint64_t excess = (UINT64_C(1) << shift) - (uint64_t)value;
    return (Divisor){(uint32_t)value, (uint32_t)((excess << 32) / (uint64_t)value + 1), shift};
}

bool view_of_axes(void *data, const PixelAxis *axes, int count, int64_t column_stride, PixelView *view) {
    PixelAxis merged[3] = {{1, 0}, {1, 0}, {1, 0}}; // from the innermost
    int kept = 0;
    for (int i = count - 1; i >= 0; i--) {
        if (axes[i].size == 1) continue;
        if (kept && axes[i].stride == merged[kept - 1].stride * merged[kept - 1].size)
            merged[kept - 1].size *= axes[i].size;
        else if (kept < 3)
            merged[kept++] = axes[i];
        else
            return false;
    }
    *view = (PixelView){.data = data,
                        .width = divisor_of(merged[0].size),
                        .height = divisor_of(merged[1].size),
                        .image_stride = merged[2].stride,
                        .line_stride = merged[1].stride,
                        .pixel_stride = merged[0].stride,
                        .column_stride = column_stride};
    return true;
}

PixelView view_of(void *data, const PixelAxis axes[3], int64_t column_stride) {
    PixelView view = {0};
    view_of_axes(data, axes, 3, column_stride, &view);
    return view;
}

bool has_runs_along_rows(const PixelView *view) {
    return view->pixel_stride == 1 && (uintptr_t)view->data % PIECE_BYTES == 0 &&
           (view->width.value | view->line_stride | view->image_stride | view->column_stride) %
                   PIECE_ELEMENTS ==
               0;
}

// Unsigned, since the stride of an axis of size 1 may be any.
Operand plain_operand(const void *data, ElementType type, int64_t row_stride, int64_t k_stride,
                      int64_t batch_stride) {
    const ItemView codes = {.data = data,
                            .row_stride = (int64_t)((uint64_t)row_stride * 2),
                            .item_stride = (int64_t)((uint64_t)k_stride * 2),
                            .batch_stride = (int64_t)((uint64_t)batch_stride * 2)};
    return (Operand){.codes = codes, .format = (Format)type};
}
