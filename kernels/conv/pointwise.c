// A 1x1 convolution of NCHW images, which is a plain GEMM but for A lying across K. Its input is never
// packed.
#define TRANSPOSES_A

#include "conv/window.h"
#include "tile/tile.h"

enum { CUTS_PIECES = false };

typedef Sources Operands;

INLINE Sources sources_of(const Operands *operands, int step) {
    Sources sources = *operands;
    sources.a += (uint32_t)step * STEP_ELEMENTS * sources.k_bytes;
    sources.b += step_bytes(step);
    return sources;
}

#include "tile/engine.h"

#include "conv/store.h"

KERNEL_SHARING_CU(KERNEL_NAME, THREADS, TILE_N < TILE_M ? 3 : CU_WORKGROUPS, ConvArgs) {
    LARGE_SHARED(Lds, lds);
    // From the end, which the layer before wrote last and so has left in the cache.
    const int tiles = (args.tile.rows + TILE_M - 1) / TILE_M * ((args.tile.columns + TILE_N - 1) / TILE_N);
    const Tile tile = tile_in_order(&args.tile, (uint32_t)(tiles - 1 - group_x()), TILE_M, TILE_N);
    const uint32_t channel_bytes = args.input.channel_bytes;
    Operands operands = {args.input.data + (int64_t)tile.group * args.tile.k * channel_bytes,
                         args.weight + (int64_t)tile.first_column * args.filter_bytes,
                         {0},
                         channel_bytes};
    const uint32_t first = window_of_row(&args.input, tile.first_row + transposed_row()).offset;
    UNROLL
    for (int i = 0; i < A_LOADS; i++)
        operands.offset[i] =
            transposed_row() < tile.rows
                ? first + (uint32_t)(transposed_piece() * PIECE_ELEMENTS + 2 * i) * channel_bytes
                : BUFFER_REACH;
    offset_plain_rows(operands.offset + A_LOADS, B_LOADS, tile.columns, args.filter_bytes);

    Accumulators acc = {0};
    await_previous_kernel();
    multiply_k(&acc, &operands, tile.first_k, tile.end_k, lds);
    admit_next_kernel();
    store_convolved(&READ_AFRESH(args)->tile, tile, &acc, lds);
}
