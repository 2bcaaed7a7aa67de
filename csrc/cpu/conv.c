// Feeds the packed GEMM from a convolution. Its rows are output pixels; K runs over taps, then channels.
#include "core/integers.h"
#include "cpu/elements.h"
#include "cpu/images.h"
#include "cpu/packed.h"

static void find_pixels(const Conv *conv, Block panel, Voxel pixels[PANEL_ROWS]) {
    Voxel next = voxel_at(conv, panel.first_row, false);
    for (int row = 0; row < panel.rows; row++) {
        pixels[row] = next;
        int axis = WIDTH;
        for (; axis >= 0 && ++next.at[axis] == conv->axes[axis].outputs; axis--) next.at[axis] = 0;
        next.image += axis < 0;
    }
}

// The channels of one tap that lie in a block's range of K.
typedef struct {
    Voxel tap;
    int64_t channel, count;
} TapRun;

static TapRun run_at(const Conv *conv, Block block, int64_t done) {
    const int64_t k = block.first_k + done, channel = k % conv->channels;
    return (TapRun){voxel_at(conv, k / conv->channels, true), channel,
                    smaller(conv->channels - channel, block.depth - done)};
}

// Null in the padding.
static const char *source_of(const Conv *conv, int64_t group, Voxel pixel, const TapRun *run) {
    for (int axis = 0; axis < CONV_AXES; axis++) {
        pixel.at[axis] = input_index(conv, axis, pixel.at[axis], run->tap.at[axis]);
        if (!is_inside(conv, axis, pixel.at[axis])) return NULL;
    }
    return address_in(conv->input, format_bytes(conv->input_format), group * conv->channels + run->channel,
                      pixel);
}

static void gather_codes(const RunReader *reader, const char *const sources[PANEL_ROWS], int64_t stride,
                         int64_t count, float *to) {
    for (int row = 0; row < PANEL_ROWS; row++)
        for (int64_t k = 0; k < count; k++)
            to[k * PANEL_ROWS + row] = sources[row] ? reader->values[(uint8_t)sources[row][k * stride]] : 0;
}

static void pack_windows(const PackedGemm *gemm, Block panel, float *to) {
    const ConvJob *job = gemm->problem;
    const Conv *conv = job->conv;
    Voxel pixels[PANEL_ROWS];
    find_pixels(conv, panel, pixels);
    for (int64_t done = 0; done < panel.depth;) {
        const TapRun run = run_at(conv, panel, done);
        const char *sources[PANEL_ROWS] = {NULL};
        for (int row = 0; row < panel.rows; row++)
            sources[row] = source_of(conv, panel.group, pixels[row], &run);
        if (is_quantized(conv->input_format))
            gather_codes(&job->input, sources, conv->input.channel, run.count, to + done * PANEL_ROWS);
        else
            gemm->plan.kernels->gather_panel(conv->type, sources, conv->input.channel, run.count,
                                             to + done * PANEL_ROWS);
        done += run.count;
    }
}

static void pack_filter(const PackedGemm *gemm, Block column, float *to) {
    const ConvJob *job = gemm->problem;
    const Conv *conv = job->conv;
    for (int64_t done = 0; done < column.depth;) {
        TapRun run = run_at(conv, column, done);
        run.tap.image = column.group * conv->filters + column.first_column;
        read_run(&job->weight,
                 address_in(conv->weight, format_bytes(conv->weight_format), run.channel, run.tap),
                 conv->weight.channel, run.count, to + done);
        done += run.count;
    }
}

// In runs that follow the output's memory: a pixel's filters, or a filter's pixels up to a line's end.
static void store(const PackedGemm *gemm, Block panel, const float *sums) {
    const ConvJob *job = gemm->problem;
    const Conv *conv = job->conv;
    const int64_t first = panel.group * conv->filters + panel.first_column;
    Voxel pixels[PANEL_ROWS];
    find_pixels(conv, panel, pixels);
    float run[MAX_RUN], scales[MAX_RUN], biases[MAX_RUN];
    for (int column = 0; column < panel.columns; column++) {
        scales[column] = scale_of_filter(conv, first + column);
        biases[column] = bias_of_filter(conv, first + column);
    }
    if (conv->out.along[WIDTH] != 1) {
        for (int row = 0; row < panel.rows; row++) {
            for (int column = 0; column < panel.columns; column++)
                run[column] = sums[column * PANEL_ROWS + row] * scales[column] + biases[column];
            finish_run(job, first, pixels[row], true, panel.columns, run);
        }
        return;
    }
    for (int64_t row = 0, count = 0; row < panel.rows; row += count) {
        count = smaller(panel.rows - row, conv->axes[WIDTH].outputs - pixels[row].at[WIDTH]);
        for (int64_t column = 0; column < panel.columns; column++) {
            for (int64_t i = 0; i < count; i++)
                run[i] = sums[column * PANEL_ROWS + row + i] * scales[column] + biases[column];
            finish_run(job, first + column, pixels[row], false, count, run);
        }
    }
}

bool cpu_conv(const Conv *conv, CpuPlan plan, Error *error) {
    _Static_assert((int)MAX_BLOCK_COLUMNS <= MAX_RUN, "a panel's row must be one run");
    ConvJob job;
    job.conv = conv;
    open_runs(&job.input, conv->input_format, plan.kernels);
    open_runs(&job.weight, conv->weight_format, plan.kernels);
    if (conv->channels == 1 && conv->filters < PANEL_COLUMNS) {
        cpu_depthwise(&job, plan);
        return true;
    }
    const PackedGemm gemm = {.problem = &job,
                             .plan = plan,
                             .groups = conv->groups,
                             .rows = pixel_count(conv),
                             .columns = conv->filters,
                             .k = tap_count(conv) * conv->channels,
                             .pack_panel = pack_windows,
                             .pack_column = pack_filter,
                             .store = store};
    return run_packed_gemm(&gemm, error);
}
