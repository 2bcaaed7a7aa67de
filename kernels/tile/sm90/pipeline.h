// The LDS of a resident workgroup: a ring of stages, which its first warpgroup fills and the others multiply.
// The ring runs on from one tile to the next, so the loader fills it during the others' epilogue.
//
// Each of those warpgroups has a part of the tile: 64 columns, by all its rows. B is then wgmma's first
// operand, which may come from registers, and the rows are its second, of which it can take few or many.
//
// The includer defines STAGE_PIECES, of which A_BYTES come first; STAGE_SCALE_WORDS; PARTS_TAKE_TURNS;
// PATCH_ROWS, of a part's fp32 sums on their way out; and for each of A and B, whether it IS_BOXED in every
// launch, and whether wgmma MULTIPLIES it IN_LDS.
#pragma once

#define LESSER(a, b) ((int)(a) < (int)(b) ? (int)(a) : (int)(b))

enum {
    PARTS = WAVES_N / WARPGROUP_WAVES,
    PART_COLUMNS = WARPGROUP_WAVES * MATRIX_SIDE,
    RING_STAGES = LESSER(STAGES, (RESIDENT_LDS_BYTES(RESIDENT) - PARTS * PATCH_ROWS * PART_COLUMNS * 4 - 64) /
                                     (STAGE_PIECES * PIECE_BYTES + STAGE_SCALE_WORDS * 4 + 32)),
    B_BYTES = STAGE_PIECES * PIECE_BYTES - A_BYTES,
    SLICE_PIECES = 2, // of K in one product
};

static_assert(WAVES_M == 1 && BLOCKS == 1, "a wave has one block of each strip");
static_assert(STAGE_PIECES % (8 * STEP_PIECES) == 0, "the swizzle starts afresh in each stage");

typedef struct {
    Piece stages[RING_STAGES][STAGE_PIECES];
    uint32_t patches[PARTS][PATCH_ROWS * PART_COLUMNS];
    __attribute__((aligned(PIECE_BYTES))) uint32_t scales[RING_STAGES][STAGE_SCALE_WORDS / 4 * 4 + 4];
    Signal filled[RING_STAGES], spent[RING_STAGES], posted, taken;
    Tile tile; // see deal.h
} Ring;

static_assert(sizeof(Ring) <= RESIDENT_LDS_BYTES(RESIDENT), "the launch asks for no more");

// A wave's view of the ring.
typedef struct {
    Ring *ring;
    bool loads; // a constant, so that each role is compiled without the other's work
    int warpgroup;
    bool stores_boxes; // for its warpgroup
    const BoxMaps *maps;
    uint32_t *sums; // its patch
    Tile tile;      // the loader's
    int stage;
    uint32_t lap; // odd or even
} Lds;

INLINE bool has_boxes(const BoxMaps *maps, int operand) {
    return (operand == BOXES_OF_A && A_IS_BOXED) || (operand == BOXES_OF_B && B_IS_BOXED) ||
           maps->exists[operand];
}

INLINE bool finds_rows(const Lds *lds) { return lds->loads && !has_boxes(lds->maps, BOXES_OF_A); }

// One lane orders a stage's boxes, and all the loader's threads copy whatever else it has.
INLINE bool threads_copy(const BoxMaps *maps) {
    return STAGE_SCALE_WORDS || !has_boxes(maps, BOXES_OF_A) || !has_boxes(maps, BOXES_OF_B);
}

// The first wave has tiles to find, and the second may have scales to copy.
INLINE bool is_boxing_wave(void) { return same_in_wave(wave_id()) == LOADER_WAVES - 1; }

INLINE void open_ring(Ring *ring, const BoxMaps *maps) {
    if (thread_id() < RING_STAGES) {
        open_signal(&ring->filled[thread_id()], 1 + threads_copy(maps) * LOAD_THREADS);
        open_signal(&ring->spent[thread_id()], WAVES_N);
    }
    if (thread_id() == WAVE_SIZE) {
        open_signal(&ring->posted, 1);
        open_signal(&ring->taken, LOADER_WAVES + WAVES_N);
    }
    if (thread_id() == 2 * WAVE_SIZE) {
        UNROLL
        for (int i = 0; i < BOXED_OPERANDS; i++)
            if (has_boxes(maps, i)) prefetch_map(&maps->of[i]);
    }
    show_to_engines();
    lds_barrier();
}

INLINE void go_to_next_stage(Lds *lds) {
    const bool wraps = lds->stage == RING_STAGES - 1;
    lds->stage = wraps ? 0 : lds->stage + 1;
    lds->lap ^= wraps;
}

INLINE int stage_before(const Lds *lds) { return lds->stage ? lds->stage - 1 : RING_STAGES - 1; }

// The next if it `exists`, and else the same again, which spares a loop that looks ahead a branch.
INLINE Lds stage_ahead(const Lds *lds, bool exists) {
    Lds ahead = *lds;
    if (exists) go_to_next_stage(&ahead);
    return ahead;
}

// The loader's calls for each stage. In the first lap it does not wait.
INLINE Piece *await_spent_stage(const Lds *lds) {
    await_signal(&lds->ring->spent[lds->stage], lds->lap ^ 1);
    return lds->ring->stages[lds->stage];
}

INLINE void announce_boxes(const Lds *lds, int bytes) {
    give_signal_before_boxes(&lds->ring->filled[lds->stage], bytes);
}

// The map for a box that has use for so many rows, and how many it brings. The others keep what they held,
// and their sums are not stored.
typedef struct {
    int map, rows;
} BoxChoice;

INLINE BoxChoice choose_box(const Lds *lds, int operand, int rows, int whole_rows) {
    const int last = operand == BOXES_OF_A ? LAST_BOXES_OF_A : LAST_BOXES_OF_B;
    const bool is_last = rows < whole_rows && has_boxes(lds->maps, last);
    const BoxChoice choice = {is_last ? last : operand,
                              is_last ? rows : has_boxes(lds->maps, operand) * whole_rows};
    return choice;
}

INLINE BoxCopy box_to(const Lds *lds, int operand, int slot) {
    const BoxCopy copy = {lds->ring->stages[lds->stage] + slot, &lds->maps->of[operand],
                          &lds->ring->filled[lds->stage]};
    return copy;
}

INLINE void publish_stage(Lds *lds) {
    if (threads_copy(lds->maps)) give_signal_after_copies(&lds->ring->filled[lds->stage]);
    go_to_next_stage(lds);
}

// And the others'.
INLINE const Piece *await_filled_stage(const Lds *lds) {
    await_signal(&lds->ring->filled[lds->stage], lds->lap);
    if ((MULTIPLIES_A_IN_LDS && !has_boxes(lds->maps, BOXES_OF_A)) ||
        (MULTIPLIES_B_IN_LDS && !has_boxes(lds->maps, BOXES_OF_B)))
        show_to_engines();
    return lds->ring->stages[lds->stage];
}

INLINE void release_stage(const Lds *lds) { give_signal_for_wave(&lds->ring->spent[lds->stage], true); }

// With no branch, which would make the compiler wait for each product.
INLINE void release_stage_before(const Lds *lds, bool exists) {
    give_signal_for_wave(&lds->ring->spent[stage_before(lds)], exists);
}

// Where a part has other work between its products, two parts take turns to queue theirs. Left alone they
// would fall into step, and both do that work while the matrix unit idles.
INLINE void await_turn(const Lds *lds) {
    if (PARTS_TAKE_TURNS && PARTS == 2) await_own_turn(lds->warpgroup);
}

INLINE void pass_turn(const Lds *lds) {
    if (PARTS_TAKE_TURNS && PARTS == 2) give_turn_to(3 - lds->warpgroup);
}

INLINE int part_first_column(const Lds *lds) { return (lds->warpgroup - 1) * PART_COLUMNS; }

// Calls `function` with, as a constant last argument, the strips that hold so many rows, rounded up to four.
#define WITH_STRIPS_FOR(rows, function, ...)                                                                 \
    if (STRIPS > 4 && (rows) <= 4 * MATRIX_SIDE)                                                             \
        function(__VA_ARGS__, LESSER(4, STRIPS));                                                            \
    else if (STRIPS > 8 && (rows) <= 8 * MATRIX_SIDE)                                                        \
        function(__VA_ARGS__, LESSER(8, STRIPS));                                                            \
    else if (STRIPS > 12 && (rows) <= 12 * MATRIX_SIDE)                                                      \
        function(__VA_ARGS__, LESSER(12, STRIPS));                                                           \
    else                                                                                                     \
        function(__VA_ARGS__, STRIPS)

// 64 rows of `first` by some strips of `second`. Rows have 128 bytes.
INLINE void start_step(Format format, bool adds, const Piece *first, const Piece *second, Sums *sums,
                       int strips) {
    begin_product_batch();
    UNROLL
    for (int piece = 0; piece < STEP_PIECES; piece += SLICE_PIECES)
        start_product(format, strips, adds || piece, first, second, piece, piece, sums);
    end_product_batch();
}

// From a stage that has A's rows and then B's.
INLINE void start_strips(Format format, bool adds, const Lds *lds, Sums *sums, int strips) {
    const Piece *stage = lds->ring->stages[lds->stage];
    start_step(format, adds, stage + (TILE_M + part_first_column(lds)) * STEP_PIECES, stage, sums, strips);
}

// The main loop for 16-bit operands. A step's products are queued while the last step's run.
INLINE void multiply_stages(Format format, TileSums *sums, int count, Lds *lds, int strips) {
    hold_sums(sums->of[0], strips);
    NO_UNROLL
    for (int turn = 0; turn < count; turn++) {
        await_filled_stage(lds);
        start_strips(format, true, lds, sums->of[0], strips);
        AWAIT_PRODUCTS(1);
        release_stage_before(lds, turn);
        go_to_next_stage(lds);
    }
    AWAIT_PRODUCTS(0);
    hold_sums(sums->of[0], strips);
    release_stage_before(lds, true);
}
