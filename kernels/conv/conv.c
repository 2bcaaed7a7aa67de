// Convolution as an implicit GEMM: a row of A is gathered from a window of the input as it is loaded.
#include "conv/window.h"
#include "tile/tile.h"

enum { CUTS_PIECES = false, PADS_A = true, MASK_TAPS = 32 };

typedef struct {
    TapWalk walk;
    Sources origin;            // of the first tap's first channels
    uint32_t padding[A_LOADS]; // a bit for each tap that falls in the padding, from the top bit down
} Operands;

INLINE Sources sources_of(const Operands *operands, int step) {
    const TapWalk *walk = &operands->walk;
    const uint32_t piece = (uint32_t)(step * STEP_PIECES + (MIXED ? own_piece() : 0));
    const uint32_t tap = divide(piece, walk->tap_pieces);
    const uint32_t distance = step_bytes(step) + tap * walk->tap_jump +
                              divide(tap, walk->line_taps) * walk->line_jump +
                              divide(tap, walk->slice_taps) * walk->slice_jump;
    Sources sources = operands->origin;
    sources.a += MIXED ? 0 : distance;
    sources.b += step_bytes(step);
    UNROLL
    for (int i = 0; i < A_LOADS; i++) {
        sources.offset[i] += MIXED ? distance : 0;
        sources.offset[i] |= operands->padding[i] << tap % MASK_TAPS & BUFFER_REACH;
    }
    return sources;
}

#include "tile/engine.h"

#include "conv/store.h"

// Finds the window of each of a thread's loads, and marks the padding among the MASK_TAPS taps from `first`
// on. In a large image, most waves have none.
INLINE Operands operands_of(const ConvArgs *args, Tile tile, int first) {
    Operands operands = {
        args->walk,
        {args->input.data +
             ((int64_t)tile.group * args->walk.tap_pieces.value * PIECE_BYTES - args->padding_bytes),
         args->weight + (int64_t)tile.first_column * args->filter_bytes,
         {0}},
        {0}};
    offset_plain_rows(operands.origin.offset + A_LOADS, B_LOADS, tile.columns, args->filter_bytes);

    Window windows[A_LOADS];
    bool inside = true;
    UNROLL
    for (int i = 0; i < A_LOADS; i++) {
        windows[i] = window_of_row(&args->input, tile.first_row + lesser(own_row(i), tile.rows - 1));
        operands.origin.offset[i] = windows[i].offset + args->padding_bytes + own_piece_bytes();
        operands.padding[i] = own_row(i) < tile.rows ? 0 : ~0U;
        inside &= is_wholly_inside(&args->input, windows[i]);
    }
    if (inside) return operands;
    const int count =
        lesser((int)(args->input.axes[DEPTH].taps.value * args->walk.slice_taps.value) - first, MASK_TAPS);
    NO_UNROLL
    for (int bit = 0; bit < count; bit++) {
        const Tap tap = tap_at(&args->input, (uint32_t)(first + bit));
        UNROLL
        for (int i = 0; i < A_LOADS; i++)
            if (!is_tap_inside(&args->input, windows[i], tap)) operands.padding[i] |= BUFFER_REACH >> bit;
    }
    return operands;
}

KERNEL_SHARING_CU(KERNEL_NAME, THREADS, CU_WORKGROUPS, ConvArgs) {
    LARGE_SHARED(Lds, lds);
    const Tile tile = tile_of_group(&args.tile);
    const int tap_k = (int)args.walk.tap_pieces.value * PIECE_ELEMENTS;

    // One trip, unless the filter has more taps than a mask has bits.
    TileSums sums = {0};
    int first_k = tile.first_k;
    NO_UNROLL
    do {
        const int first_tap =
            (int)divide((uint32_t)first_k / PIECE_ELEMENTS, args.walk.tap_pieces) / MASK_TAPS * MASK_TAPS;
        const int end_k = at_most((int64_t)(first_tap + MASK_TAPS) * tap_k, tile.end_k);
        const Operands operands = operands_of(READ_AFRESH(args), tile, first_tap);
        await_previous_kernel();
        multiply_k(&sums, &operands, first_k, end_k, lds);
        first_k = end_k;
    } while (first_k < tile.end_k);
    admit_next_kernel();
    store_convolved(&READ_AFRESH(args)->tile, tile, &sums, lds);
}
