// Launches the dense GEMM.
#include "ops/dense/dense.h"
#include "ops/finish.h"
#include "ops/scaled/operand.h"
#include "ops/sm90/tensors.h"

static Operand operand_of(MatrixView matrix, ElementType type) {
    return (Operand){.codes = plain_view(matrix.data, 2 * matrix.row_stride, 2 * matrix.column_stride,
                                         code_run_log2((Format)type)),
                     .format = (Format)type};
}

// The TMA sees a batch as one tall matrix, so its strides become counts of rows.
static void describe_for_tma(const DenseBatch *batch, DenseArgs *args, TileLaunch *launch) {
    const TileShape *shape = launch->plan.shape;
    const int64_t a_stride = 2 * batch->a.row_stride, b_stride = 2 * batch->b.row_stride;
    int64_t a_rows = batch->size.rows, b_rows = batch->size.columns;
    for (BatchAxis *axis = args->axes; axis < args->axes + batch->axis_count; axis++) {
        axis->a = axis->a ? axis->a / a_stride : 0;
        axis->b = axis->b ? axis->b / b_stride : 0;
        a_rows += (axis->size.value - 1) * axis->a;
        b_rows += (axis->size.value - 1) * axis->b;
    }
    launch->a = rows_for_tma(batch->a.data, a_rows, 2 * batch->size.k, a_stride, shape->rows);
    launch->b = rows_for_tma(batch->b.data, b_rows, 2 * batch->size.k, b_stride, shape->columns);
}

bool launch_dense_batch(const DenseBatch *batch, TilePlan tiles, char *partial_sums, const Queue *queue,
                        Error *error) {
    const TileProblem size = batch->size;
    DenseArgs args = {
        .tile = {.a = operand_of(batch->a, batch->type), .b = operand_of(batch->b, batch->type)},
        .batch_axes = batch->axis_count,
        .product_rows = (int32_t)size.rows,
        .padded_rows = divisor_of(round_up(size.rows, tiles.shape->rows))};
    for (int i = 0; i < batch->axis_count; i++) args.axes[i] = batch->axes[i];
    TileLaunch launch = {.problem = {1, size.groups * size.rows, size.columns, size.k},
                         .plan = tiles,
                         .type = batch->type,
                         .out = batch->out,
                         .args = &args.tile,
                         .args_bytes = tiles.variant->streams ? sizeof args.tile : sizeof args,
                         .partial_sums = partial_sums,
                         .halves_columns = batch->out.activation.up_rows,
                         .product_rows = batch->axis_count ? size.rows : 0};
    if (tiles.shape->persistent) describe_for_tma(batch, &args, &launch);
    return launch_tiles(&launch, queue, error);
}

bool launch_dense(Gemm gemm, const DensePlan *plan, char *workspace, const Queue *queue, Error *error) {
    DenseBatch batch = {.size = {1, gemm.tokens, finished_columns(&gemm.finish, gemm.rows), gemm.k},
                        .a = gemm.x,
                        .b = gemm.weight,
                        .type = gemm.type,
                        .out = finishing_output(&gemm.finish, gemm.out, gemm.out_type, gemm.tokens)};
    batch.out.bias = gemm.bias;
    batch.out.bias_type = gemm.bias_type;
    return launch_dense_batch(&batch, plan->tiles, workspace, queue, error);
}
