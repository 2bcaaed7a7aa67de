// What the CPU's two convolutions share: reading runs of an operand, and ending runs of sums.
#pragma once

#include "cpu/cpu.h"

enum { MAX_RUN = 256 };

typedef struct {
    int64_t image, at[CONV_AXES];
} Voxel;

static inline char *address_in(ImageView view, int64_t bytes, int64_t channel, Voxel voxel) {
    return view.data +
           bytes * (voxel.image * view.outer + channel * view.channel + voxel.at[DEPTH] * view.along[DEPTH] +
                    voxel.at[HEIGHT] * view.along[HEIGHT] + voxel.at[WIDTH] * view.along[WIDTH]);
}

// Row `index` of the output, or if `of_taps` tap `index` of a filter.
Voxel voxel_at(const Conv *conv, int64_t index, bool of_taps);

// Along `axis`, the input that an output sees at a tap. It may lie in the padding.
static inline int64_t input_index(const Conv *conv, int axis, int64_t output, int64_t tap) {
    return output * conv->axes[axis].stride - conv->axes[axis].padding + tap * conv->axes[axis].dilation;
}

static inline bool is_inside(const Conv *conv, int axis, int64_t index) {
    return index >= 0 && index < conv->axes[axis].size;
}

typedef struct {
    Format format;
    const CpuKernels *kernels;
    float values[UINT8_MAX + 1]; // of each fp8 code
} RunReader;

void open_runs(RunReader *reader, Format format, const CpuKernels *kernels);
void read_run(const RunReader *reader, const char *from, int64_t stride, int64_t count, float *to);

// A convolution and its readers.
typedef struct {
    const Conv *conv;
    RunReader input, weight;
} ConvJob;

// What a filter's sums are multiplied by, and what is then added.
float scale_of_filter(const Conv *conv, int64_t filter);
float bias_of_filter(const Conv *conv, int64_t filter);

// Adds the residual to `count` finished sums, activates and stores them. They start at a filter and a pixel,
// and go along the filters or along the line.
void finish_run(const ConvJob *job, int64_t filter, Voxel first, bool along_filters, int64_t count,
                float *sums);

// For groups of one channel.
void cpu_depthwise(const ConvJob *job, CpuPlan plan);
