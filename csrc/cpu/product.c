// Any product, a block at a time. Elements are found through tables of their rows' and their k's places.
// Floats take the packed GEMM's micro-kernel. fp64 and int8 are added in doubles, which hold a block's
// integers exactly.
#include <stdlib.h>

#include "common/activation.h"
#include "core/integers.h"
#include "cpu/elements.h"
#include "cpu/packed.h"
#include "cpu/threads.h"
#include "formats/minifloat.h"

enum { BLOCK_ROWS = 16 * PANEL_ROWS, BLOCK_COLUMNS = 32 * PANEL_COLUMNS };

typedef struct {
    int64_t bytes[TERMS], at[CONV_AXES];
} Position;

typedef union {
    float floats[BLOCK_DEPTH];
    double doubles[BLOCK_DEPTH];
} Line;

// A thread's memory. Sums lie panel after panel, each as [columns][PANEL_ROWS].
typedef struct {
    _Alignas(CACHE_LINE) Line panel[PANEL_ROWS];
    Line columns[BLOCK_COLUMNS];
    union {
        float floats[BLOCK_ROWS * BLOCK_COLUMNS];
        double doubles[BLOCK_ROWS * BLOCK_COLUMNS];
        uint32_t integers[BLOCK_ROWS * BLOCK_COLUMNS];
    } sums;
    Position of_rows[BLOCK_ROWS], of_columns[BLOCK_COLUMNS], of_k[BLOCK_DEPTH];
} Memory;

typedef struct {
    const GeneralProduct *product;
    const CpuKernels *kernels;
    int64_t extents[AXIS_KINDS], block_rows, block_columns;
    Scalar sum_type;
    Memory *memory;
} Work;

static Position moved(Position place, const GeneralProduct *product, AxisKind kind, int64_t index) {
    for (const ProductAxis *axis = product->axes; axis < product->axes + product->count; axis++) {
        if (axis->kind != kind) continue;
        const int64_t digit = index % axis->size;
        index /= axis->size;
        for (int term = 0; term < TERMS; term++) place.bytes[term] += digit * axis->bytes[term];
        place.at[axis->image_axis] += digit * axis->step;
    }
    return place;
}

static inline double read_scalar(Scalar type, const char *address) {
    if (type <= AS_FP32) return read_element((ElementType)type, address);
    if (type == INT8) return *(const int8_t *)address;
    if (type < AS_FP64) return decode((Format)type, *(const uint8_t *)address);
    union {
        double real;
        int32_t integer;
    } value;
    memcpy(&value, address, type == AS_FP64 ? sizeof value.real : sizeof value.integer);
    return type == AS_FP64 ? value.real : value.integer;
}

static inline bool is_in_image(const GeneralProduct *product, const Position *row, const Position *k) {
    bool inside = true;
    for (int i = 0; i < CONV_AXES; i++)
        inside &= (uint64_t)(row->at[i] + k->at[i]) < (uint64_t)product->image[i];
    return inside;
}

// Element k goes to index first + k * pitch of `to`, as a float or a double. A missing B stands for ones.
static void pack_line(const Work *work, int term, const Position *row, const Position *of_k, int depth,
                      void *to, int first, int pitch) {
    const GeneralProduct *product = work->product;
    const char *data = product->data[term];
    const bool has_windows = term == TERM_A && product->has_windows;
    for (int k = 0; k < depth; k++) {
        const double value =
            !data ? 1
            : has_windows && !is_in_image(product, row, &of_k[k])
                ? 0
                : read_scalar(product->types[term], data + (row->bytes[term] + of_k[k].bytes[term]));
        if (work->sum_type == AS_FP32)
            ((float *)to)[first + k * pitch] = (float)value;
        else
            ((double *)to)[first + k * pitch] = value;
    }
}

// Whether the micro-kernels can read the operand along K, and with what stride.
static bool has_float_runs(const Work *work, int term, int64_t *stride) {
    const GeneralProduct *product = work->product;
    if (product->count < 1 || product->count > MAX_PRODUCT_AXES) return false;
    const ProductAxis *last = &product->axes[product->count - 1];
    if (last->kind != SUMMED || last->size != work->extents[SUMMED] || !product->data[term] ||
        product->types[term] > AS_FP32 || (term == TERM_A && product->has_windows))
        return false;
    *stride = last->bytes[term] / scalar_bytes(product->types[term]);
    return true;
}

static void pack_columns(const Work *work, Block block, Memory *memory) {
    const GeneralProduct *product = work->product;
    int64_t stride = 0;
    const bool has_runs = has_float_runs(work, TERM_B, &stride);
    for (int i = 0; i < round_up(block.columns, PANEL_COLUMNS); i++) {
        const Position *column = &memory->of_columns[i < block.columns ? i : 0];
        if (has_runs)
            work->kernels->widen((ElementType)product->types[TERM_B],
                                 product->data[TERM_B] +
                                     (column->bytes[TERM_B] + memory->of_k[0].bytes[TERM_B]),
                                 stride, block.depth, memory->columns[i].floats);
        else
            pack_line(work, TERM_B, column, memory->of_k, block.depth, &memory->columns[i], 0, 1);
    }
}

// As [depth][PANEL_ROWS]. Past the block's edge it has zeros.
static void pack_panel(const Work *work, Block block, int top, Memory *memory) {
    const GeneralProduct *product = work->product;
    const int count = (int)smaller(block.rows - top, PANEL_ROWS);
    const Position *rows = memory->of_rows + top;
    int64_t stride = 0;
    if (has_float_runs(work, TERM_A, &stride)) {
        const char *starts[PANEL_ROWS] = {NULL};
        for (int i = 0; i < count; i++)
            starts[i] = product->data[TERM_A] + (rows[i].bytes[TERM_A] + memory->of_k[0].bytes[TERM_A]);
        work->kernels->gather_panel((ElementType)product->types[TERM_A], starts, stride, block.depth,
                                    (float *)memory->panel);
        return;
    }
    if (count < PANEL_ROWS) memset(memory->panel, 0, (size_t)block.depth * PANEL_ROWS * sizeof(double));
    for (int i = 0; i < count; i++)
        pack_line(work, TERM_A, &rows[i], memory->of_k, block.depth, memory->panel, i, PANEL_ROWS);
}

// An operand that has been summed over its own axes is int32, whose products a double may not hold.
static void multiply_column(const Work *work, const double *panel, const double *column, int depth,
                            Memory *memory, size_t first) {
    const Scalar *types = work->product->types;
    if (types[TERM_A] == AS_INT32 || types[TERM_B] == AS_INT32) {
        for (int each = 0; each < depth * PANEL_ROWS; each++)
            memory->sums.integers[first + each % PANEL_ROWS] +=
                (uint32_t)(int32_t)panel[each] * (uint32_t)(int32_t)column[each / PANEL_ROWS];
        return;
    }
    double sums[PANEL_ROWS] = {0};
    for (int k = 0; k < depth; k++)
#pragma GCC unroll 16
        for (int i = 0; i < PANEL_ROWS; i++) sums[i] += panel[k * PANEL_ROWS + i] * column[k];
    for (int i = 0; i < PANEL_ROWS; i++) {
        if (work->sum_type == AS_FP64)
            memory->sums.doubles[first + i] += sums[i];
        else
            memory->sums.integers[first + i] += (uint32_t)(int32_t)sums[i];
    }
}

static double term_at(const GeneralProduct *product, int term, const Position *row, const Position *column,
                      double absent) {
    return product->data[term] ? read_scalar(product->types[term],
                                             product->data[term] + (row->bytes[term] + column->bytes[term]))
                               : absent;
}

static void store_sum(const Work *work, const Position *row, const Position *column, const Memory *memory,
                      size_t index) {
    const GeneralProduct *product = work->product;
    char *to = product->data[TERM_OUT] + (row->bytes[TERM_OUT] + column->bytes[TERM_OUT]);
    const double bias = term_at(product, TERM_BIAS, row, column, 0),
                 residual = term_at(product, TERM_RESIDUAL, row, column, 0),
                 multiplier = term_at(product, TERM_MULTIPLIER, row, column, 1);
    if (product->types[TERM_OUT] == AS_INT32) {
        const uint32_t sum =
            memory->sums.integers[index] + (uint32_t)(int32_t)bias + (uint32_t)(int32_t)residual;
        memcpy(to, &sum, sizeof sum);
    } else if (work->sum_type == AS_FP64) {
        double value = memory->sums.doubles[index] * product->alpha + bias + residual * product->beta;
        value = (product->activation && value < 0 ? 0 : value) * multiplier;
        memcpy(to, &value, sizeof value);
    } else {
        const float sum = work->sum_type == AS_INT32 ? (float)(int32_t)memory->sums.integers[index]
                                                     : memory->sums.floats[index];
        float value = sum * (float)product->alpha + (float)bias + (float)residual * (float)product->beta;
        apply_activation(product->activation, 1, &value, 1);
        write_element((ElementType)product->types[TERM_OUT], to, value * (float)multiplier);
    }
}

static void tabulate(const Work *work, Block block, Memory *memory) {
    const GeneralProduct *product = work->product;
    Position corner = {{product->corner_bytes},
                       {product->corner[DEPTH], product->corner[HEIGHT], product->corner[WIDTH]}};
    corner = moved(corner, product, BATCH, block.group);
    const Position of_b = {{[TERM_B] = corner.bytes[TERM_B]}, {0}};
    for (int i = 0; i < block.rows; i++)
        memory->of_rows[i] = moved(corner, product, ROW, block.first_row + i);
    for (int i = 0; i < block.columns; i++)
        memory->of_columns[i] = moved(of_b, product, COLUMN, block.first_column + i);
}

static void multiply_block(const Work *work, Block block, Memory *memory) {
    const size_t width = (size_t)round_up(block.columns, PANEL_COLUMNS);
    tabulate(work, block, memory);
    memset(&memory->sums, 0,
           (size_t)round_up(block.rows, PANEL_ROWS) * width * (size_t)scalar_bytes(work->sum_type));
    for (int64_t first = 0; first < work->extents[SUMMED]; first += BLOCK_DEPTH) {
        block.depth = (int)smaller(work->extents[SUMMED] - first, BLOCK_DEPTH);
        for (int k = 0; k < block.depth; k++)
            memory->of_k[k] = moved((Position){{0}, {0}}, work->product, SUMMED, first + k);
        pack_columns(work, block, memory);
        for (int top = 0; top < block.rows; top += PANEL_ROWS) {
            pack_panel(work, block, top, memory);
            for (int i = 0; i < block.columns; i += work->sum_type == AS_FP32 ? PANEL_COLUMNS : 1) {
                const size_t at = (size_t)top * width + (size_t)i * PANEL_ROWS;
                if (work->sum_type == AS_FP32)
                    work->kernels->multiply_panel((const float *)memory->panel, memory->columns[i].floats,
                                                  sizeof(Line) / sizeof(float), block.depth,
                                                  memory->sums.floats + at);
                else
                    multiply_column(work, (const double *)memory->panel, memory->columns[i].doubles,
                                    block.depth, memory, at);
            }
        }
    }
    for (int row = 0; row < block.rows; row++)
        for (int column = 0; column < block.columns; column++)
            store_sum(work, &memory->of_rows[row], &memory->of_columns[column], memory,
                      (size_t)(row - row % PANEL_ROWS) * width + (size_t)column * PANEL_ROWS +
                          (size_t)row % PANEL_ROWS);
}

static void multiply_share(const void *context, int thread) {
    const Work *work = context;
    const int64_t rows = work->extents[ROW], columns = work->extents[COLUMN];
    const int64_t down = ceil_div(rows, work->block_rows), across = ceil_div(columns, work->block_columns);
#pragma omp for schedule(guided)
    for (int64_t index = 0; index < work->extents[BATCH] * down * across; index++) {
        const int64_t row = index / across % down * work->block_rows,
                      column = index % across * work->block_columns;
        const Block block = {.group = index / across / down,
                             .first_row = row,
                             .first_column = column,
                             .rows = (int)smaller(work->block_rows, rows - row),
                             .columns = (int)smaller(work->block_columns, columns - column)};
        multiply_block(work, block, &work->memory[thread]);
    }
}

bool cpu_product(const GeneralProduct *product, CpuPlan plan, Error *error) {
    Work work = {product, plan.kernels, {0}, BLOCK_ROWS, BLOCK_COLUMNS, sum_type(product), NULL};
    for (AxisKind kind = BATCH; kind < AXIS_KINDS; kind++) work.extents[kind] = extent_of(product, kind);
    // Blocks shrink until every thread has one.
    while (work.extents[BATCH] * ceil_div(work.extents[ROW], work.block_rows) *
                   ceil_div(work.extents[COLUMN], work.block_columns) <
               plan.threads &&
           work.block_rows > PANEL_ROWS) {
        work.block_rows /= 2;
        work.block_columns /= 2;
    }
    work.memory = aligned_alloc(CACHE_LINE, (size_t)plan.threads * sizeof *work.memory);
    if (!work.memory)
        return FAIL(error, MEMORY_ERROR, "no memory for %zu bytes of packed operands",
                    (size_t)plan.threads * sizeof *work.memory);
    run_on_threads(plan.threads, multiply_share, &work);
    free(work.memory);
    return true;
}
