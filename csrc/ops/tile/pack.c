// Launches the pass that copies operands into the layout that the engine loads.
#include "ops/tile/tile.h"

PackJob pack_job(PackSource source, int64_t padded_channels, ElementType type, void *to) {
    const int64_t image_rows = source.axes[0].size * source.axes[1].size * source.axes[2].size;
    const int64_t rows = source.images.size * image_rows;
    if (!rows) return (PackJob){0};
    const PixelView from = view_of(source.data, source.axes, source.channel_stride);
    const int64_t group_pieces = padded_channels / PIECE_ELEMENTS, row_pieces = source.groups * group_pieces;
    const bool transposes = !is_quantized(source.format) && has_runs_along_rows(&from) &&
                            source.images.stride % PIECE_ELEMENTS == 0;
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
                     .transposes = transposes};
}

// A wider block has longer stores and shorter loads. A wave that transposes loads whole cache lines.
static PackJob with_blocks(PackJob job, int wave_size) {
    if (!job.rows) return job;
    int width_log2 = job.transposes && wave_size == 64 ? 3 : 2;
    while (1 << width_log2 >= 2L * job.row_pieces) width_log2--;
    const int64_t across = ceil_div(job.row_pieces, 1 << width_log2);
    const int64_t down =
        ceil_div(job.rows / (job.transposes ? PIECE_ELEMENTS : 1), PASS_THREADS >> width_log2);
    job.blocks = (int32_t)(down * across);
    job.block_width_log2 = width_log2;
    job.blocks_across = divisor_of(across);
    return job;
}

bool launch_pack(PackJob a, PackJob b, const Queue *queue, Error *error) {
    const int wave_size = queue->device.target->wave_size;
    PackArgs args = {with_blocks(a, wave_size), with_blocks(b, wave_size), 0};
    args.workgroups = (int32_t)smaller(args.a.blocks + args.b.blocks, queue->device.max_grid);
    const Launch launch = {.kernel = "tile_pack",
                           .grid = {(unsigned)args.workgroups, 1},
                           .threads = PASS_THREADS,
                           .args = &args,
                           .args_bytes = sizeof args};
    return !args.workgroups || launch_spread(launch, queue, error);
}
