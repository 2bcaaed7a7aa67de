// Conversions to and from the scaled formats. Each block belongs to one thread.
#include "core/integers.h"
#include "cpu/cpu.h"
#include "cpu/elements.h"
#include "cpu/threads.h"
#include "quantize/weights.h"
#include "scaled/shuffle.h"

typedef struct {
    const QuantizeArgs *job;
    const CpuKernels *kernels;
} Work;

static const char *pixel_item(const PixelView *view, int64_t bytes, uint32_t row, int64_t column) {
    const uint32_t line = row / view->width.value, height = view->height.value;
    return (const char *)view->data +
           bytes * (line / height * view->image_stride + line % height * view->line_stride +
                    row % view->width.value * view->pixel_stride + column * view->column_stride);
}

// Returns the greatest magnitude_bits() among them.
HOST_DEVICE uint32_t load_values(const Work *work, uint32_t row, int64_t first, int64_t count,
                                 float *values) {
    const QuantizeArgs *job = work->job;
    work->kernels->widen(job->type, pixel_item(&job->values, element_bytes(job->type), row, first),
                         job->values.column_stride, count, values);
    uint32_t peak = 0;
    for (int64_t i = 0; i < count; i++) peak = greater(peak, magnitude_bits(values[i]));
    return peak;
}

// Inlined with a constant format, so that the loop has no test of it.
HOST_DEVICE void encode_block(Format format, const float *values, float factor, uint8_t *to) {
    uint8_t codes[MX_BLOCK];
    for (int i = 0; i < MX_BLOCK; i++) codes[i] = (uint8_t)encode(format, values[i] * factor);
    if (format != E2M1) memcpy(to, codes, MX_BLOCK);
    for (size_t i = 0; i < MX_BLOCK / 2 && format == E2M1; i++)
        to[i] = (uint8_t)(codes[2 * i] | codes[2 * i + 1] << 4);
}

static void quantize_mx_share(const void *context, int thread) {
    const Work *work = context;
    const QuantizeArgs *job = work->job;
#pragma omp for schedule(static)
    for (int64_t block = 0; block < job->blocks; block++) {
        float values[MX_BLOCK];
        const uint32_t peak = load_values(work, (uint32_t)block / job->row_blocks.value,
                                          block % job->row_blocks.value * MX_BLOCK, MX_BLOCK, values);
        const uint32_t scale = mx_scale(job->format, job->rounding, peak);
        uint8_t *to = (uint8_t *)job->data + block * MX_BLOCK * code_bits(job->format) / 8;
        if (job->format == E4M3) encode_block(E4M3, values, inverse_scale_value(scale), to);
        if (job->format == E5M2) encode_block(E5M2, values, inverse_scale_value(scale), to);
        if (job->format == E2M1) encode_block(E2M1, values, inverse_scale_value(scale), to);
        ((uint8_t *)job->data_scales)[block] = (uint8_t)scale;
    }
}

static void dequantize_mx_share(const void *context, int thread) {
    const QuantizeArgs *job = ((const Work *)context)->job;
    const int bits = code_bits(job->format);
    float table[UINT8_MAX + 1] = {0};
    for (uint32_t code = 0; code < 1U << bits; code++) table[code] = decode(job->format, code);
#pragma omp for schedule(static)
    for (int64_t block = 0; block < job->blocks; block++) {
        const uint32_t row = (uint32_t)block / job->row_blocks.value;
        const int64_t across = block % job->row_blocks.value;
        const float scale = scale_value(*(const uint8_t *)pixel_item(&job->scales, 1, row, across));
        const uint8_t *from = (const uint8_t *)pixel_item(&job->values, 1, row, across * MX_BLOCK * bits / 8);
        for (int i = 0; i < MX_BLOCK; i++) {
            const int code =
                from[i * bits / 8 * job->values.column_stride] >> i * bits % 8 & ((1 << bits) - 1);
            write_element(job->type, (char *)job->data + (block * MX_BLOCK + i) * element_bytes(job->type),
                          table[code] * scale);
        }
    }
}

// At most SCALE_BLOCK of them.
static void store_codes(const Work *work, int64_t row, int64_t first, int64_t count, float scale) {
    const QuantizeArgs *job = work->job;
    uint8_t *to = (uint8_t *)job->data + row * job->k + first;
    float values[SCALE_BLOCK];
    load_values(work, (uint32_t)row, first, count, values);
    if (job->format == INT8) {
        for (int64_t i = 0; i < count; i++) to[i] = (uint8_t)encode_int8(values[i] / scale);
        return;
    }
    for (int64_t i = 0; i < count; i++) to[i] = (uint8_t)encode(E4M3, values[i] / scale);
    for (int64_t i = 0; i < count && is_fnuz(job->format); i++) to[i] = (uint8_t)e4m3_as_fnuz(to[i]);
}

static void quantize_blocks_share(const void *context, int thread) {
    const Work *work = context;
    const QuantizeArgs *job = work->job;
#pragma omp for schedule(static)
    for (int64_t block = 0; block < job->blocks; block++) {
        const int64_t down = block / job->row_blocks.value,
                      first = block % job->row_blocks.value * SCALE_BLOCK;
        const int64_t in_matrix = down % job->matrix_blocks.value * job->block_rows;
        const int64_t top = down / job->matrix_blocks.value * job->matrix_rows + in_matrix;
        const int64_t end = top + smaller(job->block_rows, job->matrix_rows - in_matrix),
                      count = smaller(SCALE_BLOCK, job->k - first);
        float values[SCALE_BLOCK];
        uint32_t peak = 0;
        for (int64_t row = top; row < end; row++)
            peak = greater(peak, load_values(work, (uint32_t)row, first, count, values));
        const float scale = block_scale(peak);
        for (int64_t row = top; row < end; row++) store_codes(work, row, first, count, scale);
        ((float *)job->data_scales)[block] = stored_scale(job, scale);
    }
}

static void quantize_tokens_share(const void *context, int thread) {
    const Work *work = context;
    const QuantizeArgs *job = work->job;
    const float given = job->scales.data ? read_element(job->scale_type, job->scales.data) : 0;
#pragma omp for schedule(static)
    for (int64_t row = 0; row < job->blocks; row++) {
        float values[SCALE_BLOCK];
        uint32_t peak = 0;
        for (int64_t first = 0; first < job->k; first += SCALE_BLOCK)
            peak = greater(
                peak, load_values(work, (uint32_t)row, first, smaller(SCALE_BLOCK, job->k - first), values));
        const float scale = token_scale(job, peak, given);
        for (int64_t first = 0; first < job->k; first += SCALE_BLOCK)
            store_codes(work, row, first, smaller(SCALE_BLOCK, job->k - first), scale);
        ((float *)job->data_scales)[row] = stored_scale(job, scale);
    }
}

static void measure_share(const void *context, int thread) {
    const Work *work = context;
    const QuantizeArgs *job = work->job;
    const ElementType type = weight_scale_type(job);
#pragma omp for schedule(static)
    for (int64_t index = 0; index < job->blocks; index++) {
        const BlockPlace block = place_of_block(job, (uint32_t)index);
        Range range = {0, 0};
        for (int row = block.top; row < block.top + block.rows; row++)
            for (int done = 0; done < block.columns; done += SCALE_BLOCK) {
                const int64_t count = smaller(SCALE_BLOCK, block.columns - done);
                float values[SCALE_BLOCK];
                load_values(work, (uint32_t)row, block.first + done, count, values);
                for (int i = 0; i < count; i++) range = range_with(range, values[i]);
            }
        const float scale = scale_of_range(job, range);
        write_element(type, (char *)job->data_scales + index * element_bytes(type), scale);
        if (job->format == INT4) job->third[index] = zero_of_range(range, scale);
    }
}

static void encode_share(const void *context, int thread) {
    const Work *work = context;
    const QuantizeArgs *job = work->job;
    const ElementType type = weight_scale_type(job);
    const int64_t row_runs = ceil_div(job->k, RUN);
#pragma omp for schedule(static)
    for (int64_t row = 0; row < job->blocks / row_runs; row++)
        for (int first = 0; first < job->k; first += NV_BLOCK) {
            const int64_t block = block_at(job, (uint32_t)row, (uint32_t)first);
            float values[NV_BLOCK] = {0};
            load_values(work, (uint32_t)row, first, smaller(NV_BLOCK, job->k - first), values);
            store_weights(job, (int)row, first, values,
                          read_element(type, (char *)job->data_scales + block * element_bytes(type)),
                          job->format == INT4 ? job->third[block] : 0);
        }
}

static void shuffle_share(const void *context, int thread) {
    const ShuffleArgs *job = context;
#pragma omp for schedule(static)
    for (int64_t run = 0; run < job->runs; run++) shuffle_run(job, run);
}

void cpu_shuffle(const ShuffleArgs *job, CpuPlan plan) { run_on_threads(plan.threads, shuffle_share, job); }

static void convert(void (*share)(const void *context, int thread), const QuantizeArgs *job, CpuPlan plan) {
    const fenv_t callers = use_default_float_modes();
    run_on_threads(plan.threads, share, &(Work){job, plan.kernels});
    fesetenv(&callers);
}

void cpu_quantize_mx(const QuantizeArgs *job, CpuPlan plan) { convert(quantize_mx_share, job, plan); }

void cpu_dequantize_mx(const QuantizeArgs *job, CpuPlan plan) { convert(dequantize_mx_share, job, plan); }

void cpu_quantize_blocks(const QuantizeArgs *job, CpuPlan plan) { convert(quantize_blocks_share, job, plan); }

void cpu_quantize_tokens(const QuantizeArgs *job, CpuPlan plan) { convert(quantize_tokens_share, job, plan); }

void cpu_measure_weights(const QuantizeArgs *job, CpuPlan plan) { convert(measure_share, job, plan); }

void cpu_encode_weights(const QuantizeArgs *job, CpuPlan plan) { convert(encode_share, job, plan); }
