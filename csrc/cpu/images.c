#include "cpu/images.h"

#include "cpu/elements.h"

#include "common/activation.h"

Voxel voxel_at(const Conv *conv, int64_t index, bool of_taps) {
    Voxel voxel;
    for (int axis = WIDTH; axis >= 0; axis--) {
        const int64_t size = of_taps ? conv->axes[axis].taps : conv->axes[axis].outputs;
        voxel.at[axis] = size > 1 ? index % size : 0;
        if (size > 1) index /= size;
    }
    voxel.image = index;
    return voxel;
}

void open_runs(RunReader *reader, Format format, const CpuKernels *kernels) {
    reader->format = format;
    reader->kernels = kernels;
    for (uint32_t code = 0; is_quantized(format) && code <= UINT8_MAX; code++)
        reader->values[code] = decode(format, code);
}

void read_run(const RunReader *reader, const char *from, int64_t stride, int64_t count, float *to) {
    if (!is_quantized(reader->format)) {
        reader->kernels->widen(TYPE_OF(reader->format), from, stride, count, to);
        return;
    }
    for (int64_t i = 0; i < count; i++) to[i] = reader->values[(uint8_t)from[i * stride]];
}

float scale_of_filter(const Conv *conv, int64_t filter) {
    const float common = conv->input_scale ? read_element(FP32, conv->input_scale) : 1;
    const ElementType type = TYPE_OF(conv->scale_format);
    return conv->weight_scale.data
               ? common * read_element(type, element_at(type, conv->weight_scale, 0, filter))
               : common;
}

float bias_of_filter(const Conv *conv, int64_t filter) {
    return conv->bias.data ? read_element(conv->bias_type, element_at(conv->bias_type, conv->bias, 0, filter))
                           : 0;
}

static inline void write_run(ElementType type, char *to, int64_t stride, int64_t count, const float *sums) {
    for (int64_t i = 0; i < count; i++) write_element(type, to + i * stride * element_bytes(type), sums[i]);
}

void finish_run(const ConvJob *job, int64_t filter, Voxel first, bool along_filters, int64_t count,
                float *sums) {
    const Conv *conv = job->conv;
    if (conv->residual.data) {
        float residual[MAX_RUN];
        job->input.kernels->widen(
            conv->residual_type,
            address_in(conv->residual, element_bytes(conv->residual_type), filter, first),
            along_filters ? conv->residual.channel : conv->residual.along[WIDTH], count, residual);
        for (int64_t i = 0; i < count; i++) sums[i] += residual[i];
    }
    apply_activation(conv->activation, 1, sums, (int)count);
    char *to = address_in(conv->out, element_bytes(conv->out_type), filter, first);
    const int64_t stride = along_filters ? conv->out.channel : conv->out.along[WIDTH];
    switch (conv->out_type) { // a loop for each type, with no test of it inside
    case BF16: write_run(BF16, to, stride, count, sums); break;
    case FP16: write_run(FP16, to, stride, count, sums); break;
    case FP32: write_run(FP32, to, stride, count, sums); break;
    }
}
