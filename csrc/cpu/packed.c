#include "cpu/packed.h"

#include <stdlib.h>
#include <string.h>

#include "core/integers.h"
#include "cpu/threads.h"

typedef struct {
    const PackedGemm *gemm;
    int64_t rows, columns; // of a block
    float *memory;
    size_t thread_floats;
} Blocking;

static void multiply_block(const PackedGemm *gemm, Block block, float *memory) {
    const int64_t columns = round_up(block.columns, PANEL_COLUMNS);
    float *a = memory, *b = a + (size_t)BLOCK_DEPTH * PANEL_ROWS, *sums = b + columns * BLOCK_DEPTH;
    memset(b + (size_t)block.columns * BLOCK_DEPTH, 0,
           (size_t)(columns - block.columns) * BLOCK_DEPTH * sizeof *b);
    memset(sums, 0, (size_t)(round_up(block.rows, PANEL_ROWS) * columns) * sizeof *sums);

    for (block.first_k = 0; block.first_k < gemm->k; block.first_k += BLOCK_DEPTH) {
        block.depth = (int)smaller(BLOCK_DEPTH, gemm->k - block.first_k);
        for (int64_t i = 0; i < block.columns; i++) {
            Block column = block;
            column.first_column += i;
            gemm->pack_column(gemm, column, b + i * BLOCK_DEPTH);
        }
        for (int64_t row = 0; row < block.rows; row += PANEL_ROWS) {
            Block panel = block;
            panel.first_row += row;
            panel.rows = (int)smaller(PANEL_ROWS, block.rows - row);
            gemm->pack_panel(gemm, panel, a);
            for (int64_t i = 0; i < columns; i += PANEL_COLUMNS)
                gemm->plan.kernels->multiply_panel(a, b + i * BLOCK_DEPTH, BLOCK_DEPTH, block.depth,
                                                   sums + row * columns + i * PANEL_ROWS);
            if (block.first_k + block.depth == gemm->k) gemm->store(gemm, panel, sums + row * columns);
        }
    }
}

static void multiply_share(const void *context, int thread) {
    const Blocking *blocking = context;
    const PackedGemm *gemm = blocking->gemm;
    const int64_t down = ceil_div(gemm->rows, blocking->rows),
                  across = ceil_div(gemm->columns, blocking->columns);
#pragma omp for schedule(dynamic)
    for (int64_t index = 0; index < gemm->groups * down * across; index++) {
        const int64_t row = index / across % down * blocking->rows,
                      column = index % across * blocking->columns;
        const Block block = {.group = index / across / down,
                             .first_row = row,
                             .first_column = column,
                             .rows = (int)smaller(blocking->rows, gemm->rows - row),
                             .columns = (int)smaller(blocking->columns, gemm->columns - column)};
        multiply_block(gemm, block, blocking->memory + (size_t)thread * blocking->thread_floats);
    }
}

// Equal blocks, as large as fit the cache and still give every thread a few.
static Blocking choose_blocking(const PackedGemm *gemm) {
    enum { BLOCKS_PER_THREAD = 4, LEAST_SIDE = 48 };
    int64_t down = ceil_div(gemm->rows, MAX_BLOCK_ROWS), across = ceil_div(gemm->columns, MAX_BLOCK_COLUMNS);
    const int64_t threads = gemm->plan.threads;
    for (int64_t blocks = gemm->groups * down * across;
         blocks % threads && blocks < BLOCKS_PER_THREAD * threads; blocks = gemm->groups * down * across) {
        if (larger(gemm->rows / down, gemm->columns / across) < LEAST_SIDE) break;
        if (gemm->rows / down > gemm->columns / across)
            down++;
        else
            across++;
    }
    return (Blocking){.gemm = gemm,
                      .rows = round_up(ceil_div(gemm->rows, down), PANEL_ROWS),
                      .columns = round_up(ceil_div(gemm->columns, across), PANEL_COLUMNS)};
}

bool run_packed_gemm(const PackedGemm *gemm, Error *error) {
    Blocking blocking = choose_blocking(gemm);
    blocking.thread_floats =
        (size_t)(BLOCK_DEPTH * (PANEL_ROWS + blocking.columns) + blocking.rows * blocking.columns);
    const size_t bytes = blocking.thread_floats * sizeof(float) * (size_t)gemm->plan.threads;
    blocking.memory = aligned_alloc(CACHE_LINE, bytes);
    if (!blocking.memory)
        return FAIL(error, MEMORY_ERROR, "no memory for %zu bytes of packed operands", bytes);
    run_on_threads(gemm->plan.threads, multiply_share, &blocking);
    free(blocking.memory);
    return true;
}
