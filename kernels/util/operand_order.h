// Which of a matrix step's operands are the weights, in kernels that read the other from LDS for each of
// them. Weights then take the operand whose registers must be shuffled, if the chip has one. They take it too
// where each row has scales of its own along K, since a lane then has the sums of the rows that it loads.
#pragma once

#include "common/operand.h"

#ifdef GROUP_K
enum { WEIGHTS_GO_SECOND = SHUFFLES_SECOND_OPERAND || GROUP_K > 0 || (SCALING == NV_SCALED && TILE_M == 1) };
#else
enum { WEIGHTS_GO_SECOND = SHUFFLES_SECOND_OPERAND };
#endif

#define IN_OPERAND_ORDER(weights, others)                                                                    \
    WEIGHTS_GO_SECOND ? (others) : (weights), WEIGHTS_GO_SECOND ? (weights) : (others)

// Of the lane's ith sum, the row of the weights and that of the other operand.
INLINE int sum_column(int i) { return WEIGHTS_GO_SECOND ? acc_column(lane_id(), i) : acc_row(lane_id(), i); }
INLINE int sum_place(int i) { return WEIGHTS_GO_SECOND ? acc_row(lane_id(), i) : acc_column(lane_id(), i); }
