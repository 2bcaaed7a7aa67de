// permute's checks, and its fold into as few axes and as wide items as the strides allow.
#include <inttypes.h>
#include <stdlib.h>

#include "ops/checks.h"
#include "ops/layout/layout.h"

bool check_item_type(const Tensor *tensor, Error *error) {
    const int bits = tensor->dtype.bits * tensor->dtype.lanes;
    return (bits >= 8 && bits <= 8 * PIECE_BYTES && !(bits & (bits - 1))) ||
           FAIL(error, TYPE_ERROR, "%s is %s, but its elements must have 1, 2, 4, 8 or 16 bytes",
                tensor->name, dtype_text(tensor->dtype).chars);
}

static bool check_dims(PermuteCall *call, Error *error) {
    const int rank = call->x->rank;
    if (call->count != rank)
        return FAIL(error, VALUE_ERROR, "dims names %d axes, but x has shape %s, and so %d", call->count,
                    shape_text(call->x).chars, rank);
    bool is_named[MAX_RANK] = {false};
    for (int64_t *dim = call->dims; dim < call->dims + rank; dim++) {
        if (*dim < -rank || *dim >= rank)
            return FAIL(error, VALUE_ERROR, "dims has the value %" PRId64 ", but must be from %d to %d", *dim,
                        -rank, rank - 1);
        if (*dim < 0) *dim += rank;
        if (is_named[*dim])
            return FAIL(error, VALUE_ERROR, "dims names axis %" PRId64 " twice, but must name each once",
                        *dim);
        is_named[*dim] = true;
    }
    return true;
}

bool permute_check(PermuteCall *call, Platform platform, Tensor *result, Error *error) {
    const Tensor *x = call->x, *const operands[] = {x, call->out, call->workspace};
    if (!check_places(operands, 3, error) || !check_item_type(x, error) || !check_dims(call, error))
        return false;
    ElementType type = BF16;
    if (call->is_scaled && !element_type_of(x->dtype, &type))
        return FAIL(error, TYPE_ERROR, "x is %s, but with a scale must be bfloat16, float16 or float32",
                    dtype_text(x->dtype).chars);
    begin_result(result, x->place);
    result->dtype = x->dtype;
    result->rank = x->rank;
    for (int axis = 0; axis < x->rank; axis++) result->shape[axis] = x->shape[call->dims[axis]];
    return make_contiguous(result, error) && check_memory(operands, 3, result, platform, error);
}

static int by_written_stride(const void *a, const void *b) {
    const int64_t first = llabs(((const CopiedAxis *)a)->to), second = llabs(((const CopiedAxis *)b)->to);
    return (first > second) - (first < second);
}

static bool is_multiple(int64_t stride, int64_t count, int64_t inner) {
    int64_t product = 0;
    return !__builtin_mul_overflow(count, inner, &product) && stride == product;
}

static void merge_axes(Permutation *job) {
    int kept = 0;
    for (const CopiedAxis *axis = job->axes; axis < job->axes + job->rank; axis++) {
        CopiedAxis *last = &job->axes[kept ? kept - 1 : 0];
        if (kept && is_multiple(axis->from, last->size, last->from) &&
            is_multiple(axis->to, last->size, last->to))
            last->size *= axis->size;
        else if (axis->size > 1)
            job->axes[kept++] = *axis;
    }
    job->rank = kept;
}

static void widen_items(Permutation *job) {
    CopiedAxis *inner = job->axes;
    if (!job->rank || inner->from != job->item_bytes || inner->to != job->item_bytes) return;
    uint64_t bits =
        PIECE_BYTES | (uintptr_t)job->from | (uintptr_t)job->to | (uint64_t)(inner->size * inner->to);
    for (int axis = 1; axis < job->rank; axis++)
        bits |= (uint64_t)(job->axes[axis].from | job->axes[axis].to);
    const int bytes = (int)(bits & -bits), growth = bytes / job->item_bytes;
    if (growth <= 1) return;
    *inner = (CopiedAxis){inner->size / growth, bytes, bytes};
    job->item_bytes = bytes;
    job->items /= growth;
    merge_axes(job);
}

// An axis that is broadcast is no better to read along than any other.
static int innermost_read(const Permutation *job) {
    int best = 1;
    for (int axis = 2; axis < job->rank; axis++)
        if ((uint64_t)llabs(job->axes[axis].from) - 1 < (uint64_t)llabs(job->axes[best].from) - 1)
            best = axis;
    return best;
}

void append_dense_axis(Permutation *job, int64_t size, int64_t from) {
    CopiedAxis *axis = &job->axes[job->rank++];
    *axis = (CopiedAxis){size, from, axis == job->axes ? job->item_bytes : axis[-1].size * axis[-1].to};
}

void simplify_permutation(Permutation *job) {
    job->items = 1;
    for (int axis = 0; axis < job->rank; axis++) job->items *= job->axes[axis].size;
    if (!job->items) job->rank = 0;
    qsort(job->axes, (size_t)job->rank, sizeof *job->axes, by_written_stride);
    merge_axes(job);
    widen_items(job);
    while (job->rank < 2) job->axes[job->rank++] = (CopiedAxis){1, 0, 0};
    job->read_axis = innermost_read(job);
}

Permutation permute_fold(const PermuteCall *call, const Tensor *out) {
    const int64_t bytes = item_bytes(out);
    Permutation job = {.from = call->x->data,
                       .to = out->data,
                       .item_bytes = (int)bytes,
                       .rank = out->rank,
                       .is_scaled = call->is_scaled,
                       .scale = (float)call->scale};
    if (job.is_scaled) job.type = checked_type(out);
    for (int axis = 0; axis < job.rank; axis++)
        job.axes[axis] = (CopiedAxis){out->shape[axis], call->x->strides[call->dims[axis]] * bytes,
                                      out->strides[axis] * bytes};
    simplify_permutation(&job);
    return job;
}
