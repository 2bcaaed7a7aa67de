// Convolution as an implicit GEMM: a row of A is gathered from a window of the input as it is loaded.
#define GATHERS_A

#include "conv/window.h"
#include "tile/tile.h"

enum { CUTS_PIECES = false, PADS_A = true, TAP_BITS = 5, MASK_TAPS = 1 << TAP_BITS };

typedef struct {
    TapWalk walk;
    Sources origin;            // of the first tap's first channels
    uint32_t padding[A_LOADS]; // a bit for each tap that falls in the padding, from the top bit down
    uint32_t jump;             // to one of those taps, which this lane keeps for its wave
#if PERSISTENT
    const ConvArgs *args;
#endif
} Operands;

// How much further a tap is in the input than along K.
INLINE uint32_t jump_to(const TapWalk *walk, uint32_t tap) {
    return tap * walk->tap_jump + divide(tap, walk->line_taps) * walk->line_jump +
           divide(tap, walk->slice_taps) * walk->slice_jump;
}

// The tap of this lane's piece, modulo MASK_TAPS. In fixed point a step costs the lane an addition and a
// shift. That is exact up to 2^26 pieces, and a tile's filters lie within BUFFER_REACH, so they have fewer.
INLINE uint32_t own_tap(Divisor pieces, uint32_t first_piece) {
    const uint64_t factor = pieces.multiplier + ((uint64_t)1 << 32);
    const uint32_t shared = (uint32_t)(first_piece * factor >> (pieces.shift + TAP_BITS)),
                   own = (uint32_t)((uint32_t)own_piece() * factor >> (pieces.shift + TAP_BITS)) + 1;
    return (shared + own) >> (32 - TAP_BITS);
}

INLINE Sources sources_of(const Operands *operands, int step) {
    const TapWalk *walk = &operands->walk;
    const uint32_t piece = (uint32_t)(step * STEP_PIECES);
    const uint32_t tap = MIXED ? own_tap(walk->tap_pieces, piece) : divide(piece, walk->tap_pieces);
    const uint32_t distance =
        MIXED ? from_lane(step_bytes(step) + operands->jump, tap) : step_bytes(step) + jump_to(walk, tap);
    Sources sources = operands->origin;
    sources.a += MIXED ? 0 : distance;
    sources.b += step_bytes(step);
    UNROLL
    for (int i = 0; i < A_LOADS; i++) {
        sources.offset[i] += MIXED ? distance : 0;
#ifdef HAS_MASKED_BY_BIT
        sources.offset[i] = masked_by_bit(sources.offset[i], operands->padding[i], ~tap % MASK_TAPS);
#else
        sources.offset[i] |= operands->padding[i] << tap % MASK_TAPS & BUFFER_REACH;
#endif
    }
    return sources;
}

#if PERSISTENT
// The copy engine finds the windows after a tile's first, and their padding.
INLINE void tma_load_gathered(TmaCopy copy, const Operands *operands, Tile tile, int step) {
    const ConvArgs *args = operands->args;
    const Divisor pieces = args->walk.tap_pieces;
    uint32_t index = (uint32_t)(step * STEP_PIECES), image = (uint32_t)tile.first_row;
    int at[2 + CONV_AXES], into[CONV_AXES];
    at[0] = (tile.group * (int)pieces.value + take_digit(&index, pieces)) * PIECE_BYTES;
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
#endif

#include "tile/engine.h"

#include "conv/store.h"

// A resident workgroup's loader has many rows to a thread, so the eight lanes that load a row share them out.
enum {
    SHARERS = !PERSISTENT        ? 1
              : A_LOADS % 8 == 0 ? 8
              : A_LOADS % 4 == 0 ? 4
                                 : 2,
    WINDOWS = A_LOADS / SHARERS
};

INLINE int row_of_window(int i) { return own_row(i * SHARERS + thread_id() % SHARERS); }

INLINE uint32_t of_load(const uint32_t *of_window, int i) {
#if PERSISTENT
    return from_place_in_eight(of_window[i / SHARERS], i % SHARERS);
#else
    return of_window[i];
#endif
}

// Among the MASK_TAPS taps from `first` on.
INLINE void mask_padding(uint32_t *padding, const ConvArgs *args, const Window *windows, int first) {
    const int count =
        lesser((int)(args->input.axes[DEPTH].taps.value * args->walk.slice_taps.value) - first, MASK_TAPS);
    NO_UNROLL
    for (int bit = 0; bit < count; bit++) {
        const Tap tap = tap_at(&args->input, (uint32_t)(first + bit));
        UNROLL
        for (int i = 0; i < WINDOWS; i++)
            if (!is_tap_inside(&args->input, windows[i], tap)) padding[i] |= BUFFER_REACH >> bit;
    }
}

// Finds the window of each of a thread's loads. In a large image, most waves have no padding in theirs.
INLINE Operands operands_of(const ConvArgs *args, Tile tile, int first_tap) {
    Operands operands = {
        args->walk,
        {args->input.data +
             ((int64_t)tile.group * args->walk.tap_pieces.value * PIECE_BYTES - args->padding_bytes),
         args->weight + (int64_t)tile.first_column * args->filter_bytes,
         {0}},
        {0},
        jump_to(&args->walk, (uint32_t)(first_tap + lane_id() % MASK_TAPS))};
    offset_plain_rows(operands.origin.offset + A_LOADS, B_LOADS, tile.columns, args->filter_bytes);

    Window windows[WINDOWS];
    uint32_t offsets[WINDOWS], padding[WINDOWS];
    bool inside = true;
    UNROLL
    for (int i = 0; i < WINDOWS; i++) {
        windows[i] = window_of_row(&args->input, tile.first_row + lesser(row_of_window(i), tile.rows - 1));
        offsets[i] = windows[i].offset + args->padding_bytes;
        padding[i] = row_of_window(i) < tile.rows ? 0 : ~0U;
        inside &= is_wholly_inside(&args->input, windows[i]);
    }
    if (!inside) mask_padding(padding, args, windows, first_tap);
    UNROLL
    for (int i = 0; i < A_LOADS; i++) {
        operands.origin.offset[i] = of_load(offsets, i) + own_piece_bytes();
        operands.padding[i] = of_load(padding, i);
    }
    return operands;
}

typedef ConvArgs Args;

INLINE Tile tile_of(const Args *args, int index) {
    return tile_in_order(&args->tile, (uint32_t)index, TILE_M, TILE_N);
}

INLINE void compute_tile(const Args *args, Tile tile, Lds *lds) {
    const int tap_k = (int)args->walk.tap_pieces.value * PIECE_ELEMENTS;

    // One trip, unless the filter has more taps than a mask has bits.
    Accumulators acc = zero_accumulators(tile);
    int first_k = tile.first_k;
    NO_UNROLL
    do {
        const int first_tap =
            (int)divide((uint32_t)first_k / PIECE_ELEMENTS, args->walk.tap_pieces) / MASK_TAPS * MASK_TAPS;
        const int end_k = at_most((int64_t)(first_tap + MASK_TAPS) * tap_k, tile.end_k);
        Operands operands = {{{0}}};
        if (finds_rows(lds)) operands = operands_of(READ_AFRESH(*args), tile, first_tap);
#if PERSISTENT
        operands.args = args;
#endif
        await_previous_kernel();
        multiply_k(&acc, &operands, first_k, end_k, lds);
        first_k = end_k;
    } while (first_k < tile.end_k);
    admit_after_k(&args->tile, lds);
    store_convolved(&READ_AFRESH(*args)->tile, tile, &acc, lds);
}

#include "tile/kernel.h"
