// The LDS of a persistent workgroup: a pipeline of stages, which the producer fills and the consumers
// multiply. It runs on from one tile to the next, so the producer fills it during the consumers' epilogue.
#pragma once

#include "arch/sm90/tma.h"
#include "arch/sm90/wgmma.h"
#include "tile/sm90/stage.h"

enum {
    PIPELINE_STAGES =
        LESSER(STAGES, (PERSISTENT_LDS_BYTES(PERSISTENT) - CONSUMERS * PATCH_ROWS * PART_COLUMNS * 4 - 64) /
                           (STAGE_PIECES * PIECE_BYTES + STAGE_SCALE_WORDS * 4 + 32)),
};

static_assert(WAVES_M == 1 && BLOCKS == 1, "a wave has one block of each strip");
static_assert(STAGE_PIECES % (8 * STEP_PIECES) == 0, "the swizzle starts afresh in each stage");

typedef struct {
    Piece stages[PIPELINE_STAGES][STAGE_PIECES];
    uint32_t patches[CONSUMERS][PATCH_ROWS * PART_COLUMNS];
    __attribute__((aligned(PIECE_BYTES))) uint32_t scales[PIPELINE_STAGES][STAGE_SCALE_WORDS / 4 * 4 + 4];
    Mbarrier filled[PIPELINE_STAGES], spent[PIPELINE_STAGES], posted, taken;
    Tile tile; // the next to compute; see scheduler.h
} Pipeline;

static_assert(sizeof(Pipeline) <= PERSISTENT_LDS_BYTES(PERSISTENT), "the launch asks for no more");

// A wave's view of the pipeline.
typedef struct {
    Pipeline *pipeline;
    bool is_producer; // a constant, so that each role is compiled without the other's work
    int warpgroup;
    bool issues_tma_stores; // for its warpgroup
    const TensorMaps *maps;
    uint32_t *patch;
    int stage;
    uint32_t lap; // odd or even
} Lds;

INLINE bool has_map(const TensorMaps *maps, int operand) {
    return (operand == MAP_OF_A && A_ALWAYS_HAS_MAP) || (operand == MAP_OF_B && B_ALWAYS_HAS_MAP) ||
           maps->exists[operand];
}

// One lane issues a stage's TMA loads, and all the producer's threads copy whatever else it has.
INLINE bool threads_copy(const TensorMaps *maps) {
    return STAGE_SCALE_WORDS || !has_map(maps, MAP_OF_A) || !has_map(maps, MAP_OF_B);
}

// The producer's last, since its first has tiles to find and its second may have scales to copy.
INLINE bool is_tma_wave(void) { return same_in_wave(wave_id()) == PRODUCER_WAVES - 1; }

INLINE void open_pipeline(Pipeline *pipeline, const TensorMaps *maps) {
    if (thread_id() < PIPELINE_STAGES) {
        init_mbarrier(&pipeline->filled[thread_id()], 1 + threads_copy(maps) * LOAD_THREADS);
        init_mbarrier(&pipeline->spent[thread_id()], WAVES_N);
    }
    if (thread_id() == WAVE_SIZE) {
        init_mbarrier(&pipeline->posted, 1);
        init_mbarrier(&pipeline->taken, PRODUCER_WAVES + WAVES_N);
    }
    if (thread_id() == 2 * WAVE_SIZE) {
        UNROLL
        for (int i = 0; i < TENSOR_MAPS; i++)
            if (has_map(maps, i)) prefetch_map(&maps->of[i]);
    }
    fence_async_proxy();
    lds_barrier();
}

INLINE void go_to_next_stage(Lds *lds) {
    const bool wraps = lds->stage == PIPELINE_STAGES - 1;
    lds->stage = wraps ? 0 : lds->stage + 1;
    lds->lap ^= wraps;
}

INLINE int stage_before(const Lds *lds) { return lds->stage ? lds->stage - 1 : PIPELINE_STAGES - 1; }

// The next stage if it `exists`, and else the same again, which spares a loop that looks ahead a branch.
INLINE Lds stage_ahead(const Lds *lds, bool exists) {
    Lds ahead = *lds;
    if (exists) go_to_next_stage(&ahead);
    return ahead;
}

// The producer's calls for each stage. In the first lap it does not wait.
INLINE Piece *await_spent_stage(const Lds *lds) {
    await_phase(&lds->pipeline->spent[lds->stage], lds->lap ^ 1);
    return lds->pipeline->stages[lds->stage];
}

INLINE void expect_tma_bytes(const Lds *lds, int bytes) {
    arrive_and_expect_bytes(&lds->pipeline->filled[lds->stage], bytes);
}

// The tensor map for a load that has use for so many rows, and how many it brings. The stage's other rows
// keep what they held, and their sums are not stored.
typedef struct {
    int map, rows;
} MapChoice;

INLINE MapChoice choose_map(const Lds *lds, int operand, int rows, int whole_rows) {
    const int last = operand == MAP_OF_A ? EDGE_MAP_OF_A : EDGE_MAP_OF_B;
    const bool is_last = rows < whole_rows && has_map(lds->maps, last);
    const MapChoice choice = {is_last ? last : operand,
                              is_last ? rows : has_map(lds->maps, operand) * whole_rows};
    return choice;
}

INLINE TmaCopy tma_copy_to(const Lds *lds, int operand, int slot) {
    const TmaCopy copy = {lds->pipeline->stages[lds->stage] + slot, &lds->maps->of[operand],
                          &lds->pipeline->filled[lds->stage]};
    return copy;
}

INLINE void publish_stage(Lds *lds) {
    if (threads_copy(lds->maps)) arrive_after_copies(&lds->pipeline->filled[lds->stage]);
    go_to_next_stage(lds);
}

// A consumer's calls for each stage.
INLINE const Piece *await_filled_stage(const Lds *lds) {
    await_phase(&lds->pipeline->filled[lds->stage], lds->lap);
    if ((MULTIPLIES_A_IN_LDS && !has_map(lds->maps, MAP_OF_A)) ||
        (MULTIPLIES_B_IN_LDS && !has_map(lds->maps, MAP_OF_B)))
        fence_async_proxy();
    return lds->pipeline->stages[lds->stage];
}

INLINE void release_stage(const Lds *lds) { arrive_for_wave(&lds->pipeline->spent[lds->stage], true); }

// With no branch, which would make the compiler wait for each product.
INLINE void release_stage_before(const Lds *lds, bool exists) {
    arrive_for_wave(&lds->pipeline->spent[stage_before(lds)], exists);
}

// Where a consumer has other work between its products, two consumers queue theirs in ping-pong. Left alone
// they would fall into step, and both do that work while the matrix unit idles.
INLINE void await_ping_pong(const Lds *lds) {
    if (CONSUMERS_PING_PONG && CONSUMERS == 2) await_ping(lds->warpgroup);
}

INLINE void pass_ping_pong(const Lds *lds) {
    if (CONSUMERS_PING_PONG && CONSUMERS == 2) ping(3 - lds->warpgroup);
}

INLINE int part_first_column(const Lds *lds) { return (lds->warpgroup - 1) * PART_COLUMNS; }
