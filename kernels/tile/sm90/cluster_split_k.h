// Split-K with no second kernel. The splits of a tile are one cluster, whose workgroups can read
// each other's LDS. Each adds up a share of the rows, in the splits' own order, and stores it.
#pragma once

#include "tile/sm90/pipeline.h"
#include "util/octet.h"

enum {
    STRIP_PIECES = ACC_VALUES * sizeof(float) / PIECE_BYTES,
    FLAG_SLOTS = STRIPS * STRIP_PIECES * THREADS,
    STRIPS_IN_FLIGHT = LESSER((STRIPS + 1) / 2, 4),
};

static_assert(FLAG_SLOTS + THREADS <= PIPELINE_STAGES * STAGE_PIECES,
              "the accumulators take the stages' place");

INLINE bool is_split_in_cluster(const TileArgs *args) {
    return args->schedule.splits > 1 && !args->schedule.split_stride;
}

INLINE void add_strips(Accumulator *acc, const Piece *first, int rows, int splits) {
    UNROLL
    for (int i = 0; i < STRIPS_IN_FLIGHT * ACC_VALUES; i++) acc[i / ACC_VALUES].value[i % ACC_VALUES] = 0;
    NO_UNROLL
    for (int split = 0; split < splits && rows > 0; split++) {
        Piece pieces[STRIPS_IN_FLIGHT * STRIP_PIECES];
        UNROLL
        for (int i = 0; i < STRIPS_IN_FLIGHT * STRIP_PIECES; i++)
            pieces[i] = piece_in_cluster(first + i * THREADS, split, i / STRIP_PIECES * MATRIX_SIDE < rows);
        UNROLL
        for (int i = 0; i < STRIPS_IN_FLIGHT * ACC_VALUES; i++)
            acc[i / ACC_VALUES].value[i % ACC_VALUES] += float_from_bits(word_of(pieces[i / 4], i % 4));
    }
}

// Leaves the workgroup's share in `tile` and its first strips, and every split's flags in `flags`.
INLINE void add_up_splits(const TileArgs *args, Tile *tile, Accumulators *acc, uint32_t *flags,
                          const Lds *lds) {
    if (lds->is_producer || !is_split_in_cluster(args)) return;
    Piece *own = lds->pipeline->stages[0] + (lds->warpgroup - 1) * WARPGROUP_THREADS + thread_afresh();
    consumers_barrier(CONSUMERS); // the stages have been read
    UNROLL
    for (int i = 0; i < STRIPS * STRIP_PIECES; i++)
        own[i * THREADS] = piece_of_floats(acc->of[i / STRIP_PIECES][0].value + i % STRIP_PIECES * 4);
    if (flags) own[FLAG_SLOTS].x = *flags;
    arrive_in_cluster();

    const int strips = ((tile->rows - 1) / MATRIX_SIDE + args->schedule.splits) / args->schedule.splits,
              first = tile->split * strips;
    *tile = rows_from(*tile, first * MATRIX_SIDE, strips * MATRIX_SIDE);
    tile->first_k = 0;
    tile->end_k = args->k;
    await_cluster();
    UNROLL
    for (int strip = 0; strip < (STRIPS + 1) / 2; strip += STRIPS_IN_FLIGHT)
        add_strips(acc->of[strip], own + (first + strip) * STRIP_PIECES * THREADS,
                   tile->rows - strip * MATRIX_SIDE, args->schedule.splits);
    NO_UNROLL
    for (int split = 0; flags && split < args->schedule.splits; split++)
        *flags |= piece_in_cluster(own + FLAG_SLOTS, split, true).x;
    arrive_in_cluster(); // take_roles() awaits the others, who may yet read this LDS
}
