// A 1x1 convolution of NCHW images with few channels, which storing its output bounds. A workgroup turns all
// the channels of its pixels over into LDS once, and its waves then take 16 filters at a time. A lane's sums
// are eight neighbouring pixels, so they are stored straight from its registers.
#include "conv/window.h"
#include "tile/addresses.h"
#include "tile/epilogue/fused.h"
#include "util/operand_order.h"

enum {
    THREADS = WAVES_N * WAVE_SIZE,
    RUN = PIECE_ELEMENTS,
    FRAGMENT_K = MATRIX_STEP_PIECES * PIECE_ELEMENTS,
    PITCH = SHALLOW_CHANNELS / PIECE_ELEMENTS + FRAGMENT_ROW_PAD,
    LOADED_RUNS = TILE_M / TRANSPOSED_RUN,
};

static_assert(TILE_M == RUN * MATRIX_SIDE, "a fragment has one pixel of each run");

// The first pixel of the run that has a place in each fragment. Neighbouring lanes must store neighbouring
// runs, and on NVIDIA their places are two apart.
INLINE int run_at(int place) {
    return RUN * (SHUFFLES_SECOND_OPERAND ? place / 8 * 8 + place % 2 * 4 + place % 8 / 2 : place);
}

INLINE int pixel_slot(int place, int pixel, int piece) {
    return (pixel * MATRIX_SIDE + place) * PITCH + fragment_swizzle(place, piece);
}

// Channels are padded with zeros to whole fragments.
INLINE void stage_pixels(Piece *lds, const ConvArgs *args, Tile tile) {
    const Operand a = matrix_of_batch(args->tile.a, tile.batch);
    const int place = thread_id() % MATRIX_SIDE,
              first = thread_id() % LOADED_RUNS / MATRIX_SIDE * TRANSPOSED_RUN;
    const int row = run_at(place) + first,
              pieces = (tile.end_k + FRAGMENT_K - 1) / FRAGMENT_K * MATRIX_STEP_PIECES;
    const uint32_t corner = window_of_row(&args->input, tile.first_row + row).offset,
                   channel_bytes = (uint32_t)a.codes.item_stride;
    await_previous_kernel();
    NO_UNROLL
    for (int piece = thread_id() / LOADED_RUNS; piece < pieces; piece += THREADS / LOADED_RUNS) {
        const uint32_t offset = offset_if(row < tile.rows && piece * PIECE_ELEMENTS < tile.end_k,
                                          corner + (uint32_t)piece * PIECE_ELEMENTS * channel_bytes);
        HalfPiece loaded[PIECE_ELEMENTS];
        UNROLL
        for (int i = 0; i < PIECE_ELEMENTS; i++)
            loaded[i] = half_or_zeros(a.codes.data + (uint64_t)i * channel_bytes, offset);
        UNROLL
        for (int pixel = 0; pixel < TRANSPOSED_RUN; pixel++) {
            uint32_t pairs[4];
            UNROLL
            for (int i = 0; i < 4; i++)
                pairs[i] = pixel < 2 ? pair_of_halves(loaded[2 * i].x, loaded[2 * i + 1].x, pixel % 2)
                                     : pair_of_halves(loaded[2 * i].y, loaded[2 * i + 1].y, pixel % 2);
            const Piece channels = {pairs[0], pairs[1], pairs[2], pairs[3]};
            lds[pixel_slot(place, first + pixel, piece)] = channels;
        }
    }
}

INLINE Fragment load_filters(const Operand *b, Tile tile, int first_filter, int k) {
    Fragment fragment = {{{0}}};
    UNROLL
    for (int i = 0; i < FRAGMENT_PIECES; i++) {
        const int filter = first_filter + fragment_row(lane_id(), i),
                  first = k + fragment_column(lane_id(), i) * PIECE_ELEMENTS;
        buffer_load(&fragment.piece[i], buffer_at(b->codes.data),
                    row_bytes(&b->codes, filter) + (uint32_t)first * 2,
                    filter < tile.columns && first < tile.end_k);
    }
    return fragment;
}

typedef struct {
    Accumulator of_pixel[RUN];
} Runs;

INLINE void multiply(Runs *acc, Fragment filters, const Piece *lds, int k) {
    UNROLL
    for (int pixel = 0; pixel < RUN; pixel++) {
        Fragment channels;
        UNROLL
        for (int i = 0; i < FRAGMENT_PIECES; i++)
            channels.piece[i] = lds[pixel_slot(fragment_row(lane_id(), i), pixel,
                                               k / PIECE_ELEMENTS + fragment_column(lane_id(), i))];
        matrix_step(TYPE, IN_OPERAND_ORDER(filters, channels), &acc->of_pixel[pixel]);
    }
}

INLINE Octet run_of(const Runs *acc, int i) {
    Octet sums;
    UNROLL
    for (int pixel = 0; pixel < RUN; pixel++) sums.value[pixel] = acc->of_pixel[pixel].value[i];
    return sums;
}

INLINE Runs biases_of(const Output *out, Tile block) {
    Runs acc = {0};
    UNROLL
    for (int i = 0; i < ACC_VALUES && out->bias.data; i++) {
        const float bias = load_element(out->bias_type, out->bias, 0,
                                        block.first_column + lesser(sum_column(i), block.columns - 1));
        UNROLL
        for (int pixel = 0; pixel < RUN; pixel++) acc.of_pixel[pixel].value[i] = bias;
    }
    return acc;
}

INLINE void store_runs(const Output *out, Tile block, const int64_t *offsets, const Runs *acc) {
    UNROLL
    for (int i = 0; i < ACC_VALUES; i++) {
        uint16_t *column =
            (uint16_t *)out->view.data + (block.first_column + sum_column(i)) * out->view.column_stride;
        const Octet sums = run_of(acc, i);
        const Piece run = narrowed(TYPE, sums.value);
        if (sum_column(i) < block.columns && run_at(sum_place(i)) < block.rows)
            *(Piece *)(column + offsets[i]) = run;
    }
}

// The sums shift through the registers, so that the activation's code stands only once.
INLINE void store_fused_runs(const Output *out, Tile block, Runs acc) {
    NO_UNROLL
    for (int i = 0; i < ACC_VALUES; i++) {
        const int filter = sum_column(i), top = run_at(sum_place(i));
        const int row = block.first_row + top, column = block.first_column + filter;
        if (filter < block.columns && top < block.rows) {
            const Piece residual = start_residual(out, row, column);
            const float bias = for_broadcast(bias_of_run(out, true, column).value[0]);
            store_fused_run(
                out, row, column,
                times_plus(run_of(&acc, 0), for_broadcast(whole_scale(out, column)), repeated(bias)),
                residual);
        }
        UNROLL
        for (int each = 0; each < RUN * (ACC_VALUES - 1); each++)
            acc.of_pixel[each % RUN].value[each / RUN] = acc.of_pixel[each % RUN].value[each / RUN + 1];
    }
}

KERNEL_SHARING_CU(KERNEL_NAME, THREADS, 3, ConvArgs) {
    SHARED Piece lds[TILE_M * PITCH];
    const int tiles = (args.tile.rows + TILE_M - 1) / TILE_M * ((args.tile.columns + TILE_N - 1) / TILE_N);
    // The layer before wrote the end last, and so has left it in the cache.
    const Tile tile = tile_in_order(&args.tile, (uint32_t)(tiles - 1 - group_x()), TILE_M, TILE_N);
    const Operand b = b_from_corner(&args.tile, tile);
    int64_t offsets[ACC_VALUES];
    UNROLL
    for (int i = 0; i < ACC_VALUES; i++)
        offsets[i] = row_offset(&args.tile.out.view, tile.first_row + run_at(sum_place(i)));
    stage_pixels(lds, &args, tile);
    Fragment filters = load_filters(&b, tile, wave_id() * MATRIX_SIDE, 0);
    lds_barrier(); // every wave has written its share

    NO_UNROLL
    for (int first = wave_id() * MATRIX_SIDE; first < tile.columns; first += WAVES_N * MATRIX_SIDE) {
        const Output *out = &READ_AFRESH(args)->tile.out;
        const bool is_plain = !is_fused(out) && out->type == TYPE;
        Tile block = tile;
        block.first_column += first;
        block.columns -= first;
        Runs acc = {0};
        if (is_plain) acc = biases_of(out, block);
        NO_UNROLL
        for (int k = 0; k < tile.end_k; k += FRAGMENT_K) {
            const bool is_last = k + FRAGMENT_K >= tile.end_k;
            const Fragment next = load_filters(&b, tile, is_last ? first + WAVES_N * MATRIX_SIDE : first,
                                               is_last ? 0 : k + FRAGMENT_K);
            keep_order();
            multiply(&acc, filters, lds, k);
            keep_order();
            filters = next;
        }
        if (is_plain)
            store_runs(out, block, offsets, &acc);
        else
            store_fused_runs(out, block, acc);
    }
}
