// Which of a matrix step's operands are the weights, in kernels that read the other from LDS for each of
// them. Weights then take the operand whose registers must be shuffled, if the chip has one.
#pragma once

#include "arch/arch.h"

#define IN_OPERAND_ORDER(weights, others)                                                                    \
    SHUFFLES_SECOND_OPERAND ? (others) : (weights), SHUFFLES_SECOND_OPERAND ? (weights) : (others)

// Of the lane's ith sum, the row of the weights and that of the other operand.
INLINE int sum_column(int i) {
    return SHUFFLES_SECOND_OPERAND ? acc_column(lane_id(), i) : acc_row(lane_id(), i);
}
INLINE int sum_place(int i) {
    return SHUFFLES_SECOND_OPERAND ? acc_row(lane_id(), i) : acc_column(lane_id(), i);
}
