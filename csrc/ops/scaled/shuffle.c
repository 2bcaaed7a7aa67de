#include "ops/scaled/shuffle.h"

#include "core/integers.h"
#include "cpu/cpu.h"
#include "ops/checks.h"
#include "ops/tokens.h"

bool shuffle_check(GivenOperand *weight, Platform platform, Tensor results[2], Error *error) {
    const Tensor *codes = weight->codes;
    const Tensor *const tensors[] = {codes, weight->scales, weight->zeros, weight->global_scale};
    const int leading = codes->rank == 3;
    // Only a GEMM knows whether the rows are gates and ups, and it checks the scales again.
    weight->is_paired = leading && weight->scales && weight->scales->rank == 3 &&
                        weight->scales->shape[1] != ceil_div(codes->shape[1], SCALE_BLOCK);
    return check_any_weight(weight, leading, error) &&
           check_places(tensors, sizeof tensors / sizeof tensors[0], error) &&
           (platform == CPU || check_aligned(codes, error)) &&
           describe_shuffled_codes(&results[0], codes, leading, weight->format, weight->rows, weight->k,
                                   error) &&
           (weight->scaling != MX_SCALED ||
            describe_shuffled_scales(&results[1], weight->scales, leading, weight->rows, weight->k, error));
}

static bool run_job(ShuffleArgs job, const Queue *queue, Error *error) {
    if (is_on_cpu(queue)) {
        CpuPlan plan;
        if (!plan_cpu((double)job.runs * PIECE_BYTES, &queue->device, NULL, &plan, error)) return false;
        cpu_shuffle(&job, plan);
        return true;
    }
    job.workgroups = (int32_t)smaller(ceil_div(job.runs, PASS_THREADS), queue->device.max_grid);
    const Launch launch = {.kernel = "scaled_shuffle",
                           .grid = {(unsigned)job.workgroups, 1},
                           .threads = PASS_THREADS,
                           .args = &job,
                           .args_bytes = sizeof job};
    return queue_launch(queue, &launch, error);
}

bool shuffle_into(const Tensor *from, Format format, const Tensor *to, const Queue *queue, Error *error) {
    if (is_empty(to)) return true;
    const int leading = from->rank - 2;
    const int64_t *shape = to->shape + leading, bytes = item_bytes(to);
    ShuffleArgs job = {.from =
                           view_of_items(from, stride_from_end(from, 2), __builtin_ctzll((uint64_t)shape[3])),
                       .rows = from->shape[leading],
                       .items = row_items(from),
                       .row_runs = shape[1],
                       .runs = shape[0] * shape[1] * SHUFFLE_ROWS,
                       .item_bytes = (int32_t)bytes,
                       .run_items = (int32_t)shape[3],
                       .writes_fnuz = preshuffles_to_fnuz(format, queue->device.target)};
    for (int64_t matrix = 0; matrix < (leading ? from->shape[0] : 1); matrix++) {
        job.from.data = from->data + matrix * stride_from_end(from, 3) * item_bytes(from);
        job.to = to->data + matrix * job.runs * shape[3] * bytes;
        if (!run_job(job, queue, error)) return false;
    }
    return finish_queue(queue, error);
}
