// Convolution of a few channels, which would leave most of each 16-byte piece empty. A lane gathers its
// fragments an element at a time, from any layout, so K has no zeros in it and the input is never packed.
#define EPILOGUE FUSED

#include "conv/window.h"
#include "tile/amd/store_tile.h"

enum { FRAGMENT_K = MATRIX_STEP_PIECES * PIECE_ELEMENTS, PIECE_WORDS = 4 };

#define PAST_THE_END (1U << FIRST_LAYER_TAPS)

// For each k: its distance from a window's corner, and the bit of its tap on each axis.
typedef struct {
    uint32_t distances[FIRST_LAYER_K] __attribute__((aligned(PIECE_BYTES)));
    uint32_t taps[FIRST_LAYER_K];
} Table;

// An element is masked if its bits meet its row's.
typedef struct {
    uint32_t offset, outside;
} Row;

INLINE void fill_table(Table *table, const FirstLayerArgs *args) {
    const Windows *input = &args->input;
    NO_UNROLL
    for (int k = thread_id(); k < (args->k + FRAGMENT_K - 1) / FRAGMENT_K * FRAGMENT_K; k += THREADS) {
        uint32_t outer = (uint32_t)k, bits = 0, first_bit = 1;
        const uint32_t inner = (uint32_t)take_digit(&outer, args->inner);
        const Tap tap = tap_at(input, k >= args->k ? 0 : args->has_channels_inner ? outer : inner);
        uint32_t distance = (args->has_channels_inner ? inner : outer) * input->channel_bytes;
        UNROLL
        for (int axis = 0; axis < CONV_AXES; axis++) {
            distance += tap_distance(&input->axes[axis], tap.along[axis]);
            bits |= first_bit << tap.along[axis];
            first_bit <<= input->axes[axis].taps.value;
        }
        table->distances[k] = distance;
        table->taps[k] = k < args->k ? bits : PAST_THE_END;
    }
}

INLINE Row find_row(const Windows *input, Tile tile, int row) {
    const Window window = window_of_row(input, tile.first_row + lesser(row, tile.rows - 1));
    Row found = {window.offset, row < tile.rows ? PAST_THE_END : ~0U};
    if (is_wholly_inside(input, window)) return found;
    uint32_t bit = 1;
    UNROLL
    for (int axis = 0; axis < CONV_AXES; axis++) {
        NO_UNROLL
        for (int tap = 0; tap < (int)input->axes[axis].taps.value; tap++, bit <<= 1)
            if (!is_inside(&input->axes[axis], window.start[axis], tap)) found.outside |= bit;
    }
    return found;
}

INLINE Piece gather(const char *input, Row row, const Table *table, int k) {
    uint32_t at[PIECE_ELEMENTS];
    UNROLL
    for (int first = 0; first < PIECE_ELEMENTS; first += PIECE_WORDS) {
        const Piece distances = *(const Piece *)&table->distances[k + first];
        const Piece taps = *(const Piece *)&table->taps[k + first];
        UNROLL
        for (int i = 0; i < PIECE_WORDS; i++)
            at[first + i] = item_or_zero(
                input, word_of(taps, i) & row.outside ? BUFFER_REACH : row.offset + word_of(distances, i), 2);
    }
    const Piece piece = {at[0] | at[1] << 16, at[2] | at[3] << 16, at[4] | at[5] << 16, at[6] | at[7] << 16};
    return piece;
}

// Filters are few and shared by every workgroup, so they come from the caches and skip LDS.
INLINE Fragment load_filters(const FirstLayerArgs *args, Tile tile, int block, int k) {
    const Operand b = b_from_corner(&args->tile, tile);
    const Buffer filters = buffer_at(b.codes.data);
    Fragment fragment = {{{0}}};
    UNROLL
    for (int i = 0; i < FRAGMENT_PIECES; i++) {
        const int filter = block * MATRIX_SIDE + fragment_row(lane_id(), i);
        const int first = k + fragment_column(lane_id(), i) * PIECE_ELEMENTS;
        buffer_load(&fragment.piece[i], filters, row_bytes(&b.codes, filter) + (uint32_t)first * 2,
                    filter < tile.columns && first < args->k);
    }
    return fragment;
}

INLINE void multiply(ElementType type, Accumulators *acc, const FirstLayerArgs *args, Tile tile,
                     const Row (*rows)[FRAGMENT_PIECES], const Table *table) {
    const char *input = matrix_of_batch(args->tile.a, tile.batch).codes.data;
    NO_UNROLL
    for (int k = tile.first_k; k < tile.end_k; k += FRAGMENT_K) {
        Fragment filters[BLOCKS], windows[STRIPS];
        UNROLL
        for (int block = 0; block < BLOCKS; block++) filters[block] = load_filters(args, tile, block, k);
        UNROLL
        for (int strip = 0; strip < STRIPS; strip++) {
            UNROLL
            for (int i = 0; i < FRAGMENT_PIECES; i++)
                windows[strip].piece[i] =
                    gather(input, rows[strip][i], table, k + fragment_column(lane_id(), i) * PIECE_ELEMENTS);
        }
        UNROLL
        for (int strip = 0; strip < STRIPS; strip++) {
            UNROLL
            for (int block = 0; block < BLOCKS; block++)
                matrix_step(type, filters[block], windows[strip], &acc->of[strip][block]);
        }
    }
}

KERNEL_SHARING_CU(KERNEL_NAME, THREADS, 3, FirstLayerArgs) {
    static_assert(WAVES_N == 1, "or two waves would gather the same rows");
    SHARED Lds lds;
    SHARED Table table;
    const Tile tile = tile_of_workgroup(&args.tile);
    fill_table(&table, &args);
    Row rows[STRIPS][FRAGMENT_PIECES];
    UNROLL
    for (int strip = 0; strip < STRIPS; strip++) {
        UNROLL
        for (int i = 0; i < FRAGMENT_PIECES; i++)
            rows[strip][i] =
                find_row(&args.input, tile,
                         strip * STRIP_GAP + wave_first_row(wave_id()) + fragment_row(lane_id(), i));
    }
    lds_barrier(); // the table is whole

    Accumulators acc = {0};
    await_previous_kernel();
    if (args.type == FP16)
        multiply(FP16, &acc, &args, tile, rows, &table);
    else
        multiply(BF16, &acc, &args, tile, rows, &table);
    store_tile(&args.tile, tile, &acc, 0, &lds);
}
