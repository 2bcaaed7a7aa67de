// The matrix instructions, written from AMD's register layouts and not from kernels/arch/.
#include <math.h>
#include <string.h>

#include "banks.h"
#include "waves.h"

enum { SIDE = 16, MAX_K = 128, BLOCK_K = 32 };

typedef struct {
    ModelMatrix instruction;
    ModelOperand of[2];
    void *sums;
} Operands;

static const struct {
    int k, lane_elements;
} shapes[] = {[MFMA_K16] = {16, 4},    [MFMA_K32] = {32, 8},   [MFMA_K128] = {128, 32},
              [WMMA_GFX11] = {16, 16}, [WMMA_GFX12] = {16, 8}, [WMMA_K32] = {32, 16},
              [MFMA_K64] = {64, 16},   [WMMA_K64] = {64, 32},  [WMMA_K128] = {128, 64}};

// In all of them lane l holds row l % 16 of A, and column l % 16 of B and of the sums. `group` is l / 16.
static int k_of(ModelMatrix instruction, ModelFormat format, int group, int index) {
    if (instruction == WMMA_GFX11) return index;
    if (instruction == WMMA_K32) return 16 * (index / 8) + 8 * group + index % 8;
    if (instruction == WMMA_K64) return 32 * (index / 16) + 16 * group + index % 16;
    if (instruction == MFMA_K128 && format != MODEL_FP4) return 64 * (index / 16) + 16 * group + index % 16;
    if (instruction == WMMA_K128)
        return format == MODEL_FP4 ? 64 * (index / 32) + 32 * group + index % 32
                                   : 32 * (index / 16) + 16 * group + index % 16;
    return shapes[instruction].lane_elements * group + index;
}

static int sum_row_of(ModelMatrix instruction, int group, int index) {
    if (instruction == WMMA_GFX11) return 2 * index + group;
    return (MODEL_WAVE_SIZE == 64 ? 4 : 8) * group + index;
}

// On gfx950 the selector picks a byte, and each block has its lanes. On gfx1250 it picks the half of the
// wave.
static double scale_of(void *const operands[MODEL_WAVE_SIZE], int side, int row, int block) {
    const Operands *first = operands[0];
    const int selector = first->of[side].selector;
    const bool is_mfma = first->instruction == MFMA_K128;
    const Operands *holder = operands[SIDE * (is_mfma ? block : selector) + row];
    const int byte = (int)(holder->of[side].scale >> 8 * (is_mfma ? selector : block) & 0xFF);
    return byte == 0xFF ? NAN : ldexp(1, byte - 127);
}

static void check_halves_match(void *const operands[MODEL_WAVE_SIZE]) {
    for (int lane = 0; lane < SIDE; lane++) {
        const Operands *low = operands[lane], *high = operands[lane + SIDE];
        const size_t bytes = low->of[0].format == MODEL_I8 ? SIDE : SIDE * sizeof(uint16_t);
        for (int side = 0; side < 2; side++)
            if (memcmp(low->of[side].data, high->of[side].data, bytes) != 0)
                fault("WMMA operands differ between lanes %d and %d", lane, lane + SIDE);
    }
}

typedef float Matrix[MAX_K][SIDE];

static void gather_operand(void *const operands[MODEL_WAVE_SIZE], int side, Matrix values) {
    for (int lane = 0; lane < MODEL_WAVE_SIZE; lane++) {
        const Operands *own = operands[lane];
        const ModelOperand operand = own->of[side];
        for (int index = 0; index < shapes[own->instruction].lane_elements; index++)
            values[k_of(own->instruction, operand.format, lane / SIDE, index)][lane % SIDE] =
                model_element(operand.format, operand.data, index);
    }
}

static void add_block(void *const operands[MODEL_WAVE_SIZE], Matrix a, Matrix b, int block,
                      double product[SIDE][SIDE]) {
    const Operands *first = operands[0];
    const int depth = shapes[first->instruction].k < BLOCK_K ? shapes[first->instruction].k : BLOCK_K;
    double scales[2][SIDE];
    for (int i = 0; i < 2 * SIDE; i++)
        scales[i / SIDE][i % SIDE] =
            first->of[0].is_scaled ? scale_of(operands, i / SIDE, i % SIDE, block) : 1;
    for (int row = 0; row < SIDE; row++) {
        float sums[SIDE] = {0};
        for (int k = block * BLOCK_K; k < block * BLOCK_K + depth; k++)
            for (int column = 0; column < SIDE; column++) sums[column] += a[k][row] * b[k][column];
        for (int column = 0; column < SIDE; column++)
            product[row][column] += sums[column] * scales[0][row] * scales[1][column];
    }
}

static void add_to_sum(const Operands *own, int index, double product) {
    if (own->of[0].format == MODEL_I8)
        ((uint32_t *)own->sums)[index] += (uint32_t)(int32_t)product;
    else
        ((float *)own->sums)[index] += (float)product;
}

static void multiply(void *const operands[MODEL_WAVE_SIZE]) {
    const ModelMatrix instruction = ((const Operands *)operands[0])->instruction;
    banks_note_matrix_instruction();
    if (instruction == WMMA_GFX11) check_halves_match(operands);
    static Matrix a, b;
    double product[SIDE][SIDE] = {{0}};
    gather_operand(operands, 0, a);
    gather_operand(operands, 1, b);
    for (int block = 0; block * BLOCK_K < shapes[instruction].k; block++)
        add_block(operands, a, b, block, product);
    for (int lane = 0; lane < MODEL_WAVE_SIZE; lane++)
        for (int index = 0; index < SIDE * SIDE / MODEL_WAVE_SIZE; index++)
            add_to_sum(operands[lane], index,
                       product[sum_row_of(instruction, lane / SIDE, index)][lane % SIDE]);
}

void model_matrix(ModelMatrix instruction, ModelOperand a, ModelOperand b, void *sums, int line) {
    Operands own = {instruction, {a, b}, sums};
    across_wave(multiply, &own, line);
}

typedef struct {
    double a, b;
    void *sums;
    bool is_fp64;
} WideOperands;

// Lane l holds element l / 16 of row l % 16. The rows of fp64's sums go round the groups of lanes.
static void multiply_wide(void *const operands[MODEL_WAVE_SIZE]) {
    enum { GROUPS = MODEL_WAVE_SIZE / SIDE };
    banks_note_matrix_instruction();
    for (int each = 0; each < MODEL_WAVE_SIZE * 4 * GROUPS; each++) {
        const int k = each % GROUPS, index = each / GROUPS % 4, lane = each / GROUPS / 4;
        const WideOperands *own = operands[lane];
        const int row = own->is_fp64 ? 4 * index + lane / SIDE : 4 * (lane / SIDE) + index;
        const double a = ((const WideOperands *)operands[SIDE * k + row])->a,
                     b = ((const WideOperands *)operands[SIDE * k + lane % SIDE])->b;
        if (own->is_fp64)
            ((double *)own->sums)[index] += a * b;
        else
            ((float *)own->sums)[index] = (float)(((float *)own->sums)[index] + a * b);
    }
}

void model_wide_matrix(double a, double b, void *sums, bool is_fp64, int line) {
    WideOperands own = {a, b, sums, is_fp64};
    across_wave(multiply_wide, &own, line);
}
