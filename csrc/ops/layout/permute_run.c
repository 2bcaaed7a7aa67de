// permute's plan and launches.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "layout/layout_args.h"
#include "ops/layout/layout.h"
#include "ops/tile/tile.h"

enum { MAX_ITEMS = 1 << MAX_DIGITS };

static const char *const names[PERMUTE_PATHS] = {"copy", "tiles", "pieces"};

static bool suits_pieces(const Permutation *job) {
    const CopiedAxis written = job->axes[0], read = job->axes[job->read_axis];
    const int bytes = job->item_bytes;
    if ((bytes != 2 && bytes != 4) || written.to != bytes || read.from != bytes) return false;
    uint64_t bits = (uintptr_t)job->from | (uintptr_t)job->to |
                    (uint64_t)(written.from | read.to | written.size * bytes | read.size * bytes);
    for (int axis = 1; axis < job->rank; axis++)
        if (axis != job->read_axis) bits |= (uint64_t)(job->axes[axis].from | job->axes[axis].to);
    return bits % PIECE_BYTES == 0;
}

// Where a tile would be mostly empty, the lines that a copy reads in parts are few enough to stay cached.
static PermutePath choose_path(const Permutation *job) {
    enum { FEW = 8, SMALL_AREA = 256 };
    const CopiedAxis written = job->axes[0], read = job->axes[job->read_axis];
    if (!read.from || llabs(read.from) >= llabs(written.from) || smaller(read.size, written.size) < FEW ||
        read.size * written.size < SMALL_AREA)
        return BY_COPY;
    return suits_pieces(job) ? BY_PIECES : BY_TILES;
}

bool permute_plan(const Permutation *job, const Device *device, const char *variant, LayoutPlan *plan,
                  Error *error) {
    *plan = (LayoutPlan){.path = choose_path(job)};
    if (device->target->platform == CPU)
        return plan_cpu((double)job->items, device, variant, &plan->cpu, error);
    if (!variant) return true;
    for (plan->path = BY_COPY; plan->path < PERMUTE_PATHS; plan->path++)
        if (strcmp(variant, names[plan->path]) == 0)
            return plan->path != BY_PIECES || suits_pieces(job) ||
                   FAIL(error, VALUE_ERROR,
                        "variant is 'pieces', but that kernel cannot take these shapes, strides and types");
    return FAIL(error, VALUE_ERROR, "variant is '%.64s', but on %s must be one of copy, tiles, pieces",
                variant, device->target->name);
}

Text permute_key(const Permutation *job) {
    Text key = {""};
    append(&key, "permute bytes=%d", job->item_bytes);
    for (const CopiedAxis *axis = job->axes; axis < job->axes + job->rank; axis++)
        append(&key, " [%" PRId64 ",%" PRId64 ",%" PRId64 "]", axis->size, axis->from, axis->to);
    return key;
}

Text permute_plan_text(const Permutation *job, const Device *device, LayoutPlan plan) {
    Text text = {""};
    append(&text, "permute of %" PRId64 " items of %d bytes on %s: ", job->items, job->item_bytes,
           device->target->name);
    if (device->target->platform == CPU)
        describe_cpu(&text, plan.cpu);
    else
        append(&text, "variant %s", names[plan.path]);
    return text;
}

static TiledAxis tiled(CopiedAxis axis, int side) {
    return (TiledAxis){(int32_t)axis.size, divisor_of(ceil_div(axis.size, side)), axis.from, axis.to};
}

static bool launch(const Permutation *job, PermutePath path, const Queue *queue, Error *error) {
    if (path == BY_PIECES && !suits_pieces(job))
        path = BY_TILES; // after a cut, or in a result that is not aligned
    const int side =
        path == BY_PIECES ? PIECES_ACROSS * PIECE_BYTES / job->item_bytes : TILE_SIDE(job->item_bytes);
    PermuteArgs args = {.from = job->from,
                        .to = job->to,
                        .item_bytes = job->item_bytes,
                        .is_scaled = job->is_scaled,
                        .type = job->type,
                        .scale = job->scale,
                        .read = tiled(job->axes[job->read_axis], side),
                        .written = tiled(job->axes[0], side)};
    args.count = path == BY_COPY ? 1 : (int32_t)(args.read.tiles.value * args.written.tiles.value);
    for (int i = 0; i < job->rank; i++) {
        const CopiedAxis axis = job->axes[i];
        if (axis.size == 1 || (path != BY_COPY && (!i || i == job->read_axis))) continue;
        args.digits[args.digit_count++] = (Digit){divisor_of(axis.size), axis.from, axis.to};
        args.count *= (int32_t)axis.size;
    }
    const int64_t blocks = ceil_div(args.count, path == BY_COPY ? LAYOUT_THREADS * COPIED_ITEMS : 1);
    args.workgroups = (int32_t)smaller(blocks, smaller(queue->device.max_grid, MAX_GRID));
    Text kernel = {""};
    append(&kernel, "layout_%s", names[path]);
    const Launch pass = {.kernel = kernel.chars,
                         .grid = {(unsigned)args.workgroups, 1},
                         .threads = LAYOUT_THREADS,
                         .args = &args,
                         .args_bytes = sizeof args};
    return queue_launch(queue, &pass, error);
}

// Halves the longest axis until a kernel's index holds the rest.
// NOLINTNEXTLINE(misc-no-recursion)
static bool launch_parts(Permutation *job, PermutePath path, const Queue *queue, Error *error) {
    if (job->items <= smaller(MAX_ITEMS, larger(queue->device.reach, 1)))
        return launch(job, path, queue, error);
    CopiedAxis *longest = job->axes;
    for (CopiedAxis *axis = job->axes; axis < job->axes + job->rank; axis++)
        if (axis->size > longest->size) longest = axis;
    const int64_t size = longest->size, each = job->items / size,
                  half = round_up(size / 2, size >= 2L * PIECE_ELEMENTS ? PIECE_ELEMENTS : 1);
    longest->size = half;
    job->items = each * half;
    Permutation rest = *job;
    rest.axes[longest - job->axes].size = size - half;
    rest.items = each * (size - half);
    rest.from += half * longest->from;
    rest.to += half * longest->to;
    return launch_parts(job, path, queue, error) && launch_parts(&rest, path, queue, error);
}

bool permute_run(const Permutation *job, LayoutPlan plan, const Queue *queue, Error *error) {
    if (logs_plans(queue)) log_once(permute_plan_text(job, &queue->device, plan).chars);
    if (!job->items) return true;
    if (is_on_cpu(queue)) {
        cpu_permute(job, plan.cpu);
        return true;
    }
    Permutation part = *job;
    return launch_parts(&part, plan.path, queue, error) && finish_queue(queue, error);
}

bool run_permutation(Permutation job, const Queue *queue, Error *error) {
    LayoutPlan plan;
    simplify_permutation(&job);
    return permute_plan(&job, &queue->device, NULL, &plan, error) && permute_run(&job, plan, queue, error);
}
