// How scales reach the pipeline. Each row's lie far from the next one's, so a wave's copy keeps LDS busy for
// as long as 32 whole pieces would. Large tiles and MX therefore get a piece for each row, which serves
// several steps and comes with the first of them. Lanes hold their shares meanwhile.
#pragma once

#include "tile/sm90/pipeline.h"

// A thread's row of scales from the tile's first step on, as words.
typedef struct {
    const char *first;
    bool are_pieces, are_words;
} ScaleRow;

INLINE uint32_t alignment_of(const ItemView *scales, const char *first) {
    return (uint32_t)(uintptr_t)first | (uint32_t)(scales->row_stride | scales->group_stride);
}

// K is split at whole runs of MX scales, so a tile starts with one.
INLINE ScaleRow scale_row_of(const Steps *steps, int thread) {
    const ItemView *scales = HAS_MX_SCALES ? &steps->b.scales : &steps->a.scales;
    const char *first = HAS_MX_SCALES ? scale_base(scales, steps->first * STEP_SCALES)
                                      : block_scale_base(scales, steps->first);
    const uint32_t gap = (uint32_t)(HAS_MX_SCALES ? scales->run_stride : scales->item_stride),
                   bits = alignment_of(scales, first);
    const bool are_words =
        !HAS_MX_SCALES || (scales->item_stride == 1 && (bits | gap) % sizeof(uint32_t) == 0);
    const ScaleRow row = {
        opaque_address(first + row_bytes(scales, HAS_MX_SCALES ? row_at(steps, OF_B, thread).row : thread)),
        are_words && gap == sizeof(uint32_t) && bits % PIECE_BYTES == 0, are_words};
    return row;
}

// Up to a piece of them.
INLINE void copy_words(uint32_t *to, const char *from, uint32_t gap, bool is_piece, int count) {
    if (is_piece && count >= PIECE_WORDS) {
        cp_async_piece((Piece *)to, from, 0);
        return;
    }
    UNROLL
    for (int i = 0; i < PIECE_WORDS; i++)
        if (i < count) cp_async_word(to + i, from + i * (uint64_t)gap);
}

// For rows that start or end within a word, which no copy can take.
INLINE void gather_mx_scales(uint32_t *to, const ItemView *scales, const char *from, int count) {
    NO_UNROLL
    for (int first = 0; first < lesser(count, PIECE_BYTES); first += SCALE_RUN, from += scales->run_stride) {
        uint32_t word = 0;
        UNROLL
        for (int i = 0; i < SCALE_RUN; i++)
            word |=
                item_or_zero(from, first + i < count ? i * (uint32_t)scales->item_stride : BUFFER_REACH, 1)
                << 8 * i;
        *to++ = word;
    }
    fence_writes();
}

INLINE void copy_mx_scales(const Steps *steps, ScaleRow row, int thread, int iteration, uint32_t *to) {
    const ItemView *scales = &steps->b.scales;
    if ((uint32_t)iteration % PIECE_STEPS || thread >= TILE_N || steps->b.scaling != MX_SCALED) return;
    const int count =
        (steps->count - 1 - iteration) * STEP_SCALES + (int)((uint32_t)steps->remainder_k / MX_BLOCK);
    const char *from =
        row.first + (uint64_t)((uint32_t)iteration * STEP_SCALES / SCALE_RUN) * (uint32_t)scales->run_stride;
    if (row.are_words && (count >= PIECE_BYTES || count % SCALE_RUN == 0))
        copy_words(to + thread * PIECE_WORDS, from, (uint32_t)scales->run_stride, row.are_pieces,
                   count / SCALE_RUN);
    else
        gather_mx_scales(to + thread * PIECE_WORDS, scales, from, count);
}

INLINE void copy_row_scales(const Steps *steps, ScaleRow row, int thread, int iteration, uint32_t *to) {
    const ItemView *scales = &steps->a.scales;
    if ((uint32_t)iteration % PIECE_STEPS || steps->a.scaling != BLOCK_SCALED) return;
    const char *from = row.first + (uint64_t)(uint32_t)iteration * (uint32_t)scales->item_stride;
    UNROLL
    for (int top = 0; top < TILE_M; top += LOAD_THREADS) {
        if (top + thread >= steps->tile.rows) continue;
        if (TAKES_SLABS)
            copy_words(to + (top + thread) * PIECE_WORDS, from + row_bytes(scales, top),
                       (uint32_t)scales->item_stride, row.are_pieces, steps->count - iteration);
        else
            cp_async_word(to + thread, from);
    }
}

// A narrow scale comes in the aligned word that holds it, unless that may reach past the last.
INLINE void copy_half_scale(const Steps *steps, uint32_t offset, int iteration, uint32_t *to) {
    const int step = steps->first + iteration, bytes = format_bits(steps->b.scale_format) / 8;
    const char *scale = block_scale_base(&steps->b.scales, step) + offset;
    const int before = (int)((uintptr_t)scale % sizeof *to),
              later = lesser((steps->args->k - 1) / STEP_K - step, 3);
    if (before + bytes + later * (uint32_t)steps->b.scales.item_stride >= sizeof *to) {
        cp_async_word(to, scale - before);
        return;
    }
    *to = (bytes == 1 ? item_or_zero(scale, 0, 1) : item_or_zero(scale, 0, 2)) << 8 * before;
    fence_writes();
}
