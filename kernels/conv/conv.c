// Convolution as an implicit GEMM: a row of A is gathered from a window of the input as it is loaded.
#include "conv/window.h"
#include "tile/tile.h"

enum { CUTS_PIECES = false, MASK_TAPS = 32 };

typedef struct {
    const ConvArgs *args;
    Sources origin;            // of the first tap's first channels
    uint32_t padding[A_LOADS]; // a bit for each tap that falls in the padding, from the top bit down
} Operands;

INLINE Sources sources_of(const Operands *operands, int step) {
    const ConvArgs *args = operands->args;
    const uint32_t piece = (uint32_t)(step * STEP_PIECES + (MIXED ? own_piece() : 0));
    const uint32_t tap = divide(piece, args->tap_pieces);
    const uint32_t distance = step_bytes(step) + tap * args->tap_jump +
                              divide(tap, args->input.axes[WIDTH].taps) * args->line_jump +
                              divide(tap, args->slice_taps) * args->slice_jump;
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
INLINE void find_windows(Operands *operands, Tile tile, int first) {
    const ConvArgs *args = operands->args;
    Window windows[A_LOADS];
    bool inside = true;
    HOLD_SCALAR(tile.first_row); // or the windows are found once, and wait in registers for a second trip
    UNROLL
    for (int i = 0; i < A_LOADS; i++) {
        windows[i] = window_of_row(&args->input, tile.first_row + lesser(own_row(i), tile.rows - 1));
        operands->origin.offset[i] = windows[i].offset + args->padding_bytes + own_piece_bytes();
        operands->padding[i] = own_row(i) < tile.rows ? 0 : ~0U;
        inside &= is_wholly_inside(&args->input, windows[i]);
    }
    if (inside) return;
    const int count =
        lesser((int)(args->input.axes[DEPTH].taps.value * args->slice_taps.value) - first, MASK_TAPS);
    NO_UNROLL
    for (int bit = 0; bit < count; bit++) {
        const Tap tap = tap_at(&args->input, (uint32_t)(first + bit));
        UNROLL
        for (int i = 0; i < A_LOADS; i++)
            if (!is_tap_inside(&args->input, windows[i], tap)) operands->padding[i] |= BUFFER_REACH >> bit;
    }
}

KERNEL_SHARING_CU(KERNEL_NAME, THREADS, CU_WORKGROUPS, ConvArgs) {
    LARGE_SHARED(Lds, lds);
    const Tile tile = tile_of_group(&args.tile);
    const int tap_k = (int)args.tap_pieces.value * PIECE_ELEMENTS;
    Operands operands = {&args,
                         {args.input.data + ((int64_t)tile.group * tap_k * 2 - args.padding_bytes),
                          args.weight + (int64_t)tile.first_column * args.filter_bytes,
                          {0}},
                         {0}};
    offset_plain_rows(operands.origin.offset + A_LOADS, B_LOADS, tile.columns, args.filter_bytes);

    // One trip, unless the filter has more taps than a mask has bits.
    TileSums sums = {0};
    int first_k = tile.first_k;
    NO_UNROLL
    do {
        const int first_tap =
            (int)divide((uint32_t)first_k / PIECE_ELEMENTS, args.tap_pieces) / MASK_TAPS * MASK_TAPS;
        const int end_k = at_most((int64_t)(first_tap + MASK_TAPS) * tap_k, tile.end_k);
        find_windows(&operands, tile, first_tap);
        await_previous_kernel();
        multiply_k(&sums, &operands, first_k, end_k, lds);
        first_k = end_k;
    } while (first_k < tile.end_k);
    admit_next_kernel();
    store_convolved(&args.tile, tile, &sums, lds);
}
