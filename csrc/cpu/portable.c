// Plain C, shaped so that a compiler can vectorise it.
#include "cpu/packing.h"

static bool is_available(void) { return true; }

static void widen(ElementType type, const char *from, int64_t stride, int64_t count, float *to) {
    widen_elements(type, from, stride, count, to, 1);
}

static void pack(ElementType type, const char *token, int64_t blocks, float *packed) {
    widen(type, token, 1, blocks * DOT_BLOCK, packed);
}

static void multiply(const Dots *dots, float sums[DOT_TOKENS][DOT_ROWS]) {
    for (int row = 0; row < DOT_ROWS; row++) {
        float lanes[DOT_TOKENS][DOT_BLOCK] = {{0}};
        for (int64_t block = 0; block < dots->blocks; block++) {
            float weights[DOT_BLOCK];
            widen(dots->type, dots->rows[row] + block * DOT_BLOCK * element_bytes(dots->type), 1, DOT_BLOCK,
                  weights);
            for (int token = 0; token < dots->tokens; token++) {
                const float *x = dots->packed + (token * dots->blocks + block) * DOT_BLOCK;
                for (int lane = 0; lane < DOT_BLOCK; lane++) lanes[token][lane] += weights[lane] * x[lane];
            }
        }
        for (int token = 0; token < dots->tokens; token++) {
            sums[token][row] = 0;
            for (int lane = 0; lane < DOT_BLOCK; lane++) sums[token][row] += lanes[token][lane];
        }
    }
}

static void gather_panel(ElementType type, const char *const rows[PANEL_ROWS], int64_t stride, int64_t depth,
                         float *panel) {
    for (int row = 0; row < PANEL_ROWS; row++) gather_row(type, rows[row], stride, depth, panel + row);
}

static void multiply_panel(const float *panel, const float *columns, int64_t column_pitch, int64_t depth,
                           float *sums) {
    float own[PANEL_COLUMNS][PANEL_ROWS];
    memcpy(own, sums, sizeof own);
    for (int64_t k = 0; k < depth; k++)
        for (int column = 0; column < PANEL_COLUMNS; column++)
            for (int row = 0; row < PANEL_ROWS; row++)
                own[column][row] += panel[k * PANEL_ROWS + row] * columns[column * column_pitch + k];
    memcpy(sums, own, sizeof own);
}

// Without vectors, nothing beats the table of values that the caller has.
static bool widen_codes(const Codes *codes, float *to) { return false; }

static void dot_int8(const int8_t *const rows[DOT_ROWS], const int8_t *token, int64_t count,
                     int32_t sums[DOT_ROWS]) {
    for (int row = 0; row < DOT_ROWS; row++) {
        int32_t sum = 0;
        for (int64_t k = 0; k < count; k++) sum += rows[row][k] * token[k];
        sums[row] = sum;
    }
}

static void add_lines(const Lines *lines, float sums[DOT_TOKENS][LINE_COLUMNS]) {
    for (int line = 0; line < lines->count; line++) {
        float weights[LINE_COLUMNS];
        widen(lines->type, lines->lines[line], 1, lines->columns, weights);
        for (int token = 0; token < lines->tokens; token++)
            for (int i = 0; i < lines->columns; i++)
                sums[token][i] += lines->factors[token][line] * weights[i];
    }
}

const CpuKernels portable_kernels = {"portable",     is_available, pack, multiply, widen,    gather_panel,
                                     multiply_panel, widen_codes,  NULL, dot_int8, add_lines};
