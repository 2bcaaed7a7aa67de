#include "ops/sm90/tensors.h"

#include "core/integers.h"

TmaTensor rows_for_tma(const void *data, int64_t rows, int64_t row_bytes, int64_t stride, int copy_rows) {
    return (TmaTensor){.data = data,
                       .rank = 2,
                       .axes = {{row_bytes, 1, STEP_PIECES * PIECE_BYTES}, {rows, stride, copy_rows}}};
}

TmaTensor edge_for_tma(TmaTensor source, int64_t rows) {
    if (source.rank) source.axes[1].box = (int)(rows % source.axes[1].box);
    return source.axes[1].box ? source : (TmaTensor){0};
}

TmaTensor output_for_tma(const Output *out, int64_t rows, int64_t columns) {
    enum { BYTES = 2 };
    const PixelView *view = &out->view;
    const int64_t width = view->width.value, height = view->height.value;
    if (!out->in_pieces || out->type == FP32 || smaller(width, columns) < TMA_STORE_SIDE)
        return (TmaTensor){0};
    const TmaAxis of_pixels = {width, view->pixel_stride * BYTES, TMA_STORE_SIDE},
                  of_columns = {columns, view->column_stride * BYTES, TMA_STORE_SIDE};
    const TmaTensor source = {
        .data = view->data,
        .rank = 4,
        .axes = {{(out->along_rows ? width : columns) * BYTES, 1, TMA_STORE_SIDE * BYTES},
                 out->along_rows ? of_columns : of_pixels,
                 {height, view->line_stride * BYTES, 1},
                 {ceil_div(rows, width * height), view->image_stride * BYTES, 1}}};
    return is_mappable(&source) ? source : (TmaTensor){0};
}

bool is_mappable(const TmaTensor *source) {
    for (int i = 0; i < source->rank; i++) {
        const TmaAxis axis = source->axes[i];
        if (axis.size < 1 || axis.size > INT32_MAX) return false;
        if (i && axis.size > 1 && (axis.stride < 0 || axis.stride % PIECE_BYTES || axis.stride >> 40))
            return false;
    }
    return (uintptr_t)source->data % PIECE_BYTES == 0;
}
