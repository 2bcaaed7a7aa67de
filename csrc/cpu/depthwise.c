// Convolution with one channel in a group, which would leave the packed GEMM's panels nearly empty. A thread
// takes a run of outputs at a time: along a line, or along the channels if those are the input's innermost
// axis.
#include <string.h>

#include "core/integers.h"
#include "cpu/images.h"
#include "cpu/threads.h"

enum { KEPT_TAPS = 49 }; // a run of channels widens so many taps' weights only once for each line

// Moves `pixel` to the input that it sees at a tap, on the axes before `end`. False in the padding.
static bool move_to_input(const Conv *conv, Voxel *pixel, Voxel tap, int end) {
    bool inside = true;
    for (int axis = 0; axis < end; axis++) {
        pixel->at[axis] = input_index(conv, axis, pixel->at[axis], tap.at[axis]);
        inside &= is_inside(conv, axis, pixel->at[axis]);
    }
    return inside;
}

static void next_tap(const Conv *conv, Voxel *tap) {
    for (int axis = WIDTH; axis >= 0 && ++tap->at[axis] == conv->axes[axis].taps; axis--) tap->at[axis] = 0;
}

// What `count` outputs in a line see at one tap, with zeros for the padding.
static void read_line(const ConvJob *job, int64_t channel, Voxel pixel, Voxel tap, int64_t count, float *to) {
    const Conv *conv = job->conv;
    const ConvAxis width = conv->axes[WIDTH];
    const int64_t x = input_index(conv, WIDTH, pixel.at[WIDTH], tap.at[WIDTH]);
    const int64_t first = x < 0 ? smaller(ceil_div(-x, width.stride), count) : 0;
    int64_t end = first;
    if (move_to_input(conv, &pixel, tap, WIDTH) && x < width.size)
        end = larger(x + (count - 1) * width.stride < width.size ? count
                                                                 : ceil_div(width.size - x, width.stride),
                     first);
    if (end - first < count) memset(to, 0, (size_t)count * sizeof *to);
    if (end == first) return;
    pixel.at[WIDTH] = x + first * width.stride;
    read_run(&job->input, address_in(conv->input, format_bytes(conv->input_format), channel, pixel),
             end - first > 1 ? width.stride * conv->input.along[WIDTH] : 1, end - first, to + first);
}

static void convolve_line(const ConvJob *job, int64_t filter, Voxel pixel, int64_t count) {
    const Conv *conv = job->conv;
    float sums[MAX_RUN], inputs[MAX_RUN], weight = 0;
    for (int64_t i = 0; i < count; i++) sums[i] = 0;
    Voxel tap = {filter, {0}};
    for (int64_t left = tap_count(conv); left; left--, next_tap(conv, &tap)) {
        read_run(&job->weight, address_in(conv->weight, format_bytes(conv->weight_format), 0, tap), 1, 1,
                 &weight);
        read_line(job, filter / conv->filters, pixel, tap, count, inputs);
        for (int64_t i = 0; i < count; i++) sums[i] += weight * inputs[i];
    }
    const float scale = scale_of_filter(conv, filter), bias = bias_of_filter(conv, filter);
    for (int64_t i = 0; i < count; i++) sums[i] = sums[i] * scale + bias;
    finish_run(job, filter, pixel, false, count, sums);
}

// `count` channels of `length` pixels in a line.
static void convolve_channels(const ConvJob *job, int64_t channel, int64_t count, Voxel pixel,
                              int64_t length) {
    const Conv *conv = job->conv;
    static const float zeros[MAX_RUN];
    float sums[MAX_RUN], inputs[MAX_RUN], scales[MAX_RUN], biases[MAX_RUN], weights[KEPT_TAPS][MAX_RUN];
    const int64_t taps = tap_count(conv);
    for (int64_t i = 0; i < count; i++) {
        scales[i] = scale_of_filter(conv, channel + i);
        biases[i] = bias_of_filter(conv, channel + i);
    }
    for (int64_t done = 0; done < length; done++, pixel.at[WIDTH]++) {
        for (int64_t i = 0; i < count; i++) sums[i] = 0;
        Voxel tap = {channel, {0}};
        for (int64_t index = 0; index < taps; index++, next_tap(conv, &tap)) {
            float *weight = weights[index % KEPT_TAPS];
            if (!done || taps > KEPT_TAPS)
                read_run(&job->weight, address_in(conv->weight, format_bytes(conv->weight_format), 0, tap),
                         conv->weight.outer, count, weight);
            Voxel seen = pixel;
            const bool inside = move_to_input(conv, &seen, tap, CONV_AXES);
            if (inside)
                read_run(&job->input,
                         address_in(conv->input, format_bytes(conv->input_format), channel, seen), 1, count,
                         inputs);
            const float *input = inside ? inputs : zeros;
            for (int64_t i = 0; i < count; i++) sums[i] += weight[i] * input[i];
        }
        for (int64_t i = 0; i < count; i++) sums[i] = sums[i] * scales[i] + biases[i];
        finish_run(job, channel, pixel, true, count, sums);
    }
}

static void convolve_share(const void *context, int thread) {
    const ConvJob *job = context;
    const Conv *conv = job->conv;
    const bool by_channels = conv->filters == 1 && conv->input.channel == 1;
    const int64_t width = conv->axes[WIDTH].outputs, columns = conv->groups * conv->filters;
    const int64_t across = ceil_div(width, MAX_RUN), runs = pixel_count(conv) / width * across;
    const int64_t blocks = by_channels ? ceil_div(columns, MAX_RUN) : columns;
#pragma omp for schedule(static)
    for (int64_t index = 0; index < blocks * runs; index++) {
        const int64_t block = by_channels ? index % blocks : index / runs,
                      run = by_channels ? index / blocks : index % runs;
        const Voxel pixel = voxel_at(conv, run / across * width + run % across * MAX_RUN, false);
        const int64_t length = smaller(width - pixel.at[WIDTH], MAX_RUN);
        if (by_channels)
            convolve_channels(job, block * MAX_RUN, smaller(columns - block * MAX_RUN, MAX_RUN), pixel,
                              length);
        else
            convolve_line(job, block, pixel, length);
    }
}

void cpu_depthwise(const ConvJob *job, CpuPlan plan) { run_on_threads(plan.threads, convolve_share, job); }
