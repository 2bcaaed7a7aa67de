// What the operations' self-tests share: one case, run on the CPU and on a GPU from the same bytes.
#pragma once

#include "common/matrix_view.h"
#include "core/integers.h"
#include "ops/queue.h"

typedef struct {
    int64_t checked, wrong; // elements of the output buffers, margins included
    Text first_wrong;
} Verdict;

// The kernel under test.
typedef struct {
    Gpu *gpu;
    Text variant; // what a call names it by
    ElementType type;
    int tile_rows, tile_columns; // if it is the tile engine's
    int runs;
    int64_t down, across; // a case's one workgroup becomes a grid of so many
    Verdict *verdict;
    Error *error;
} Tester;

static inline int64_t grid_size(const Tester *tester) { return tester->down * tester->across; }

// Enough steps of K to fill the deepest pipeline and refill it.
enum { PIPELINE_STEPS = 6 };

// Operands lie in one block that starts as NaNs, in which the output comes last.
typedef struct Trial Trial;
struct Trial {
    Text name;
    const void *layout;
    size_t out, end; // in bytes
    ElementType out_type;
    bool is_bytes;     // which must all be equal, whatever `out_type` is
    int64_t out_pitch; // for naming a wrong element
    void (*fill)(const Trial *trial, char *block);
    bool (*run)(const Trial *trial, char *block, const char *variant, const Queue *queue, Error *error);
};

bool run_trial(const Tester *tester, const Trial *trial);

// A row with room for NaNs after it, which show a read or a write past its end.
static inline int64_t pitch_for(int64_t length) { return round_up(length + PIECE_ELEMENTS, PIECE_ELEMENTS); }

uint32_t next_random(uint64_t *seed);

// Small ones, so that one wrong product moves a sum by at least 1.
void fill_with_integers(ElementType type, MatrixView matrix, int64_t rows, int64_t columns, uint64_t *seed);

// The self-tests, each of which is false if a kernel could not be run.
#define OPERATION(name, kernels) kernels
#define KERNELS(prefix, test) bool selftest_##test(const Tester *tester);
#include "ops/ops.def"
#undef KERNELS
#undef OPERATION
