// The gradient of a convolution's weight. conv/gradient_args.h explains its operands.
#define A_LAYOUT GATHERED
#define EPILOGUE FUSED

#include "conv/gradient_args.h"
#include "tile/engine.h"

struct Gather {
    Offsets offsets;
};

INLINE Source gathered_source(const Steps *steps, Side side, int step) {
    const Source source = {step_base(steps, OF_A, step), steps->gather->offsets};
    return source;
}

#if PERSISTENT
#include "conv/sm90/gradient.h"
#endif

INLINE uint32_t offset_of_row(const GradientArgs *args, int row) {
    uint32_t rest = (uint32_t)row, offset = 0;
    UNROLL
    for (int i = 0; i <= CONV_AXES; i++) {
        const FilterAxis *axis = &args->axes[i];
        uint32_t index = (uint32_t)take_digit(&rest, axis->size);
        offset += (uint32_t)take_digit(&index, axis->period) * axis->plane;
        offset += index * axis->step;
    }
    return offset;
}

INLINE void compute_tile(const TileArgs *product, Tile tile, Lds *lds) {
    Steps steps = steps_of(product, tile);
    Gather gather = {{{0}}};
    UNROLL
    for (int i = 0; i < A_LOADS; i++) {
        const int row = loaded_row(OF_A, i);
        const uint32_t first = offset_of_row((const GradientArgs *)product, tile.first_row + row);
        gather.offsets.of[i] = offset_if(row < tile.rows, first + offset_in_row(&steps.a.codes, OF_A, i));
    }
    steps.gather = &gather;

    Accumulators acc = {0};
    await_previous_kernel();
    multiply_k(&acc, &steps, lds);
    store_tile(product, tile, &acc, 0, lds);
}

TILE_KERNEL(GradientArgs)
