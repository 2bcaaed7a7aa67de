// What Hopper's TMA is told of the operands that any operation has. Threads copy one that has no tensor.
#pragma once

#include "runtime/driver.h"
#include "tile/sm90/args.h"

// Whether the TMA can address it.
bool is_mappable(const TmaTensor *source);

// Rows that start at whole pieces, of which a box takes one step.
TmaTensor rows_for_tma(const void *data, int64_t rows, int64_t row_bytes, int64_t stride, int copy_rows);

// The same with a lower box, for the rows that whole boxes leave; or none.
TmaTensor edge_for_tma(TmaTensor source, int64_t rows);

// None, unless it has 16-bit elements in whole pieces and room for a box.
TmaTensor output_for_tma(const Output *out, int64_t rows, int64_t columns);
