// permute(). A thread takes a tile of the result's innermost axis and the input's at a time, which stays in
// its cache while it turns over.
#include <stdlib.h>

#include "core/integers.h"
#include "cpu/copies.h"
#include "cpu/cpu.h"
#include "cpu/elements.h"
#include "cpu/threads.h"

enum { TILE_ITEMS = 4096, TURNED_SIDE = 16 };

static void scale_run(const Permutation *job, char *to, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        for (int byte = 0; byte < job->item_bytes; byte += element_bytes(job->type)) {
            char *element = to + i * job->axes[0].to + byte;
            write_element(job->type, element, read_element(job->type, element) * job->scale);
        }
}

static void permute_share(const void *context, int thread) {
    const Permutation *job = context;
    const CopiedAxis written = job->axes[0], read = job->axes[job->read_axis];
    // Lines that are a power of two apart share the cache's few ways, so a tile reads few of them.
    const bool turns = llabs(read.from) < llabs(written.from);
    const int64_t length =
                      smaller(written.size, turns ? larger(TURNED_SIDE, 64 / job->item_bytes) : TILE_ITEMS),
                  runs = TILE_ITEMS / length;
    const int64_t across = ceil_div(written.size, length), down = ceil_div(read.size, runs);
#pragma omp for schedule(static)
    for (int64_t tile = 0; tile < job->items / written.size / read.size * across * down; tile++) {
        const int64_t first = tile % across * length, first_run = tile / across % down * runs;
        const char *from = job->from + first * written.from;
        char *to = job->to + first * written.to;
        int64_t rest = tile / across / down;
        for (int axis = 1; axis < job->rank; axis++) {
            if (axis == job->read_axis) continue;
            from += rest % job->axes[axis].size * job->axes[axis].from;
            to += rest % job->axes[axis].size * job->axes[axis].to;
            rest /= job->axes[axis].size;
        }
        const int64_t count = smaller(length, written.size - first);
        for (int64_t run = first_run; run < smaller(first_run + runs, read.size); run++) {
            copy_run(to + run * read.to, written.to, from + run * read.from, written.from, count,
                     job->item_bytes);
            if (job->is_scaled) scale_run(job, to + run * read.to, count);
        }
    }
}

void cpu_permute(const Permutation *job, CpuPlan plan) { run_on_threads(plan.threads, permute_share, job); }
