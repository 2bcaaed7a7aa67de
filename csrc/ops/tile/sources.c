// What sm_90a's copy engine is told of the operands that any operation has.
#include "ops/tile/tile.h"

BoxSource rows_as_boxes(const void *data, int64_t rows, int64_t row_bytes, int64_t stride, int box_rows) {
    return (BoxSource){.data = data,
                       .rank = 2,
                       .axes = {{row_bytes, 1, STEP_PIECES * PIECE_BYTES}, {rows, stride, box_rows}}};
}

BoxSource last_boxes(BoxSource source, int64_t rows) {
    if (source.rank) source.axes[1].box = (int)(rows % source.axes[1].box);
    return source.axes[1].box ? source : (BoxSource){0};
}

BoxSource output_as_boxes(const Output *out, int64_t rows, int64_t columns) {
    enum { BYTES = 2 };
    const PixelView *view = &out->view;
    const int64_t width = view->width.value, height = view->height.value;
    if (!out->in_pieces || out->type == FP32 || smaller(width, columns) < OUT_BOX_SIDE) return (BoxSource){0};
    const BoxAxis of_pixels = {width, view->pixel_stride * BYTES, OUT_BOX_SIDE},
                  of_columns = {columns, view->column_stride * BYTES, OUT_BOX_SIDE};
    const BoxSource source = {.data = view->data,
                              .rank = 4,
                              .axes = {{(out->along_rows ? width : columns) * BYTES, 1, OUT_BOX_SIDE * BYTES},
                                       out->along_rows ? of_columns : of_pixels,
                                       {height, view->line_stride * BYTES, 1},
                                       {ceil_div(rows, width * height), view->image_stride * BYTES, 1}}};
    return is_mappable(&source) ? source : (BoxSource){0};
}

bool is_mappable(const BoxSource *source) {
    for (int i = 0; i < source->rank; i++) {
        const BoxAxis axis = source->axes[i];
        if (axis.size < 1 || axis.size > INT32_MAX) return false;
        if (i && axis.size > 1 && (axis.stride < 0 || axis.stride % PIECE_BYTES || axis.stride >> 40))
            return false;
    }
    return (uintptr_t)source->data % PIECE_BYTES == 0;
}
