// Launches the dense GEMM.
#include "ops/dense/dense.h"
#include "ops/scaled/operand.h"
#include "ops/sm90/tensors.h"

static Operand operand_of(MatrixView matrix, ElementType type) {
    return (Operand){.codes = plain_view(matrix.data, 2 * matrix.row_stride, 2 * matrix.column_stride,
                                         code_run_log2((Format)type)),
                     .format = (Format)type};
}

bool launch_dense(Gemm gemm, const DensePlan *plan, char *workspace, const Queue *queue, Error *error) {
    TileArgs args = {.a = operand_of(gemm.x, gemm.type), .b = operand_of(gemm.weight, gemm.type)};
    const TileShape *shape = plan->tiles.shape;
    const PixelAxis tokens[] = {{1, 0}, {1, 0}, {gemm.tokens, gemm.out.row_stride}};
    TileLaunch launch = {.problem = {1, gemm.tokens, gemm.rows, gemm.k},
                         .plan = plan->tiles,
                         .type = gemm.type,
                         .out = {.view = view_of(gemm.out.data, tokens, gemm.out.column_stride),
                                 .bias = gemm.bias,
                                 .type = gemm.out_type,
                                 .bias_type = gemm.bias_type},
                         .args = &args,
                         .args_bytes = sizeof args,
                         .partial_sums = workspace};
    if (shape->persistent) {
        launch.a = rows_for_tma(gemm.x.data, gemm.tokens, 2 * gemm.k, args.a.codes.row_stride, shape->rows);
        launch.b =
            rows_for_tma(gemm.weight.data, gemm.rows, 2 * gemm.k, args.b.codes.row_stride, shape->columns);
    }
    return launch_tiles(&launch, queue, error);
}
