// permute(), where the innermost axis changes and both sides are in whole pieces of 2- or 4-byte items. A
// square of them turns over in a thread's registers. Each 64 lanes take 8 x 8 squares, so that loads and
// stores alike cover whole cache lines.
#include "layout/items.h"

INLINE uint32_t turned_word(const Piece *rows, int column, int word, int bytes) {
    if (bytes == 4) return word_of(rows[word], column);
    const Piece *pair = rows + (int64_t)2 * word;
    return pair_of_halves(word_of(pair[0], column / 2), word_of(pair[1], column / 2), column % 2);
}

INLINE void turn_square(const PermuteArgs *args, uint32_t tile, int bytes) {
    const int side = PIECE_BYTES / bytes, thread = thread_id();
    const int read = (thread % 8 + thread / 64 % 2 * 8) * side,
              written = (thread / 8 % 8 + thread / 128 * 8) * side;
    const Corner corner = corner_of(args, tile, PIECES_ACROSS * side);
    if (read >= corner.read || written >= corner.written) return;
    const char *from = corner.ends.from + (int64_t)read * bytes + written * args->written.from;
    char *to = corner.ends.to + (int64_t)written * bytes + read * args->read.to;
    Piece rows[PIECE_ELEMENTS] = {{0}};
    UNROLL
    for (int row = 0; row < side; row++) rows[row] = *(const Piece *)(from + row * args->written.from);
    UNROLL
    for (int column = 0; column < side; column++) {
        const Piece turned = {turned_word(rows, column, 0, bytes), turned_word(rows, column, 1, bytes),
                              turned_word(rows, column, 2, bytes), turned_word(rows, column, 3, bytes)};
        *(Piece *)(to + column * args->read.to) = scaled_item(args, turned);
    }
}

KERNEL(KERNEL_NAME, LAYOUT_THREADS, PermuteArgs) {
    await_previous_kernel();
    NO_UNROLL
    for (int tile = group_x(); tile < args.count; tile += args.workgroups) {
        if (args.item_bytes == 2)
            turn_square(&args, (uint32_t)tile, 2);
        else
            turn_square(&args, (uint32_t)tile, 4);
    }
}
