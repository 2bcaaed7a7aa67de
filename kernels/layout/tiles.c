// permute(), where the innermost axis changes. A tile turns over in LDS, so that lanes read neighbours and
// write neighbours, at any alignment.
#include "layout/items.h"

// Each word of an item has a plane of its own, whose odd pitch spreads a column over the banks.
enum { LDS_WORDS = GREATER(64 * 65, 4 * 32 * 33) };

INLINE int place_of(int word, int row, int column, int side) {
    return (word * side + row) * (side + 1) + column;
}

INLINE void turn_tile(const PermuteArgs *args, uint32_t tile, uint32_t *lds, int bytes) {
    const int side = TILE_SIDE(bytes), rows = LAYOUT_THREADS / side, words = GREATER(bytes / 4, 1);
    const int lane = thread_id() % side, first = thread_id() / side;
    const Corner corner = corner_of(args, tile, side);
    // Lanes past an edge repeat the last item, so that no branch stands between the loads.
    const char *from = corner.ends.from + lesser(lane, corner.read - 1) * args->read.from;
    UNROLL
    for (int i = 0; i < side / rows; i++) {
        const int row = first + i * rows;
        const Piece item = load_item(from + lesser(row, corner.written - 1) * args->written.from, bytes);
        UNROLL
        for (int word = 0; word < words; word++) lds[place_of(word, row, lane, side)] = word_of(item, word);
    }
    lds_barrier(); // every wave has written its rows
    char *to = corner.ends.to + lane * args->written.to;
    NO_UNROLL
    for (int column = first; column < lesser(side, corner.read) && lane < corner.written; column += rows) {
        uint32_t of[4] = {0};
        UNROLL
        for (int word = 0; word < words; word++) of[word] = lds[place_of(word, lane, column, side)];
        const Piece item = {of[0], of[1], of[2], of[3]};
        store_item(to + column * args->read.to, bytes, scaled_item(args, item));
    }
    lds_barrier(); // every wave has read its columns
}

KERNEL(KERNEL_NAME, LAYOUT_THREADS, PermuteArgs) {
    SHARED uint32_t lds[LDS_WORDS];
    await_previous_kernel();
    NO_UNROLL
    for (int tile = group_x(); tile < args.count; tile += args.workgroups)
        WITH_ITEM_BYTES(args.item_bytes, turn_tile, &args, (uint32_t)tile, lds);
}
