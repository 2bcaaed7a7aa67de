// The CPU's GEMM for many rows: `groups` products A * B^T, a block at a time, widened to fp32 as they are
// packed. An operation feeds it: it says how A and B are read, and where the sums go.
#pragma once

#include "cpu/cpu.h"

enum { BLOCK_DEPTH = 256 }; // the most K that is packed at once

// A panel of A stays in the L1 while a block of B streams past it from the L2. Each thread packs its own of
// both, so threads never meet, and memory does not grow with the problem.
enum { MAX_BLOCK_ROWS = 32 * PANEL_ROWS, MAX_BLOCK_COLUMNS = 32 * PANEL_COLUMNS };

typedef struct {
    int64_t group, first_row, first_column, first_k;
    int rows, columns, depth;
} Block;

typedef struct PackedGemm PackedGemm;
struct PackedGemm {
    const void *problem;
    CpuPlan plan;
    int64_t groups, rows, columns, k;
    // A panel is up to PANEL_ROWS rows of A, as [depth][PANEL_ROWS], with zeros for missing rows.
    void (*pack_panel)(const PackedGemm *gemm, Block panel, float *to);
    void (*pack_column)(const PackedGemm *gemm, Block column, float *to);
    // A panel's finished sums, as [columns][PANEL_ROWS].
    void (*store)(const PackedGemm *gemm, Block panel, const float *sums);
};

bool run_packed_gemm(const PackedGemm *gemm, Error *error);
