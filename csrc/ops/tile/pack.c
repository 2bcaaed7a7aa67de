#include "ops/tile/tile.h"

PackJob pack_job(PackSource source, int64_t padded_channels, ElementType type, void *to) {
    const int64_t image_rows = source.axes[0].size * source.axes[1].size * source.axes[2].size;
    const int64_t rows = source.images.size * image_rows;
    if (!rows) return (PackJob){0};
    const PixelView from = view_of(source.data, source.axes, source.channel_stride);
    const int64_t group_pieces = padded_channels / PIECE_ELEMENTS, row_pieces = source.groups * group_pieces;
    const bool transposes = FORMAT_BITS(source.format) == 16 && has_runs_along_rows(&from) &&
                            source.images.stride % PIECE_ELEMENTS == 0;
    // A wider block has longer stores and shorter loads, which a gather minds more.
    int width_log2 = transposes ? 3 : 2;
    while (1 << width_log2 >= 2 * row_pieces) width_log2--;
    const int64_t across = ceil_div(row_pieces, 1 << width_log2);
    const int64_t down = ceil_div(transposes ? rows / PIECE_ELEMENTS : rows, PASS_THREADS >> width_log2);
    return (PackJob){.from = from,
                     .image_rows = divisor_of(image_rows),
                     .image_stride = source.images.stride,
                     .to = to,
                     .format = source.format,
                     .type = type,
                     .rows = (int32_t)rows,
                     .channels = (int32_t)source.channels,
                     .row_pieces = (int32_t)row_pieces,
                     .group_pieces = divisor_of(group_pieces),
                     .transposes = transposes,
                     .blocks = (int32_t)(down * across),
                     .block_width_log2 = width_log2,
                     .blocks_across = divisor_of(across)};
}

bool launch_pack(PackJob a, PackJob b, const Queue *queue, Error *error) {
    PackArgs args = {a, b, (int32_t)smaller(a.blocks + b.blocks, queue->device.max_grid)};
    const Launch launch = {.kernel = "tile_pack",
                           .grid = {(unsigned)args.workgroups, 1},
                           .threads = PASS_THREADS,
                           .args = &args,
                           .args_bytes = sizeof args};
    return !args.workgroups || gpu_launch(queue->gpu, &launch, queue->stream, error);
}
