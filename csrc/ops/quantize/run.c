#include "cpu/cpu.h"
#include "ops/checks.h"
#include "ops/quantize/quantize.h"
#include "ops/tile/tile.h"

// A tensor's rows from `first_axis` on, if its leading axes merge into the three that a view has.
static bool view_rows(const Tensor *tensor, char *data, int first_axis, PixelView *view) {
    PixelAxis axes[3] = {{1, 0}, {1, 0}, {1, 0}};
    int open = 2;
    for (int axis = tensor->rank - 2; axis >= first_axis; axis--) {
        const PixelAxis next = {tensor->shape[axis], tensor->strides[axis]};
        if (next.size == 1) continue;
        if (axes[open].size == 1)
            axes[open] = next;
        else if (next.stride == axes[open].stride * axes[open].size)
            axes[open].size *= next.size;
        else if (open)
            axes[--open] = next;
        else
            return false;
    }
    *view = view_of(data, axes, tensor->strides[tensor->rank - 1]);
    return true;
}

static bool has_aligned_rows(const PixelView *view, int64_t bytes) {
    return view->column_stride == 1 && (uintptr_t)view->data % PIECE_BYTES == 0 &&
           (view->image_stride | view->line_stride | view->pixel_stride) % (PIECE_BYTES / bytes) == 0;
}

// How many share a block: a power of two.
static int64_t block_threads(const QuantizeCall *call) {
    if (call->conversion == TO_MX || call->conversion == TO_CODES) return 1;
    if (call->conversion == TO_SCALES)
        return smaller(power_of_two_below(call->block_rows * ceil_div(call->block_columns, RUN)),
                       QUANTIZE_THREADS);
    if (call->conversion != TO_TOKENS) return call->block_rows > 1 ? QUANTIZE_THREADS : 4;
    return smaller(power_of_two_below(2 * larger(ceil_div(call->k, RUN), 4) - 1), QUANTIZE_THREADS);
}

// One launch is always enough: there are at most 2^30 workgroups, and a grid may be 65535 by 65535.
static bool launch(const QuantizeCall *call, QuantizeArgs job, const Queue *queue, Error *error) {
    static const char *const kernels[] = {[TO_MX] = "quantize_to_mx",       [FROM_MX] = "quantize_from_mx",
                                          [TO_BLOCKS] = "quantize_rows",    [TO_TOKENS] = "quantize_tokens",
                                          [TO_SCALES] = "quantize_measure", [TO_CODES] = "quantize_encode"};
    const int64_t threads = block_threads(call),
                  workgroups = ceil_div(job.blocks, QUANTIZE_THREADS / threads);
    const int64_t height = ceil_div(workgroups, queue->device.max_grid);
    QuantizeLaunch args = {job, (int32_t)ceil_div(workgroups, height), __builtin_ctzll((uint64_t)threads)};
    const Launch launch = {.kernel = call->conversion == TO_BLOCKS && call->block_rows > 1
                                         ? "quantize_tiles"
                                         : kernels[call->conversion],
                           .grid = {(unsigned)args.grid_width, (unsigned)height},
                           .threads = QUANTIZE_THREADS,
                           .args = &args,
                           .args_bytes = sizeof args};
    return queue_launch(queue, &launch, error);
}

// Where a call's tensors are, within the axes that have been stepped through.
typedef struct {
    char *values, *scales, *data, *data_scales, *third;
} Cursor;

static bool run_job(const QuantizeCall *call, QuantizeArgs job, int first_axis, const Queue *queue,
                    Error *error) {
    const Tensor *values = call->values;
    int64_t rows = 1;
    for (int axis = first_axis; axis < values->rank - 1; axis++) rows *= values->shape[axis];
    const int64_t matrix_rows =
        values->rank > 1 && call->block_rows > 1 ? values->shape[values->rank - 2] : 1;
    job.type = call->type;
    job.format = call->format;
    job.rounding = call->rounding;
    job.k = (int32_t)call->k;
    const int64_t block_columns = call->conversion >= TO_SCALES   ? call->block_columns
                                  : call->conversion == TO_TOKENS ? call->k
                                  : call->conversion == TO_BLOCKS ? SCALE_BLOCK
                                                                  : MX_BLOCK;
    job.row_blocks = divisor_of(ceil_div(call->k, block_columns));
    if (call->static_scale) {
        job.scales.data = call->static_scale->data;
        job.scale_type = checked_type(call->static_scale);
    }
    job.matrix_rows = (int32_t)matrix_rows;
    job.block_rows = (int32_t)call->block_rows;
    job.matrix_blocks = divisor_of(ceil_div(matrix_rows, call->block_rows));
    job.blocks = (int32_t)(rows / matrix_rows * job.matrix_blocks.value * job.row_blocks.value);
    job.block_columns = (int32_t)block_columns;
    if (call->conversion == TO_CODES) job.blocks = (int32_t)(rows * ceil_div(call->k, RUN));
    job.is_aligned = has_aligned_rows(&job.values, item_bytes(values));
    if (!is_on_cpu(queue)) return launch(call, job, queue, error);

    CpuPlan plan;
    if (!plan_cpu((double)rows * (double)call->k, &queue->device, NULL, &plan, error)) return false;
    static void (*const conversions[])(const QuantizeArgs *, CpuPlan) = {
        [TO_MX] = cpu_quantize_mx,         [FROM_MX] = cpu_dequantize_mx,
        [TO_BLOCKS] = cpu_quantize_blocks, [TO_TOKENS] = cpu_quantize_tokens,
        [TO_SCALES] = cpu_measure_weights, [TO_CODES] = cpu_encode_weights};
    conversions[call->conversion](&job, plan);
    return true;
}

static char *stepped(char *data, const Tensor *tensor, int axis, int64_t index) {
    return data ? data + index * tensor->strides[axis] * item_bytes(tensor) : NULL;
}

// One job, unless the inputs have more axes than a view can merge. Its depth is at most their rank.
// NOLINTNEXTLINE(misc-no-recursion)
static bool run_from(const QuantizeCall *call, Cursor at, int axis, const Queue *queue, Error *error) {
    QuantizeArgs job = {.data = at.data, .data_scales = at.data_scales, .third = (uint8_t *)at.third};
    if (view_rows(call->values, at.values, axis, &job.values) &&
        (!call->scales || view_rows(call->scales, at.scales, axis, &job.scales)))
        return run_job(call, job, axis, queue, error);
    for (int64_t i = 0; i < call->values->shape[axis]; i++) {
        const Cursor inner = {stepped(at.values, call->values, axis, i),
                              call->scales ? stepped(at.scales, call->scales, axis, i) : NULL,
                              stepped(at.data, &call->results[0], axis, i),
                              stepped(at.data_scales, &call->results[1], axis, i), NULL};
        if (!run_from(call, inner, axis + 1, queue, error)) return false;
    }
    return true;
}

// A weight has too few axes to need several jobs, so its third result is never stepped through.
bool run_conversion(const QuantizeCall *call, char *const results[3], const Queue *queue, Error *error) {
    const Cursor start = {call->values->data, call->scales ? call->scales->data : NULL, results[0],
                          results[1], results[2]};
    return run_from(call, start, 0, queue, error);
}

bool quantize_run(const QuantizeCall *call, char *const results[3], const Queue *queue, Error *error) {
    if (is_empty(call->values)) return true;
    return (call->conversion == TO_CODES ? run_weight_passes : run_conversion)(call, results, queue, error) &&
           finish_queue(queue, error);
}
