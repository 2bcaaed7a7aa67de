// The GEMMs for few tokens, in all or for each expert, which memory bounds. Weights stream from memory into
// registers, and only the tokens pass through LDS. Steps of K are long, so that much is in flight, and a
// workgroup's waves split them, so that a narrow weight fills the chip with no second launch.
#define IS_SCALED 1

#include "scaled/stream/products.h"
#include "scaled/stream/sort.h"
#include "scaled/stream/store.h"

typedef union {
    Stage stages[STAGES];
    uint32_t sums[WAVES_K * TEAM_SUMS]; // the bits of floats
    int32_t experts[MAX_SELF_SORTED_ROUTES];
} Lds;

// Loads return in order on AMD, and these are needed before the weights that follow them.
INLINE void fetch_staged(Tokens *tokens, Scales *scales, Wave *own, Step step) {
    keep_order();
    fetch_groups(&own->groups, step);
    fetch_scales(scales, &tokens->a, &own->weights.b, step);
    fetch_tokens(tokens, step);
    keep_order();
}

#if defined(FRAGMENTS_PERMUTE_K) && PRODUCT == PLAIN
INLINE void order_as_slices(Tokens *tokens, Weights *weights) {
    UNROLL
    for (int i = 0; i < TOKEN_LOADS; i++) tokens->piece[i] = in_order_of_slices(tokens->piece[i]);
    UNROLL
    for (int each = 0; each < SLICES * BLOCKS * FRAGMENT_PIECES; each++) {
        Piece *piece =
            &weights->slice[each % SLICES].codes[each / SLICES % BLOCKS].piece[each / SLICES / BLOCKS];
        *piece = in_order_of_slices(*piece);
    }
}
#else
INLINE void order_as_slices(Tokens *tokens, Weights *weights) {}
#endif

// Returns the fallback flags.
INLINE uint32_t stream_k(Accumulators *acc, const TileArgs *args, Tile tile, int whole_k, Lds *lds) {
    const int wave = wave_id();
    const Walk walk = walk_of(args, tile, whole_k);
    Wave own = {weights_of(args, tile, &walk, wave), wave, splits_tokens(args->a.format, B_FORMAT), 0,
                groups_of(args, tile, wave)};
    const Step remainder = walk.remainder;
    int k = remainder.k, stage = 0;

    // The weights have furthest to come, so they start before the tokens.
    await_previous_kernel();
    const OwnRoutes routes = fetch_routes(args, tile);
    fetch_slices(&own.weights, 0, SLICES, remainder);
    Tokens tokens = tokens_of(args, tile, &walk, &routes);
    Scales scales = scales_of(args, tile);
    fetch_staged(&tokens, &scales, &own, remainder);
    UNROLL
    for (int each = 0; each < MASKS_TOKEN * STAGES; each++) write_zeros(lds->stages[each].tokens);
    await_tokens(&tokens); // or the loop would wait for every load, as this way into it must

    NO_UNROLL
    do {
        const bool is_last = k == walk.last_k;
        const Step next = {is_last ? k : k + walk.advance, !is_last, false, 0, 0};
        if (STAGES == 1) lds_barrier(); // every wave has read the last step
        if (args->schedule.in_order) order_as_slices(&tokens, &own.weights);
        write_scales(&scales, &tokens.a, &own.weights.b, staged_scales(&lds->stages[stage]));
        write_tokens(&tokens, lds->stages[stage].tokens, &own.flags);
        write_token_sums(&tokens, staged_scales(&lds->stages[stage]));
        convert_groups(&own.groups);
        HOLD(own.flags); // or it would keep the codes, and the next loads could not have their registers
        fetch_staged(&tokens, &scales, &own, next);
        // Where a wait is for every load, all must start just after it, into registers of their own.
        Weights ahead = own.weights;
        if (!LOADS_RETURN_IN_ORDER) fetch_slices(&ahead, 0, SLICES, next);
        lds_barrier(); // every wave has written its share of this one
        if (is_ordinary_step(&own.weights))
            multiply_step(acc, &own, &lds->stages[stage], true, next);
        else
            multiply_step(acc, &own, &lds->stages[stage], false, next);
        if (!LOADS_RETURN_IN_ORDER) own.weights = ahead;
        stage = STAGES - 1 - stage;
        k += walk.advance;
    } while (k != walk.last_k + walk.advance);
    lds_barrier(); // every wave has done with the stages
    return own.flags | flags_of_sums(acc);
}

// Tiles that read the same weights run together.
INLINE Tile own_tile(const TileArgs *args, Lds *lds) {
    const int rows = splits_tokens(args->a.format, B_FORMAT) ? PLACES / 2 : TILE_M,
              columns = output_width(args, TILE_N);
    const Divisor down = args->schedule.tiles_down;
    const uint32_t place = place_in_order((uint32_t)group_x(), (uint32_t)args->schedule.tiles),
                   across = divide(place, down);
    const Tile tile = tile_at(args, 0, group_y(), (int)(place - across * down.value) * rows, rows,
                              (int)across * columns, columns);
    if (args->groups.route_rows) return self_sorted_tile(args, tile, rows, lds->experts);
    return tile_of_expert(args, tile, rows, TILE_N);
}

// Left alone, NVIDIA's compiler gives the fallback registers that cost a CU its other workgroups.
enum {
    LOOP_REGISTERS = 2 * SLICES * BLOCKS * FRAGMENT_PIECES * (4 + !!PIECE_SCALES) + 5 * TOKEN_LOADS +
                     (2 + 5 * GROUP_LOADS) * !!GROUP_K * BLOCKS * FRAGMENT_PIECES +
                     (1 + PROMOTES) * STRIPS * BLOCKS * ACC_VALUES / (TILE_M < MATRIX_SIDE ? 2 : 1) + 36,
    CU_WORKGROUPS = GREATER(65536 / THREADS / LOOP_REGISTERS, 1),
};

KERNEL_SHARING_CU(KERNEL_NAME, THREADS, CU_WORKGROUPS, TileArgs) {
    SHARED Lds lds;
    const Tile tile = own_tile(&args, &lds);
    if (tile.rows <= 0) return;
    const int whole_k = tile.end_k / PIECE_K * PIECE_K;
    Accumulators acc = {0};
    const uint32_t flags = stream_k(&acc, &args, tile, whole_k, &lds);

    const TileArgs *fresh = READ_AFRESH(args); // or they would wait in registers through the main loop
    if ((PRODUCT == DEQUANTIZED || MAY_RECODE) && workgroup_has_flags(flags, lds.sums, WAVES)) {
        fallback_tile(fresh, tile, wave_id(), WAVES);
        return;
    }
    write_sums(lds.sums, &acc, wave_id());
    lds_barrier(); // every wave has written its own
    store_sums(fresh, tile, whole_k, lds.sums);
}
