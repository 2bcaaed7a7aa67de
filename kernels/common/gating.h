// An activation function, and where a gated one finds its two inputs among a weight's rows.
#pragma once

#include "common/element.h"
#include "common/host_device.h"

// Only an expert layer uses more than the kind. There an output is act(gate) * up. Column c has its gate in
// B's row `c << row_shift`. Its up is `up_rows` further on, or if that is zero, it has none.
typedef struct {
    ActivationKind kind;
    float alpha, beta, limit;
    int32_t row_shift, up_rows;
} Activation;

HOST_DEVICE int weight_row(const Activation *activation, int column, bool is_up) {
    return (column << activation->row_shift) + (is_up ? activation->up_rows : 0);
}
