// im2col() and col2im(). A thread takes one channel of one image at a time, tap by tap and line by line.
#include <stdlib.h>

#include "core/integers.h"
#include "cpu/copies.h"
#include "cpu/cpu.h"
#include "cpu/elements.h"
#include "cpu/threads.h"

typedef struct {
    const Patches *job;
    const CpuKernels *kernels;
    float *sums; // for col2im, a channel's for each thread
} Work;

// What a line of windows sees at one tap. Only the windows from `first` to `end` see no padding.
typedef struct {
    char *columns;
    int64_t first, end;
    int64_t at[CONV_AXES]; // the pixel that the first of those sees
} Line;

static Line line_of(const Patches *job, int64_t plane, int64_t tap, int64_t index) {
    const ConvAxis width = job->axes[WIDTH];
    Line line = {.columns = job->columns + plane / job->channels * job->image_bytes +
                            (plane % job->channels * patch_taps(job) + tap) * job->row_bytes +
                            index * width.outputs * job->window_bytes};
    const int64_t x = tap % width.taps * width.dilation - width.padding;
    line.first = smaller(ceil_div(larger(-x, 0), width.stride), width.outputs);
    line.end = larger(smaller(ceil_div(larger(width.size - x, 0), width.stride), width.outputs), line.first);
    line.at[WIDTH] = x + line.first * width.stride;
    tap /= width.taps;
    for (int axis = HEIGHT; axis >= 0; axis--) {
        const ConvAxis along = job->axes[axis];
        line.at[axis] =
            index % along.outputs * along.stride + tap % along.taps * along.dilation - along.padding;
        if (line.at[axis] < 0 || line.at[axis] >= along.size) line.end = line.first;
        index /= along.outputs;
        tap /= along.taps;
    }
    return line;
}

static char *pixel_at(const Patches *job, int64_t plane, const int64_t *at) {
    const ImageView view = job->images;
    return view.data + plane / job->channels * view.outer + plane % job->channels * view.channel +
           at[DEPTH] * view.along[DEPTH] + at[HEIGHT] * view.along[HEIGHT] + at[WIDTH] * view.along[WIDTH];
}

static int64_t lines_of(const Patches *job) { return job->axes[DEPTH].outputs * job->axes[HEIGHT].outputs; }

static void unfold_line(const Patches *job, int64_t plane, Line line) {
    static const char zeros[PIECE_BYTES];
    const ConvAxis width = job->axes[WIDTH];
    const int64_t step = job->window_bytes, count = line.end - line.first;
    copy_run(line.columns, step, zeros, 0, line.first, job->item_bytes);
    if (count)
        copy_run(line.columns + line.first * step, step, pixel_at(job, plane, line.at),
                 count > 1 ? width.stride * job->images.along[WIDTH] : 0, count, job->item_bytes);
    copy_run(line.columns + line.end * step, step, zeros, 0, width.outputs - line.end, job->item_bytes);
}

static void unfold_share(const void *context, int thread) {
    const Patches *job = ((const Work *)context)->job;
    const int64_t taps = patch_taps(job);
#pragma omp for schedule(static)
    for (int64_t row = 0; row < job->batch * job->channels * taps; row++)
        for (int64_t index = 0; index < lines_of(job); index++)
            unfold_line(job, row / taps, line_of(job, row / taps, row % taps, index));
}

static void add_line(const Work *work, float *sums, Line line) {
    enum { RUN = 256 };
    const Patches *job = work->job;
    const ConvAxis *axes = job->axes;
    float run[RUN];
    for (int64_t window = line.first; window < line.end; window += RUN) {
        const int64_t count = smaller(RUN, line.end - window);
        float *to = sums + (line.at[DEPTH] * axes[HEIGHT].size + line.at[HEIGHT]) * axes[WIDTH].size +
                    line.at[WIDTH] + (window - line.first) * axes[WIDTH].stride;
        work->kernels->widen(job->type, line.columns + window * job->window_bytes,
                             job->window_bytes / job->item_bytes, count, run);
        for (int64_t i = 0; i < count; i++) to[i * axes[WIDTH].stride] += run[i];
    }
}

static void store_plane(const Patches *job, int64_t plane, const float *sums) {
    int64_t at[CONV_AXES] = {0};
    for (at[DEPTH] = 0; at[DEPTH] < job->axes[DEPTH].size; at[DEPTH]++)
        for (at[HEIGHT] = 0; at[HEIGHT] < job->axes[HEIGHT].size; at[HEIGHT]++) {
            char *to = pixel_at(job, plane, at);
            for (int64_t x = 0; x < job->axes[WIDTH].size; x++)
                write_element(job->type, to + x * job->images.along[WIDTH], *sums++);
        }
}

static void fold_share(const void *context, int thread) {
    const Work *work = context;
    const Patches *job = work->job;
    float *sums = work->sums + thread * patch_pixels(job);
#pragma omp for schedule(static)
    for (int64_t plane = 0; plane < job->batch * job->channels; plane++) {
        memset(sums, 0, (size_t)patch_pixels(job) * sizeof *sums);
        for (int64_t tap = 0; tap < patch_taps(job); tap++)
            for (int64_t index = 0; index < lines_of(job); index++)
                add_line(work, sums, line_of(job, plane, tap, index));
        store_plane(job, plane, sums);
    }
}

bool cpu_patches(const Patches *job, CpuPlan plan, Error *error) {
    Work work = {job, plan.kernels, NULL};
    if (!job->folds) {
        run_on_threads(plan.threads, unfold_share, &work);
        return true;
    }
    const int threads = (int)smaller(plan.threads, job->batch * job->channels);
    work.sums = calloc((size_t)(threads * patch_pixels(job)), sizeof *work.sums);
    if (!work.sums) return FAIL(error, MEMORY_ERROR, "there is no memory for col2im's float32 sums");
    run_on_threads(threads, fold_share, &work);
    free(work.sums);
    return true;
}
