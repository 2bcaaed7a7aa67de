// How a persistent workgroup's producer finds a convolution's windows: by TMA, or where the plan gives A no
// tensor map, by its threads.
#pragma once

#include "conv/gather.h"
#include "tile/sm90/mainloop.h"

// The TMA finds the windows after a tile's first, and their padding.
INLINE void tma_load_gathered(TmaCopy copy, const Steps *steps, int step) {
    const ConvArgs *args = (const ConvArgs *)steps->args;
    const Tile tile = steps->tile;
    const Divisor pieces = args->walk.tap_pieces;
    uint32_t index = (uint32_t)(step * STEP_PIECES), image = (uint32_t)tile.first_row;
    int at[2 + CONV_AXES], into[CONV_AXES];
    at[0] = (tile.batch * (int)pieces.value + take_digit(&index, pieces)) * PIECE_BYTES;
    const Tap tap = tap_at(&args->input, index);
    UNROLL
    for (int i = 0; i < CONV_AXES; i++) {
        const WindowAxis *axis = &args->input.axes[WIDTH - i];
        at[1 + i] = take_digit(&image, axis->outputs) * axis->stride - axis->padding;
        into[i] = tap.along[WIDTH - i] * axis->dilation;
    }
    at[1 + CONV_AXES] = (int)image;
    tma_load_im2col(copy, at, into);
}

// A thread has many rows, so the eight lanes that load the same ones share out the finding of them.
INLINE Gather gather_of(const ConvArgs *args, Tile tile, int first_tap, const Lds *lds) {
    enum { SHARERS = A_LOADS % 8 == 0 ? 8 : A_LOADS % 4 == 0 ? 4 : 2, WINDOWS = A_LOADS / SHARERS };
    Gather gather = {{{0}}};
    if (!lds->is_producer || has_map(lds->maps, MAP_OF_A)) return gather;
    int rows[WINDOWS];
    UNROLL
    for (int i = 0; i < WINDOWS; i++) rows[i] = loaded_row(OF_A, i * SHARERS + thread_id() % SHARERS);
    const Gather own = find_windows(args, tile, rows, WINDOWS, first_tap);
    gather = own;
    UNROLL
    for (int i = 0; i < A_LOADS; i++) {
        gather.origin.of[i] =
            from_place_in_eight(own.origin.of[i / SHARERS], i % SHARERS) + loaded_piece(OF_A) * PIECE_BYTES;
        gather.padding[i] = from_place_in_eight(own.padding[i / SHARERS], i % SHARERS);
    }
    return gather;
}
