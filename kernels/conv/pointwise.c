// A 1x1 convolution of NCHW images, which needs no packing pass: it is a GEMM whose A is transposed. Only its
// rows must be gathered, since they run on from one image into the next.
#define A_LAYOUT (TRANSPOSED | GATHERED)
#define EPILOGUE FUSED
#define RUNS_BACKWARD 1 // the layer before wrote the end last, and so has left it in the cache

#include "conv/window.h"
#include "tile/engine.h"

struct Gather {
    Offsets offsets;
};

INLINE Source gathered_source(const Steps *steps, Side side, int step) {
    const Source source = {step_base(steps, OF_A, step), steps->gather->offsets};
    return source;
}

INLINE void compute_tile(const TileArgs *product, Tile tile, Lds *lds) {
    const ConvArgs *args = (const ConvArgs *)product;
    Steps steps = steps_of(product, tile);
    const int row = loaded_row(OF_A, 0);
    const uint32_t first = window_of_row(&args->input, tile.first_row + row).offset;
    Gather gather = {{{0}}};
    UNROLL
    for (int i = 0; i < A_LOADS; i++)
        gather.offsets.of[i] =
            row < tile.rows ? first + offset_in_row(&steps.a.codes, OF_A, i) : BUFFER_REACH;
    steps.gather = &gather;

    Accumulators acc = {0};
    await_previous_kernel();
    multiply_k(&acc, &steps, lds);
    store_tile(product, tile, &acc, 0, lds);
}

TILE_KERNEL(ConvArgs)
